//! File locks, which the monitor holds on the host for the kernel's lock owners.
//!
//! Each owner has a description of the file to itself, on which it takes `flock`s or open file
//! description locks. They go with the monitor, however that ends. Nothing here waits.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

use hypercall::share::{FileLock, LkIn};
use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, c_int};
use rustix::fs::{FileType, FlockOperation, OFlags, flock};
use rustix::io::{Errno, Result};

use super::nodes::Id;
use super::server::Server;
use crate::error::checked;

/// The `end` of a lock on all the rest of a file.
const END: u64 = i64::MAX as u64;

/// A node, an owner, and whether the locks are `flock`s.
type Holder = (Id, u64, bool);

/// The descriptions that may hold locks.
pub struct Locks {
    held: BTreeMap<Holder, OwnedFd>,
    most: usize,
}

impl Locks {
    /// A table of at most this many descriptors.
    pub fn new(most: usize) -> Self {
        let held = BTreeMap::new();
        Self { held, most }
    }

    /// Drops every lock on a node.
    pub fn release(&mut self, id: Id) {
        let all = (id, 0, false)..=(id, u64::MAX, true);
        self.held.extract_if(all, |_, _| true).for_each(drop);
    }
}

impl Server {
    pub(super) fn getlk(&mut self, id: Id, how: LkIn) -> Result<FileLock> {
        match self.locks.held.get(&(id, how.owner, false)) {
            Some(file) => lock_range(file, F_OFD_GETLK, how.lock),
            None => lock_range(
                &self.open_to_lock(id, how.fh, false)?,
                F_OFD_GETLK,
                how.lock,
            ),
        }
    }

    pub(super) fn setlk(&mut self, id: Id, how: LkIn) -> Result<()> {
        let (lock, is_flock) = (how.lock, how.flags & LkIn::FLOCK != 0);
        let holder = (id, how.owner, is_flock);
        let set = |file: &OwnedFd| match (is_flock, lock.kind as c_int) {
            (true, F_RDLCK) => flock(file, FlockOperation::NonBlockingLockShared),
            (true, F_WRLCK) => flock(file, FlockOperation::NonBlockingLockExclusive),
            (true, _) => Err(Errno::INVAL),
            (false, _) => lock_range(file, F_OFD_SETLK, lock).map(drop),
        };
        let unlocks = lock.kind == F_UNLCK as u32;
        if unlocks && (is_flock || lock.start == 0 && lock.end >= END) {
            self.locks.held.remove(&holder);
        } else if let Some(file) = self.locks.held.get(&holder) {
            set(file)?;
        } else if !unlocks {
            if self.locks.held.len() >= self.locks.most {
                return Err(Errno::NOLCK);
            }
            let file = self.open_to_lock(id, how.fh, !is_flock)?;
            set(&file)?;
            self.locks.held.insert(holder, file);
        }
        Ok(())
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

/// Sets or tests a lock. The host's process numbers mean nothing in a cell, so none is returned.
fn lock_range(file: &OwnedFd, command: c_int, lock: FileLock) -> Result<FileLock> {
    if lock.start > lock.end.min(END) {
        return Err(Errno::INVAL);
    }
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
