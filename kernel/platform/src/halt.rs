//! Halting every carrier but the first, so that memory holds still for a snapshot.
//!
//! A carrier stops only where it holds no lock: while it is parked, or on its way into the application.
//! It leaves its registers on its stack, so that in a copy a new host task can go on from there. Only the
//! `process` back end can do that.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use hypercall::layout::FRAME_SIZE;

use crate::backend::backend;
use crate::carrier::Carrier;
use crate::process::checkpoint;
use crate::{clock, slots, snapshot};

/// How long to wait before kicking those that haven't stopped again, in nanoseconds.
const PAUSE: u64 = 500_000;

/// Odd during a halt. Each has its own number.
static NUMBER: AtomicU32 = AtomicU32::new(0);

/// Whether the carriers are to stop.
#[inline]
pub(crate) fn is_wanted() -> bool {
    NUMBER.load(Relaxed) & 1 != 0
}

/// Stops here if there is a halt. The caller holds no lock.
#[inline]
pub fn pass() {
    if is_wanted() {
        stop();
    }
}

#[cold]
#[inline(never)]
fn stop() {
    let (carrier, number) = (Carrier::current(), NUMBER.load(Acquire));
    if carrier.slot == 0 || number & 1 == 0 {
        return;
    }
    // Not as a sleep, since the count of those awake is part of the snapshot.
    let wait = || {
        while NUMBER.load(Acquire) == number {
            backend().wait(&NUMBER, number, None);
        }
    };
    gate::keeping_registers(|| {
        let mut stay = || {
            carrier.halted.store(number, SeqCst);
            wait();
        };
        if checkpoint::leave(carrier, &mut stay) {
            wait();
        }
    });
}

/// The other carriers stay halted until this is dropped.
pub struct Halt(());

impl Halt {
    /// For the first carrier. It gives up if `is_still_wanted` says so.
    pub fn all(is_still_wanted: impl Fn() -> bool) -> Option<Self> {
        let (number, halt) = (NUMBER.fetch_add(1, SeqCst) + 1, Self(()));
        slots::for_each(|carrier| carrier.idle.unpark());
        while is_still_wanted() {
            let mut is_done = true;
            slots::for_each(|carrier| {
                let runs = !carrier.has_exited() && carrier.halted.load(Acquire) != number;
                let is_armed = carrier.space.load(Relaxed) != 0;
                if runs && is_armed && !carrier.is_leaving.load(Relaxed) {
                    carrier.kick();
                }
                is_done &= !runs;
            });
            if is_done {
                slots::sweep_carriers();
                return Some(halt);
            }
            backend().wait(&NUMBER, number, Some(clock::monotonic() + PAUSE));
        }
        None
    }

    /// Runs `save`, during which the snapshot is taken. It returns false after that, and true in each copy.
    /// There the caller is the only carrier, until it [revives](Self::revive) the others.
    pub fn checkpoint(&self, mut save: impl FnMut()) -> bool {
        let is_copy = checkpoint::leave(Carrier::current(), &mut save);
        if is_copy {
            snapshot::begin_era();
        }
        is_copy
    }

    /// Within a checkpoint: the frames of each stack that are in use.
    pub fn stacks(&self, mut found: impl FnMut(Range<usize>)) {
        let mut visit = |carrier: &'static Carrier| {
            let top = crate::physical(core::ptr::from_ref(carrier).cast()) + size_of::<Carrier>();
            let bottom = crate::physical(checkpoint::stack_pointer(carrier) as *const u8);
            found(bottom - bottom % FRAME_SIZE..top.next_multiple_of(FRAME_SIZE));
        };
        visit(Carrier::current());
        slots::for_each(visit);
    }

    /// In a copy: gives each halted carrier a host task, and runs `meanwhile`. It returns whether the
    /// host has allowed them all.
    pub fn revive(&self, meanwhile: impl FnOnce()) -> bool {
        checkpoint::revive_all(meanwhile)
    }
}

impl Drop for Halt {
    fn drop(&mut self) {
        NUMBER.fetch_add(1, SeqCst);
        backend().wake(&NUMBER, i32::MAX as u32);
    }
}

/// Wakes the monitor's thread that waits on `word`, and waits until that no longer holds `value`.
pub fn hand_over(word: &AtomicU32, value: u32) {
    backend().wake(word, 1);
    while word.load(Acquire) == value {
        backend().wait(word, value, None);
    }
}
