//! Signals: their actions and masks here, and sending, delivering and awaiting them below.
//!
//! A sender queues a signal under the process's lock, and interrupts one thread that would take it.
//! So whoever stops being such a thread, by blocking the signal or by exiting, passes that
//! interruption on. While no signal is queued, a thread needs no lock to change its mask or to
//! handle a signal of its own: see [`quiet`].

mod deliver;
mod file;
mod frame;
mod io;
mod pending;
mod quiet;
mod send;
mod stack;
mod wait;

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};

use linux_abi::task::{ActionFlags, DefaultAction, SigAction, SigSet, Signal};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use platform::FpuState;

pub use self::file::SignalFile;
pub use self::io::{owner_exists, send_io_signals};
pub(crate) use self::pending::{Pending, Queued, Ticket};
pub use self::send::{Recipient, forward_signal, forward_signal_to_all, forward_signal_to_group};
use self::stack::AltStack;
use crate::Task;
use crate::process::State;

/// The rest of a syscall, for `restart_syscall`.
type Remainder = Box<dyn FnOnce(&mut Task) -> Result<usize> + Send>;

/// The signal state that only the task itself touches.
#[derive(Default)]
pub(crate) struct Private {
    stack: AltStack,
    /// The mask to go back to after a call that has waited under another.
    saved_mask: Option<SigSet>,
    remainder: Option<Remainder>,
    /// Made when the first handler runs.
    fpu: Option<FpuState>,
    last_exception: Trap,
    shortcut: quiet::Shortcut,
}

/// What a signal frame says of the thread's last exception.
#[derive(Clone, Copy, Default)]
struct Trap {
    vector: u64,
    error: u64,
    address: u64,
}

impl Private {
    /// The state of a child.
    pub fn inherit(&self, keep_stack: bool) -> Self {
        Self {
            stack: if keep_stack {
                self.stack
            } else {
                AltStack::default()
            },
            ..Self::default()
        }
    }
}

/// What a process does with each signal.
pub(crate) struct Actions {
    all: [SigAction; Signal::COUNT],
    /// It is dropped when one of them changes.
    warrant: Option<Arc<()>>,
}

impl Default for Actions {
    fn default() -> Self {
        Self {
            all: [SigAction::default(); Signal::COUNT],
            warrant: None,
        }
    }
}

impl Clone for Actions {
    fn clone(&self) -> Self {
        Self {
            all: self.all,
            warrant: None,
        }
    }
}

impl Actions {
    pub fn get(&self, signal: Signal) -> SigAction {
        self.all[signal.index()]
    }

    fn change(&mut self, signal: Signal) -> &mut SigAction {
        self.warrant = None;
        &mut self.all[signal.index()]
    }

    /// Something that lives for as long as the actions stay as they are.
    fn warrant(&mut self) -> Weak<()> {
        Arc::downgrade(self.warrant.get_or_insert_default())
    }

    /// Forgets the handlers. Ignored signals stay ignored.
    pub fn reset_handlers(&mut self) {
        self.warrant = None;
        for action in &mut self.all {
            let handler = if action.handler == SigAction::IGNORE {
                SigAction::IGNORE
            } else {
                SigAction::DEFAULT
            };
            *action = SigAction {
                handler,
                ..SigAction::default()
            };
        }
    }
}

/// What `signal` does under `action`, or `None` if it runs a handler.
fn effect(signal: Signal, action: &SigAction) -> Option<DefaultAction> {
    match action.handler {
        SigAction::DEFAULT => Some(signal.default_action()),
        SigAction::IGNORE => Some(DefaultAction::Ignore),
        _ => None,
    }
}

/// Reads a syscall's `sigset_t`, which must be of the kernel's size.
pub fn read_set(set: UserPtr<SigSet>, size: usize) -> Result<SigSet> {
    if size != size_of::<SigSet>() {
        return Err(Errno::EINVAL);
    }
    set.read()
}

impl Task {
    /// Gives a signal's action, and changes it if there is a `new` one.
    pub fn swap_action(&self, signal: Signal, new: Option<SigAction>) -> Result<SigAction> {
        let mut state = self.process().state.lock();
        let old = state.actions.lock().get(signal);
        if let Some(mut new) = new {
            if SigSet::UNBLOCKABLE.contains(signal) {
                return Err(Errno::EINVAL);
            }
            new.flags &= ActionFlags::all().bits();
            new.mask = new.mask & !SigSet::UNBLOCKABLE;
            *state.actions.lock().change(signal) = new;
            if effect(signal, &new) == Some(DefaultAction::Ignore) {
                state.discard(SigSet::of(signal));
            }
        }
        Ok(old)
    }

    /// Changes the signal mask.
    #[inline]
    pub fn set_blocked(&self, blocked: SigSet) {
        let old = self.thread.blocked();
        if blocked != old {
            self.thread.store_blocked(blocked & !SigSet::UNBLOCKABLE);
            if !self.thread.is_quiet() {
                self.answer_mask(&self.process().state.lock(), old);
            }
        }
    }

    /// Sees to the queued signals, now that the mask is no longer `old`.
    fn answer_mask(&self, state: &State, old: SigSet) {
        let new = self.thread.blocked();
        state.retarget(new & !old);
        if !(state.pending_for(self.tid()) & !new).is_empty() {
            self.thread.parker.interrupt();
        }
        self.thread.calm(state);
    }

    /// Runs `wait` under a signal mask from the application, unless that is null. If a signal cuts
    /// the wait short, the old mask comes back only after that signal has been delivered.
    pub fn with_signal_mask<R>(
        &mut self,
        mask: UserPtr<SigSet>,
        size: usize,
        wait: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if mask.is_null() {
            return wait(self);
        }
        let old = self.thread.blocked();
        self.set_blocked(read_set(mask, size)?);
        let result = wait(self);
        if matches!(result, Err(Errno::EINTR | Errno::ERESTARTNOHAND)) {
            self.signals.saved_mask = Some(old);
            self.thread.parker.interrupt();
        } else {
            self.set_blocked(old);
        }
        result
    }

    /// Has an interrupted call go on with `remainder`, unless a handler runs first. The call must
    /// fail with the error that this gives.
    pub fn restart_with(
        &mut self,
        remainder: impl FnOnce(&mut Self) -> Result<usize> + Send + 'static,
    ) -> Errno {
        self.signals.remainder = Some(Box::new(remainder));
        Errno::ERESTART_RESTARTBLOCK
    }

    /// Goes on with an interrupted call.
    pub fn restart(&mut self) -> Result<usize> {
        self.signals.remainder.take().ok_or(Errno::EINTR)?(self)
    }
}

/// A thread's signals at a glance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// Pending for the thread.
    pub pending: SigSet,
    /// Pending for its process.
    pub shared_pending: SigSet,
    /// Set to `SIG_IGN`.
    pub ignored: SigSet,
    /// With a handler.
    pub caught: SigSet,
}

impl crate::Thread {
    /// The signals that wait for it or its process.
    pub fn pending(&self) -> SigSet {
        self.process.state.lock().pending_for(self.tid())
    }

    /// The state of its signals.
    pub fn signals(&self) -> Summary {
        let state = self.process.state.lock();
        let actions = state.actions.lock();
        let having = |test: fn(u64) -> bool| {
            let signals = SigSet::ALL
                .iter()
                .filter(|&signal| test(actions.get(signal).handler));
            signals.fold(SigSet::EMPTY, SigSet::with)
        };
        Summary {
            pending: state
                .members
                .get(&self.tid())
                .map_or(SigSet::EMPTY, |member| member.pending.set()),
            shared_pending: state.pending.set(),
            ignored: having(|handler| handler == SigAction::IGNORE),
            caught: having(|handler| handler > SigAction::IGNORE),
        }
    }
}
