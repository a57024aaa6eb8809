//! Running an application: page faults and the rewriter's own traps are dealt with here, and the
//! task hears only of what Linux would have told it.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use linux_abi::general::{
    BUS_ADRERR, SEGV_ACCERR, SEGV_MAPERR, SEGV_PKUERR, SI_KERNEL, SIGBUS, SIGILL, SIGSEGV, SIGSYS,
    SIGTRAP, TRAP_TRACE,
};
use linux_abi::task::AUDIT_ARCH_X86_64;
use pager::Charge;
use platform::{Exit, Trap, UserContext};
use rewriter::Step;

use crate::AddressSpace;
use crate::fault::{Access, Failure};

const SYSCALL_LEN: u64 = 2;
const VSYSCALL_PAGE: usize = 0xffff_ffff_ff60_0000;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
/// The bits of a page fault's error code.
const PRESENT: u64 = 1;
const WRITE: u64 = 2;
const FETCH: u64 = 16;

/// An exception, as the application's signal handler will hear of it.
#[derive(Clone, Copy, Debug)]
pub struct Exception {
    /// The signal.
    pub signal: u32,
    /// Its `si_code`.
    pub code: i32,
    /// Its `si_addr`.
    pub address: usize,
    /// The CPU's exception vector.
    pub trap: u64,
    /// The CPU's error code.
    pub error: u64,
}

/// Why a task's application has stopped.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// It made a syscall. Its registers are as after the `syscall` instruction.
    Syscall,
    /// It caused an exception.
    Exception(Exception),
    /// The task has been interrupted.
    Interrupted,
    /// A page fault found no memory. Running it again retries.
    OutOfMemory,
    /// The page tables of a fault have taken the cell past its memory limit.
    Overdrawn,
    /// It made this call through the vsyscall page, and has returned from there already.
    Vsyscall(u32),
}

impl AddressSpace {
    /// Runs the application until its task has something to do.
    #[inline(always)]
    pub fn run(&self, context: &mut UserContext) -> Event {
        loop {
            if platform::interrupted() {
                return Event::Interrupted;
            }
            context.follow_text(self.text_version.load(Acquire));
            match context.run() {
                Exit::Syscall => {
                    platform::count_gated_syscall();
                    return Event::Syscall;
                }
                Exit::Kicked => {
                    self.leave_trampoline(context);
                    platform::halt::pass();
                }
                Exit::Trap(trap) => {
                    if let Some(event) = self.trapped(context, trap) {
                        return event;
                    }
                }
            }
        }
    }

    /// If the application was in a trampoline, makes its registers show the original place.
    #[inline(never)]
    fn leave_trampoline(&self, context: &mut UserContext) -> Option<Step> {
        let ip = context.regs.rip;
        let (original, step) = self.state.lock().images.original(ip as usize)?;
        context.regs.rip = original as u64;
        context.resume_at(ip);
        Some(step)
    }

    #[inline(never)]
    fn trapped(&self, context: &mut UserContext, mut trap: Trap) -> Option<Event> {
        if trap.signal == SIGSYS && trap.address >= VSYSCALL_PAGE {
            return Some(Event::Vsyscall(trap.syscall));
        }
        if trap.signal == SIGSYS && trap.arch == AUDIT_ARCH_X86_64 {
            return Some(self.trapped_syscall(context));
        }
        let ip = context.regs.rip as usize;
        let step = self.leave_trampoline(context);
        let is_protection_fault = trap.signal == SIGSEGV && trap.vector == GENERAL_PROTECTION;
        match trap.signal {
            SIGSEGV if trap.vector == PAGE_FAULT && trap.code != SEGV_PKUERR as i32 => {
                return self.page_fault(trap);
            }
            // The kernel's memory is as good as not there.
            SIGSEGV if trap.vector == PAGE_FAULT && !platform::lends_keys() => {
                trap.code = SEGV_MAPERR as i32
            }
            // There are no 32-bit syscalls.
            SIGSYS => {
                context.regs.rip -= SYSCALL_LEN;
                trap = Trap {
                    signal: SIGSEGV,
                    code: SI_KERNEL as i32,
                    vector: GENERAL_PROTECTION,
                    ..Trap::default()
                };
            }
            SIGTRAP if trap.code == TRAP_TRACE as i32 && step == Some(Step::Continue) => {
                return None;
            }
            SIGTRAP if trap.code == TRAP_TRACE as i32 && step == Some(Step::Syscall) => {
                let regs = &mut context.regs;
                regs.rip += SYSCALL_LEN;
                (regs.rcx, regs.r11) = (regs.rip, regs.rflags);
                return Some(self.trapped_syscall(context));
            }
            // This may be a jump to bytes that a patch has overwritten, or had when they ran.
            _ if step.is_none() && (trap.signal == SIGILL || is_protection_fault) => {
                let state = self.state.lock();
                if context.follow_text(self.text_version.load(Acquire)) {
                    return None;
                }
                if let Some(moved) = state.redirect(ip) {
                    context.resume_at(moved as u64);
                    return None;
                }
            }
            _ => {}
        }
        let Trap {
            signal,
            code,
            address,
            vector,
            error,
            ..
        } = trap;
        let address = if address == ip {
            context.regs.rip as usize
        } else {
            address
        };
        Some(Event::Exception(Exception {
            signal,
            code,
            address,
            trap: vector,
            error,
        }))
    }

    fn trapped_syscall(&self, context: &mut UserContext) -> Event {
        platform::counters().syscalls_trapped.fetch_add(1, Relaxed);
        let (mut state, next) = (self.state.lock(), context.regs.rip);
        if state
            .note_trap(next.wrapping_sub(SYSCALL_LEN) as usize, context.regs.rax)
            .is_some()
            && let Some(moved) = state.redirect(next as usize)
        {
            context.resume_at(moved as u64);
        }
        Event::Syscall
    }

    fn page_fault(&self, trap: Trap) -> Option<Event> {
        let access = match trap.error {
            error if error & FETCH != 0 => Access::Execute,
            error if error & WRITE != 0 => Access::Write,
            _ => Access::Read,
        };
        let (signal, code, error) = match self.fault(trap.address, 1, access, Charge::Within) {
            Ok(_) => return pager::overdrawn().then_some(Event::Overdrawn),
            Err(Failure::Unmapped) => (SIGSEGV, SEGV_MAPERR, trap.error & !PRESENT),
            Err(Failure::Denied) => (SIGSEGV, SEGV_ACCERR, trap.error),
            Err(Failure::Unbacked) => (SIGBUS, BUS_ADRERR, trap.error),
            Err(Failure::OutOfMemory) => return Some(Event::OutOfMemory),
        };
        let (address, code) = (trap.address, code as i32);
        Some(Event::Exception(Exception {
            signal,
            code,
            address,
            trap: PAGE_FAULT,
            error,
        }))
    }
}
