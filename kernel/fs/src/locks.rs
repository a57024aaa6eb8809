//! Advisory locks: `fcntl`'s, on ranges, and `flock`'s, on whole files.
//!
//! A file that has ever been locked has a list of the locks on it. One owner's never overlap.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;

use linux_abi::{Errno, Result};
use platform::{Lock, WaitQueue};

use crate::{FdTable, File, Inode};

/// How far the search for a deadlock goes, as on Linux.
const MAX_CHAIN: usize = 10;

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
    held: Lock<Vec<FileLock>>,
    queue: WaitQueue,
}

impl Locks {
    fn blocker(&self, request: &FileLock) -> Option<FileLock> {
        let held = self.held.lock();
        held.iter()
            .filter(|lock| lock.blocks(request))
            .min_by_key(|lock| lock.start)
            .copied()
    }

    /// Takes the range out of its owner's locks. Then, if `keep`, adds it as a lock.
    fn replace(&self, mut range: FileLock, keep: bool) -> Result<()> {
        let mut held = self.held.lock();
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
        drop(held);
        self.queue.notify(u32::MAX);
        Ok(())
    }
}

impl Inode {
    /// A lock that is in the way of `request`.
    pub fn find_lock(&self, request: &FileLock) -> Option<FileLock> {
        self.locks.get()?.blocker(request)
    }

    /// Takes a lock. If another is in the way, waits, or fails with `EAGAIN`.
    pub fn lock(self: &Arc<Self>, request: FileLock, wait: bool) -> Result<()> {
        let new = || {
            Box::new(Locks {
                held: Lock::new(Vec::new()),
                queue: WaitQueue::new(),
            })
        };
        let locks = self.locks.get_or_init(new);
        match locks.replace(request, true) {
            // `flock` gives up the lock that it converts, so two readers can both ask to write.
            Err(Errno::EAGAIN) if request.class == LockClass::Whole => {
                locks.replace(request, false)?
            }
            Err(Errno::EAGAIN) => {}
            result => return result,
        }
        if !wait {
            return Err(Errno::EAGAIN);
        }
        let waiter = Arc::new(Waiter {
            inode: self.clone(),
            request,
        });
        let attempt = || match locks.replace(request, true) {
            Err(Errno::EAGAIN) => note_waiting(&waiter).err().map(Err),
            result => Some(result),
        };
        let result = locks.queue.wait_until(None, attempt);
        WAITING.lock().retain(|other| !Arc::ptr_eq(other, &waiter));
        result.unwrap_or(Err(Errno::ERESTARTSYS))
    }

    /// Releases whatever the owner of `range` has locked in it.
    pub fn unlock(&self, range: FileLock) -> Result<()> {
        self.locks
            .get()
            .map_or(Ok(()), |locks| locks.replace(range, false))
    }

    /// Releases all that an owner has locked.
    #[inline]
    pub(crate) fn release_locks(&self, owner: Owner) {
        if let Some(locks) = self.locks.get() {
            locks.held.lock().retain(|lock| lock.owner != owner);
            locks.queue.notify(u32::MAX);
        }
    }
}

/// Lists a process as waiting, unless those that it waits for wait for it.
fn note_waiting(waiter: &Arc<Waiter>) -> Result<()> {
    let me @ Owner::Table(_) = waiter.request.owner else {
        return Ok(());
    };
    let mut waiting = WAITING.lock();
    waiting.retain(|other| !Arc::ptr_eq(other, waiter));
    let holder = |waiter: &Waiter| Some(waiter.inode.find_lock(&waiter.request)?.owner);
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
