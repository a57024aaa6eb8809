//! Path resolution, as path_resolution(7) describes it.
//!
//! A walk is a series of *strides*. Each follows as many components and symbolic links as it can
//! under one read lock of the tree, on borrowed dentries. Most paths take one. A stride ends early
//! where a [`Node`](crate::Node) or a store has to be asked, which is done without the lock. What
//! remains of the path and of the links' targets is then joined into one text, so nothing recurses.

use alloc::vec::Vec;
use core::convert::identity;

use linux_abi::fs::{Access, FileType, NAME_MAX};
use linux_abi::{Errno, Result};

use super::cache::Found;
use super::location::Place;
use super::tree::{Dentry, Standing, Tree};
use crate::{Caller, Confined, Link, Location};

/// How many links a stride can be inside at once.
const NESTING: usize = 4;
/// How often to start again because the host has replaced a file on the way.
const MAX_ATTEMPTS: usize = 16;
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

/// Why a stride ended before its path did. The text that remains is what follows the location.
enum Stop {
    /// It is on a live volume, which has to be brought up to date.
    Stale,
    /// The tree doesn't know whether this directory has the next name.
    Unknown,
    /// This directory has a link to follow.
    Link(Location),
}

struct Walk<'a> {
    caller: &'a dyn Caller,
    confined: Option<&'a Confined<'a>>,
    follow: Follow,
    links: u32,
    /// Live volumes have been brought up to date once, which is enough for a syscall.
    caught_up: bool,
    /// Why the last stride ended early, and the text that it left.
    stopped: Option<(Stop, Vec<u8>)>,
}

/// What a stride has yet to follow: `rest`, and then what came after each link that it is inside.
struct Texts<'a, 'b> {
    rest: &'a [u8],
    /// It is kept apart, so that the other fields can live in registers.
    outer: &'b mut [&'a [u8]; NESTING],
    depth: usize,
}

impl<'a> Texts<'a, '_> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.rest.is_empty() && self.depth == 0
    }

    /// Takes the next name, which is empty if there are only slashes before a text's end.
    #[inline]
    fn next_name(&mut self) -> &'a [u8] {
        if self.rest.is_empty() {
            self.depth -= 1;
            self.rest = self.outer[self.depth];
        }
        let name;
        (name, self.rest) = split_name(self.rest);
        name
    }

    #[inline]
    fn enter(&mut self, target: &'a [u8]) {
        if !self.rest.is_empty() {
            self.outer[self.depth] = self.rest;
            self.depth += 1;
        }
        self.rest = target;
    }

    /// What came after the links, outermost first.
    #[inline]
    fn outer(&self) -> &[&'a [u8]] {
        &self.outer[..self.depth]
    }
}

fn joined<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    text.try_reserve_exact(parts.clone().map(<[u8]>::len).sum())
        .or(Err(Errno::ENOMEM))?;
    parts.for_each(|part| text.extend_from_slice(part));
    Ok(text)
}

/// The first name after any slashes, and what follows it.
#[inline]
fn split_name(mut text: &[u8]) -> (&[u8], &[u8]) {
    while let [b'/', rest @ ..] = text {
        text = rest;
    }
    text.split_at(text.iter().position(|&b| b == b'/').unwrap_or(text.len()))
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
#[inline(never)]
pub(super) fn walk(caller: &dyn Caller, path: Path, follow: Follow) -> Result<Location> {
    let mut walk = Walk::new(caller, follow);
    let at = walk.stride(path.from, path.text, false, |at| at.to_location(), identity)?;
    match walk.stopped {
        None => Ok(at),
        Some(_) => walk.finish(at),
    }
}

/// Answers a question about what a path names: by `glance`, under the tree's lock, if the first stride gets
/// there and that can tell, and otherwise by `examine`.
#[inline]
pub(super) fn visit<R>(
    caller: &dyn Caller,
    path: Path,
    follow: Follow,
    glance: impl FnOnce(Place) -> Option<R>,
    examine: impl FnOnce(&Location) -> Result<R>,
) -> Result<R> {
    if path.text.is_empty() {
        return Err(Errno::ENOENT);
    }
    let mut walk = Walk::new(caller, follow);
    let arrive = |at: Place| glance(at).ok_or_else(|| at.to_location());
    let outcome = walk.stride(path.from, path.text, false, arrive, Err)?;
    outcome.or_else(|at| examine(&walk.finish(at)?))
}

/// Repeats an operation on a path while the host replaces what the path has just led to.
#[inline]
pub(super) fn retrying<T>(mut operation: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..MAX_ATTEMPTS {
        match operation() {
            Err(Errno::ESTALE) => {}
            result => return result,
        }
    }
    Err(Errno::ENOENT)
}

impl<'a> Walk<'a> {
    #[inline]
    fn new(caller: &'a dyn Caller, follow: Follow) -> Self {
        Self {
            caller,
            confined: caller.confinement(),
            follow,
            links: 0,
            caught_up: false,
            stopped: None,
        }
    }

    #[inline]
    fn confine(&self, check: impl FnOnce(&Confined) -> Result<()>) -> Result<()> {
        self.confined.map_or(Ok(()), check)
    }

    #[inline]
    fn is_followed(&self, dentry: &Dentry, is_last: bool) -> bool {
        dentry.inode.kind() == FileType::Symlink && (self.follow == Follow::Yes || !is_last)
    }

    fn count_link(&mut self) -> Result<()> {
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::ELOOP);
        }
        self.confine(|confined| confined.check_link())
    }

    #[cold]
    fn stop(
        &mut self,
        why: Stop,
        at: Place,
        inner: [&[u8]; 2],
        outer: &[&[u8]],
    ) -> Result<Location> {
        let parts = inner.iter().chain(outer.iter().rev());
        self.stopped = Some((why, joined(parts.copied())?));
        Ok(at.to_location())
    }

    /// Follows a text until something stops it. A stride that is `resumed` starts at `from` even
    /// if the text starts with a slash, and takes it to be up to date. Its result is what `arrive` makes
    /// of the text's end, or `pause` of where it has stopped.
    #[inline(always)]
    fn stride<R>(
        &mut self,
        from: Option<&Location>,
        text: &[u8],
        resumed: bool,
        arrive: impl FnOnce(Place) -> R,
        pause: impl FnOnce(Location) -> R,
    ) -> Result<R> {
        let (who, context, confined) = (
            self.caller.credentials(),
            self.caller.context(),
            self.confined,
        );
        let tree = Tree::read();
        let root = confined.and_then(Confined::root);
        let root = root.unwrap_or_else(|| tree.key.ro(&context.root).place());
        let mut at = match (text.first(), from) {
            (Some(b'/'), _) if !resumed => {
                self.confine(|confined| confined.check_absolute())?;
                root
            }
            (_, Some(from)) => from.place(),
            (_, None) => tree.key.ro(&context.cwd).place(),
        };
        let mut texts = Texts {
            rest: text,
            outer: &mut [&b""[..]; NESTING],
            depth: 0,
        };
        let mut trusted = resumed;
        loop {
            let inode = &at.dentry.inode;
            confined.map_or(Ok(()), |confined| confined.check_mount(at.mount))?;
            if let Some(stored) = inode.live()
                && !trusted
                && (!self.caught_up || stored.has_expired())
            {
                return self
                    .stop(Stop::Stale, at, [b"", texts.rest], texts.outer())
                    .map(pause);
            }
            if texts.is_empty() {
                return Ok(arrive(at));
            }
            if !inode.is_directory() {
                return Err(Errno::ENOTDIR);
            }
            let name = texts.next_name();
            if name.is_empty() {
                continue;
            }
            inode.check(who, Access::EXECUTE)?;
            let dentry = match name {
                b"." => continue,
                b".." => {
                    self.confine(|confined| confined.check_ascent(&tree, at))?;
                    (at, trusted) = (at.above(&tree, root)?, false);
                    continue;
                }
                _ => match tree.find(at.dentry, name) {
                    Found::Child(dentry) => dentry,
                    _ if name.len() > NAME_MAX => return Err(Errno::ENAMETOOLONG),
                    Found::Missing => return Err(Errno::ENOENT),
                    Found::Unknown => {
                        return self
                            .stop(Stop::Unknown, at, [name, texts.rest], texts.outer())
                            .map(pause);
                    }
                },
            };
            let next = Place { dentry, ..at }.topmost(&tree);
            if !self.is_followed(next.dentry, texts.is_empty()) {
                (at, trusted) = (next, false);
                continue;
            }
            let target = next.dentry.inode.node.target();
            let Some(target) = target.filter(|_| texts.depth < NESTING) else {
                return self
                    .stop(
                        Stop::Link(next.to_location()),
                        at,
                        [b"", texts.rest],
                        texts.outer(),
                    )
                    .map(pause);
            };
            self.count_link()?;
            texts.enter(target);
            if target.first() == Some(&b'/') {
                self.confine(|confined| confined.check_absolute())?;
                (at, trusted) = (root, false);
            }
        }
    }

    /// The one copy of [`stride`](Self::stride) for all but a walk's first.
    #[inline(never)]
    fn stride_on(&mut self, from: &Location, text: &[u8], resumed: bool) -> Result<Location> {
        self.stride(Some(from), text, resumed, |at| at.to_location(), identity)
    }

    /// Finishes a walk whose first stride didn't.
    #[inline(never)]
    fn finish(&mut self, mut at: Location) -> Result<Location> {
        while let Some((why, text)) = self.stopped.take() {
            at = match why {
                Stop::Stale => self.resume(&at, &text)?,
                Stop::Link(link) => self.follow(&at, &link, &text)?,
                Stop::Unknown => {
                    self.confine(|confined| confined.check_asking())?;
                    let (name, rest) = split_name(&text);
                    let found = ask(self.caller, &at, name)?;
                    let top = found.place().topmost(&Tree::read()).to_location();
                    if self.is_followed(&top.dentry, rest.is_empty()) {
                        self.follow(&at, &top, rest)?
                    } else if top.place() == found.place() {
                        self.stride_on(&top, rest, true)?
                    } else {
                        self.resume(&top, rest)?
                    }
                }
            };
        }
        Ok(at)
    }

    /// Brings a location up to date, and strides on from it.
    fn resume(&mut self, at: &Location, rest: &[u8]) -> Result<Location> {
        if at.inode().live().is_some() && !core::mem::replace(&mut self.caught_up, true) {
            at.catch_up();
        }
        at.refresh()?;
        self.stride_on(at, rest, true)
    }

    /// Strides on through a link in `directory`.
    fn follow(&mut self, directory: &Location, link: &Location, rest: &[u8]) -> Result<Location> {
        self.count_link()?;
        match link.persist(|| link.inode().node.link(self.caller)) {
            Ok(Link::Jump(target)) => {
                self.confine(|confined| confined.check_jump(&target))?;
                self.resume(&target, rest)
            }
            Ok(Link::Text(target)) => {
                let text = joined([&target[..], rest].into_iter())?;
                self.stride_on(directory, &text, !target.starts_with(b"/"))
            }
            // The host has replaced the link, so its name is taken again. That counts as a link.
            Err(Errno::ESTALE) => {
                let text = joined([&link.name()[..], rest].into_iter())?;
                self.stride_on(directory, &text, true)
            }
            Err(error) => Err(error),
        }
    }
}

/// Looks a name up in a directory's store or node.
pub(super) fn ask(caller: &dyn Caller, directory: &Location, name: &[u8]) -> Result<Location> {
    let (parent, inode) = (&directory.dentry, directory.inode());
    Ok(directory.beside(match inode.stored() {
        Some(stored) => stored.look_up(parent, name)?.ok_or(Errno::ENOENT)?,
        None => {
            let found = inode.node.lookup(caller, name)?;
            Dentry::new(found, Some(parent), name, Standing::Loose)
        }
    }))
}
