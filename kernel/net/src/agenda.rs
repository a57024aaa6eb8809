//! What sockets have the service task do later: at a time, or when the link has room again.

use alloc::collections::{BTreeMap, LinkedList};
use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use platform::{Lock, clock};

/// One who may be woken. No lock is held then.
pub(crate) trait Sleeper: Send + Sync {
    /// Its [`Alarm`] has gone off.
    fn on_time(self: Arc<Self>) {}

    /// The link has room, after [`wait_for_room`].
    fn on_room(self: Arc<Self>) {}
}

/// By time, and then by a number that makes each one different.
static ALARMS: Lock<BTreeMap<(u64, u64), Weak<dyn Sleeper>>> = Lock::new(BTreeMap::new());
/// When the service task will look at the alarms unasked.
static NEXT_LOOK: AtomicU64 = AtomicU64::new(u64::MAX);
static STALLED: Lock<LinkedList<Weak<dyn Sleeper>>> = Lock::new(LinkedList::new());

/// One sleeper's alarm. It is only ever brought forward, which is rare and keeps setting it cheap.
/// So a sleeper that is woken early sets it again.
#[derive(Default)]
pub(crate) struct Alarm(Option<(u64, u64)>);

impl Alarm {
    /// Has it go off at this monotonic time or before.
    pub fn set<S: Sleeper + 'static>(&mut self, time: u64, sleeper: &Weak<S>) {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if self.0.is_some_and(|(set, _)| set <= time) {
            return;
        }
        self.clear();
        let key = *self.0.insert((time, SERIAL.fetch_add(1, Relaxed)));
        let mut alarms = ALARMS.lock();
        alarms.insert(key, sleeper.clone());
        let is_sooner = NEXT_LOOK.fetch_min(time, Relaxed) > time;
        drop(alarms);
        if is_sooner {
            platform::raise_interrupt();
        }
    }

    /// Stops it. One that has gone off must be cleared before it is set again.
    pub fn clear(&mut self) {
        if let Some(key) = self.0.take() {
            ALARMS.lock().remove(&key);
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Wakes those whose time has come, and returns the next one's.
pub(crate) fn ring_alarms() -> Option<u64> {
    if NEXT_LOOK.load(Relaxed) == u64::MAX {
        return None;
    }
    let now = clock::monotonic();
    loop {
        let mut alarms = ALARMS.lock();
        let Some(due) = alarms.first_entry().filter(|it| it.key().0 <= now) else {
            // An alarm that has been cleared still gets its look, so that the next needn't ask.
            let promised = Some(NEXT_LOOK.load(Relaxed)).filter(|&it| it > now && it != u64::MAX);
            let next = promised.or(alarms.first_key_value().map(|(key, _)| key.0));
            NEXT_LOOK.store(next.unwrap_or(u64::MAX), Relaxed);
            return next;
        };
        let sleeper = due.remove();
        drop(alarms);
        if let Some(sleeper) = sleeper.upgrade() {
            sleeper.on_time();
        }
    }
}

/// Wakes it once, when the link has room.
pub(crate) fn wait_for_room<S: Sleeper + 'static>(sleeper: &Weak<S>) {
    let mut stalled = STALLED.lock();
    stalled.push_back(sleeper.clone());
    let is_first = stalled.len() == 1;
    drop(stalled);
    // The interrupt that says that there is room may have come already.
    if is_first {
        platform::raise_interrupt();
    }
}

/// Wakes those who wait for room, in turn, while there is some.
pub(crate) fn share_room(has_room: impl Fn() -> bool) {
    let next = || STALLED.lock().pop_front();
    while !STALLED.lock().is_empty() && has_room() {
        if let Some(sleeper) = next().and_then(|it| it.upgrade()) {
            sleeper.on_room();
        }
    }
}
