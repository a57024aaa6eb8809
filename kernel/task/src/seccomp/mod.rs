//! The filters that an application puts on its own syscalls.

pub(crate) mod bpf;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::ptrace::*;
use linux_abi::task::{
    AUDIT_ARCH_X86_64, BpfInstruction, Pid, SeccompData, SigInfo, Signal, WaitStatus,
};
use linux_abi::{Capabilities, Errno, Result, Syscall};

use self::bpf::Program;
use crate::thread::FILTERED;
use crate::{Departure, Task, Thread};

/// The most instructions in all of a thread's filters, where each filter counts for four more.
const MOST_INSTRUCTIONS: usize = 32768;
const MAX_ERRNO: u16 = 4095;

/// A thread's mode.
#[derive(Clone, Default)]
pub(crate) enum Mode {
    #[default]
    Off,
    Strict,
    Filtered(Arc<Filter>),
}

pub(crate) struct Filter {
    program: Program,
    older: Option<Arc<Filter>>,
    /// Of this one and the older ones.
    weight: usize,
    /// What all of those allow, whatever the arguments.
    passes: Passes,
}

/// A bit for each syscall.
pub(crate) type Passes = [u64; 8];

impl Drop for Filter {
    /// The chain may be thousands long, which is too deep to recurse.
    fn drop(&mut self) {
        while let Some(mut older) = self.older.take().and_then(Arc::into_inner) {
            self.older = older.older.take();
        }
    }
}

impl Mode {
    /// The newest comes first.
    fn filters(&self) -> impl Iterator<Item = &Arc<Filter>> {
        let newest = if let Self::Filtered(filter) = self {
            Some(filter)
        } else {
            None
        };
        core::iter::successors(newest, |filter| filter.older.as_ref())
    }

    /// The syscalls that needn't be judged.
    pub fn passes(&self) -> Passes {
        self.filters().next().map_or([0; _], |it| it.passes)
    }

    /// Whether `later` is this with nothing but filters added.
    fn leads_to(&self, later: &Self) -> bool {
        match self {
            Self::Off => true,
            Self::Strict => false,
            Self::Filtered(own) => later.filters().any(|filter| Arc::ptr_eq(filter, own)),
        }
    }
}

impl Thread {
    /// Its `SECCOMP_MODE_*`, and how many filters it has.
    pub fn seccomp(&self) -> (u32, usize) {
        match &self.attributes.lock().seccomp {
            Mode::Off => (SECCOMP_MODE_DISABLED, 0),
            Mode::Strict => (SECCOMP_MODE_STRICT, 0),
            mode => (SECCOMP_MODE_FILTER, mode.filters().count()),
        }
    }

    fn set_seccomp(&self, mode: Mode) {
        let (passes, mut attributes) = (mode.passes(), self.attributes.lock());
        attributes.seccomp = mode;
        for (word, bits) in self.passes.iter().zip(passes) {
            word.store(bits, Relaxed);
        }
        self.watchers.fetch_or(FILTERED, Relaxed);
    }
}

impl Task {
    /// `SECCOMP_SET_MODE_STRICT`.
    pub fn become_strict(&self) -> Result<()> {
        let _state = self.process().state.lock();
        if self.thread.seccomp().0 == SECCOMP_MODE_FILTER {
            return Err(Errno::EINVAL);
        }
        self.thread.set_seccomp(Mode::Strict);
        Ok(())
    }

    /// Adds a filter, perhaps for all its process's threads. Gives one whose own filters stand in the way.
    pub fn add_filter(
        &self,
        instructions: &[BpfInstruction],
        for_all: bool,
    ) -> Result<Option<Pid>> {
        let is_admin = self.credentials.can_here(Capabilities::SYS_ADMIN);
        match is_admin || self.thread.has_no_new_privileges() {
            true => self.impose_filter(instructions, for_all),
            false => Err(Errno::EACCES),
        }
    }

    /// The same, whatever its rights.
    pub fn impose_filter(
        &self,
        instructions: &[BpfInstruction],
        for_all: bool,
    ) -> Result<Option<Pid>> {
        let no_new_privileges = self.thread.has_no_new_privileges();
        let (program, mut passes) = (Program::new(instructions)?, Passes::default());
        for number in 0..64 * passes.len() {
            let is_allowed = program.verdict_on(number as u32) == Some(SECCOMP_RET_ALLOW);
            passes[number / 64] |= u64::from(is_allowed) << (number % 64);
        }
        let state = self.process().state.lock();
        let old = self.thread.attributes.lock().seccomp.clone();
        let older = old.filters().next().cloned();
        let weight = instructions.len() + older.as_ref().map_or(0, |it| it.weight + 4);
        if matches!(old, Mode::Strict) {
            return Err(Errno::EINVAL);
        } else if weight > MOST_INSTRUCTIONS {
            return Err(Errno::ENOMEM);
        }
        let threads = || {
            state
                .members
                .values()
                .map(|it| &it.thread)
                .filter(|it| for_all || it.tid() == self.tid())
        };
        if let Some(thread) = threads().find(|it| !it.attributes.lock().seccomp.leads_to(&old)) {
            return Ok(Some(self.show_pid(thread.tid())));
        }
        if let Some(older) = &older {
            passes = core::array::from_fn(|word| passes[word] & older.passes[word]);
        }
        let new = Mode::Filtered(Arc::new(Filter {
            passes,
            program,
            older,
            weight,
        }));
        for thread in threads() {
            thread.set_seccomp(new.clone());
            thread.attributes.lock().no_new_privileges |= no_new_privileges;
        }
        Ok(None)
    }

    /// Whether a syscall may go ahead. If not, `rax` has its result. A tracer may change its number.
    #[inline]
    pub fn passes_filters(&mut self, syscall: &mut u64) -> bool {
        let word = self.thread.passes.get(*syscall as usize / 64);
        word.is_some_and(|it| it.load(Relaxed) >> (*syscall % 64) & 1 != 0)
            || self.thread.watchers.load(Relaxed) & FILTERED == 0
            || self.judge(syscall, false)
    }

    fn judge(&mut self, syscall: &mut u64, is_rechecked: bool) -> bool {
        let (mode, number) = (
            self.thread.attributes.lock().seccomp.clone(),
            *syscall as u32,
        );
        if matches!(mode, Mode::Strict) {
            let allowed = [
                Syscall::read,
                Syscall::write,
                Syscall::exit,
                Syscall::rt_sigreturn,
            ];
            let is_allowed = allowed.iter().any(|&call| call as u32 == number);
            if !is_allowed {
                self.leave(Departure::Exit(WaitStatus::Killed(Signal::SIGKILL)));
            }
            return is_allowed;
        }
        let ip = self.context.regs.rip;
        let data = SeccompData {
            number,
            arch: AUDIT_ARCH_X86_64,
            ip,
            args: self.context.arguments(),
        };
        let results = mode.filters().map(|filter| filter.program.run(&data));
        let result = results.min_by_key(|result| (result & SECCOMP_RET_ACTION_FULL) as i32);
        let result = result.unwrap_or(SECCOMP_RET_ALLOW);
        let detail = result as u16;
        match result & SECCOMP_RET_ACTION_FULL {
            SECCOMP_RET_ALLOW | SECCOMP_RET_LOG => return true,
            SECCOMP_RET_ERRNO => {
                self.context.regs.rax = u64::from(detail.min(MAX_ERRNO)).wrapping_neg()
            }
            SECCOMP_RET_TRAP => {
                self.context.regs.rax = *syscall;
                self.force(Signal::SIGSYS, SigInfo::filtered(ip, number, detail));
            }
            SECCOMP_RET_TRACE if is_rechecked => return true,
            SECCOMP_RET_TRACE
                if self.report_event(PTRACE_EVENT_SECCOMP, detail.into(), syscall) =>
            {
                return *syscall as i32 >= 0
                    && !self.thread.is_killed()
                    && self.judge(syscall, true);
            }
            SECCOMP_RET_TRACE | SECCOMP_RET_USER_NOTIF => {
                self.context.regs.rax = Errno::ENOSYS.negated()
            }
            SECCOMP_RET_KILL_THREAD => {
                self.leave(Departure::Exit(WaitStatus::Killed(Signal::SIGSYS)))
            }
            _ => self.process().kill(Signal::SIGSYS),
        }
        false
    }
}
