//! The tree that a cell starts with: a tmpfs, the devices, and what the monitor lists.

use alloc::format;
use alloc::sync::Arc;

use hypercall::boot::{RootEntry, RootKind};
use linux_abi::fs::{FileType, MountFlags, OpenFlags};
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::{PageCache, Source};
use platform::HostFile;

use crate::devices::DEVICES;
use crate::vfs::Mount;
use crate::{
    Attributes, Caller, Contents, Follow, Inode, Location, NewFile, NewTime, Path, Privileged,
    Volume, create, mount, open, resolve, tmpfs, unlink,
};

/// What `statfs` reports for an attached file: virtio-fs's number.
const HOST_MAGIC: u32 = 0x6573_5546;

const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Builds the tree, and returns its root.
pub fn build_root(entries: &[RootEntry]) -> Result<Location> {
    let root = Mount::first(tmpfs(0o755));
    let kernel = &Privileged::new(root.clone());
    let directory =
        |path: &str, mode| create(kernel, Path::new(path.as_bytes()), NewFile::Directory, mode);
    directory("/proc", 0o555)?;
    directory("/tmp", 0o1777)?;
    mount(&directory("/dev", 0o755)?, tmpfs(0o755), MountFlags::NOSUID)?;
    mount(
        &directory("/dev/shm", 0o755)?,
        tmpfs(0o1777),
        MountFlags::NOSUID | MountFlags::NODEV,
    )?;
    for (name, number, _) in DEVICES {
        let path = format!("/dev/{name}");
        create(
            kernel,
            Path::new(path.as_bytes()),
            NewFile::CharDevice(number),
            0o666,
        )?;
    }
    for (path, target) in LINKS {
        create(
            kernel,
            Path::new(path.as_bytes()),
            NewFile::Symlink(target.as_bytes()),
            0,
        )?;
    }
    let host = &Volume::new("hostfs", HOST_MAGIC);
    entries
        .iter()
        .try_for_each(|entry| add(kernel, host, entry))?;
    Ok(root)
}

/// Makes a directory and its missing parents, as root.
pub fn make_directories(root: &Location, path: &[u8]) -> Result<Location> {
    make_all(&Privileged::new(root.clone()), path)
}

fn make_all(kernel: &Privileged, path: &[u8]) -> Result<Location> {
    let mut at = kernel.context().root();
    for text in path
        .split(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
    {
        let path = Path {
            from: Some(&at),
            text,
        };
        at = match resolve(kernel, path, Follow::Yes) {
            Err(Errno::ENOENT) => create(kernel, path, NewFile::Directory, 0o755),
            found => found,
        }?;
    }
    at.check_searchable(kernel.credentials())?;
    Ok(at)
}

/// Adds an entry. A later one replaces an earlier one that isn't a directory.
fn add(kernel: &Privileged, host: &Arc<Volume>, entry: &RootEntry) -> Result<()> {
    let (path, mode) = (Path::new(&entry.path), entry.mode & 0o7777);
    let make_way = || {
        let parent = entry
            .path
            .iter()
            .rposition(|&byte| byte == b'/')
            .ok_or(Errno::EINVAL)?;
        make_all(kernel, &entry.path[..parent])?;
        unlink(kernel, path).or_else(|error| {
            if error == Errno::ENOENT {
                Ok(())
            } else {
                Err(error)
            }
        })
    };
    match &entry.kind {
        RootKind::Directory => make_all(kernel, &entry.path)?.set_mode(kernel.credentials(), mode),
        RootKind::Tmpfs => mount(
            &make_all(kernel, &entry.path)?,
            tmpfs(mode),
            MountFlags::empty(),
        ),
        RootKind::Graft(_) => Err(Errno::ENODEV),
        RootKind::Symlink(target) => {
            make_way()?;
            create(kernel, path, NewFile::Symlink(target), mode).map(drop)
        }
        RootKind::File(bytes) => {
            make_way()?;
            let file = open(kernel, path, OpenFlags::CREAT | OpenFlags::WRONLY, mode)?;
            match file.write(kernel, &mut Source::kernel(bytes))? == bytes.len() {
                true => Ok(()),
                false => Err(Errno::ENOSPC),
            }
        }
        // It is a mount of its own, so that it can be neither changed nor removed.
        &RootKind::Attached { handle, len, mtime } => {
            make_way()?;
            let cache = PageCache::host(len, true);
            cache.attach(HostFile::attached(handle), false);
            let contents = Contents::attached(cache);
            let (number, kind) = (host.new_number(), FileType::Regular);
            let inode = Inode::new(
                host,
                Attributes {
                    number,
                    kind,
                    mode,
                    uid: 0,
                    gid: 0,
                },
                contents,
            );
            inode.apply_times(
                [NewTime::At(Timespec {
                    sec: mtime,
                    nsec: 0,
                }); 2],
            );
            let point = create(kernel, path, NewFile::Regular, 0)?;
            mount(&point, inode, MountFlags::RDONLY | MountFlags::NOSUID)
        }
    }
}
