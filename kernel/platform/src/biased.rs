//! A value under a [`ShardedLock`] that its only user changes without stopping the lock's other readers.
//!
//! The value notes which of the lock's shards have read it. If no other than the caller's has, none of the
//! others can be borrowing it, so it is enough to exclude the caller's own.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[cfg(not(feature = "fuzz"))]
use crate::sharded::{exclude_own_shard, own_shard};
use crate::{ShardedLock, spin, yield_now};

/// The state of a value that is being changed. Any other has a bit for each shard that has read it.
const CHANGING: u32 = 1 << 31;
/// How long a reader spins for a change to end before it yields, in nanoseconds.
const SPIN: u64 = 2_000;

#[cfg(feature = "fuzz")]
fn own_shard() -> usize {
    0
}

#[cfg(feature = "fuzz")]
fn exclude_own_shard<K>(lock: &ShardedLock<K>) -> Option<crate::WriteGuard<'_, K>> {
    lock.try_write()
}

/// A `T` that is guarded by the lock of a `K`.
pub struct Biased<K: 'static, T> {
    lock: &'static ShardedLock<K>,
    readers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: it is read by many at once, or changed by one, as in an `RwLock`.
unsafe impl<K: Send + Sync, T: Send + Sync> Sync for Biased<K, T> {}

impl<K, T> Biased<K, T> {
    /// A value that nobody has read.
    pub fn new(lock: &'static ShardedLock<K>, value: T) -> Self {
        const { assert!(size_of::<K>() != 0, "its address must tell it from others") };
        Self {
            lock,
            readers: AtomicU32::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// The value, for as long as the lock is `held`.
    #[inline(always)]
    pub fn get<'a>(&'a self, held: &'a K) -> &'a T {
        assert!(core::ptr::eq(held, self.lock.data_ptr()));
        if self.readers.load(Acquire) & 1 << own_shard() == 0 {
            self.join();
        }
        // SAFETY: a change needs the caller's shard now, which it can't have while the lock is held. No
        // carrier can lend a reference to another, so it is the caller who holds it.
        unsafe { &*self.value.get() }
    }

    #[cold]
    fn join(&self) {
        let add = |readers| (readers != CHANGING).then(|| readers | 1 << own_shard());
        let joins = || self.readers.fetch_update(Acquire, Relaxed, add).is_ok();
        while !joins() && !spin::poll(SPIN, joins) {
            yield_now();
        }
    }

    /// The value, which then counts as unread.
    pub fn get_mut(&mut self) -> &mut T {
        *self.readers.get_mut() = 0;
        self.value.get_mut()
    }

    /// Has `change` work on the value that `find` gets from `owner`, or gives `None` if that would take the
    /// whole lock. Nothing here may take the lock, and `change` may not read a biased value.
    #[inline]
    pub fn try_change<O, R>(
        lock: &ShardedLock<K>,
        owner: &O,
        find: impl for<'a> FnOnce(&'a K, &'a O) -> Option<&'a Self>,
        change: impl FnOnce(&K, &mut T) -> R,
    ) -> Option<R> {
        let held = exclude_own_shard(lock)?;
        let (this, own) = (find(&held, owner)?, 1 << own_shard());
        assert!(core::ptr::eq(lock, this.lock));
        let claim = |readers| (readers & !own == 0).then_some(CHANGING);
        this.readers.fetch_update(Acquire, Relaxed, claim).ok()?;
        // SAFETY: only the caller's shard has read it, and the caller has that to itself. What `find`
        // borrowed has not left it, and whoever comes to read now waits.
        let result = change(&held, unsafe { &mut *this.value.get() });
        this.readers.store(own, Release);
        Some(result)
    }
}

#[cfg(all(test, not(feature = "fuzz")))]
mod tests {
    use super::*;
    use crate::sharded::enter_shard;

    type Pair = Biased<Pairs, (u64, u64)>;

    #[derive(Default)]
    struct Pairs(Vec<Pair>);

    fn pairs(count: usize) -> &'static ShardedLock<Pairs> {
        let lock = &*Box::leak(Box::<ShardedLock<Pairs>>::default());
        lock.write().0 = (0..count).map(|_| Biased::new(lock, (0, 0))).collect();
        lock
    }

    fn step(pair: &mut (u64, u64)) {
        pair.0 += 1;
        *std::hint::black_box(&mut pair.1) += 1;
    }

    fn try_step(lock: &ShardedLock<Pairs>, index: usize) -> bool {
        Pair::try_change(lock, &index, |all, &at| all.0.get(at), |_, it| step(it)).is_some()
    }

    fn read(lock: &ShardedLock<Pairs>, index: usize) -> (u64, u64) {
        let all = lock.read();
        *all.0[index].get(&all)
    }

    #[test]
    fn only_a_sole_reader_changes_it_alone() {
        let lock = pairs(1);
        enter_shard(1);
        assert!(try_step(lock, 0) && read(lock, 0) == (1, 1) && try_step(lock, 0));
        let guard = lock.read();
        assert!(!try_step(lock, 0));
        drop(guard);
        enter_shard(2);
        assert!(!try_step(lock, 0) && read(lock, 0) == (2, 2));
        enter_shard(1);
        assert!(!try_step(lock, 0));
        lock.write().0[0].get_mut();
        assert!(try_step(lock, 0));
    }

    #[test]
    fn no_reader_sees_half_a_change_and_none_is_lost() {
        let lock = pairs(2);
        std::thread::scope(|scope| {
            for worker in 0..4 {
                scope.spawn(move || {
                    enter_shard(worker % 3);
                    for turn in 0..50_000 {
                        if !try_step(lock, worker % 2) {
                            step(lock.write().0[worker % 2].get_mut());
                        }
                        let (first, second) = read(lock, (worker + turn / 7) % 2);
                        assert_eq!(first, second);
                    }
                });
            }
        });
        assert_eq!([read(lock, 0), read(lock, 1)], [(100_000, 100_000); 2]);
    }
}
