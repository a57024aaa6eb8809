//! How a target sees what the code has done: to files, with descriptors, and in what it tells the user.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, llistxattr, memfd_create};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

/// A nameless file that holds these bytes.
pub fn file_of(bytes: &[u8]) -> File {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create("fuzz", flags).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    file
}

/// One that can't grow, and so bounds what a run costs.
pub fn fixed_file_of(bytes: &[u8]) -> File {
    let file = file_of(bytes);
    fcntl_add_seals(&file, SealFlags::GROW).unwrap();
    file
}

pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// The next file that has been sent on a socket.
pub fn attachment(socket: impl AsFd) -> Option<File> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let data = &mut [IoSliceMut::new(&mut byte)];
    recvmsg(socket, data, &mut control, RecvFlags::DONTWAIT).ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
        _ => None,
    })
}

/// Asserts that a message is one line, which can't command a terminal.
#[track_caller]
pub fn assert_printable(message: impl Display) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
}

/// The same for each line of a file of notices.
#[track_caller]
pub fn assert_notices(file: &File) {
    for line in String::from_utf8(contents(file))
        .unwrap()
        .split_terminator('\n')
    {
        assert!(line.starts_with("paracell: "), "{line:?}");
        assert_printable(line);
    }
}

/// All that is at and beneath a path, as far as paths can be long.
pub fn walk(top: &Path) -> BTreeMap<PathBuf, Metadata> {
    let (mut pending, mut all) = (vec![top.to_owned()], BTreeMap::new());
    while let Some(path) = pending.pop() {
        if let Ok(metadata) = fs::symlink_metadata(&path) {
            let entries = metadata.is_dir().then(|| fs::read_dir(&path).unwrap());
            pending.extend(entries.into_iter().flatten().map(|it| it.unwrap().path()));
            all.insert(path, metadata);
        }
    }
    all
}

/// What shows any change to some trees of small files.
#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot(Vec<(PathBuf, [i64; 10], Vec<u8>)>);

impl Snapshot {
    pub fn of(tops: impl IntoIterator<Item = PathBuf>) -> Self {
        let describe = |(path, it): (PathBuf, Metadata)| {
            let xattrs = llistxattr(&path, &mut [0u8; 0]).unwrap_or(0);
            let numbers = [
                it.ino() as i64,
                it.mode().into(),
                it.uid().into(),
                it.gid().into(),
                it.nlink() as i64,
                it.mtime(),
                it.mtime_nsec(),
                it.ctime(),
                it.ctime_nsec(),
                xattrs as i64,
            ];
            assert!(it.len() < 1 << 20, "{path:?} has grown");
            let bytes = it.is_file().then(|| fs::read(&path).unwrap());
            (path, numbers, bytes.unwrap_or_default())
        };
        let all = tops.into_iter().flat_map(|top| walk(&top));
        Self(all.map(describe).collect())
    }
}
