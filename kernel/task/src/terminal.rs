//! Controlling terminals: the tie between a session and a terminal.
//!
//! A terminal controls at most one session, of which one group is in the foreground. Terminals
//! themselves are a layer above, and this one never calls into them. All changes are made under the
//! tree's lock.

use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::{Pid, SigAction, SigInfo, Signal};
use linux_abi::{Errno, Result};

use crate::tree::{TREE, Tree};
use crate::{Process, Thread};

/// Stands for no session and no group.
const NONE: Pid = 0;
const HANG_UP: [Signal; 2] = [Signal::SIGHUP, Signal::SIGCONT];

/// A device that can control a session. Its last reference may go under the tree's lock.
pub trait Terminal: Any + Send + Sync {
    /// Its device number.
    fn device(&self) -> u64;
    /// Whom it controls.
    fn control(&self) -> &Control;
}

/// A terminal's side of the tie.
#[derive(Default)]
pub struct Control {
    session: AtomicU32,
    foreground: AtomicU32,
}

/// A process's side.
#[derive(Default)]
pub(crate) struct Tie {
    pub terminal: Option<Arc<dyn Terminal>>,
    /// For a leader whose terminal has hung up, the group that was then in the foreground.
    pub last_foreground: Option<Pid>,
}

impl Control {
    /// The session.
    pub fn session(&self) -> Option<Pid> {
        Some(self.session.load(Relaxed)).filter(|&id| id != NONE)
    }

    /// The foreground group, which may have no members left.
    pub fn foreground(&self) -> Option<Pid> {
        Some(self.foreground.load(Relaxed)).filter(|&id| id != NONE)
    }

    /// Whether this is the process's controlling terminal.
    pub fn controls(&self, process: &Process) -> bool {
        let tie = process.tie.lock();
        (tie.terminal.as_ref()).is_some_and(|it| core::ptr::eq(it.control(), self))
    }

    /// Sends the foreground group a signal.
    pub fn signal_foreground(&self, signal: Signal) {
        let tree = TREE.lock();
        tree.signal_job(self.session(), self.foreground(), &[signal]);
    }

    /// Lets a thread use the terminal, unless it is in the background. Its group is then sent
    /// `signal`, which is `SIGTTIN` or `SIGTTOU`, and the syscall starts again after that.
    pub fn admit(&self, thread: &Thread, signal: Signal) -> Result<()> {
        let process = thread.process();
        let in_front = || self.foreground().is_none_or(|it| it == process.group());
        if in_front() {
            return Ok(());
        }
        let tree = TREE.lock();
        if in_front() || !self.controls(process) {
            return Ok(());
        }
        let action = process.state.lock().actions.lock().get(signal);
        let is_deaf = action.handler == SigAction::IGNORE || thread.blocked().contains(signal);
        if is_deaf && signal == Signal::SIGTTOU {
            Ok(())
        } else if is_deaf || tree.is_orphaned(process.group()) {
            Err(Errno::EIO)
        } else {
            tree.signal_job(self.session(), Some(process.group()), &[signal]);
            // Another thread may take the signal, and this one must still restart.
            thread.parker.interrupt();
            Err(Errno::ERESTARTSYS)
        }
    }

    /// `tcsetpgrp`.
    pub fn set_foreground(&self, caller: &Process, group: Pid) -> Result<()> {
        let tree = TREE.lock();
        if !self.controls(caller) {
            return Err(Errno::ENOTTY);
        }
        let named = || Some(tree.threads.get(&group)?.process());
        let member = tree.group(group).next().or_else(named);
        if member.ok_or(Errno::ESRCH)?.session() != caller.session() {
            return Err(Errno::EPERM);
        }
        self.foreground.store(group, Relaxed);
        Ok(())
    }

    /// Cuts the tie as the line has gone dead. Only the session's leader is told.
    pub fn hang_up(&self) {
        let tree = TREE.lock();
        let leader = self.session().and_then(|pid| tree.process(pid));
        let foreground = self.foreground();
        // By the time that the leader hears of it, it has no terminal.
        tree.release(self);
        if let Some(leader) = leader {
            leader.tie.lock().last_foreground = foreground;
            (HANG_UP.iter()).for_each(|&signal| leader.notify(SigInfo::kernel(signal)));
        }
    }
}

impl Process {
    /// Its controlling terminal.
    pub fn terminal(&self) -> Option<Arc<dyn Terminal>> {
        self.tie.lock().terminal.clone()
    }

    /// Makes a terminal that of the session which this process leads. Only if it may `steal` can
    /// the terminal be another session's.
    pub fn acquire_terminal(&self, terminal: Arc<dyn Terminal>, steal: bool) -> Result<()> {
        let (tree, control) = (TREE.lock(), terminal.control());
        if control.session() == Some(self.pid) {
            return Ok(());
        }
        let is_taken = control.session().is_some() && !steal;
        if self.session() != self.pid || self.terminal().is_some() || is_taken {
            return Err(Errno::EPERM);
        }
        tree.release(control);
        control.session.store(self.pid, Relaxed);
        control.foreground.store(self.group(), Relaxed);
        *self.tie.lock() = Tie {
            terminal: Some(terminal),
            last_foreground: None,
        };
        Ok(())
    }

    /// `TIOCNOTTY`.
    pub fn renounce_terminal(&self) {
        TREE.lock().detach(self, &HANG_UP);
    }
}

impl Tree {
    /// Takes its terminal from a process that has ended.
    pub(crate) fn bury_tie(&self, process: &Process) {
        let last_foreground = process.tie.lock().last_foreground.take();
        self.signal_job(Some(process.pid), last_foreground, &HANG_UP);
        self.detach(process, &[Signal::SIGHUP]);
    }

    /// Takes a process's terminal from it. A leader takes it from the whole session, whose
    /// foreground group is sent `signals`.
    fn detach(&self, process: &Process, signals: &[Signal]) {
        let terminal = process.tie.lock().terminal.take();
        if let Some(terminal) = terminal.filter(|_| process.session() == process.pid) {
            let control = terminal.control();
            self.signal_job(control.session(), control.foreground(), signals);
            self.release(control);
        }
    }

    /// Frees a terminal of its session.
    fn release(&self, control: &Control) {
        control.foreground.store(NONE, Relaxed);
        let members = self.sessions.of(control.session.swap(NONE, Relaxed));
        for process in members.filter_map(|pid| self.process(pid)) {
            process.tie.lock().terminal = None;
        }
    }

    /// Signals a group, unless it has gone and another session has reused its id.
    fn signal_job(&self, session: Option<Pid>, group: Option<Pid>, signals: &[Signal]) {
        let members = group.into_iter().flat_map(|group| self.group(group));
        for process in members.filter(|it| Some(it.session()) == session) {
            (signals.iter()).for_each(|&signal| process.notify(SigInfo::kernel(signal)));
        }
    }
}
