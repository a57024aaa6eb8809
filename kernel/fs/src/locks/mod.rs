//! Advisory locks: `fcntl`'s, on ranges, and `flock`'s, on whole files.
//!
//! A file that has ever been locked has a list of the locks on it. One owner's never overlap.

mod lease;
mod outside;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;

use linux_abi::fs::FileType;
use linux_abi::{Errno, Result};
use platform::{Lock, WaitError, WaitQueue, clock};

pub use self::lease::{LEASE_BREAK_TIME, Tenure};
use crate::turn::Turn;
use crate::{FdTable, File, Inode, Stored};

/// How far the search for a deadlock goes, as on Linux.
const MAX_CHAIN: usize = 10;
/// Nothing says when a lock outside the cell goes, so it is polled: first after this many
/// nanoseconds, and then less often, down to the second.
const POLLING: (u64, u64) = (1_000_000, 50_000_000);

/// The requests of descriptor tables that are waiting. It is locked before a file's list.
static WAITING: Lock<Vec<Arc<Waiter>>> = Lock::new(Vec::new());

struct Waiter {
    inode: Arc<Inode>,
    request: FileLock,
}

/// Who holds a lock. Each kind releases its locks before it is freed, so an address names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A process, by its table of descriptors.
    Table(usize),
    /// An open file.
    File(usize),
}

impl Owner {
    /// The owner of `F_SETLK`'s locks.
    pub fn table(table: &FdTable) -> Self {
        Self::Table(ptr::from_ref(table).addr())
    }

    /// The owner of `F_OFD_SETLK`'s and `flock`'s locks.
    pub fn file(file: &File) -> Self {
        Self::File(ptr::from_ref(file).addr())
    }
}

/// Locks of different classes don't see each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockClass {
    /// `fcntl`'s.
    Record,
    /// `flock`'s.
    Whole,
}

/// A lock, or a request for one.
#[derive(Clone, Copy, Debug)]
pub struct FileLock {
    /// Its class.
    pub class: LockClass,
    /// Its owner.
    pub owner: Owner,
    /// The process that `F_GETLK` reports.
    pub pid: i32,
    /// Whether it excludes readers too.
    pub exclusive: bool,
    /// Its first byte.
    pub start: u64,
    /// The byte after its last.
    pub end: u64,
}

impl FileLock {
    fn overlaps(&self, other: &Self) -> bool {
        self.class == other.class && self.start < other.end && other.start < self.end
    }

    fn blocks(&self, other: &Self) -> bool {
        self.owner != other.owner && self.overlaps(other) && (self.exclusive || other.exclusive)
    }

    /// Whether the two would be one lock.
    fn joins(&self, other: &Self) -> bool {
        (self.class, self.owner, self.exclusive) == (other.class, other.owner, other.exclusive)
            && self.start <= other.end
            && other.start <= self.end
    }
}

/// The locks on one file.
pub(crate) struct Locks {
    held: Lock<Held>,
    queue: WaitQueue,
    /// Held while the file's store is asked for a lock.
    asking: Turn,
}

#[derive(Default)]
struct Held {
    list: Vec<FileLock>,
    leases: Vec<lease::Lease>,
    /// What the store is being asked for.
    asked: Option<FileLock>,
}

impl Held {
    fn blocker(&self, request: &FileLock) -> Option<FileLock> {
        let blockers = self.list.iter().filter(|lock| lock.blocks(request));
        blockers.min_by_key(|lock| lock.start).copied()
    }

    /// Takes the range out of its owner's locks. Then, if `keep`, adds it as a lock.
    fn replace(&mut self, mut range: FileLock, keep: bool) -> Result<()> {
        let held = &mut self.list;
        if keep && held.iter().any(|lock| lock.blocks(&range)) {
            return Err(Errno::EAGAIN);
        }
        held.try_reserve(2).or(Err(Errno::ENOLCK))?;
        let mut tail = None;
        held.retain_mut(|lock| {
            if keep && lock.joins(&range) {
                (range.start, range.end) = (range.start.min(lock.start), range.end.max(lock.end));
                return false;
            }
            if lock.owner != range.owner || !lock.overlaps(&range) {
                return true;
            }
            if lock.end > range.end {
                tail = Some(FileLock {
                    start: range.end,
                    ..*lock
                });
            }
            lock.end = range.start;
            lock.start < lock.end
        });
        held.extend(tail.into_iter().chain(keep.then_some(range)));
        Ok(())
    }
}

impl Inode {
    fn locks(&self) -> &Locks {
        self.locks.get_or_init(|| {
            Box::new(Locks {
                held: Lock::default(),
                queue: WaitQueue::new(),
                asking: Turn::new(),
            })
        })
    }

    fn blocker(&self, request: &FileLock) -> Option<FileLock> {
        self.locks.get()?.held.lock().blocker(request)
    }

    /// A lock that is in the way of `request`.
    pub fn find_lock(&self, request: &FileLock) -> Result<Option<FileLock>> {
        match (self.blocker(request), self.shares_locks()) {
            (None, Some(stored)) => outside::find(stored, request),
            (found, _) => Ok(found),
        }
    }

    /// Its node, if its locks count outside the cell.
    fn shares_locks(&self) -> Option<&Stored> {
        let is_stored = matches!(self.kind(), FileType::Regular | FileType::Directory);
        self.live().filter(|_| is_stored)
    }

    fn try_lock(&self, locks: &Locks, request: FileLock) -> Result<()> {
        match self.shares_locks() {
            Some(stored) => locks.take_outside(stored, request),
            None => locks.held.lock().replace(request, true),
        }
        // It may have replaced an exclusive one.
        .inspect(|()| locks.queue.notify(u32::MAX))
    }

    /// Takes a lock. If another is in the way, waits, or fails with `EAGAIN`.
    pub fn lock(self: &Arc<Self>, request: FileLock, wait: bool) -> Result<()> {
        let locks = self.locks();
        let mut result = self.try_lock(locks, request);
        // `flock` gives up the lock that it converts, so two readers can both ask to write.
        if result == Err(Errno::EAGAIN) && request.class == LockClass::Whole {
            self.unlock(request)?;
        }
        let mut pause = POLLING.0;
        while wait && result == Err(Errno::EAGAIN) {
            if self.shares_locks().is_some() && self.blocker(&request).is_none() {
                let deadline = Some(clock::monotonic() + pause);
                if locks.queue.wait_until(deadline, || None::<()>) != Err(WaitError::TimedOut) {
                    return Err(Errno::ERESTARTSYS);
                }
                pause = POLLING.1.min(2 * pause);
            }
            self.wait_for_room(locks, request)?;
            result = self.try_lock(locks, request);
        }
        result
    }

    /// Waits until no lock in the cell is in the way.
    fn wait_for_room(self: &Arc<Self>, locks: &Locks, request: FileLock) -> Result<()> {
        let waiter = Arc::new(Waiter {
            inode: self.clone(),
            request,
        });
        let attempt = || match self.blocker(&request) {
            Some(_) => note_waiting(&waiter).err().map(Err),
            None => Some(Ok(())),
        };
        let result = locks.queue.wait_until(None, attempt);
        WAITING.lock().retain(|other| !Arc::ptr_eq(other, &waiter));
        result.unwrap_or(Err(Errno::ERESTARTSYS))
    }

    /// Releases whatever the owner of `range` has locked in it.
    pub fn unlock(&self, range: FileLock) -> Result<()> {
        let Some(locks) = self.locks.get() else {
            return Ok(());
        };
        let mut held = locks.held.lock();
        held.replace(range, false)?;
        if let Some(stored) = self.shares_locks() {
            held.unlock_outside(stored, &range);
        }
        drop(held);
        locks.queue.notify(u32::MAX);
        Ok(())
    }

    /// Releases all that an owner has locked.
    #[inline]
    pub(crate) fn release_locks(&self, owner: Owner) {
        if let Some(locks) = self.locks.get() {
            self.release_all(locks, owner);
        }
    }

    fn release_all(&self, locks: &Locks, owner: Owner) {
        let mut held = locks.held.lock();
        let owned = [LockClass::Record, LockClass::Whole].map(|class| {
            let is_owned = |lock: &&FileLock| (lock.owner, lock.class) == (owner, class);
            let hull = |all: FileLock, lock: FileLock| FileLock {
                start: all.start.min(lock.start),
                end: all.end.max(lock.end),
                ..all
            };
            held.list.iter().filter(is_owned).copied().reduce(hull)
        });
        held.list.retain(|lock| lock.owner != owner);
        held.leases.retain(|lease| lease.owner != owner);
        if let Some(stored) = self.shares_locks() {
            for range in owned.iter().flatten() {
                held.unlock_outside(stored, range);
            }
        }
        drop(held);
        locks.queue.notify(u32::MAX);
    }
}

/// Lists a process as waiting, unless those that it waits for wait for it.
fn note_waiting(waiter: &Arc<Waiter>) -> Result<()> {
    let me @ Owner::Table(_) = waiter.request.owner else {
        return Ok(());
    };
    let mut waiting = WAITING.lock();
    waiting.retain(|other| !Arc::ptr_eq(other, waiter));
    let holder = |waiter: &Waiter| Some(waiter.inode.blocker(&waiter.request)?.owner);
    let next = |owner: &Owner| holder(waiting.iter().find(|other| other.request.owner == *owner)?);
    if core::iter::successors(holder(waiter), next)
        .take(MAX_CHAIN)
        .any(|owner| owner == me)
    {
        return Err(Errno::EDEADLK);
    }
    waiting.try_reserve(1).or(Err(Errno::ENOLCK))?;
    waiting.push(waiter.clone());
    Ok(())
}
