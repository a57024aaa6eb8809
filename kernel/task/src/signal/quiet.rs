//! What a thread does without its process's lock, while it is *quiet*: no signal is queued for it, and its
//! process isn't stopping.
//!
//! A sender *stirs* the thread or the process before it reads any mask, and a thread looks for that after it
//! has changed its mask. So either the sender sees the new mask, or the thread goes on to take the lock.

use alloc::sync::Weak;
use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_abi::task::{Pid, SigAction, SigInfo, SigSet, Signal};

use super::send::show_sender;
use super::{Actions, Queued};
use crate::process::State;
use crate::{Process, Task, Thread};

/// The way round the queue, for a signal that a thread sends itself.
#[derive(Default)]
pub(super) struct Shortcut {
    /// The last signal that it has handled, with its action and the warrant for that.
    known: RefCell<Option<(Signal, SigAction, Weak<()>)>>,
    /// One that the present syscall has sent.
    raised: Cell<Option<SigInfo>>,
}

impl Shortcut {
    /// Remembers a handler, unless its signal can be refused, or has an effect when it is sent.
    pub fn learn(&self, signal: Signal, actions: &mut Actions) {
        if !signal.is_realtime() && !SigSet::STOPPING.with(Signal::SIGCONT).contains(signal) {
            let known = (signal, actions.get(signal), actions.warrant());
            self.known.replace(Some(known));
        }
    }

    fn handler(&self, number: u32) -> Option<(Signal, SigAction)> {
        let known = self.known.borrow();
        let (signal, action, warrant) = known.as_ref()?;
        (signal.number() == number && warrant.strong_count() != 0).then_some((*signal, *action))
    }
}

impl Process {
    /// Notes that a signal may be queued for the thread `tid`, or for any, or that it is to stop.
    pub(super) fn stir(&self, state: &State, tid: Option<Pid>) {
        let member = tid.and_then(|tid| state.members.get(&tid));
        let flag = member.map_or(&self.is_stirred, |it| &it.thread.is_stirred);
        flag.store(true, SeqCst);
    }
}

impl Thread {
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        !self.is_stirred.load(SeqCst) && !self.process.is_stirred.load(SeqCst)
    }

    /// Undoes the stirring that has had its effect.
    pub(super) fn calm(&self, state: &State) {
        if state.pending.set().is_empty() && state.stop.is_none() && state.news.is_none() {
            self.process.is_stirred.store(false, Relaxed);
        }
        let own = state.members.get(&self.tid());
        if own.is_some_and(|member| member.pending.set().is_empty()) {
            self.is_stirred.store(false, Relaxed);
        }
    }
}

impl Task {
    /// The handler that it remembers for a signal, if that isn't blocked and no tracer has to see it.
    fn ready_handler(&self, number: u32) -> Option<(Signal, SigAction)> {
        let (known, thread) = (self.signals.shortcut.handler(number)?, &self.thread);
        (!thread.blocked().contains(known.0) && !thread.is_traced()).then_some(known)
    }

    /// Sends itself a signal that it is about to handle, without queueing it. Returns whether it could.
    pub(super) fn try_raise(&self, info: SigInfo) -> bool {
        let shortcut = &self.signals.shortcut;
        let can = shortcut.raised.get().is_none() && self.ready_handler(info.signo).is_some();
        if can {
            shortcut.raised.set(Some(info));
            self.thread.parker.interrupt();
        }
        can
    }

    /// The signal that it has so sent, with its action. If anything else is due, that is queued after all.
    pub(super) fn take_raised(&self) -> Option<(Queued, SigAction)> {
        let (shortcut, thread) = (&self.signals.shortcut, &self.thread);
        let mut info = shortcut.raised.take()?;
        let is_free = thread.is_quiet() && !thread.is_killed();
        let Some((signal, action)) = self.ready_handler(info.signo).filter(|_| is_free) else {
            thread.notify(info);
            return None;
        };
        show_sender(&mut info, &self.credentials);
        self.set_blocked(self.mask_in_handler(signal, &action));
        let timer = None;
        Some((
            Queued {
                signal,
                info,
                timer,
            },
            action,
        ))
    }
}
