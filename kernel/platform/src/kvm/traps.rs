//! Turns the CPU's exceptions into what Linux would say of them, which is what the kernel expects.

use core::sync::atomic::Ordering::Relaxed;

use gate::access::{self, Fault};
use gate::interrupt::Moment;
use gate::{Registers, Trap};
use hypercall::layout::USER;
use linux_abi::Syscall;
use linux_abi::general::*;
use linux_abi::mm::Prot;
use linux_abi::task::AUDIT_ARCH_X86_64;

use super::{Context, panes, space};

const VSYSCALL_PAGE: usize = 0xffff_ffff_ff60_0000;
const PAGE_FAULT: u8 = 14;
/// The bits of a page fault's error code.
const PRESENT: u64 = 1;
const FROM_RING_3: u64 = 4;
const SHUT_KEY: u64 = 32;

fn call_from(address: usize, number: u32) -> Trap {
    Trap {
        signal: SIGSYS,
        address,
        syscall: number,
        arch: AUDIT_ARCH_X86_64,
        ..Trap::default()
    }
}

/// After `syscall`. It makes the registers those of the next instruction.
pub fn syscall(regs: &mut Registers) -> Trap {
    (regs.rip, regs.rflags) = (regs.rcx, regs.r11);
    // An application that has only jumped to the entry can name any address.
    call_from((regs.rip as usize).min(USER.end), regs.rax as u32)
}

/// After the host has had nothing for an access, as when it has cut a mapped file short.
///
/// It doesn't say for which address. So the mappings are dropped and the access is tried again: its page
/// fault then finds the file's new end. If that changes nothing, the fault's address is the one.
pub fn bus_error(context: &Context, ip: usize) -> Option<Trap> {
    let address = context.last_fault.load(Relaxed);
    let mark = ip ^ address.rotate_left(32);
    if let Some(tables) =
        space::current().filter(|_| context.last_bus_error.swap(mark, Relaxed) != mark)
    {
        panes::doubt_lengths();
        tables.restrict(USER, Prot::empty());
        return None;
    }
    context.last_bus_error.store(0, Relaxed);
    let (vector, error) = (PAGE_FAULT.into(), FROM_RING_3);
    Some(Trap {
        signal: SIGBUS,
        code: BUS_ADRERR as i32,
        address,
        vector,
        error,
        ..Trap::default()
    })
}

pub fn exception(
    context: &Context,
    moment: &mut Moment,
    vector: u8,
    error: u64,
    cr2: usize,
) -> Trap {
    let ip = moment.regs.rip as usize;
    // SAFETY: the offsets are within the FPU state.
    let fpu = |offset: usize| u32::from(unsafe { moment.fpu.add(offset).cast::<u16>().read() });
    let (signal, code, address) = match vector {
        0 => (SIGFPE, FPE_INTDIV, ip),
        1 => (SIGTRAP, TRAP_TRACE, ip),
        3 => (SIGTRAP, SI_KERNEL, 0),
        6 => (SIGILL, ILL_ILLOPN, ip),
        11 | 12 => (SIGBUS, SI_KERNEL, 0),
        PAGE_FAULT if cr2 == ip && ip.wrapping_sub(VSYSCALL_PAGE) < 4096 => {
            return vsyscall(moment.regs);
        }
        PAGE_FAULT => {
            context.last_fault.store(cr2, Relaxed);
            match error {
                _ if error & SHUT_KEY != 0 => (SIGSEGV, SEGV_PKUERR, cr2),
                _ if error & PRESENT != 0 => (SIGSEGV, SEGV_ACCERR, cr2),
                _ => (SIGSEGV, SEGV_MAPERR, cr2),
            }
        }
        16 => (SIGFPE, arithmetic(fpu(2) & !fpu(0)), ip),
        17 => (SIGBUS, BUS_ADRALN, 0),
        19 => (SIGFPE, arithmetic(fpu(24) & !(fpu(24) >> 7)), ip),
        _ => (SIGSEGV, SI_KERNEL, 0),
    };
    Trap {
        signal,
        code: code as i32,
        address,
        vector: vector.into(),
        error,
        ..Trap::default()
    }
}

/// The code for the first of the floating-point exceptions that are raised and not masked.
fn arithmetic(raised: u32) -> u32 {
    let codes = [
        (0x01, FPE_FLTINV),
        (0x04, FPE_FLTDIV),
        (0x08, FPE_FLTOVF),
        (0x12, FPE_FLTUND),
    ];
    codes
        .into_iter()
        .find(|(bits, _)| raised & bits != 0)
        .map_or(FPE_FLTRES, |it| it.1)
}

/// After a jump into the vsyscall page. It returns from there, if the stack can be read.
fn vsyscall(regs: &mut Registers) -> Trap {
    let (ip, stack, mut caller) = (regs.rip as usize, regs.rsp as usize, [0; 8]);
    let refused = Trap {
        signal: SIGSEGV,
        code: SI_KERNEL as i32,
        ..Trap::default()
    };
    let number = match ip - VSYSCALL_PAGE {
        _ if stack > USER.end - 8 => return refused,
        0 => Syscall::gettimeofday,
        0x400 => Syscall::time,
        0x800 => Syscall::getcpu,
        _ => return refused,
    };
    // SAFETY: the stack is the application's.
    match unsafe { access::copy(caller.as_mut_ptr(), stack as *const u8, 8) } {
        Ok(()) => {
            (regs.rip, regs.rsp, regs.rax) =
                (u64::from_ne_bytes(caller), regs.rsp + 8, number as u64);
            call_from(ip, number as u32)
        }
        Err(Fault::Unmapped(address)) => Trap {
            code: SEGV_MAPERR as i32,
            address,
            vector: PAGE_FAULT.into(),
            error: FROM_RING_3,
            ..refused
        },
        Err(Fault::Unbacked) => refused,
    }
}
