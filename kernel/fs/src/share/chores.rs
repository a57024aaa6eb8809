//! Requests that are put off, since what called for them couldn't park.
//!
//! The last reference to an open file can go under any lock. The calls that usually drop it end with
//! [`settle`], so that the host sees a lock go before the program goes on. The service task does
//! whatever they leave.

use alloc::collections::VecDeque;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use drivers::share::Request;
use hypercall::share::{ForgetOne, LkIn, Opcode};
use linux_abi::fs::Events;
use linux_abi::time::NANOS_PER_SEC;
use platform::{Lock, clock};
use zerocopy::IntoBytes;

use super::{attachments, events};
use crate::FileId;
use crate::turn::Turn;

/// How long a volume's idle descriptors are kept, at most.
const SWEEP_DELAY: u64 = NANOS_PER_SEC;
/// How long a chore waits for a [`settle`], at most.
const CHORE_DELAY: u64 = NANOS_PER_SEC / 200;

static CHORES: Lock<VecDeque<Chore>> = Lock::new(VecDeque::new());
/// Those that wait, and the one that is being done.
static UNDONE: AtomicUsize = AtomicUsize::new(0);
static DOING: Turn = Turn::new();
static SWEEP: Alarm = Alarm::new();
static OVERDUE: Alarm = Alarm::new();

pub enum Chore {
    Unlock(FileId, LkIn),
    Downgrade(FileId),
    /// Gives back so many lookups of a file that the monitor keeps.
    Forget(FileId, u64),
    /// Fetches the echo of what the cell just did, before a like deed of the host's can join it.
    CatchUp,
}

/// A time at which the service task has work. Setting one that is set already costs a load.
struct Alarm(AtomicU64);

impl Alarm {
    const UNSET: u64 = 0;

    const fn new() -> Self {
        Self(AtomicU64::new(Self::UNSET))
    }

    fn set(&self, delay: u64) {
        if self.0.load(SeqCst) == Self::UNSET {
            self.0.store(clock::monotonic() + delay, SeqCst);
            platform::raise_interrupt();
        }
    }

    fn time(&self) -> Option<u64> {
        Some(self.0.load(SeqCst)).filter(|&time| time != Self::UNSET)
    }

    /// Unsets it, if its time has come.
    fn take(&self) -> bool {
        let is_due = self.time().is_some_and(|time| time <= clock::monotonic());
        if is_due {
            self.0.store(Self::UNSET, SeqCst);
        }
        is_due
    }
}

pub fn add(chore: Chore) {
    UNDONE.fetch_add(1, SeqCst);
    CHORES.lock().push_back(chore);
    OVERDUE.set(CHORE_DELAY);
}

pub fn plan_sweep() {
    SWEEP.set(SWEEP_DELAY);
}

/// Tells the host of the files and locks that have been let go. No `Lock` may be held.
#[inline]
pub fn settle() {
    if UNDONE.load(Relaxed) != 0 {
        do_chores();
    }
}

#[inline(never)]
fn do_chores() {
    let _turn = DOING.take_uninterruptibly();
    let next = || CHORES.lock().pop_front();
    while let Some(chore) = next() {
        match chore {
            // It fails only if the file has been forgotten, which has unlocked it too.
            Chore::Unlock(id, lock) => {
                let _echo = events::expect(id, Events::CLOSE_WRITE);
                _ = Request::new(Opcode::Setlk, id, &[lock.as_bytes()]).send();
            }
            Chore::Downgrade(id) => attachments::downgrade(id),
            Chore::Forget(nodeid, nlookup) => {
                let one = ForgetOne { nodeid, nlookup };
                _ = Request::new(Opcode::BatchForget, 0, &[one.as_bytes()]).send();
            }
            Chore::CatchUp => events::fetch(false),
        }
        UNDONE.fetch_sub(1, SeqCst);
    }
}

/// Does the service task's part, and says when to call again.
pub fn serve() -> Option<u64> {
    events::serve();
    if OVERDUE.take() {
        settle();
    }
    if SWEEP.take() {
        attachments::sweep();
    }
    OVERDUE.time().into_iter().chain(SWEEP.time()).min()
}
