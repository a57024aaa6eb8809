//! The places at which a tracee stops, and what it does about the tracer's answer.

use linux_abi::Errno;
use linux_abi::general::{SI_USER, SIGTRAP, TRAP_BRKPT};
use linux_abi::ptrace::*;
use linux_abi::task::{SigInfo, Signal, WaitStatus};

use super::{Pace, Stop, Tracee};
use crate::Task;

/// What stands for a syscall's number outside any.
pub const NO_SYSCALL: u64 = u64::MAX;
/// The flag that makes the CPU trap after one instruction.
const TRAP_FLAG: u64 = 0x100;

/// How a stop has ended.
pub(crate) struct Answer {
    /// The signal to go on with.
    pub signal: Option<Signal>,
    pub info: Option<SigInfo>,
    /// The tracer has changed the registers.
    pub is_changed: bool,
}

impl Task {
    fn pace(&self) -> Pace {
        self.thread
            .with_tracee(|tracee| tracee.pace)
            .unwrap_or_default()
    }

    /// Whether it has a tracer that has asked for the `PTRACE_EVENT_*` with this number.
    #[inline]
    pub(crate) fn is_traced_for(&self, event: u32) -> bool {
        self.thread
            .with_tracee(|tracee| tracee.options & 1 << event != 0)
            == Some(true)
    }

    /// Takes the trap flag out of the registers, if a tracer's step has put it there.
    pub(crate) fn end_step(&mut self) -> bool {
        if self.is_stepping {
            self.context.regs.rflags &= !TRAP_FLAG;
        }
        core::mem::take(&mut self.is_stepping)
    }

    /// The registers for a child.
    pub(crate) fn context_for_child(&self) -> platform::UserContext {
        let mut context = self.context.duplicate();
        if self.is_stepping {
            context.regs.rflags &= !TRAP_FLAG;
        }
        context
    }

    /// Stops until the tracer lets it go on or it is killed. `code` is the status above its low byte.
    /// Gives `None` if it isn't traced.
    #[cold]
    pub(crate) fn trap(
        &mut self,
        code: u32,
        info: Option<SigInfo>,
        syscall: &mut u64,
    ) -> Option<Answer> {
        // An exit is reported though the thread is ending, and only a `SIGKILL` cuts that stop short.
        let is_exit = code >> 8 == PTRACE_EVENT_EXIT;
        if self.thread.is_killed() && !is_exit {
            return None;
        }
        self.end_step();
        let stop = Stop {
            context: self.context.duplicate(),
            syscall: *syscall,
            info,
            is_changed: false,
            released: None,
        };
        let status = WaitStatus::Trapped(code);
        let tracer = self.thread.with_tracee(|tracee| {
            (tracee.stop, tracee.report, tracee.must_trap) = (Some(stop), Some(status), false);
            tracee.tracer.clone()
        })?;
        self.thread.wake_tracer(&tracer, status);
        while self.thread.is_trapped() && (is_exit || !self.thread.is_killed()) {
            _ = platform::park_uninterruptible(None);
        }
        let finish = |tracee: &mut Tracee| {
            tracee.report = None;
            tracee.stop.take()
        };
        let own = self.thread.tracee.lock().as_deref_mut().and_then(finish);
        let stop = own.or_else(|| self.thread.last_stop.lock().take().map(|stop| *stop))?;
        if stop.is_changed {
            (self.context, *syscall) = (stop.context, stop.syscall);
        }
        if self.pace() == Pace::Step && self.context.regs.rflags & TRAP_FLAG == 0 {
            self.context.regs.rflags |= TRAP_FLAG;
            self.is_stepping = true;
        }
        Some(Answer {
            signal: stop.released.and_then(Signal::new),
            info: stop.info,
            is_changed: stop.is_changed,
        })
    }

    /// A stop that is for no signal.
    pub(crate) fn notify_tracer(&mut self, code: u32, syscall: &mut u64) -> Option<Answer> {
        let signal = Signal::new(code & 0x7f)?;
        let info = SigInfo::sent(
            signal,
            code as i32,
            self.show_pid(self.tid()),
            self.credentials.user.real,
        );
        self.trap(code, Some(info), syscall)
    }

    /// Stops inside a syscall, if the tracer has asked for this `PTRACE_EVENT_*`. Returns whether it has.
    #[inline]
    pub(crate) fn report_event(&mut self, event: u32, message: u64, syscall: &mut u64) -> bool {
        let is_wanted = self.is_traced_for(event);
        if is_wanted {
            let is_id = event <= PTRACE_EVENT_VFORK_DONE;
            let shown = |tracee: &Tracee| {
                if is_id {
                    tracee.tracer.pids.show(message as u32).into()
                } else {
                    message
                }
            };
            self.thread
                .with_tracee(|tracee| tracee.message = shown(tracee));
            self.context.regs.rax = Errno::ENOSYS.negated();
            self.notify_tracer(SIGTRAP | event << 8, syscall);
        }
        is_wanted
    }

    /// Reports an `execve` by the thread that had this id before it.
    pub(crate) fn report_exec(&mut self, old_tid: u32) {
        self.is_stepping = false;
        if !self.report_event(
            PTRACE_EVENT_EXEC,
            old_tid.into(),
            &mut (linux_abi::Syscall::execve as u64),
        ) && self.thread.with_tracee(|tracee| tracee.is_seized) == Some(false)
        {
            self.raise(Signal::SIGTRAP);
        }
    }

    /// Reports that it is about to end, unless by `SIGKILL`.
    pub(crate) fn report_exit(&mut self, status: WaitStatus) {
        if status != WaitStatus::Killed(Signal::SIGKILL) {
            self.report_event(PTRACE_EVENT_EXIT, status.raw().into(), &mut { NO_SYSCALL });
        }
    }

    /// Stops for a group-stop by `signal`, or else because the tracer has asked.
    pub(crate) fn report_group_stop(
        &mut self,
        signal: Option<Signal>,
        syscall: &mut u64,
    ) -> Option<Answer> {
        let number = signal.map_or(SIGTRAP, Signal::number);
        match self.thread.with_tracee(|tracee| tracee.is_seized)? {
            true => self.notify_tracer(number | PTRACE_EVENT_STOP << 8, syscall),
            false => self.trap(number, None, syscall),
        }
    }

    /// What a signal says once the tracer has put it in place of another.
    pub(crate) fn info_from_tracer(&self, signal: Signal) -> SigInfo {
        let tracer = self.thread.tracer().unwrap_or(0);
        let uid = self
            .credentials
            .users
            .show(fs::IdKind::User, crate::tree::TREE.lock().uid(tracer));
        SigInfo::sent(signal, SI_USER as i32, self.show_pid(tracer), uid)
    }

    fn report_syscall(&mut self, message: u32, syscall: &mut u64) -> bool {
        let mark = self.thread.with_tracee(|tracee| {
            tracee.message = message.into();
            if tracee.options & PTRACE_O_TRACESYSGOOD != 0 {
                0x80
            } else {
                0
            }
        });
        let answer = self.notify_tracer(SIGTRAP | mark.unwrap_or(0), syscall);
        if let Some(signal) = answer.as_ref().and_then(|it| it.signal) {
            self.thread.notify(SigInfo::kernel(signal));
        }
        answer.is_some_and(|it| it.is_changed)
    }

    /// Shows a syscall to the tracer, which may change it. Returns whether it is the tracer's to carry out.
    pub fn trace_entry(&mut self, syscall: &mut u64) -> bool {
        let pace = self.pace();
        if matches!(pace, Pace::Syscall | Pace::Emulate) {
            self.report_syscall(PTRACE_EVENTMSG_SYSCALL_ENTRY, syscall);
        }
        pace == Pace::Emulate
    }

    /// Shows its result, which is in `rax`. Returns whether the tracer has changed the registers.
    pub fn trace_exit(&mut self, syscall: &mut u64) -> bool {
        match self.pace() {
            _ if matches!(self.departure, Some(crate::Departure::Exit(_))) => false,
            Pace::Syscall => self.report_syscall(PTRACE_EVENTMSG_SYSCALL_EXIT, syscall),
            Pace::Step => {
                self.thread.notify(SigInfo::fault(
                    Signal::SIGTRAP,
                    TRAP_BRKPT as i32,
                    self.context.regs.rip as usize,
                ));
                false
            }
            _ => false,
        }
    }

    /// The syscall with the restart code that `rax` holds, if it holds one.
    pub fn unfinished(&self, syscall: u64) -> Option<(u64, Errno)> {
        let codes = [
            Errno::ERESTARTSYS,
            Errno::ERESTARTNOINTR,
            Errno::ERESTARTNOHAND,
            Errno::ERESTART_RESTARTBLOCK,
        ];
        let code = codes
            .into_iter()
            .find(|code| code.negated() == self.context.regs.rax)?;
        (syscall as i32 != -1).then_some((syscall, code))
    }
}
