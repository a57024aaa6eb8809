//! Spinning before a sleep. Waking a sleeper takes microseconds, and a spinner nanoseconds, but
//! spinning is worth it only while no other carrier wants the CPU.

use core::hint::spin_loop;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::backend::backend;
use crate::{clock, cpus};

/// The bounds of an adaptive spin, in nanoseconds.
const SHORTEST: u32 = 2_000;
const LONGEST: u32 = 100_000;
/// The spin of [`poll_briefly`].
const BRIEF: u32 = 10_000;
/// Looks between readings of the clock: a microsecond or two.
const LOOKS: usize = 64;

/// How often [`take_turns`] yields before it gives up.
const TURNS: usize = 2;

/// How many carriers aren't asleep.
pub(crate) static AWAKE: AtomicUsize = AtomicUsize::new(1);

/// Whether no carrier is waiting for the caller's CPU, as far as the cell knows.
pub fn cpu_is_free() -> bool {
    cpus() > 1 && AWAKE.load(Relaxed) <= cpus()
}

/// Spins until `ready` or for `nanos`, and returns whether it became ready.
pub(crate) fn poll(nanos: u64, mut ready: impl FnMut() -> bool) -> bool {
    let mut deadline = None;
    while cpus() > 1 {
        for _ in 0..LOOKS {
            if ready() {
                return true;
            }
            spin_loop();
        }
        let now = clock::monotonic();
        if !cpu_is_free() || now >= *deadline.get_or_insert(now + nanos) {
            break;
        }
        // The host may have queued the very carrier that we wait for behind us.
        backend().yield_now();
    }
    ready()
}

/// Spins for a few microseconds if a CPU is free, and returns whether `ready` came true.
pub fn poll_briefly(ready: impl FnMut() -> bool) -> bool {
    poll(BRIEF.into(), ready)
}

/// On one CPU, lets the only other carrier that is awake run, and returns whether that made us
/// `ready`. Two tasks that take turns then need one host call a turn, and no futex.
pub(crate) fn take_turns(ready: impl Fn() -> bool) -> bool {
    /// How many more waits go straight to sleep.
    static REST: AtomicU32 = AtomicU32::new(0);
    if cpus() > 1 || AWAKE.load(Relaxed) != 2 {
        return false;
    }
    if let Some(rest) = REST.load(Relaxed).checked_sub(1) {
        REST.store(rest, Relaxed);
        return false;
    }
    let start = clock::monotonic();
    let is_ready = (0..TURNS).any(|_| {
        backend().yield_now();
        ready()
    });
    // A long turn went to other work, which a sleeper would have preempted.
    let took = clock::monotonic() - start;
    if took > LONGEST.into() {
        REST.store((took / 1000).min(u32::MAX.into()) as u32, Relaxed);
    }
    is_ready
}

/// Sleeps while `word` holds `value`, until `deadline` at most. It may return early.
pub(crate) fn sleep(word: &AtomicU32, value: u32, deadline: Option<u64>) {
    AWAKE.fetch_sub(1, Relaxed);
    backend().wait(word, value, deadline);
    AWAKE.fetch_add(1, Relaxed);
}

/// How long one waiter spins: more after a wait that spinning would have covered, less otherwise.
#[derive(Debug, Default)]
pub(crate) struct Patience(AtomicU32);

impl Patience {
    pub fn nanos(&self) -> u64 {
        self.0.load(Relaxed).max(SHORTEST).into()
    }

    /// Learns from a wait that ended in a sleep of `slept` nanoseconds.
    pub fn learn(&self, slept: u64) {
        let spun = self.nanos();
        let next = if spun + slept < LONGEST.into() {
            2 * (spun + slept)
        } else {
            spun / 2
        };
        self.0.store(next.min(LONGEST.into()) as u32, Relaxed);
    }
}
