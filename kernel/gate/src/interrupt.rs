//! The interrupt gate: where the host's signals come in, or what a nucleus passes on.
//!
//! An exception in the application never goes back through the host: the gate takes the state out
//! of the signal frame and jumps into the kernel, which saves an `rt_sigreturn`. A kick does go
//! back, since that is what unblocks the next one.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::area::{Area, Trap};
use crate::{Registers, access, fpu, switch};

/// The start of the host's `struct ucontext`.
#[repr(C)]
pub struct HostContext {
    header: [u64; 5],
    regs: Registers,
    segments: [u16; 4],
    error: u64,
    vector: u64,
    mask_and_address: [u64; 2],
    fpu: *const u8,
}

/// The start of the host's `siginfo_t`.
#[repr(C)]
pub struct HostInfo {
    signal: u32,
    errno: i32,
    code: i32,
    address: usize,
    syscall: u32,
    arch: u32,
}

/// What the platform adds to the interrupt gate.
pub trait Host {
    /// The signal by which a carrier is kicked.
    const KICK: u32;

    /// The kernel's text.
    fn text() -> Range<usize>;

    /// Runs for each kick, wherever the carrier was and whatever locks it holds.
    fn kicked();
}

/// The handler of all the host's signals.
///
/// # Safety
/// Only the host may call it, on the signal stack of an installed [`Area`].
#[unsafe(naked)]
pub unsafe extern "C" fn entry<H: Host>(signal: u32, info: &HostInfo, context: &mut HostContext) {
    naked_asm!(
        // The host leaves AC as the application had it, and the application may have moved GS.
        "push {flags}",
        "popfq",
        "mov rax, rsp",
        "and rax, -{size}",
        "wrgsbase rax",
        "cmp qword ptr [rax + {keys}], 0",
        "je {handle}",
        "mov r8, rdx",
        "xor eax, eax",
        "xor ecx, ecx",
        "xor edx, edx",
        "wrpkru",
        "mov rdx, r8",
        "jmp {handle}",
        flags = const switch::FIXED_FLAGS,
        size = const Area::SIZE,
        keys = const offset_of!(Area, keys),
        handle = sym handle::<H>,
    )
}

static FATAL_SITE: AtomicUsize = AtomicUsize::new(0);

/// The kernel's instruction whose exception has made it panic, or 0.
pub fn fatal_site() -> usize {
    FATAL_SITE.load(Relaxed)
}

/// The resume flag, which the CPU sets for a fault.
const RF: u64 = 1 << 16;
/// The code and stack segments of 64-bit code.
const SEGMENTS: (u16, u16) = (0x33, 0x2b);

extern "C" fn handle<H: Host>(signal: u32, info: &HostInfo, host: &mut HostContext) {
    let mut moment = Moment {
        in_application: !H::text().contains(&(host.regs.rip as usize)),
        regs: &mut host.regs,
        fpu: host.fpu,
        // SAFETY: the host has just written the frame.
        features: unsafe { fpu::host_frame_features(host.fpu) },
        keys: None,
    };
    if signal == H::KICK {
        H::kicked();
        // SAFETY: it is what the host has interrupted.
        if unsafe { moment.kick() } {
            (host.segments[0], host.segments[3]) = SEGMENTS;
        }
        return;
    }
    let &HostInfo {
        code,
        address,
        syscall,
        arch,
        ..
    } = info;
    let (vector, error) = (host.vector, host.error);
    let trap = Trap {
        signal,
        code,
        address,
        syscall,
        arch,
        vector,
        error,
    };
    // SAFETY: as above, and nothing on this stack needs a destructor.
    unsafe { moment.trap(trap) };
}

/// The state in which the calling carrier was interrupted, and in which it will go on.
pub struct Moment<'a> {
    /// Its general registers.
    pub regs: &'a mut Registers,
    /// Its FPU state, as `xsave` wrote it.
    pub fpu: *const u8,
    /// The components of that to restore.
    pub features: u64,
    /// Whether it was running an application's code.
    pub in_application: bool,
    /// The application's PKRU, if the keys are its own.
    pub keys: Option<u32>,
}

impl Moment<'_> {
    /// If it was inside [`run`](crate::UserContext::run), gives the context all but the FPU state.
    unsafe fn leave_application(&self) -> bool {
        if self.in_application {
            // SAFETY: `run` has lent the context to the area.
            let context = unsafe { &mut *(*Area::current()).context };
            context.regs = Registers {
                rflags: self.regs.rflags & !RF,
                ..*self.regs
            };
            context.keys = self.keys.unwrap_or(context.keys);
        }
        self.in_application || switch::way_back().contains(&(self.regs.rip as usize))
    }

    /// Has `run` return as kicked: now if the carrier was inside it, and otherwise when it next is.
    /// Returns whether that has changed where it goes on.
    ///
    /// # Safety
    /// The fields are true.
    pub unsafe fn kick(&mut self) -> bool {
        // SAFETY: the caller's promise.
        if !unsafe { self.leave_application() } {
            crate::force_exit();
            return false;
        }
        self.regs.rip = switch::paracell_gate_preempted as *const () as u64;
        // SAFETY: only this carrier uses its area.
        self.regs.rsp = unsafe { (*Area::current()).kernel_sp };
        self.regs.rsi = self.in_application.into();
        self.regs.rflags = switch::FIXED_FLAGS;
        true
    }

    /// Has `run` return with an exception, and then doesn't return itself. If the exception was in an
    /// [access](crate::access), it has that fail instead.
    ///
    /// # Safety
    /// The fields are true, and nothing on the caller's stack needs a destructor.
    pub unsafe fn trap(&mut self, trap: Trap) {
        // SAFETY: the caller's promise.
        if !unsafe { self.leave_application() } {
            let (
                ip,
                Trap {
                    signal, address, ..
                },
            ) = (self.regs.rip as usize, trap);
            let Some(landing) = access::recovery(ip) else {
                FATAL_SITE.store(ip, Relaxed);
                panic!("signal {signal} in the kernel, for address {address:#x}");
            };
            (self.regs.rip, self.regs.rax, self.regs.rdx) =
                (landing as u64, signal.into(), address as u64);
            return;
        }
        // SAFETY: only this carrier uses its area. The CPU accepts what it has saved itself, and the
        // landing drops this stack.
        unsafe {
            (*Area::current()).trap = trap;
            asm!(
                "xrstor64 [{frame}]",
                "jmp {trapped}",
                frame = in(reg) self.fpu,
                trapped = sym switch::paracell_gate_trapped,
                in("eax") self.features as u32,
                in("edx") (self.features >> 32) as u32,
                in("esi") u32::from(self.in_application),
                options(noreturn),
            );
        }
    }
}
