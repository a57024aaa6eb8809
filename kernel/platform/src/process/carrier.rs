//! Carriers as host tasks.
//!
//! Some things can be done only by a carrier itself, such as unmapping from its space. Others ask
//! for those with a kick, and the interrupt gate answers. It takes no lock, so asking can't deadlock.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use gate::Area;
use hypercall::process::{HostCall, KICK_SIGNAL};
use linux_abi::general::CLOCK_THREAD_CPUTIME_ID;
use linux_abi::prctl::{PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON};
use linux_abi::{Errno, Result};

use super::checkpoint::Checkpoint;
use super::window::Window;
use super::{call, space, tables};
use crate::backend::Main;
use crate::carrier::{Carrier, fence_here};
use crate::{Lock, boot, boot_info, slots, spin};

const NO_REQUEST: u32 = 0;
/// The requests, whose operands are a range, nothing, whether to serialize, and nothing.
pub const UNMAP: u32 = 1;
pub const CPU_TIME: u32 = 2;
pub const FENCE: u32 = 3;
pub const SHED_TABLES: u32 = 4;

#[derive(Default)]
struct Asking;

/// The host's side of a carrier.
#[derive(Default)]
pub struct HostTask {
    pub(super) window: Window,
    pub(super) pidfd: AtomicU32,
    pub(super) checkpoint: Checkpoint,
    /// That of the host tasks that it had before a snapshot.
    pub(super) earlier_cpu_time: AtomicU64,
    asking: Lock<Asking>,
    request: AtomicU32,
    operands: [AtomicUsize; 2],
}

/// Clones a host task with `flags`, which runs `main(carrier, argument)`.
pub fn start(carrier: &'static Carrier, flags: usize, main: Main, argument: usize) -> Result<()> {
    loop {
        let result: usize;
        // SAFETY: the child has a stack of its own, and never comes back into this function.
        unsafe {
            asm!("syscall", "test rax, rax", "jnz 2f",
                    "mov rdi, rsi", "mov rsi, r12", "xor ebp, ebp", "call r13", "2:",
                    inout("rax") HostCall::Clone as usize => result, in("rdi") flags,
                    in("rsi") carrier, in("rdx") carrier.process.pidfd.as_ptr(), in("r10") 0, in("r8") 0,
                    in("r12") argument, in("r13") main, out("rcx") _, out("r11") _);
        }
        match call::decode(result) {
            Err(Errno::EINTR) => {}
            result => return result.map(drop),
        }
    }
}

/// A carrier's first step: it takes its gate area, and routes applications' syscalls here.
pub fn arm(carrier: &'static Carrier) {
    let (area, text) = (slots::gate_area(carrier.slot), boot::text());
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
            core::ptr::from_ref(carrier).cast(),
        );
        call::host(HostCall::Sigaltstack, [stack.as_ptr() as usize])
            .and_then(|_| call::host(HostCall::Prctl, [option, on, text.start, text.len()]))
            .expect("the host refused to set a carrier up");
    }
}

pub fn exit(carrier: &'static Carrier) -> ! {
    // SAFETY: the descriptor is ours. Closing it also takes in any kick that is still pending,
    // so after the store nothing touches the slot.
    unsafe {
        let _ = call::host(
            HostCall::Close,
            [carrier.process.pidfd.load(Relaxed) as usize],
        );
        asm!("mov dword ptr [{}], 1", "syscall", in(reg) carrier.exited.as_ptr(),
                in("rax") HostCall::Exit as usize, in("rdi") 0, options(noreturn));
    }
}

impl HostTask {
    /// The CPU time of the calling carrier, whose this is.
    pub fn own_cpu_time(&self) -> u64 {
        self.earlier_cpu_time.load(Relaxed) + call::clock(CLOCK_THREAD_CPUTIME_ID)
    }

    pub fn kick(&self) {
        let args = [self.pidfd.load(Relaxed) as usize, KICK_SIGNAL as usize];
        // SAFETY: it touches no memory.
        unsafe { call::host(HostCall::PidfdSendSignal, args) }.expect("a carrier has vanished");
    }

    /// Has it do something, and waits until it has.
    pub fn ask(&self, request: u32, operands: [usize; 2]) -> usize {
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
    pub fn answer(&self) {
        let request = self.request.load(Acquire);
        let [first, second] = &self.operands;
        match request {
            UNMAP => space::unmap_here(first.load(Relaxed)..second.load(Relaxed)),
            CPU_TIME => first.store(self.own_cpu_time() as usize, Relaxed),
            FENCE => fence_here(first.load(Relaxed) != 0),
            SHED_TABLES => tables::shed_tables(),
            _ => return,
        }
        self.request.store(NO_REQUEST, Release);
        call::futex_wake(&self.request, 1);
    }
}
