//! Path resolution, as path_resolution(7) describes it.
//!
//! A walk is a series of *strides*. Each follows as many components as it can under one read lock
//! of the tree, on borrowed dentries. Most paths take one. A stride ends early where a
//! [`Node`](crate::Node) has to be asked, which is done without the lock. A symbolic link's target
//! is spliced into the text that remains, so nothing recurses.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use linux_abi::fs::{Access, FileType, NAME_MAX};
use linux_abi::{Errno, Result};

use super::location::Place;
use super::tree::{Dentry, Tree};
use crate::{Caller, Link, Location};

/// The most symbolic links that one path may lead through.
pub(super) const MAX_LINKS: u32 = 40;

/// A path, and where it starts if it is relative.
#[derive(Clone, Copy)]
pub struct Path<'a> {
    /// The start, if it isn't the working directory.
    pub from: Option<&'a Location>,
    /// The path itself.
    pub text: &'a [u8],
}

impl<'a> Path<'a> {
    /// A path that is absolute, or relative to the working directory.
    pub fn new(text: &'a [u8]) -> Self {
        Self { from: None, text }
    }
}

/// Whether to follow a symbolic link that ends a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// Resolve to what it leads to.
    Yes,
    /// Resolve to the link, unless a slash follows it.
    No,
}

/// Why a stride ended.
enum Stop<'a> {
    /// The path has run out.
    End(Location),
    /// The tree doesn't know whether this directory has this name.
    Unknown { directory: Location, name: &'a [u8] },
    /// There is a link to follow in this directory.
    Link { directory: Location, link: Location },
}

/// Finds the file that a path names.
#[inline]
pub fn resolve(caller: &dyn Caller, path: Path, follow: Follow) -> Result<Location> {
    if path.text.is_empty() {
        return Err(Errno::ENOENT);
    }
    walk(caller, path, follow)
}

/// As [`resolve`], but an empty path names its start.
#[inline]
fn walk(caller: &dyn Caller, path: Path, follow: Follow) -> Result<Location> {
    let mut rest = path.text;
    match stride(caller, path.from, &mut rest, follow)? {
        Stop::End(found) => Ok(found),
        stop => walk_on(caller, stop, rest, follow),
    }
}

/// Finishes a walk whose first stride didn't.
#[inline(never)]
fn walk_on(caller: &dyn Caller, stop: Stop, rest: &[u8], follow: Follow) -> Result<Location> {
    let mut links = 0;
    let (mut at, mut text) = overcome(caller, stop, rest, follow, &mut links)?;
    loop {
        let mut rest = &text[..];
        let (next, remaining) = match stride(caller, Some(&at), &mut rest, follow)? {
            Stop::End(found) => return Ok(found),
            stop => overcome(caller, stop, rest, follow, &mut links)?,
        };
        (at, text) = (next, Cow::Owned(remaining.into_owned()));
    }
}

/// Deals with what stopped a stride, and returns where the next starts and what it has to walk.
fn overcome<'a>(
    caller: &dyn Caller,
    stop: Stop,
    rest: &'a [u8],
    follow: Follow,
    links: &mut u32,
) -> Result<(Location, Cow<'a, [u8]>)> {
    let (directory, found) = match stop {
        Stop::End(found) => return go_on(found, rest),
        Stop::Link { directory, link } => (directory, link),
        Stop::Unknown { directory, name } => {
            let found = ask(caller, &directory, name)?;
            (directory, found)
        }
    };
    if !is_followed(&found.dentry, rest, follow) {
        return go_on(found, rest);
    }
    *links += 1;
    if *links > MAX_LINKS {
        return Err(Errno::ELOOP);
    }
    match found.inode().node.link(caller)? {
        Link::Jump(target) => go_on(target, rest),
        Link::Text(target) => Ok((directory, Cow::Owned(joined(&target, rest)?))),
    }
}

/// Drops the slashes that start `rest`, which would send the next stride to the root.
fn go_on(at: Location, rest: &[u8]) -> Result<(Location, Cow<'_, [u8]>)> {
    if !rest.is_empty() && !at.inode().is_directory() {
        return Err(Errno::ENOTDIR);
    }
    Ok((at, Cow::Borrowed(skip_slashes(rest))))
}

fn joined(first: &[u8], second: &[u8]) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    text.try_reserve_exact(first.len() + second.len())
        .or(Err(Errno::ENOMEM))?;
    text.extend_from_slice(first);
    text.extend_from_slice(second);
    Ok(text)
}

#[inline]
fn skip_slashes(mut text: &[u8]) -> &[u8] {
    while let [b'/', rest @ ..] = text {
        text = rest;
    }
    text
}

#[inline]
fn is_followed(dentry: &Dentry, rest: &[u8], follow: Follow) -> bool {
    dentry.inode.kind() == FileType::Symlink && (follow == Follow::Yes || !rest.is_empty())
}

/// Follows components until something stops it, and leaves in `rest` what comes after the last.
fn stride<'a>(
    caller: &dyn Caller,
    from: Option<&Location>,
    rest: &mut &'a [u8],
    follow: Follow,
) -> Result<Stop<'a>> {
    let (who, context) = (caller.credentials(), caller.context());
    let tree = Tree::read();
    let root = tree.key.ro(&context.root).place();
    let mut at = match (rest.first(), from) {
        (Some(b'/'), _) => root,
        (_, Some(from)) => from.place(),
        (_, None) => tree.key.ro(&context.cwd).place(),
    };
    while !rest.is_empty() {
        let directory = &at.dentry.inode;
        if !directory.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        let text = skip_slashes(rest);
        let name;
        (name, *rest) = text.split_at(text.iter().position(|&b| b == b'/').unwrap_or(text.len()));
        if name.is_empty() {
            break;
        }
        directory.check(who, Access::EXECUTE)?;
        at = match name {
            b"." => at,
            b".." => at.above(&tree, root),
            _ => match tree.child(at.dentry, name) {
                Some(dentry) if is_followed(dentry, rest, follow) => {
                    let link = Place { dentry, ..at }.to_location();
                    return Ok(Stop::Link {
                        directory: at.to_location(),
                        link,
                    });
                }
                Some(dentry) => Place { dentry, ..at }.topmost(&tree),
                None if name.len() > NAME_MAX => return Err(Errno::ENAMETOOLONG),
                None if directory.volume().resident => return Err(Errno::ENOENT),
                None => {
                    return Ok(Stop::Unknown {
                        directory: at.to_location(),
                        name,
                    });
                }
            },
        };
    }
    Ok(Stop::End(at.to_location()))
}

/// Looks a name up in a directory's node.
fn ask(caller: &dyn Caller, directory: &Location, name: &[u8]) -> Result<Location> {
    let inode = directory.inode().node.lookup(caller, name)?;
    let dentry = Dentry::new(inode, Some(&directory.dentry), name, false);
    Ok(Location {
        mount: directory.mount,
        dentry,
    })
}

/// A path's last component, which need not exist, and the directory that it would be in.
pub(super) struct Slot<'a> {
    pub directory: Location,
    /// Empty if the path is all slashes.
    pub name: &'a [u8],
    /// Slashes follow the name, so it has to be a directory's.
    pub slash: bool,
}

impl<'a> Slot<'a> {
    pub fn find(caller: &dyn Caller, path: Path<'a>) -> Result<Self> {
        let Some(last) = path.text.iter().rposition(|&byte| byte != b'/') else {
            let directory = resolve(caller, path, Follow::Yes)?;
            return Ok(Self {
                directory,
                name: b"",
                slash: true,
            });
        };
        let start = path.text[..last]
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |at| at + 1);
        let directory = walk(
            caller,
            Path {
                text: &path.text[..start],
                ..path
            },
            Follow::Yes,
        )?;
        directory.check_searchable(caller.credentials())?;
        Ok(Self {
            directory,
            name: &path.text[start..=last],
            slash: last + 1 < path.text.len(),
        })
    }

    /// Whether the name is one that can be made and removed.
    pub fn is_ordinary(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }

    /// What has the name, which must be ordinary. Mounts on it aren't followed.
    pub fn occupant(&self, caller: &dyn Caller) -> Result<Option<Location>> {
        if self.name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        if self.directory.inode().volume().resident {
            let dentry = Tree::read()
                .child(&self.directory.dentry, self.name)
                .cloned();
            return Ok(dentry.map(|dentry| Location {
                mount: self.directory.mount,
                dentry,
            }));
        }
        match ask(caller, &self.directory, self.name) {
            Err(Errno::ENOENT) => Ok(None),
            result => result.map(Some),
        }
    }
}
