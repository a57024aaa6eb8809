//! A reader-writer lock whose readers on different CPUs write to no cache line in common.

use core::ops::Deref;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use lock_api::RawRwLock;

use crate::lock::RawLock;
use crate::spin;

/// A lock that is read far more than it is written. As with [`RwLock`](crate::RwLock), a waiting writer
/// doesn't keep readers out for long, so a reader may take it again.
pub type ShardedLock<T> = lock_api::RwLock<RawSharded, T>;

const SHARDS: usize = 16;
/// How long a writer holds new readers back for the old ones to leave, in nanoseconds.
const DRAIN: u64 = 2_000;

#[repr(align(128))]
struct Padded(RawLock);

/// The state of a [`ShardedLock`].
pub struct RawSharded {
    /// The writer has it. A reader that finds it so waits for it in turn.
    gate: Padded,
    /// Each reader holds its own shard's, and [one](exclude_own_shard) may have it to itself. A writer takes
    /// one only to wait for its readers.
    readers: [Padded; SHARDS],
}

#[cfg(not(test))]
#[inline(always)]
pub(crate) fn own_shard() -> usize {
    crate::shard() % SHARDS
}

#[cfg(test)]
thread_local!(static SHARD: core::cell::Cell<usize> = const { core::cell::Cell::new(0) });

#[cfg(test)]
pub(crate) fn own_shard() -> usize {
    SHARD.get()
}

#[cfg(test)]
pub(crate) fn enter_shard(shard: usize) {
    SHARD.set(shard);
}

/// A reader that has its shard to itself.
pub(crate) struct Alone<'a, T>(&'a ShardedLock<T>, &'a RawLock);

/// Takes a lock for reading, with no other reader in the caller's shard, unless that would have to wait.
#[inline]
pub(crate) fn exclude_own_shard<T>(lock: &ShardedLock<T>) -> Option<Alone<'_, T>> {
    // SAFETY: only the shard that is taken here is ever released.
    let raw = unsafe { lock.raw() };
    let alone = (raw.own().try_lock_exclusive()).then(|| Alone(lock, raw.own()));
    alone.filter(|_| !raw.gate.0.has_writer())
}

impl<T> Deref for Alone<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: as for any reader, it holds its shard, and then found no writer at the gate.
        unsafe { &*self.0.data_ptr() }
    }
}

impl<T> Drop for Alone<'_, T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it has taken it.
        unsafe { self.1.unlock_exclusive() };
    }
}

impl RawSharded {
    #[inline]
    fn own(&self) -> &RawLock {
        &self.readers[own_shard()].0
    }

    #[inline]
    fn busy_shard(&self) -> Option<&RawLock> {
        let mut all = self.readers.iter().map(|it| &it.0);
        all.find(|it| it.is_held())
    }

    /// Goes on from having the gate to having no readers, or else gives the gate up.
    #[inline]
    fn drain(&self, patience: u64) -> bool {
        let is_drained = || self.busy_shard().is_none();
        // A reader counts itself and then looks at the gate, so one of the two sees the other.
        fence(SeqCst);
        let has_it = is_drained() || patience > 0 && spin::poll(patience, is_drained);
        if !has_it {
            // SAFETY: the caller has taken it.
            unsafe { self.gate.0.unlock_exclusive() };
        }
        has_it
    }

    #[cold]
    fn await_writer(&self) {
        self.gate.0.lock_shared();
        self.own().lock_shared();
        // SAFETY: it has just been taken.
        unsafe { self.gate.0.unlock_shared() };
    }
}

// SAFETY: a writer has the gate and has seen no reader since it took that. A reader stays only if, once it is
// counted, no writer has the gate. A guard stays on its carrier, so it leaves the shard that it entered.
unsafe impl RawRwLock for RawSharded {
    const INIT: Self = Self {
        gate: Padded(RawLock::INIT),
        readers: [const { Padded(RawLock::INIT) }; SHARDS],
    };
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock_shared(&self) {
        if !self.try_lock_shared() {
            self.await_writer();
        }
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.own().lock_shared();
        let is_open = !self.gate.0.has_writer();
        if !is_open {
            // SAFETY: it has just been taken.
            unsafe { self.unlock_shared() };
        }
        is_open
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.own().unlock_shared() };
    }

    fn lock_exclusive(&self) {
        loop {
            self.gate.0.lock_exclusive();
            if self.drain(DRAIN) {
                return;
            }
            if let Some(busy) = self.busy_shard() {
                busy.lock_exclusive();
                // SAFETY: it has just been taken.
                unsafe { busy.unlock_exclusive() };
            }
        }
    }

    fn try_lock_exclusive(&self) -> bool {
        self.gate.0.try_lock_exclusive() && self.drain(0)
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.gate.0.unlock_exclusive() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_excludes_all_but_lets_a_reader_nest() {
        let pair = ShardedLock::new((0u64, 0u64));
        std::thread::scope(|scope| {
            for worker in 0..4 {
                let pair = &pair;
                scope.spawn(move || {
                    enter_shard(worker % 3);
                    for _ in 0..20_000 {
                        let outer = pair.read();
                        assert_eq!(outer.0, pair.read().1);
                        assert!(pair.try_write().is_none());
                        drop(outer);
                        let mut pair = pair.write();
                        pair.0 += 1;
                        *std::hint::black_box(&mut pair.1) += 1;
                    }
                });
            }
        });
        assert_eq!(*pair.read(), (80_000, 80_000));
    }
}
