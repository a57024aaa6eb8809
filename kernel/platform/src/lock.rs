//! Locks that spin and then sleep.
//!
//! The order in which the kernel takes them is by layer, from the top: task, fs, mm, pager,
//! platform. No task parks while it holds one.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use crate::backend::backend;
use crate::{clock, spin};

/// A lock around a value.
pub type Lock<T> = lock_api::Mutex<RawLock, T>;
/// A held [`Lock`].
#[cfg(not(feature = "fuzz"))]
pub type LockGuard<'a, T> = lock_api::MutexGuard<'a, RawLock, T>;
/// A lock that many may hold for reading. A waiting writer doesn't hold readers back.
#[cfg(not(feature = "fuzz"))]
pub type RwLock<T> = lock_api::RwLock<RawLock, T>;
/// An [`RwLock`] that is held for reading.
#[cfg(not(feature = "fuzz"))]
pub type ReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawLock, T>;
/// An [`RwLock`] that is held for writing.
#[cfg(not(feature = "fuzz"))]
pub type WriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawLock, T>;

/// The state of a lock that has one holder. Any other state counts readers.
const EXCLUSIVE: u32 = u32::MAX;
/// How long a contender spins, in nanoseconds.
const SPIN: u64 = 20_000;
/// Unlocking is a plain store and a load, which the CPU may swap. That can miss a contender who
/// is just going to sleep, so the contender who has announced a sleep looks again after this long.
/// The others can rely on that one. They wait as many times longer as there are of them, or
/// thousands would take all the CPU time that the holder needs.
const LOOK_AGAIN: u64 = 4_000_000;

/// How many contenders are asleep, on any lock.
static ASLEEP: AtomicU32 = AtomicU32::new(0);

/// The state behind both kinds of lock.
pub struct RawLock {
    state: AtomicU32,
    /// What contenders sleep on. It is odd while one may need waking, and a wake makes it even. So
    /// until the woken one has run, releases cost no more host calls.
    sleepers: AtomicU32,
}

impl RawLock {
    #[inline]
    #[cfg(not(feature = "fuzz"))]
    pub(crate) fn is_held(&self) -> bool {
        self.state.load(SeqCst) != 0
    }

    #[inline]
    #[cfg(not(feature = "fuzz"))]
    pub(crate) fn has_writer(&self) -> bool {
        self.state.load(SeqCst) == EXCLUSIVE
    }

    #[inline]
    fn try_exclusive(&self) -> bool {
        self.state
            .compare_exchange(0, EXCLUSIVE, Acquire, Relaxed)
            .is_ok()
    }

    #[inline]
    fn try_shared(&self) -> bool {
        self.state
            .fetch_update(Acquire, Relaxed, |readers| readers.checked_add(1))
            .is_ok()
    }

    #[inline]
    fn lock_alone(&self) {
        if !self.try_exclusive() {
            self.contend(|state| state == 0, Self::try_exclusive);
        }
    }

    #[cold]
    fn contend(&self, is_open: fn(u32) -> bool, take: fn(&Self) -> bool) {
        let mut is_announcer = false;
        while !spin::poll(SPIN, || is_open(self.state.load(Relaxed)) && take(self)) {
            #[cfg(feature = "fuzz")]
            crate::fuzz::locks::watch();
            let word = self.sleepers.fetch_or(1, SeqCst);
            is_announcer |= word & 1 == 0;
            if !is_open(self.state.load(SeqCst)) {
                let crowd = ASLEEP.fetch_add(1, Relaxed) + 1;
                let turns = if is_announcer { 1 } else { crowd };
                let deadline = clock::monotonic() + LOOK_AGAIN * u64::from(turns);
                spin::sleep(&self.sleepers, word | 1, Some(deadline));
                ASLEEP.fetch_sub(1, Relaxed);
                // Others may still sleep.
                is_announcer = self.sleepers.fetch_or(1, SeqCst) & 1 == 0;
            }
        }
    }

    #[inline]
    fn release(&self, wake: u32) {
        self.state.store(0, Release);
        compiler_fence(SeqCst);
        self.wake(wake);
    }

    #[inline]
    fn wake(&self, count: u32) {
        let word = self.sleepers.load(Relaxed);
        if word & 1 != 0 {
            let even = word.wrapping_add(1);
            _ = self.sleepers.compare_exchange(word, even, SeqCst, Relaxed);
            backend().wake(&self.sleepers, count);
        }
    }
}

// SAFETY: only a successful exchange of 0 for `EXCLUSIVE` takes the lock.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self {
        state: AtomicU32::new(0),
        sleepers: AtomicU32::new(0),
    };
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        self.lock_alone();
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_exclusive()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(1);
    }
}

// SAFETY: a writer gets in only at 0 readers, and a reader can't count up from `EXCLUSIVE`.
unsafe impl lock_api::RawRwLock for RawLock {
    const INIT: Self = <Self as lock_api::RawMutex>::INIT;
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock_shared(&self) {
        if !self.try_shared() {
            self.contend(|state| state != EXCLUSIVE, Self::try_shared);
        }
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_shared()
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        if self.state.fetch_sub(1, SeqCst) == 1 {
            self.wake(1);
        }
    }

    #[inline]
    fn lock_exclusive(&self) {
        self.lock_alone();
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        self.try_exclusive()
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.release(i32::MAX as u32);
    }
}

/// A value that is made once.
pub struct Once<T> {
    made: AtomicBool,
    making: Lock<()>,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the value is written once, under the lock, before `made` lets anyone read it.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Once<T> {
    /// No value yet.
    pub const fn new() -> Self {
        Self {
            made: AtomicBool::new(false),
            making: Lock::new(()),
            value: UnsafeCell::new(None),
        }
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: once `made` is set, the value never changes.
        self.made
            .load(Acquire)
            .then(|| unsafe { &*self.value.get() })?
            .as_ref()
    }

    /// The value, which `make` makes if need be.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let _making = self.making.lock();
        self.get().unwrap_or_else(|| {
            // SAFETY: `made` is clear, so nobody reads the value, and we hold the lock.
            let value = unsafe { &mut *self.value.get() }.insert(make());
            self.made.store(true, Release);
            value
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_exclude_each_other() {
        let (lock, pair) = (Lock::new(0u64), RwLock::new((0u64, 0u64)));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50_000 {
                        *lock.lock() += 1;
                        let (first, second) = *pair.read();
                        assert_eq!(first, second);
                        let mut pair = pair.write();
                        *pair = (pair.0 + 1, pair.1 + 1);
                    }
                });
            }
        });
        assert_eq!((*lock.lock(), pair.read().0), (200_000, 200_000));
    }
}
