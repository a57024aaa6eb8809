//! Open directories.
//!
//! Positions 0 and 1 are `.` and `..`. The directory's own names come next, newest first, at the
//! tree's positions, which stay valid while other names come and go. Last are those of its store or
//! its node, by their index in a listing that is taken whenever the directory is read from the start.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::fs::FileType;
use linux_abi::{Errno, Result};
use mm::Sink;
use platform::Lock;

use crate::vfs::{Dentry, FIRST_POSITION, Listing, Origin, Standing, Tree, gone_if_stale};
use crate::{Addressing, DirEntry, File, FileOps, Io, Listed, Seek, Stored};

type Take<'a> = &'a mut dyn FnMut(Listed) -> bool;

/// What is being read. Whoever has the file's turn takes it out, and puts it back.
enum Snapshot {
    None,
    Asked(Vec<DirEntry>),
    Stored(Arc<Listing>),
}

pub(crate) struct Directory(Lock<Snapshot>);

impl Directory {
    pub fn new() -> Self {
        Self(Lock::new(Snapshot::None))
    }
}

/// The index in a listing that a position stands for.
fn index(position: u64) -> u64 {
    position.saturating_sub(FIRST_POSITION)
}

fn listed<'a>(tree: &'a Tree, dentry: &'a Dentry, next: u64) -> Listed<'a> {
    Listed {
        name: tree.name(dentry),
        number: dentry.inode.number(),
        kind: dentry.inode.kind(),
        next,
    }
}

/// Passes on the dots and the directory's own names, and says whether all were taken.
fn list_own(io: &Io, take: Take) -> Result<bool> {
    let (tree, directory) = (Tree::read(), &io.file.location().dentry);
    if tree.is_removed(directory) {
        return Err(Errno::ENOENT);
    }
    let parent = tree.parent(directory).unwrap_or(directory);
    let dots = [(".", directory), ("..", parent)].into_iter().zip(1..);
    let dots = dots.map(|((name, dentry), next)| Listed {
        name: name.as_bytes(),
        number: dentry.inode.number(),
        kind: FileType::Directory,
        next,
    });
    let own = tree.listed(directory, io.offset);
    let own = own.map(|(position, child)| listed(&tree, child, position + 1));
    Ok(dots.skip(io.offset as usize).chain(own).all(take))
}

fn list_asked(io: &Io, snapshot: Snapshot, take: Take) -> Result<Snapshot> {
    let entries = match snapshot {
        Snapshot::Asked(entries) => entries,
        _ => io.file.inode().node.list(io.caller)?,
    };
    let rest = entries.iter().zip(FIRST_POSITION + 1..);
    rest.skip(index(io.offset) as usize).all(|(entry, next)| {
        take(Listed {
            name: &entry.name,
            number: entry.number,
            kind: entry.kind,
            next,
        })
    });
    Ok(Snapshot::Asked(entries))
}

fn list_stored(io: &Io, stored: &Stored, snapshot: Snapshot, take: Take) -> Result<Snapshot> {
    let (at, from) = (io.file.location(), index(io.offset));
    let directory = &at.dentry;
    let fetch = |previous: Option<&Listing>| {
        gone_if_stale(at.persist(|| stored.listing(directory, previous)))
    };
    let mut part = match snapshot {
        Snapshot::Stored(part) if part.first <= from => part,
        _ => fetch(None)?,
    };
    loop {
        let tree = Tree::read();
        let all_taken = part.items(from).all(|(index, item)| {
            let next = FIRST_POSITION + index + 1;
            if !tree.hides(directory, item.name) {
                return take(Listed {
                    name: item.name,
                    number: item.number,
                    kind: item.kind,
                    next,
                });
            }
            let replacement = tree.child(directory, item.name);
            let replacement = replacement.filter(|it| tree.standing(it) == Standing::Pinned);
            replacement.is_none_or(|child| take(listed(&tree, child, next)))
        });
        drop(tree);
        if !all_taken || part.is_last() {
            return Ok(Snapshot::Stored(part));
        }
        part = fetch(Some(&part))?;
    }
}

impl FileOps for Directory {
    fn addressing(&self) -> Addressing {
        Addressing::Offsets
    }

    fn read(&self, _: &mut Io, _: &mut Sink) -> Result<usize> {
        Err(Errno::EISDIR)
    }

    fn seek(&self, _: &File, position: u64, to: Seek) -> Result<u64> {
        to.count(position, None)
    }

    fn list(&self, io: &Io, take: &mut dyn FnMut(Listed) -> bool) -> Result<()> {
        let mut snapshot = core::mem::replace(&mut *self.0.lock(), Snapshot::None);
        if io.offset <= FIRST_POSITION {
            io.file.location().catch_up();
            snapshot = Snapshot::None;
        }
        io.file.note_access();
        let inode = io.file.inode();
        if list_own(io, take)? {
            snapshot = match inode.stored() {
                Some(stored) => list_stored(io, stored, snapshot, take)?,
                None if inode.origin() == Origin::Asked => list_asked(io, snapshot, take)?,
                None => Snapshot::None,
            };
        }
        *self.0.lock() = snapshot;
        Ok(())
    }
}
