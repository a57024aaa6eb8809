//! What an interrupted task does before it runs the application again: it exits, stops, or enters
//! signal handlers, and it settles the fate of a syscall that was cut short.

use linux_abi::task::{ActionFlags, DefaultAction, SigAction, SigInfo, SigSet, Signal, WaitStatus};
use linux_abi::{Errno, Syscall};
use mm::Exception;

use super::{Queued, Trap, effect};
use crate::process::State;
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
        loop {
            let blocked = self.thread.blocked();
            let Some(duty) = self.next_duty() else { break };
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
                    let info = self.thread.claim(queued);
                    if self
                        .push_frame(info, &action, mask.take().unwrap_or(blocked))
                        .is_err()
                    {
                        self.set_blocked(blocked);
                        self.fail_delivery(queued.signal);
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
        None
    }

    fn next_duty(&self) -> Option<Duty> {
        let mut state = self.process().state.lock();
        if self.thread.is_killed() {
            return Some(Duty::Exit(state.exit.unwrap_or(WaitStatus::Exited(0))));
        }
        if state.stop.is_some() {
            let member = state.members.get_mut(&self.tid())?;
            if !core::mem::replace(&mut member.stopped, true) {
                state.stopped += 1;
                state.settle_stop();
            }
        }
        if let Some(news) = state.news.take() {
            return Some(Duty::Announce(news));
        }
        if state.stop.is_some() {
            return Some(Duty::StayStopped);
        }

        let queued = state.take(&self.thread, !self.thread.blocked())?;
        let signal = queued.signal;
        let mut actions = state.actions.lock();
        let action = actions.get(signal);
        let effect = effect(signal, &action);
        if effect.is_none() && action.has(ActionFlags::RESETHAND) {
            actions.0[signal.index()].handler = SigAction::DEFAULT;
        }
        drop(actions);
        Some(match effect {
            Some(DefaultAction::Ignore) => Duty::Ignore(queued),
            Some(DefaultAction::Stop) => Duty::Stop(signal, state.continues),
            Some(DefaultAction::Terminate) => {
                state.end(WaitStatus::Killed(signal));
                Duty::Exit(WaitStatus::Killed(signal))
            }
            None => {
                let itself = if action.has(ActionFlags::NODEFER) {
                    SigSet::EMPTY
                } else {
                    SigSet::of(signal)
                };
                self.set_blocked_in(&state, self.thread.blocked() | action.mask | itself);
                Duty::Handle(queued, action)
            }
        })
    }

    fn begin_stop(&self, signal: Signal, continues: u64) {
        if signal != Signal::SIGSTOP && TREE.lock().is_orphaned(self.process().group()) {
            return;
        }
        let mut state = self.process().state.lock();
        if state.continues == continues && state.stop.is_none() && state.exit.is_none() {
            (state.stop, state.report) = (Some(signal), None);
            state.interrupt_all();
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
            None => regs.rax = u64::from(Errno::EINTR.number()).wrapping_neg(),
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
    pub(super) fn force(&self, signal: Signal, info: SigInfo) {
        let action = self.process().state.lock().actions.lock().get(signal);
        match self.thread.blocked().contains(signal) || action.handler == SigAction::IGNORE {
            true => self.process().kill(signal),
            false => self.thread.notify(info),
        }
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
