//! Carriers: the host tasks that run the kernel's tasks, one at a time each.
//!
//! Some things can be done only by a carrier itself, such as unmapping from its space. Others ask
//! for those with a kick, and the interrupt gate answers. It takes no lock, so asking can't deadlock.

use alloc::sync::Arc;
use core::arch::asm;
use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use gate::Area;
use gate::interrupt::Host;
use hypercall::process::{BOOT_PIDFD, HostCall, KICK_SIGNAL};
use linux_abi::general::CLOCK_THREAD_CPUTIME_ID;
use linux_abi::prctl::{PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON};
use linux_abi::{Errno, Result};

use super::boot::{self, Process};
use super::crew::Order;
use super::window::Window;
use super::{call, slots, space, tables};
use crate::{Lock, Parker, boot_info, counters, spin};

const NO_REQUEST: u32 = 0;
const UNMAP: u32 = 1;
const CPU_TIME: u32 = 2;
const FENCE: u32 = 3;
const SHED_TABLES: u32 = 4;
/// A carrier adds its count of syscalls to the total this often.
const PUBLISH_EVERY: u64 = 4096;

/// One carrier. It is valid until it has exited.
#[derive(Default)]
pub struct Carrier {
    parker: UnsafeCell<Option<Arc<Parker>>>,
    gated: AtomicU64,
    published: AtomicU64,
    pub(super) slot: usize,
    /// Which space it is in.
    pub(super) space: AtomicUsize,
    /// What it is to do next, and where it waits for that.
    pub(super) order: Lock<Option<Order>>,
    pub(super) idle: Parker,
    pub(super) window: Window,
    pidfd: AtomicU32,
    exited: AtomicU32,
    asking: Lock<()>,
    request: AtomicU32,
    operands: [AtomicUsize; 2],
}

// SAFETY: only the carrier itself touches `parker`, and never from the interrupt gate.
unsafe impl Sync for Carrier {}

impl Carrier {
    /// # Safety
    /// The slot is unused.
    pub(super) unsafe fn create(slot: usize) -> &'static Self {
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

    /// # Safety
    /// The caller is the cell's first host task, on slot 0's stack.
    pub(super) unsafe fn start_first() {
        // SAFETY: the caller's promise.
        let carrier = unsafe { Self::create(0) };
        carrier.pidfd.store(BOOT_PIDFD, Relaxed);
        carrier.arm();
    }

    /// Starts a host task for a new carrier, which runs `main(carrier, argument)`.
    pub(super) fn start(
        flags: usize,
        main: extern "C" fn(&'static Self, usize) -> !,
        argument: usize,
    ) -> Result<()> {
        let carrier = slots::allocate().ok_or(Errno::EAGAIN)?;
        spin::AWAKE.fetch_add(1, Relaxed);
        loop {
            let result: usize;
            // SAFETY: the child has a stack of its own, and never comes back into this function.
            unsafe {
                asm!("syscall", "test rax, rax", "jnz 2f",
                    "mov rdi, rsi", "mov rsi, r12", "xor ebp, ebp", "call r13", "2:",
                    inout("rax") HostCall::Clone as usize => result, in("rdi") flags,
                    in("rsi") carrier, in("rdx") carrier.pidfd.as_ptr(), in("r10") 0, in("r8") 0,
                    in("r12") argument, in("r13") main, out("rcx") _, out("r11") _);
            }
            match call::decode(result) {
                Ok(_) => return Ok(()),
                Err(Errno::EINTR) => {}
                Err(_) => break,
            }
        }
        spin::AWAKE.fetch_sub(1, Relaxed);
        slots::vacate(carrier);
        carrier.exited.store(1, Release);
        Err(Errno::EAGAIN)
    }

    /// A carrier's first step: it takes its gate area, and routes applications' syscalls here.
    pub(super) fn arm(&'static self) {
        let (area, text) = (slots::gate_area(self.slot), Process::text());
        let stack = [
            area + Area::SIGNAL_STACK,
            0,
            Area::SIZE - Area::SIGNAL_STACK,
        ];
        let (option, on) = (
            PR_SET_SYSCALL_USER_DISPATCH as usize,
            PR_SYS_DISPATCH_ON as usize,
        );
        // SAFETY: the slot's area is this carrier's, and the monitor gives a key only if there are keys.
        unsafe {
            Area::install(
                area as *mut Area,
                boot_info().key != 0,
                core::ptr::from_ref(self).cast(),
            );
            call::host(HostCall::Sigaltstack, [stack.as_ptr() as usize])
                .and_then(|_| call::host(HostCall::Prctl, [option, on, text.start, text.len()]))
                .expect("the host refused to set a carrier up");
        }
    }

    /// A carrier's last step. Nobody can reach it any more.
    pub(super) fn exit(&'static self) -> ! {
        slots::vacate(self);
        spin::AWAKE.fetch_sub(1, Relaxed);
        // SAFETY: the descriptor is ours. Closing it also takes in any kick that is still pending,
        // so after the store nothing touches the slot.
        unsafe {
            let _ = call::host(HostCall::Close, [self.pidfd.load(Relaxed) as usize]);
            asm!("mov dword ptr [{}], 1", "syscall", in(reg) self.exited.as_ptr(),
                in("rax") HostCall::Exit as usize, in("rdi") 0, options(noreturn));
        }
    }

    pub(super) fn has_exited(&self) -> bool {
        self.exited.load(Acquire) != 0
    }

    /// The calling carrier.
    #[inline(always)]
    pub fn current() -> &'static Self {
        // SAFETY: `arm` installed this pointer.
        unsafe { &*gate::local().cast() }
    }

    fn is_current(&self) -> bool {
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
        let args = [self.pidfd.load(Relaxed) as usize, KICK_SIGNAL as usize];
        // SAFETY: it touches no memory.
        unsafe { call::host(HostCall::PidfdSendSignal, args) }.expect("a carrier has vanished");
    }

    /// The carrier's CPU time, in nanoseconds.
    pub fn cpu_time(&self) -> u64 {
        match self.is_current() {
            true => call::clock(CLOCK_THREAD_CPUTIME_ID),
            false => self.ask(CPU_TIME, [0; 2]) as u64,
        }
    }

    /// Has the carrier pass a memory barrier, and with `sync_core` a serializing instruction.
    pub fn fence(&self, sync_core: bool) {
        match self.is_current() {
            true => fence_here(sync_core),
            false => _ = self.ask(FENCE, [sync_core.into(), 0]),
        }
    }

    /// Has another carrier unmap `range` from its space, and waits until it has.
    pub(super) fn unmap(&self, range: Range<usize>) {
        self.ask(UNMAP, [range.start, range.end]);
    }

    /// Has another carrier free its space's tables of the direct map.
    pub(super) fn shed_tables(&self) {
        self.ask(SHED_TABLES, [0; 2]);
    }

    fn ask(&self, request: u32, operands: [usize; 2]) -> usize {
        let _asking = self.asking.lock();
        self.operands
            .iter()
            .zip(operands)
            .for_each(|(slot, value)| slot.store(value, Relaxed));
        self.request.store(request, Release);
        self.kick();
        while !spin::poll_briefly(|| self.request.load(Acquire) == NO_REQUEST) {
            spin::sleep(&self.request, request, None);
        }
        self.operands[0].load(Relaxed)
    }

    /// Does what the calling carrier has been asked to.
    pub(super) fn answer(&self) {
        let request = self.request.load(Acquire);
        let [first, second] = &self.operands;
        match request {
            UNMAP => space::unmap_here(first.load(Relaxed)..second.load(Relaxed)),
            CPU_TIME => first.store(self.cpu_time() as usize, Relaxed),
            FENCE => fence_here(first.load(Relaxed) != 0),
            SHED_TABLES => tables::shed_tables(),
            _ => return,
        }
        self.request.store(NO_REQUEST, Release);
        call::futex_wake(&self.request, 1);
    }

    #[cold]
    pub(super) fn publish(&self) {
        let count = self.gated.load(Relaxed);
        let news = count.saturating_sub(self.published.fetch_max(count, Relaxed));
        counters().syscalls_gated.fetch_add(news, Relaxed);
    }
}

fn fence_here(sync_core: bool) {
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
