//! Carriers: what runs the kernel's tasks, one at a time each. On `process` they are host tasks, and on
//! `kvm` they take turns on the vCPUs.

use alloc::sync::Arc;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use linux_abi::{Errno, Result};

use crate::backend::{Main, backend};
use crate::crew::Order;
use crate::{Lock, Parker, boot, counters, kvm, process, slots, spin};

/// A carrier adds its count of syscalls to the total this often.
const PUBLISH_EVERY: u64 = 4096;

/// One carrier. It is valid until it has exited.
#[derive(Default)]
pub struct Carrier {
    parker: UnsafeCell<Option<Arc<Parker>>>,
    gated: AtomicU64,
    published: AtomicU64,
    pub(crate) slot: usize,
    /// Which space it is in.
    pub(crate) space: AtomicUsize,
    /// What it is to do next, and where it waits for that.
    pub(crate) order: Lock<Option<Order>>,
    pub(crate) idle: Parker,
    /// It has left its crew, and mustn't be kicked. This changes under the slots' lock.
    pub(crate) is_leaving: AtomicBool,
    pub(crate) exited: AtomicU32,
    /// The last [halt](crate::halt) for which it has stopped.
    pub(crate) halted: AtomicU32,
    /// What each back end knows of it.
    pub(crate) process: process::HostTask,
    pub(crate) kvm: kvm::Context,
    #[cfg(feature = "fuzz")]
    pub(crate) probe: crate::fuzz::Probe,
}

// SAFETY: only the carrier itself touches `parker`, and never from the interrupt gate.
unsafe impl Sync for Carrier {}

impl Carrier {
    /// # Safety
    /// The slot is unused.
    pub(crate) unsafe fn create(slot: usize) -> &'static Self {
        let carrier = slots::stack_top(slot) as *mut Self;
        // SAFETY: the caller's promise.
        unsafe {
            carrier.write(Self {
                slot,
                ..Self::default()
            });
            &*carrier
        }
    }

    /// Starts a new carrier, which runs `main(carrier, argument)`.
    pub(crate) fn start(founds: bool, main: Main, argument: usize) -> Result<()> {
        let carrier = (!crate::is_refused()).then(slots::allocate);
        let carrier = carrier.flatten().ok_or(Errno::EAGAIN)?;
        spin::AWAKE.fetch_add(1, Relaxed);
        backend()
            .start(carrier, founds, main, argument)
            .map_err(|_| {
                spin::AWAKE.fetch_sub(1, Relaxed);
                slots::vacate(carrier);
                carrier.exited.store(1, Release);
                Errno::EAGAIN
            })
    }

    /// A carrier's last step. Nobody can reach it any more.
    pub(crate) fn exit(&'static self) -> ! {
        slots::vacate(self);
        spin::AWAKE.fetch_sub(1, Relaxed);
        backend().exit(self)
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.exited.load(Acquire) != 0
    }

    /// The calling carrier.
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: its first step installed this pointer.
        unsafe { &*gate::local().cast() }
    }

    pub(crate) fn is_current(&self) -> bool {
        core::ptr::eq(self, Self::current())
    }

    /// Changes the calling carrier's parker.
    pub fn replace_parker(&self, parker: Option<Arc<Parker>>) -> Option<Arc<Parker>> {
        debug_assert!(self.is_current());
        // SAFETY: only this carrier touches the field, and `with_parker`'s callers don't come here.
        unsafe { self.parker.get().replace(parker) }
    }

    /// Lends the calling carrier's parker to `action`, which must not replace it.
    #[inline(always)]
    pub fn with_parker<R>(&self, action: impl FnOnce(&Arc<Parker>) -> R) -> Option<R> {
        // SAFETY: only this carrier touches the field.
        unsafe { &*self.parker.get() }.as_ref().map(action)
    }

    /// Brings the carrier out of the application, or keeps it from going in.
    pub fn kick(&self) {
        backend().kick(self);
    }

    /// The carrier's CPU time, in nanoseconds.
    pub fn cpu_time(&self) -> u64 {
        backend().cpu_time(self)
    }

    /// Has the carrier pass a memory barrier, and with `sync_core` a serializing instruction.
    pub fn fence(&self, sync_core: bool) {
        match self.is_current() {
            true => fence_here(sync_core),
            false => backend().fence(self, sync_core),
        }
    }

    #[cold]
    pub(crate) fn publish(&self) {
        let count = self.gated.load(Relaxed);
        let news = count.saturating_sub(self.published.fetch_max(count, Relaxed));
        counters().syscalls_gated.fetch_add(news, Relaxed);
    }
}

pub(crate) fn fence_here(sync_core: bool) {
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
    if sync_core {
        core::hint::black_box(core::arch::x86_64::__cpuid(0));
    }
}

/// Counts a syscall that came through the gate.
#[inline(always)]
pub fn count_gated_syscall() {
    let carrier = Carrier::current();
    let count = carrier.gated.load(Relaxed) + 1;
    carrier.gated.store(count, Relaxed);
    if count.is_multiple_of(PUBLISH_EVERY) {
        carrier.publish();
    }
}

/// A number that tends to differ between tasks that run at once, by which to pick a shard.
#[inline]
pub fn shard() -> usize {
    if boot::in_cell() {
        Carrier::current().slot
    } else {
        0
    }
}

/// Lets something else run.
pub fn yield_now() {
    backend().yield_now();
}
