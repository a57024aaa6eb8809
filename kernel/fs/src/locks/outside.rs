//! Locks on a file that processes outside the cell may lock too.
//!
//! To the store the cell is one owner, which holds the union of the locks in the list. A request
//! that nothing in the cell blocks is put to the store, and a range is unlocked there once nothing
//! in the cell holds it.

use linux_abi::{Errno, Result};

use super::{FileLock, Held, LockClass, Locks, Owner};
use crate::Stored;

impl Held {
    /// Has the store unlock the parts of a range that are neither held nor being asked for.
    pub(super) fn unlock_outside(&self, stored: &Stored, range: &FileLock) {
        let all = self.list.iter().chain(&self.asked);
        let mut start = range.start;
        while start < range.end {
            let rest = FileLock { start, ..*range };
            let in_rest = all.clone().filter(|lock| lock.overlaps(&rest));
            let next = in_rest.min_by_key(|lock| lock.start);
            let (end, resume) = next.map_or((range.end, range.end), |it| (it.start, it.end));
            if start < end {
                stored.store().unlock(stored.id(), range.class, start..end);
            }
            start = resume;
        }
    }
}

impl Locks {
    /// Takes a lock, unless one in the cell or outside it is in the way.
    pub(super) fn take_outside(&self, stored: &Stored, request: FileLock) -> Result<()> {
        let _turn = self.asking.take_uninterruptibly();
        let mut held = self.held.lock();
        if held.blocker(&request).is_some() {
            return Err(Errno::EAGAIN);
        }
        held.asked = Some(request);
        drop(held);
        let range = request.start..request.end;
        let store = stored.store();
        let result = store.lock(stored.id(), request.class, range, request.exclusive);
        let mut held = self.held.lock();
        held.asked = None;
        let result = result.and_then(|()| held.replace(request, true));
        // What was released meanwhile was kept for this request.
        if result.is_err() {
            held.unlock_outside(stored, &request);
        }
        result
    }
}

/// A record lock outside the cell that is in the way. Its process has no id in the cell.
pub(super) fn find(stored: &Stored, request: &FileLock) -> Result<Option<FileLock>> {
    let (store, range) = (stored.store(), request.start..request.end);
    let found = store.find_lock(stored.id(), range, request.exclusive)?;
    Ok(found.map(|(range, exclusive)| FileLock {
        class: LockClass::Record,
        owner: Owner::File(0),
        pid: 0,
        exclusive,
        start: range.start,
        end: range.end,
    }))
}
