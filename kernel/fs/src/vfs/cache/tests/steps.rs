//! Random operations on a tree, and what can be seen of their results.

use std::collections::BTreeMap;

use linux_abi::Result;
use linux_abi::fs::{FileType, OpenFlags, RenameFlags};
use proptest::prelude::*;
use proptest::sample::select;

use crate::*;

#[derive(Clone, Debug)]
pub enum Step {
    Open(String, OpenFlags),
    Mkdir(String),
    Symlink(String, String),
    Link(String, String),
    Unlink(String),
    Rmdir(String),
    Rename(String, String, RenameFlags),
    Chmod(String, u32),
    Truncate(String, u64),
    Chdir(String),
    Stat(String),
    List(String),
}

pub fn path(text: &str) -> Path<'_> {
    Path::new(text.as_bytes())
}

fn paths() -> impl Strategy<Value = String> {
    let name = select(&["a", "a", "a", "a", "b", "b", "b", "c", "c", "d", "e", ".."][..]);
    let names = prop_oneof![3 => 1..=1usize, 3 => 2..=2usize, 1 => 3..=3usize]
        .prop_flat_map(move |len| prop::collection::vec(name.clone(), len));
    (select(&["", "/"][..]), names).prop_map(|(start, names)| start.to_owned() + &names.join("/"))
}

/// Steps that add names.
pub fn additions() -> impl Strategy<Value = Step> {
    let create = OpenFlags::CREAT | OpenFlags::WRONLY;
    let flags = select(vec![
        create,
        create | OpenFlags::EXCL,
        create | OpenFlags::TRUNC,
    ]);
    prop_oneof![
        3 => (paths(), flags).prop_map(|(at, flags)| Step::Open(at, flags)),
        6 => paths().prop_map(Step::Mkdir),
        1 => (paths(), paths()).prop_map(|(target, at)| Step::Symlink(target, at)),
        2 => (paths(), paths()).prop_map(|(old, new)| Step::Link(old, new)),
    ]
}

pub fn steps() -> impl Strategy<Value = Step> {
    let plain = RenameFlags::empty();
    let flags = select(vec![
        plain,
        plain,
        RenameFlags::NOREPLACE,
        RenameFlags::EXCHANGE,
    ]);
    prop_oneof![
        5 => additions(),
        3 => paths().prop_map(Step::Unlink),
        3 => paths().prop_map(Step::Rmdir),
        5 => (paths(), paths(), flags).prop_map(|(old, new, flags)| Step::Rename(old, new, flags)),
        1 => (paths(), 0..0o777u32).prop_map(|(at, mode)| Step::Chmod(at, mode)),
        1 => (paths(), 0..9000u64).prop_map(|(at, len)| Step::Truncate(at, len)),
        1 => paths().prop_map(Step::Chdir),
        4 => paths().prop_map(Step::Stat),
        2 => paths().prop_map(Step::List),
    ]
}

/// What doesn't depend on the filesystem.
fn describe(file: &Location) -> Result<String> {
    let stat = file.stat()?;
    let size = if file.inode().is_directory() {
        0
    } else {
        stat.size
    };
    Ok(format!("{:o} {} {size}", stat.mode, stat.nlink))
}

/// Reads at most `limit` more names from an open directory, without the dots.
pub fn read(who: &Privileged, file: &File, limit: usize) -> Result<Vec<(String, u64, FileType)>> {
    let mut names = Vec::new();
    file.list(who, |it| {
        let has_room = names.len() < limit;
        if has_room && !matches!(it.name, b"." | b"..") {
            names.push((String::from_utf8_lossy(it.name).into(), it.number, it.kind));
        }
        has_room
    })?;
    Ok(names)
}

pub fn list(who: &Privileged, at: &str) -> Result<Vec<(String, u64, FileType)>> {
    let file = open(who, path(at), OpenFlags::DIRECTORY, 0)?;
    let mut names = read(who, &file, usize::MAX)?;
    names.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(names)
}

impl Step {
    pub fn take(&self, who: &Privileged) -> Result<String> {
        let find = |at, follow| resolve(who, path(at), follow);
        let make = |at, new| create(who, path(at), new, 0o755).map(drop);
        match self {
            Self::Open(at, flags) => {
                return describe(open(who, path(at), *flags, 0o644)?.location());
            }
            Self::Mkdir(at) => make(at, NewFile::Directory),
            Self::Symlink(target, at) => make(at, NewFile::Symlink(target.as_bytes())),
            Self::Link(old, new) => link(who, &find(old, Follow::No)?, path(new)),
            Self::Unlink(at) => unlink(who, path(at)),
            Self::Rmdir(at) => remove_directory(who, path(at)),
            Self::Rename(old, new, flags) => rename(who, path(old), path(new), *flags),
            Self::Chmod(at, mode) => find(at, Follow::Yes)?.set_mode(who.credentials(), *mode),
            Self::Truncate(at, len) => find(at, Follow::Yes)?.truncate(who, *len),
            Self::Chdir(at) => {
                let directory = find(at, Follow::Yes)?;
                directory.check_searchable(who.credentials())?;
                who.context().set_cwd(directory);
                Ok(())
            }
            Self::Stat(at) => return describe(&find(at, Follow::Yes)?),
            Self::List(at) => {
                let names = list(who, at)?.into_iter().map(|it| (it.0, it.2));
                return Ok(format!("{:?}", names.collect::<Vec<_>>()));
            }
        }?;
        Ok(format!("{:?}", who.context().cwd_path()))
    }
}

/// Every path, with its inode's number and its description.
pub fn survey(who: &Privileged) -> BTreeMap<String, (u64, String)> {
    let (mut all, mut pending) = (BTreeMap::new(), vec![String::new()]);
    while let Some(directory) = pending.pop() {
        for (name, number, kind) in list(who, &format!("{directory}/")).unwrap() {
            let at = format!("{directory}/{name}");
            let file = resolve(who, path(&at), Follow::No).unwrap();
            assert_eq!((number, kind), (file.inode().number(), file.inode().kind()));
            let description = format!("{} {:?}", describe(&file).unwrap(), file.read_link(who));
            pending.extend((kind == FileType::Directory).then(|| at.clone()));
            assert!(all.insert(at, (number, description)).is_none());
        }
    }
    all
}
