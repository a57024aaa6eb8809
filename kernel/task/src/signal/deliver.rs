//! What an interrupted task does before it runs the application again: it exits, stops, or enters
//! signal handlers, and it settles the fate of a syscall that was cut short.

use linux_abi::task::{ActionFlags, DefaultAction, SigAction, SigInfo, SigSet, Signal, WaitStatus};
use linux_abi::{Errno, Syscall};
use mm::Exception;

use super::{Queued, Trap, effect};
use crate::process::State;
use crate::trace::{Answer, NO_SYSCALL, Pace};
use crate::tree::TREE;
use crate::{Departure, Task, Thread};

/// The length of the `syscall` instruction.
const SYSCALL_LEN: u64 = 2;
/// The vector of a page fault.
const PAGE_FAULT: u64 = 14;

/// The next thing that a task has to do.
enum Duty {
    Exit(WaitStatus),
    /// Tell the parent of a stop or a continuation.
    Announce(WaitStatus),
    StayStopped,
    /// Stop for the tracer, which has asked, or because of a group-stop by this signal.
    Trap(Option<Signal>),
    /// Show the tracer a signal first.
    Show(Queued),
    /// Stop the process, unless it has been sent `SIGCONT` more than this often by now.
    Stop(Signal, u64),
    Handle(Queued, SigAction),
    Ignore(Queued),
}

impl Task {
    /// Does whatever the task was interrupted for. `unfinished` is a syscall's number and the
    /// restart code that it has failed with. `trace` hears of each signal that is taken.
    pub fn attend(
        &mut self,
        mut unfinished: Option<(u64, Errno)>,
        trace: impl Fn(&Self, Signal),
    ) -> Option<Departure> {
        self.thread.parker.clear_interrupt();
        if let Some(departure) = self.departure.take() {
            self.thread.parker.interrupt();
            return Some(departure);
        }
        let mut mask = self.signals.saved_mask.take();
        let mut approved = None;
        loop {
            let blocked = self.thread.blocked();
            let raised = self.take_raised().map(|it| Duty::Handle(it.0, it.1));
            let Some(duty) = raised.or_else(|| self.next_duty(approved.take())) else {
                break;
            };
            match duty {
                Duty::Exit(status) => {
                    status
                        .signal()
                        .filter(|_| self.tid() == self.pid())
                        .inspect(|&signal| trace(self, signal));
                    return Some(Departure::Exit(status));
                }
                Duty::Announce(status) => TREE.lock().announce(self.process(), status),
                Duty::StayStopped => {
                    let _ = platform::park(None);
                    self.thread.parker.clear_interrupt();
                }
                Duty::Trap(signal) => {
                    self.with_syscall(&mut unfinished, |task, syscall| {
                        task.report_group_stop(signal, syscall)
                    });
                }
                Duty::Show(queued) => approved = self.show(queued, &mut unfinished),
                Duty::Stop(signal, continues) => {
                    trace(self, signal);
                    self.begin_stop(signal, continues);
                }
                Duty::Ignore(queued) => _ = self.thread.claim(queued),
                Duty::Handle(queued, action) => {
                    trace(self, queued.signal);
                    if let Some((number, code)) = unfinished.take() {
                        self.settle(number, code, Some(&action));
                    }
                    let (info, was_stepping) = (self.thread.claim(queued), self.end_step());
                    if self
                        .push_frame(info, &action, mask.take().unwrap_or(blocked))
                        .is_err()
                    {
                        self.set_blocked(blocked);
                        self.fail_delivery(queued.signal);
                    } else if was_stepping {
                        self.notify_tracer(Signal::SIGTRAP.number(), &mut { NO_SYSCALL });
                    }
                    // Whatever else is due has interrupted the task again, and comes before the
                    // handler's first instruction.
                    return None;
                }
            }
        }
        if let Some((number, code)) = unfinished {
            self.settle(number, code, None);
        }
        if let Some(mask) = mask {
            self.set_blocked(mask);
        }
        if self.is_stepping && !self.thread.is_traced() {
            self.end_step();
        }
        None
    }

    /// Has `stop` show a tracer the syscall that was cut short, which the tracer may change.
    fn with_syscall(
        &mut self,
        unfinished: &mut Option<(u64, Errno)>,
        stop: impl FnOnce(&mut Self, &mut u64) -> Option<Answer>,
    ) -> Option<Answer> {
        let mut syscall = NO_SYSCALL;
        if let Some((number, code)) = *unfinished {
            (syscall, self.context.regs.rax) = (number, code.negated());
        }
        let answer = stop(self, &mut syscall)?;
        if answer.is_changed {
            *unfinished = self.unfinished(syscall);
        }
        Some(answer)
    }

    /// Stops for a signal, and gives the one that the tracer lets through.
    #[cold]
    fn show(&mut self, queued: Queued, unfinished: &mut Option<(u64, Errno)>) -> Option<Queued> {
        let (signal, info) = (queued.signal, self.thread.claim(queued));
        let stop =
            |task: &mut Self, syscall: &mut u64| task.trap(signal.number(), Some(info), syscall);
        let (signal, info) = match self.with_syscall(unfinished, stop) {
            Some(answer) => (answer.signal?, answer.info?),
            None => (signal, info),
        };
        let info = if info.signo == signal.number() {
            info
        } else {
            self.info_from_tracer(signal)
        };
        if self.thread.blocked().contains(signal) {
            self.thread.notify(info);
            return None;
        }
        Some(Queued {
            signal,
            info,
            timer: None,
        })
    }

    /// `approved` is a signal that the tracer has seen.
    fn next_duty(&self, approved: Option<Queued>) -> Option<Duty> {
        let mut state = self.process().state.lock();
        if self.thread.is_killed() {
            return Some(Duty::Exit(state.exit.unwrap_or(WaitStatus::Exited(0))));
        }
        if let Some(queued) = approved {
            return Some(self.duty_for(&mut state, queued));
        }
        if state.stop.is_some() {
            let member = state.members.get_mut(&self.tid())?;
            if !core::mem::replace(&mut member.stopped, true) {
                state.stopped += 1;
                state.settle_stop();
                self.thread.with_tracee(|tracee| tracee.must_trap = true);
            }
        }
        if let Some(news) = state.news.take() {
            return Some(Duty::Announce(news));
        }
        // A tracee runs when its tracer says so, though its process be stopped.
        let traced = self
            .thread
            .with_tracee(|tracee| (tracee.must_trap, tracee.pace));
        match traced {
            Some((true, _)) => return Some(Duty::Trap(state.stop)),
            Some((false, Pace::Listen)) => return Some(Duty::StayStopped),
            None if state.stop.is_some() => return Some(Duty::StayStopped),
            _ => {}
        }
        let queued = state.take(&self.thread, !self.thread.blocked())?;
        Some(if traced.is_some() {
            Duty::Show(queued)
        } else {
            self.duty_for(&mut state, queued)
        })
    }

    #[inline]
    fn duty_for(&self, state: &mut State, queued: Queued) -> Duty {
        let signal = queued.signal;
        let mut actions = state.actions.lock();
        let action = actions.get(signal);
        let effect = effect(signal, &action);
        match effect {
            None if action.has(ActionFlags::RESETHAND) => {
                actions.change(signal).handler = SigAction::DEFAULT;
            }
            None => self.signals.shortcut.learn(signal, &mut actions),
            Some(_) => {}
        }
        drop(actions);
        match effect {
            Some(DefaultAction::Ignore) => Duty::Ignore(queued),
            Some(_) if self.process().is_init() && super::send::spares_init(&queued, false) => {
                Duty::Ignore(queued)
            }
            Some(DefaultAction::Stop) => Duty::Stop(signal, state.continues),
            Some(DefaultAction::Terminate) => {
                state.end(WaitStatus::Killed(signal));
                Duty::Exit(WaitStatus::Killed(signal))
            }
            None => {
                let old = self.thread.blocked();
                self.thread
                    .store_blocked(self.mask_in_handler(signal, &action));
                self.answer_mask(state, old);
                Duty::Handle(queued, action)
            }
        }
    }

    pub(super) fn mask_in_handler(&self, signal: Signal, action: &SigAction) -> SigSet {
        let mask = self.thread.blocked() | action.mask;
        match action.has(ActionFlags::NODEFER) {
            true => mask,
            false => mask.with(signal),
        }
    }

    fn begin_stop(&self, signal: Signal, continues: u64) {
        if signal != Signal::SIGSTOP && TREE.lock().is_orphaned(self.process().group()) {
            return;
        }
        let mut state = self.process().state.lock();
        if state.continues == continues && state.stop.is_none() && state.exit.is_none() {
            (state.stop, state.report) = (Some(signal), None);
            self.process().stir(&state, None);
            state.interrupt_all();
        } else if state.stop.is_some() {
            self.thread.demand_trap();
        }
    }

    /// Restarts a syscall or makes it fail, given the `handler` that runs first, if any.
    fn settle(&mut self, number: u64, code: Errno, handler: Option<&SigAction>) {
        let again = match (code, handler) {
            (Errno::ERESTART_RESTARTBLOCK, None) => Some(Syscall::restart_syscall as u64),
            (_, None) | (Errno::ERESTARTNOINTR, _) => Some(number),
            (Errno::ERESTARTSYS, Some(action)) if action.has(ActionFlags::RESTART) => Some(number),
            _ => None,
        };
        let regs = &mut self.context.regs;
        match again {
            Some(number) => (regs.rax, regs.rip) = (number, regs.rip.wrapping_sub(SYSCALL_LEN)),
            None => regs.rax = Errno::EINTR.negated(),
        }
    }

    /// Answers a signal frame that could not be written.
    fn fail_delivery(&self, signal: Signal) {
        match signal {
            Signal::SIGSEGV => self.process().kill(signal),
            _ => self.force(Signal::SIGSEGV, SigInfo::kernel(Signal::SIGSEGV)),
        }
    }

    /// Raises the signal of an instruction that has failed.
    pub fn fault(&mut self, exception: Exception) {
        let signal = Signal::new(exception.signal).unwrap_or(Signal::SIGSEGV);
        let is_page_fault = exception.trap == PAGE_FAULT;
        let address = if is_page_fault {
            exception.address as u64
        } else {
            self.signals.last_exception.address
        };
        self.signals.last_exception = Trap {
            vector: exception.trap,
            error: exception.error,
            address,
        };
        let mut info = SigInfo::fault(signal, exception.code, exception.address);
        if (signal, exception.code) == (Signal::SIGSEGV, linux_abi::general::SEGV_PKUERR as i32) {
            info.set_key(self.memory().key_at(exception.address));
        }
        self.force(signal, info);
    }

    /// Raises a signal that the thread can't run on past: unless it can handle it, it dies.
    pub(crate) fn force(&self, signal: Signal, info: SigInfo) {
        let (state, blocked) = (self.process().state.lock(), self.thread.blocked());
        let mut actions = state.actions.lock();
        if blocked.contains(signal) || actions.get(signal).handler == SigAction::IGNORE {
            actions.change(signal).handler = SigAction::DEFAULT;
            self.thread.store_blocked(blocked.without(signal));
        }
        drop(actions);
        drop(state);
        self.thread.notify(info);
    }
}

impl Thread {
    /// What a signal that has been taken says. It is called outside the process's lock.
    pub(super) fn claim(&self, mut queued: Queued) -> SigInfo {
        if let Some(timer) = queued.timer {
            self.process
                .timers
                .lock()
                .signal_taken(&self.process, timer, &mut queued.info);
        }
        queued.info
    }
}

impl State {
    /// Takes one of the `wanted` signals, the thread's own first.
    pub(super) fn take(&mut self, thread: &Thread, wanted: SigSet) -> Option<Queued> {
        let own = self
            .queue(Some(thread.tid()))
            .and_then(|pending| pending.take(wanted));
        own.or_else(|| self.pending.take(wanted))
    }

    /// Completes a stop if every thread has stopped, and returns whether it has.
    pub(crate) fn settle_stop(&mut self) -> bool {
        let complete = self
            .stop
            .filter(|_| self.stopped == self.members.len())
            .map(WaitStatus::Stopped);
        if complete.is_some() {
            (self.report, self.news) = (complete, complete);
        }
        complete.is_some()
    }
}
