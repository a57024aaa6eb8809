//! Parking: how a task waits, and how others get its attention wherever it is.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};

use hypercall::shared::Bell;
use smallvec::SmallVec;

use crate::backend::backend;
use crate::boot;
use crate::carrier::Carrier;
use crate::lookout::Lookout;
use crate::spin::{self, Patience};
use crate::{Listener, Lock, bells, clock, halt};

const RUNNING: u32 = 0;
const SPINNING: u32 = 1;
const ASLEEP: u32 = 2;
/// There is a token for the next park.
const NOTIFIED: u32 = 3;
/// It is asleep as the [`Lookout`].
const WATCHING: u32 = 4;
/// It is asleep on its `bell`.
const LISTENING: u32 = 5;

/// Why a wait ended without what it waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitError {
    /// The deadline passed.
    TimedOut,
    /// The task has been [interrupted](Parker::interrupt).
    Interrupted,
}

/// The platform's side of one task.
#[derive(Default)]
pub struct Parker {
    state: AtomicU32,
    interrupted: AtomicBool,
    /// Its next wait is likely to be for the network.
    expects_frames: AtomicBool,
    patience: Patience,
    /// How often the task has begun to wait.
    waits: AtomicU32,
    ride: Lock<Ride>,
    bell: Lock<Option<&'static Bell>>,
}

/// Which carrier has the task, and for how long carriers have run it.
#[derive(Default)]
struct Ride {
    carrier: Option<&'static Carrier>,
    /// The task's CPU time less its carrier's, wrapping; without a carrier, just the task's.
    cpu_offset: u64,
    /// The wait in which it was last found asleep, and its CPU time then.
    slept_at: Option<(u32, u64)>,
}

impl Parker {
    /// A parker that no carrier has yet.
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Makes `this` the calling carrier's, in place of any other.
    pub fn install(this: &Arc<Self>) {
        Self::uninstall();
        let carrier = Carrier::current();
        carrier.replace_parker(Some(this.clone()));
        let mut ride = this.ride.lock();
        ride.carrier = Some(carrier);
        ride.cpu_offset = ride.cpu_offset.wrapping_sub(carrier.cpu_time());
    }

    /// Leaves the calling carrier without a parker.
    pub fn uninstall() {
        let carrier = Carrier::current();
        if let Some(parker) = carrier.replace_parker(None) {
            let mut ride = parker.ride.lock();
            ride.carrier = None;
            ride.cpu_offset = ride.cpu_offset.wrapping_add(carrier.cpu_time());
        }
    }

    /// The calling task's parker.
    pub fn current() -> Arc<Self> {
        with_current(Arc::clone).unwrap_or_default()
    }

    /// Ends the task's park, or its next one.
    #[inline]
    pub fn unpark(&self) {
        self.notify_state();
    }

    #[inline]
    fn notify_state(&self) -> u32 {
        let state = self.state.swap(NOTIFIED, SeqCst);
        match state {
            ASLEEP => backend().wake(&self.state, 1),
            WATCHING | LISTENING => self.ring(state),
            _ => {}
        }
        state
    }

    /// Wakes a task that sleeps on a bell.
    #[inline(never)]
    fn ring(&self, state: u32) {
        match state {
            WATCHING => Lookout::wake(),
            _ => { *self.bell.lock() }.into_iter().for_each(bells::ring),
        }
    }

    /// Waits for a token, or for a ring of a bell that is the caller's alone. It may return early.
    pub(crate) fn listen(&self, bell: &'static Bell) {
        // A copy has another mailbox or none, which the caller must look at first.
        if halt::is_wanted() {
            return halt::pass();
        }
        *self.bell.lock() = Some(bell);
        if (self
            .state
            .compare_exchange(RUNNING, LISTENING, SeqCst, SeqCst))
        .is_ok()
            && !spin::poll_briefly(|| bell.take())
        {
            if bell.prepare_sleep() {
                spin::sleep(&bell.0, Bell::ASLEEP, None);
            }
            bell.silence();
        }
        self.state.swap(RUNNING, SeqCst);
    }

    /// Gets the task out of the application or a [`park`], and keeps it out until it
    /// [clears](Self::clear_interrupt) the interrupt.
    pub fn interrupt(&self) {
        if with_current(|current| core::ptr::eq(&**current, self)) == Some(true) {
            return self.interrupted.store(true, Relaxed);
        }
        // A task that is parked sees the flag before it runs the application again.
        if !self.interrupted.swap(true, SeqCst)
            && matches!(self.notify_state(), RUNNING | NOTIFIED)
            && let Some(carrier) = self.ride.lock().carrier
        {
            carrier.kick();
        }
    }

    /// Clears the interrupt. The task must then look at whatever may have caused it.
    #[inline]
    pub fn clear_interrupt(&self) {
        self.interrupted.store(false, SeqCst);
    }

    /// Whether the task has been interrupted.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Acquire)
    }

    /// Whether the task is parked.
    pub fn is_parked(&self) -> bool {
        matches!(
            self.state.load(Relaxed),
            SPINNING | ASLEEP | WATCHING | LISTENING
        )
    }

    /// The task's CPU time, in nanoseconds. A sleeping task is woken for it only once.
    pub fn cpu_time(&self) -> u64 {
        let mut ride = self.ride.lock();
        let wait = (self.state.load(Acquire) == ASLEEP).then(|| self.waits.load(Relaxed));
        let time = match ride.slept_at {
            Some((known, time)) if Some(known) == wait => time,
            _ => ride
                .cpu_offset
                .wrapping_add(ride.carrier.map_or(0, Carrier::cpu_time)),
        };
        ride.slept_at = wait.map(|wait| (wait, time));
        time
    }

    /// Returns once the task has passed a memory barrier, and with `sync_core` a serializing
    /// instruction. One that is parked passes a barrier as it wakes.
    pub fn fence(&self, sync_core: bool) {
        core::sync::atomic::fence(SeqCst);
        if (sync_core || !self.is_parked())
            && let Some(carrier) = self.ride.lock().carrier
        {
            carrier.fence(sync_core);
        }
    }

    /// Waits for a token, or until `deadline`. Returns whether it took one.
    pub(crate) fn wait(&self, deadline: Option<u64>) -> bool {
        #[cfg(feature = "fuzz")]
        crate::fuzz::locks::assert_none_held();
        self.waits
            .store(self.waits.load(Relaxed).wrapping_add(1), Relaxed);
        let left = deadline.map_or(u64::MAX, |end| end.saturating_sub(clock::monotonic()));
        if left > 0
            && self.expects_frames.load(Relaxed)
            && self.expects_frames.swap(false, Relaxed)
            && let Some(lookout) = Lookout::take()
        {
            _ = self
                .state
                .compare_exchange(RUNNING, WATCHING, SeqCst, SeqCst);
            while self.state.load(SeqCst) == WATCHING
                && deadline.is_none_or(|end| clock::monotonic() < end)
            {
                halt::pass();
                lookout.watch(deadline);
            }
        } else if left > 0
            && self
                .state
                .compare_exchange(RUNNING, SPINNING, SeqCst, SeqCst)
                .is_ok()
            && !(deadline.is_none() && spin::take_turns(|| self.state.load(Relaxed) == NOTIFIED))
            && !spin::poll(self.patience.nanos().min(left), || {
                self.state.load(Relaxed) == NOTIFIED
            })
            && self
                .state
                .compare_exchange(SPINNING, ASLEEP, SeqCst, SeqCst)
                .is_ok()
        {
            let start = clock::monotonic();
            let mut now = start;
            while self.state.load(Relaxed) == ASLEEP && deadline.is_none_or(|end| now < end) {
                halt::pass();
                spin::sleep(&self.state, ASLEEP, deadline);
                now = clock::monotonic();
            }
            self.patience.learn(now - start);
        }
        self.state.swap(RUNNING, SeqCst) == NOTIFIED
    }
}

impl Listener for Parker {
    fn notify(self: Arc<Self>, _events: u32, wakeups: &mut Wakeups) {
        let state = self.state.swap(NOTIFIED, SeqCst);
        if let WATCHING | LISTENING = state {
            self.ring(state);
        } else if state == ASLEEP {
            if wakeups.0.len() == wakeups.0.inline_size() {
                *wakeups = Wakeups::default();
            }
            wakeups.0.push(self);
        }
    }
}

/// Sleepers that have been notified, and whose carriers are woken when this is dropped. The host
/// often runs a woken carrier at once, in the waker's place, so the waker lets go of its locks
/// first.
#[derive(Default)]
pub struct Wakeups(SmallVec<[Arc<Parker>; 8]>);

impl Drop for Wakeups {
    fn drop(&mut self) {
        for parker in &self.0 {
            backend().wake(&parker.state, 1);
        }
    }
}

#[inline]
fn with_current<R>(action: impl FnOnce(&Arc<Parker>) -> R) -> Option<R> {
    boot::in_cell().then(|| Carrier::current().with_parker(action))?
}

/// Has the calling task be the lookout in its next wait, unless another is.
pub fn expect_frames() {
    with_current(|parker| parker.expects_frames.store(true, Relaxed));
}

/// Whether the calling task has been interrupted.
#[inline]
pub fn interrupted() -> bool {
    with_current(|parker| parker.is_interrupted()) == Some(true)
}

/// Waits to be unparked or interrupted, or for the monotonic `deadline`. It may return `Ok` early.
pub fn park(deadline: Option<u64>) -> Result<(), WaitError> {
    if interrupted() {
        return Err(WaitError::Interrupted);
    }
    park_uninterruptible(deadline)
}

/// As [`park`], but an interrupt is only an early return.
pub fn park_uninterruptible(deadline: Option<u64>) -> Result<(), WaitError> {
    let unparked = with_current(|parker| parker.wait(deadline)).unwrap_or_else(|| {
        backend().yield_now();
        deadline.is_none_or(|deadline| clock::monotonic() < deadline)
    });
    if unparked {
        Ok(())
    } else {
        Err(WaitError::TimedOut)
    }
}
