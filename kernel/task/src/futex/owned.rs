//! Futexes whose word holds their owner's id: the robust ones, which the kernel marks when their
//! owner dies, and the priority-inheriting ones, which it locks and unlocks. The host schedules
//! carriers, so no priority is lent.

use core::mem;

use linux_abi::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS, ROBUST_LIST_LIMIT};
use linux_abi::task::RobustListHead;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::clock;

use super::{ANY, Futex};
use crate::Task;

/// How often a waiter looks for an owner that has ended without a robust list, and so without a word.
const OWNER_CHECK_NANOS: u64 = 250_000_000;

impl Futex {
    /// Takes the lock, or fails with `EAGAIN`.
    pub fn try_lock(&self, task: &Task) -> Result<()> {
        self.acquire(task, 0)?
            .map_or(Ok(()), |_| Err(Errno::EAGAIN))
    }

    /// Takes the lock, waiting until `deadline`.
    pub fn lock(&self, task: &Task, deadline: Option<u64>) -> Result<()> {
        let mut others = 0;
        while let Some(word) = self.acquire(task, others)? {
            let look = clock::monotonic() + OWNER_CHECK_NANOS;
            match self.wait(
                task,
                word,
                ANY,
                Some(deadline.map_or(look, |it| it.min(look))),
            ) {
                Err(Errno::ETIMEDOUT) if deadline.is_none_or(|it| it > look) => {
                    let owner = task.find_thread(word & FUTEX_TID_MASK);
                    if owner.and_then(|it| it.namespaces()).is_none() {
                        self.update(|now| {
                            (now == word).then_some(FUTEX_WAITERS | FUTEX_OWNER_DIED)
                        })?;
                    }
                }
                // Unlocking woke only this waiter, which has to pass the turn on.
                Ok(()) => others = FUTEX_WAITERS,
                Err(Errno::EAGAIN) => {}
                Err(Errno::ERESTARTSYS) => return Err(Errno::ERESTARTNOINTR),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// Takes the lock with `flags`, or else marks it as waited for and gives its word.
    fn acquire(&self, task: &Task, flags: u32) -> Result<Option<u32>> {
        let tid = task.show_pid(task.tid());
        let old = self.update(|word| match word & FUTEX_TID_MASK {
            0 => Some(word | tid | flags),
            owner => (owner != tid).then_some(word | FUTEX_WAITERS),
        })?;
        match old & FUTEX_TID_MASK {
            0 => Ok(None),
            owner if owner == tid => Err(Errno::EDEADLK),
            // The owner may have unlocked and exited just now.
            owner
                if task.find_thread(owner).is_none()
                    && self.word.load()? & FUTEX_TID_MASK == owner =>
            {
                Err(Errno::ESRCH)
            }
            _ => Ok(Some(old | FUTEX_WAITERS)),
        }
    }

    /// `FUTEX_WAIT_REQUEUE_PI`. No waiter is moved: each is woken, and takes `lock` by itself.
    pub fn wait_then_lock(
        &self,
        task: &Task,
        expected: u32,
        lock: &Self,
        deadline: Option<u64>,
    ) -> Result<()> {
        let restart_as = |errno, to| {
            if matches!(errno, Errno::ERESTARTSYS | Errno::ERESTARTNOINTR) {
                to
            } else {
                errno
            }
        };
        self.wait(task, expected, ANY, deadline)
            .map_err(|it| restart_as(it, Errno::ERESTARTNOINTR))?;
        lock.lock(task, deadline)
            .map_err(|it| restart_as(it, Errno::EAGAIN))
    }

    /// Releases the lock.
    pub fn unlock(&self, task: &Task) -> Result<()> {
        let owns = |word| word & FUTEX_TID_MASK == task.show_pid(task.tid());
        if !owns(self.update(|word| owns(word).then_some(0))?) {
            return Err(Errno::EPERM);
        }
        self.wake(1, ANY);
        Ok(())
    }
}

impl Task {
    /// Does what other threads expect of one that leaves its address space.
    pub(crate) fn release_futexes(&mut self) {
        // A list that the application has broken is followed as far as it goes.
        let _ = self.abandon_robust_list();
        let word = mem::replace(&mut self.clear_child_tid, UserPtr::new(0));
        let is_shared = alloc::sync::Arc::strong_count(&self.memory) > 1;
        if !word.is_null() && is_shared && word.write(&0).is_ok() {
            let _ = Futex::new(self, word, false).map(|futex| futex.wake(1, ANY));
        }
    }

    fn abandon_robust_list(&self) -> Result<()> {
        let address = mem::take(&mut self.thread.attributes.lock().robust_list);
        let Some(head) = UserPtr::<RobustListHead>::new(address).read_optional()? else {
            return Ok(());
        };
        let futex_of = |entry: usize| {
            Futex::new(
                self,
                UserPtr::new(entry.wrapping_add_signed(head.futex_offset)),
                false,
            )
        };
        let (mut entry, pending) = (head.first & !1, head.pending & !1);
        for _ in 0..ROBUST_LIST_LIMIT {
            if entry == address {
                break;
            }
            let next = UserPtr::<usize>::new(entry).read();
            if entry != pending {
                self.abandon(&futex_of(entry)?)?;
            }
            entry = next? & !1;
        }
        if pending != 0 {
            let futex = futex_of(pending)?;
            // The thread may have died between unlocking and waking.
            if self.abandon(&futex)? & FUTEX_TID_MASK == 0 {
                futex.wake(1, ANY);
            }
        }
        Ok(())
    }

    /// Marks a futex as its owner's death leaves it, if it is this thread's. Gives its old word.
    fn abandon(&self, futex: &Futex) -> Result<u32> {
        let owns = |word| word & FUTEX_TID_MASK == self.show_pid(self.tid());
        let old =
            futex.update(|word| owns(word).then_some(word & FUTEX_WAITERS | FUTEX_OWNER_DIED))?;
        if owns(old) && old & FUTEX_WAITERS != 0 {
            futex.wake(1, ANY);
        }
        Ok(old)
    }
}
