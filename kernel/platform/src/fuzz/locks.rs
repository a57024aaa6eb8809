//! Locks that check how they are used: in [order](super::order), never twice by one carrier, never
//! across a park, and never for so long that a contender gives up.

use core::cell::Cell;
use core::marker::PhantomData;

use linux_abi::time::NANOS_PER_SEC;
use lock_api::{RawMutex, RawRwLock};

use super::coverage::untraced;
use super::order::{self, Use};
use super::{Trace, cite, probe};
use crate::lock::RawLock;
use crate::{clock, slots};

/// A lock around a value.
pub type Lock<T> = lock_api::Mutex<Checked<T>, T>;
/// A held [`Lock`].
pub type LockGuard<'a, T> = lock_api::MutexGuard<'a, Checked<T>, T>;
/// A lock that many may hold for reading.
pub type RwLock<T> = lock_api::RwLock<Checked<T>, T>;
/// An [`RwLock`] that is held for reading.
pub type ReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, Checked<T>, T>;
/// An [`RwLock`] that is held for writing.
pub type WriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, Checked<T>, T>;

/// The watchdog's patience, in seconds.
const STUCK: u64 = 30;

/// One lock that a carrier has, or wants.
#[derive(Clone, Copy, Default)]
struct Hold {
    address: usize,
    how: Use,
    site: Trace,
}

/// A carrier's locks.
#[derive(Default)]
pub(super) struct Held {
    holds: [Cell<Hold>; 32],
    len: Cell<usize>,
    /// The one that it waits for, and since when.
    awaited: Cell<Option<(Hold, u64)>>,
}

impl Held {
    fn iter(&self) -> impl Iterator<Item = Hold> {
        self.holds.iter().take(self.len.get()).map(Cell::get)
    }

    fn check(&self, wanted: Hold) {
        for held in self.iter() {
            if held.address == wanted.address && held.how.excludes(wanted.how) {
                cite([held.site]);
                panic!("a carrier waits for its own lock of {}", held.how.name());
            }
            order::note(held.how, wanted.how, wanted.site);
        }
    }

    fn push(&self, hold: Hold) {
        self.holds[self.len.replace(self.len.get() + 1)].set(hold);
    }

    fn remove(&self, address: usize) {
        let index = self.iter().position(|it| it.address == address);
        self.len.set(self.len.get() - 1);
        self.holds[index.expect("only its holder unlocks")].set(self.holds[self.len.get()].get());
    }
}

/// Panics if the calling carrier has a lock.
pub(crate) fn assert_none_held() {
    if let Some(hold) = probe().and_then(|it| it.locks.iter().next()) {
        cite([hold.site]);
        panic!("a task sleeps with the lock of {}", hold.how.name());
    }
}

/// The watchdog. A contender calls it whenever it wakes.
pub(crate) fn watch() {
    let awaited = probe().and_then(|it| it.locks.awaited.get());
    let Some((wanted, _)) = awaited.filter(|it| clock::monotonic() > it.1 + STUCK * NANOS_PER_SEC)
    else {
        return;
    };
    // A slot that has never been used has an empty probe, and no lock need be taken to find that.
    let holds = (0..64).flat_map(|slot| {
        // SAFETY: the slot's memory is mapped, and the holder isn't getting anywhere.
        unsafe { &*(slots::stack_top(slot) as *const crate::carrier::Carrier) }
            .probe
            .locks
            .iter()
    });
    cite(
        holds
            .filter(|it| it.address == wanted.address)
            .map(|it| it.site),
    );
    panic!("the lock of {} is stuck", wanted.how.name());
}

/// The state of a lock around a `T`.
#[repr(transparent)]
pub struct Checked<T: ?Sized>(RawLock, PhantomData<fn() -> *const T>);

/// Takes a lock by `attempt`, or else by `wait` if there is that.
#[inline(never)]
fn take(
    raw: &RawLock,
    (name, is_shared): (&'static str, bool),
    attempt: fn(&RawLock) -> bool,
    wait: Option<fn(&RawLock)>,
) -> bool {
    untraced(|| {
        let held = &probe().expect("the interrupt gate takes no lock").locks;
        let hold = Hold {
            address: core::ptr::from_ref(raw).addr(),
            how: Use::new(name, is_shared),
            site: Trace::here(),
        };
        wait.inspect(|_| held.check(hold));
        if !attempt(raw) {
            let Some(wait) = wait else { return false };
            held.awaited.set(Some((hold, clock::monotonic())));
            wait(raw);
            held.awaited.set(None);
        }
        held.push(hold);
        true
    })
}

#[inline(never)]
fn give_up(raw: &RawLock, unlock: fn(&RawLock)) {
    untraced(|| {
        probe().inspect(|it| it.locks.remove(core::ptr::from_ref(raw).addr()));
        unlock(raw);
    });
}

impl<T: ?Sized> Checked<T> {
    fn alone(&self, wait: Option<fn(&RawLock)>) -> bool {
        let how = (core::any::type_name::<T>(), false);
        take(&self.0, how, RawLock::try_lock, wait)
    }

    fn shared(&self, wait: Option<fn(&RawLock)>) -> bool {
        let how = (core::any::type_name::<T>(), true);
        take(&self.0, how, RawLock::try_lock_shared, wait)
    }
}

// SAFETY: each method does what `RawLock`'s does.
unsafe impl<T: ?Sized> RawMutex for Checked<T> {
    const INIT: Self = Self(<RawLock as RawMutex>::INIT, PhantomData);
    type GuardMarker = lock_api::GuardSend;

    fn lock(&self) {
        self.alone(Some(RawLock::lock));
    }

    fn try_lock(&self) -> bool {
        self.alone(None)
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller's promise.
        give_up(&self.0, |raw| unsafe { raw.unlock() });
    }
}

// SAFETY: as above.
unsafe impl<T: ?Sized> RawRwLock for Checked<T> {
    const INIT: Self = <Self as RawMutex>::INIT;
    type GuardMarker = lock_api::GuardSend;

    fn lock_shared(&self) {
        self.shared(Some(RawLock::lock_shared));
    }

    fn try_lock_shared(&self) -> bool {
        self.shared(None)
    }

    unsafe fn unlock_shared(&self) {
        // SAFETY: the caller's promise.
        give_up(&self.0, |raw| unsafe { raw.unlock_shared() });
    }

    fn lock_exclusive(&self) {
        self.alone(Some(RawLock::lock_exclusive));
    }

    fn try_lock_exclusive(&self) -> bool {
        self.alone(None)
    }

    unsafe fn unlock_exclusive(&self) {
        // SAFETY: the caller's promise.
        give_up(&self.0, |raw| unsafe { raw.unlock_exclusive() });
    }
}
