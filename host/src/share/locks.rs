//! File locks, which the monitor holds on the host for the kernel's lock owners.
//!
//! Each owner has a description of the file to itself, on which it takes `flock`s or open file
//! description locks. They go with the monitor, however that ends. Nothing here waits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::fd::{AsRawFd, OwnedFd};

use hypercall::share::{FileLock, LkIn};
use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int};
use rustix::fs::{FileType, FlockOperation, OFlags, flock};
use rustix::io::{Errno, Result};

use super::filesystem::Identity;
use super::nodes::Id;
use super::server::Server;
use crate::error::checked;

/// The `end` of a lock on all the rest of a file.
const END: u64 = i64::MAX as u64;

const NO_LOCKS: FileLock = FileLock {
    start: 0,
    end: END,
    kind: F_UNLCK as u32,
    pid: 0,
};

/// A node, an owner, and whether the locks are `flock`s.
type Holder = (Id, u64, bool);

/// How many edges all locked ranges may have. Each range takes host memory that no limit counts.
const MAX_EDGES: usize = 64 << 10;

/// The offsets at which a description's kind of lock changes, and the kind from there on.
#[derive(Default)]
struct Edges(BTreeMap<u64, u32>);

impl Edges {
    /// The offsets whose edges a valid lock replaces, and the edges that it puts there.
    fn change(&self, lock: FileLock) -> (RangeInclusive<u64>, Vec<(u64, u32)>) {
        let kind_before = |offset| {
            let edge = self.0.range(..offset).next_back();
            edge.map_or(F_UNLCK as u32, |it| *it.1)
        };
        let past = lock.end.min(END) + 1;
        let (before, after) = (kind_before(lock.start), kind_before(past + 1));
        let opening = (before != lock.kind).then_some((lock.start, lock.kind));
        let closing = (after != lock.kind).then_some((past, after));
        let edges = opening.into_iter().chain(closing);
        (lock.start..=past, edges.collect())
    }
}

/// A description of a file, on which one holder has its locks.
struct Description {
    file: OwnedFd,
    edges: Edges,
    /// Which file it is, if the description is the cell's own, [borrowed](Server::borrow).
    borrowed: Option<Identity>,
}

/// The descriptions that may hold locks.
pub struct Locks {
    held: BTreeMap<Holder, Description>,
    most: usize,
    /// How many more edges there may be.
    pub(super) spare_edges: usize,
}

impl Locks {
    /// A table of at most this many descriptors.
    pub fn new(most: usize) -> Self {
        Self {
            held: BTreeMap::new(),
            most,
            spare_edges: MAX_EDGES,
        }
    }

    /// Drops every lock on a node.
    pub fn release(&mut self, id: Id) {
        self.close((id, 0, false)..=(id, u64::MAX, true));
    }

    fn close(&mut self, holders: RangeInclusive<Holder>) {
        for ((.., is_flock), it) in self.held.extract_if(holders, |_, _| true) {
            self.spare_edges += it.edges.0.len();
            // The cell still has it open, so closing it drops nothing.
            match (it.borrowed, is_flock) {
                (Some(_), true) => _ = flock(it.file, FlockOperation::Unlock),
                (Some(_), false) => _ = lock_range(&it.file, F_OFD_SETLK, NO_LOCKS),
                (None, _) => {}
            }
        }
    }

    /// Gives a holder a description. Two that shared one would split each other's ranges uncounted.
    fn open(&mut self, holder: Holder, new: Description) -> Result<()> {
        let shares_it = |(other, old): (&Holder, &Description)| {
            other.2 == holder.2 && old.borrowed == new.borrowed
        };
        if new.borrowed.is_some() && self.held.iter().any(shares_it) {
            return Err(Errno::NOLCK);
        }
        self.held.insert(holder, new);
        Ok(())
    }

    /// Sets a lock on a holder's description.
    fn set(&mut self, holder: Holder, lock: FileLock) -> Result<()> {
        let Description { file, edges, .. } = self.held.get_mut(&holder).ok_or(Errno::BADF)?;
        match (holder.2, lock.kind as c_int) {
            (true, F_RDLCK) => return flock(file, FlockOperation::NonBlockingLockShared),
            (true, F_WRLCK) => return flock(file, FlockOperation::NonBlockingLockExclusive),
            (true, _) => return Err(Errno::INVAL),
            (false, _) => check_range(lock)?,
        }
        let (span, new) = edges.change(lock);
        let spare = self.spare_edges + edges.0.range(span.clone()).count();
        let spare = spare.checked_sub(new.len()).ok_or(Errno::NOLCK)?;
        lock_range(file, F_OFD_SETLK, lock)?;
        edges.0.extract_if(span, |_, _| true).for_each(drop);
        edges.0.extend(new);
        self.spare_edges = spare;
        Ok(())
    }
}

impl Server {
    pub(super) fn getlk(&mut self, id: Id, how: LkIn) -> Result<FileLock> {
        match self.locks.held.get(&(id, how.owner, false)) {
            Some(held) => lock_range(&held.file, F_OFD_GETLK, how.lock),
            None => lock_range(
                &self.description(id, how.fh, false)?.file,
                F_OFD_GETLK,
                how.lock,
            ),
        }
    }

    pub(super) fn setlk(&mut self, id: Id, how: LkIn) -> Result<()> {
        let (lock, is_flock) = (how.lock, how.flags & LkIn::FLOCK != 0);
        let holder = (id, how.owner, is_flock);
        let unlocks = lock.kind == F_UNLCK as u32;
        if unlocks && (is_flock || lock.start == 0 && lock.end >= END) {
            self.locks.close(holder..=holder);
        } else if self.locks.held.contains_key(&holder) {
            self.locks.set(holder, lock)?;
        } else if !unlocks {
            if self.locks.held.len() >= self.locks.most {
                return Err(Errno::NOLCK);
            }
            let description = self.description(id, how.fh, !is_flock)?;
            self.locks.open(holder, description)?;
            let result = self.locks.set(holder, lock);
            result.inspect_err(|_| self.locks.close(holder..=holder))?;
        }
        Ok(())
    }

    /// A new description of a node's file, or failing that the cell's own.
    fn description(&mut self, id: Id, handle: u64, to_write: bool) -> Result<Description> {
        let own = self.open_to_lock(id, handle, to_write);
        let (file, borrowed) = own.map(|file| (file, None)).or_else(|errno| {
            let (_, status) = self.locate(id, handle)?;
            let file = self.borrow(errno, handle, &status, OFlags::RDONLY)?;
            Result::Ok((file, Some(status.identity())))
        })?;
        Ok(Description {
            file,
            edges: Edges::default(),
            borrowed,
        })
    }

    /// A new description of a node's file, which allows write locks if it should and can.
    fn open_to_lock(&mut self, id: Id, handle: u64, to_write: bool) -> Result<OwnedFd> {
        if to_write
            && let Ok((anchor, status)) = self.locate_writable(id, handle)
            && status.kind() == FileType::RegularFile
        {
            match self.reopen(id, &anchor, OFlags::RDWR) {
                Ok(file) => return Ok(file),
                // Its mode forbids writing, but the cell has it open for that already.
                Err(Errno::ACCESS) if self.cell_writes(handle, &status) == Some(true) => {
                    return self.open_to_write(id, &anchor, &status, OFlags::empty());
                }
                Err(_) => {}
            }
        }
        let (anchor, _) = self.locate(id, handle)?;
        self.reopen(id, &anchor, OFlags::RDONLY)
    }
}

fn check_range(lock: FileLock) -> Result<()> {
    match lock.start <= lock.end.min(END) {
        true => Ok(()),
        false => Err(Errno::INVAL),
    }
}

/// Sets or tests a lock. The host's process numbers mean nothing in a cell, so none is returned.
fn lock_range(file: &OwnedFd, command: c_int, lock: FileLock) -> Result<FileLock> {
    check_range(lock)?;
    let mut range = libc::flock {
        l_type: lock.kind.try_into().or(Err(Errno::INVAL))?,
        l_whence: libc::SEEK_SET as i16,
        l_start: lock.start as i64,
        l_len: match lock.end {
            END.. => 0,
            end => (end - lock.start + 1) as i64,
        },
        l_pid: 0,
    };
    // SAFETY: both commands take a `flock`.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) })?;
    Ok(FileLock {
        start: range.l_start as u64,
        end: match range.l_len {
            0 => END,
            len => (range.l_start + (len - 1)) as u64,
        },
        kind: range.l_type as u32,
        pid: 0,
    })
}
