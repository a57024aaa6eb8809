//! The interrupt gate: where the host's signals come in.
//!
//! An exception in the application never goes back through the host: the gate takes the state out
//! of the signal frame and jumps into the kernel, which saves an `rt_sigreturn`. A kick does go
//! back, since that is what unblocks the next one.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;
use core::ops::Range;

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

/// The resume flag, which the CPU sets for a fault.
const RF: u64 = 1 << 16;
/// The code and stack segments of 64-bit code.
const SEGMENTS: (u16, u16) = (0x33, 0x2b);

extern "C" fn handle<H: Host>(signal: u32, info: &HostInfo, host: &mut HostContext) {
    let area = Area::current();
    let ip = host.regs.rip as usize;
    let in_application = !H::text().contains(&ip);
    if signal == H::KICK {
        H::kicked();
    }

    if !in_application && !switch::way_back().contains(&ip) {
        if signal == H::KICK {
            crate::force_exit();
        } else if let Some(landing) = access::recovery(ip) {
            (host.regs.rip, host.regs.rax) = (landing as u64, signal.into());
            host.regs.rdx = info.address as u64;
        } else {
            let offset = ip - H::text().start;
            panic!(
                "host signal {signal} at text+{offset:#x}, for address {:#x}",
                info.address
            );
        }
        return;
    }

    // SAFETY: the carrier is inside `UserContext::run`, which lent the context to the area.
    let (context, kernel_sp) = unsafe { (&mut *(*area).context, (*area).kernel_sp) };
    if in_application {
        context.regs = Registers {
            rflags: host.regs.rflags & !RF,
            ..host.regs
        };
    }
    if signal == H::KICK {
        host.regs.rip = switch::paracell_gate_preempted as *const () as u64;
        host.regs.rsp = kernel_sp;
        host.regs.rsi = in_application.into();
        host.regs.rflags = switch::FIXED_FLAGS;
        (host.segments[0], host.segments[3]) = SEGMENTS;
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
    // SAFETY: only this carrier uses its area. The host has just written the FPU frame, so the CPU
    // accepts it, and the landing drops this stack, on which nothing needs a destructor.
    unsafe {
        (*area).trap = Trap {
            signal,
            code,
            address,
            syscall,
            arch,
            vector,
            error,
        };
        let features = fpu::host_frame_features(host.fpu);
        asm!(
            "xrstor64 [{frame}]",
            "jmp {trapped}",
            frame = in(reg) host.fpu,
            trapped = sym switch::paracell_gate_trapped,
            in("eax") features as u32,
            in("edx") (features >> 32) as u32,
            in("esi") u32::from(in_application),
            options(noreturn),
        );
    }
}
