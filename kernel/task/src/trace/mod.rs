//! `ptrace`: the tie between a tracer and its tracees. [`stop`] has the tracee's side of a stop.
//!
//! A tracer is a whole process. Ties are made and broken under the tree's lock, and a thread's own
//! [`Tracee`] is locked last of all. A stopped tracee leaves a copy of its registers there, and
//! takes it back if the tracer has changed it.

mod stop;

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::ptrace::PTRACE_O_EXITKILL;
use linux_abi::task::{ActionFlags, Pid, SigAction, SigInfo, SigSet, Signal, WaitStatus};
use linux_abi::{Capabilities, Errno, Result};
use platform::UserContext;

pub(crate) use self::stop::Answer;
pub use self::stop::NO_SYSCALL;
use crate::thread::TRACED;
use crate::tree::{TREE, Tree};
use crate::{Credentials, Process, Task, Thread};

/// How far a tracee is to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// Until a signal or an event.
    #[default]
    Free,
    /// Until it enters or leaves a syscall.
    Syscall,
    /// Until it enters a syscall, which is then skipped.
    Emulate,
    /// For one instruction.
    Step,
    /// Not at all while its process is stopped, but it reports what happens to that.
    Listen,
}

/// What a traced thread has.
pub struct Tracee {
    tracer: Arc<Process>,
    /// Those of the task that made the tie, as they were then.
    authority: Arc<Credentials>,
    /// `PTRACE_O_*`.
    pub options: u32,
    /// It was attached by `PTRACE_SEIZE`.
    pub is_seized: bool,
    /// For `PTRACE_GETEVENTMSG`.
    pub message: u64,
    pub(crate) pace: Pace,
    /// It is to stop as soon as it can, as for a group-stop.
    pub(crate) must_trap: bool,
    /// What its tracer has yet to wait for.
    pub(crate) report: Option<WaitStatus>,
    stop: Option<Stop>,
}

/// A tracee's state while it is stopped.
pub struct Stop {
    /// Its registers.
    pub context: UserContext,
    /// The number of the syscall that it is in, or [`NO_SYSCALL`].
    pub syscall: u64,
    /// Why it has stopped. A group-stop has none, unless the tracee was seized.
    pub info: Option<SigInfo>,
    /// The first two have been changed.
    pub is_changed: bool,
    /// Once it may go on: the number of the signal with which, or 0.
    released: Option<u32>,
}

impl Tracee {
    fn new(
        tracer: Arc<Process>,
        authority: Arc<Credentials>,
        options: u32,
        is_seized: bool,
    ) -> Self {
        Self {
            tracer,
            authority,
            options,
            is_seized,
            message: 0,
            pace: Pace::Free,
            must_trap: false,
            report: None,
            stop: None,
        }
    }

    /// `ESRCH` unless it is stopped.
    pub fn stop(&mut self) -> Result<&mut Stop> {
        self.stop
            .as_mut()
            .filter(|stop| stop.released.is_none())
            .ok_or(Errno::ESRCH)
    }
}

impl Thread {
    /// The id of the process that traces it.
    pub fn tracer(&self) -> Option<Pid> {
        self.with_tracee(|tracee| tracee.tracer.pid)
    }

    /// Whether it has stopped for that.
    pub fn is_trapped(&self) -> bool {
        self.with_tracee(|tracee| tracee.stop().is_ok()) == Some(true)
    }

    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.watchers.load(Relaxed) & TRACED != 0
    }

    /// `None` unless it is traced.
    #[inline]
    pub(crate) fn with_tracee<R>(&self, action: impl FnOnce(&mut Tracee) -> R) -> Option<R> {
        self.is_traced()
            .then(|| self.tracee.lock().as_deref_mut().map(action))?
    }

    /// Has it stop as soon as it can.
    pub(crate) fn demand_trap(&self) {
        self.with_tracee(|tracee| tracee.must_trap = true);
        self.parker.interrupt();
    }

    /// Ends its stop, if it is in one.
    pub(crate) fn release(&self, signal: u32) {
        self.with_tracee(|tracee| {
            if let Ok(stop) = tracee.stop() {
                (stop.released, tracee.report) = (Some(signal), None);
            }
        });
        self.parker.unpark();
    }
}

/// A thread, as its tracer has it.
pub struct Traced(Arc<Thread>);

impl Traced {
    /// The thread.
    pub fn thread(&self) -> &Arc<Thread> {
        &self.0
    }

    /// Its memory, unless it has become a secret since the tie was made.
    pub fn memory(&self) -> Result<Arc<mm::AddressSpace>> {
        let (process, authority) = (
            &self.0.process,
            self.0.with_tracee(|it| it.authority.clone()),
        );
        let (memory, authority) = process.memory().zip(authority).ok_or(Errno::ESRCH)?;
        process
            .is_open_to(&authority)
            .then_some(memory)
            .ok_or(Errno::EIO)
    }

    /// Acts on it if it is stopped. `action` must take no lock, and touch no application's memory.
    pub fn stopped<R>(&self, action: impl FnOnce(&mut Tracee) -> Result<R>) -> Result<R> {
        let checked = |tracee: &mut Tracee| tracee.stop().map(drop).and_then(|()| action(tracee));
        self.0.with_tracee(checked).unwrap_or(Err(Errno::ESRCH))
    }

    /// Lets it go on, with the signal of this number unless that is 0.
    pub fn resume(&self, pace: Pace, signal: u32) -> Result<()> {
        self.stopped(|tracee| {
            tracee.pace = pace;
            Ok(())
        })?;
        self.0.release(signal);
        Ok(())
    }

    /// `PTRACE_INTERRUPT`.
    pub fn interrupt(&self) -> Result<()> {
        if self.0.with_tracee(|tracee| tracee.is_seized) != Some(true) {
            return Err(Errno::EIO);
        }
        self.0.demand_trap();
        Ok(())
    }

    /// `PTRACE_DETACH`.
    pub fn detach(&self, signal: u32) -> Result<()> {
        let mut tree = TREE.lock();
        self.stopped(|_| Ok(()))?;
        tree.untrace(&self.0, signal);
        Ok(())
    }

    /// `PTRACE_SETSIGMASK`.
    pub fn set_blocked(&self, blocked: SigSet) -> Result<()> {
        let _state = self.0.process.state.lock();
        self.stopped(|_| Ok(()))?;
        self.0.store_blocked(blocked & !SigSet::UNBLOCKABLE);
        self.0.parker.interrupt();
        Ok(())
    }

    /// `PTRACE_KILL`.
    pub fn kill(&self) {
        self.0.notify(SigInfo::kernel(Signal::SIGKILL));
    }
}

impl Task {
    /// `PTRACE_TRACEME`.
    pub fn ask_to_be_traced(&self) -> Result<()> {
        let mut tree = TREE.lock();
        let parent = tree
            .process(self.process().parent_pid())
            .cloned()
            .ok_or(Errno::EPERM)?;
        tree.trace(
            &self.thread,
            Tracee::new(parent, self.credentials.clone(), 0, false),
        )
    }

    /// `PTRACE_SEIZE` with these options, or else `PTRACE_ATTACH`. `may` is asked while no `execve` can
    /// change the answer.
    pub fn attach(
        &self,
        thread: &Arc<Thread>,
        options: Option<u32>,
        may: impl FnOnce() -> bool,
    ) -> Result<()> {
        let (mut tree, process) = (TREE.lock(), &thread.process);
        if process.pid == self.pid()
            || !process.state.lock().members.contains_key(&thread.tid())
            || !may()
        {
            return Err(Errno::EPERM);
        }
        tree.trace(
            thread,
            Tracee::new(
                self.process().clone(),
                self.credentials.clone(),
                options.unwrap_or(0),
                options.is_some(),
            ),
        )?;
        if process.is_stopped() {
            thread.demand_trap();
        }
        if options.is_none() {
            thread.notify(SigInfo::kernel(Signal::SIGSTOP));
        }
        Ok(())
    }

    /// One of its process's tracees, which it has named.
    pub fn traced(&self, tid: Pid) -> Result<Traced> {
        let tree = TREE.lock();
        let thread = tree
            .tracees
            .get(&(self.pid(), self.find_pid(tid)))
            .ok_or(Errno::ESRCH)?;
        Ok(Traced(thread.clone()))
    }

    /// Whether its tracer lacks the right to trace what a set-user-ID program would make of it.
    pub fn has_unprivileged_tracer(&self) -> bool {
        let (own, authority) = (
            &self.credentials,
            self.thread.with_tracee(|it| it.authority.clone()),
        );
        authority.is_some_and(|it| {
            !it.can_in(&own.users, Capabilities::SYS_PTRACE) && !own.can_here(Capabilities::SETUID)
        })
    }
}

impl Tree {
    fn trace(&mut self, thread: &Arc<Thread>, tracee: Tracee) -> Result<()> {
        let mut slot = thread.tracee.lock();
        if slot.is_some() || tracee.tracer.is_zombie() {
            return Err(Errno::EPERM);
        }
        self.tracees
            .insert((tracee.tracer.pid, thread.tid()), thread.clone());
        *slot = Some(tracee.into());
        thread.watchers.fetch_or(TRACED, Relaxed);
        Ok(())
    }

    /// Gives a new thread the tracer of the one that made it. Its first step is to stop.
    pub(crate) fn trace_child(&mut self, parent: &Thread, child: &Arc<Thread>) {
        let like = |it: &mut Tracee| {
            Tracee::new(
                it.tracer.clone(),
                it.authority.clone(),
                it.options,
                it.is_seized,
            )
        };
        if let Some(tracee) = parent.with_tracee(like) {
            let is_seized = tracee.is_seized;
            match self.trace(child, tracee) {
                Ok(()) if is_seized => child.demand_trap(),
                Ok(()) => child.notify(SigInfo::kernel(Signal::SIGSTOP)),
                Err(_) => {}
            }
        }
    }

    /// Breaks a thread's tie, and lets it go on with a signal. If it has ended, its parent now hears of that.
    pub(crate) fn untrace(&mut self, thread: &Thread, signal: u32) {
        let mut slot = thread.tracee.lock();
        let Some(mut tracee) = slot.take() else {
            return;
        };
        thread.watchers.fetch_and(!TRACED, Relaxed);
        let stop = tracee.stop.take().map(|stop| Stop {
            released: stop.released.or(Some(signal)),
            ..stop
        });
        *thread.last_stop.lock() = stop.map(Into::into);
        drop(slot);
        self.tracees.remove(&(tracee.tracer.pid, thread.tid()));
        thread.rouse();
        let process = &thread.process;
        if process.is_zombie() && thread.tid() == process.pid {
            self.show_zombie(process);
        }
    }

    /// Lets go of the tracees of a process that has ended.
    pub(crate) fn abandon_tracees(&mut self, tracer: Pid) {
        let first = |tree: &Self| tree.tracees_of(tracer, 0..=Pid::MAX).next().cloned();
        while let Some(thread) = first(self) {
            if thread.with_tracee(|it| it.options & PTRACE_O_EXITKILL != 0) == Some(true) {
                thread.notify(SigInfo::kernel(Signal::SIGKILL));
            }
            self.untrace(&thread, 0);
        }
    }

    pub(crate) fn tracees_of(
        &self,
        tracer: Pid,
        ids: core::ops::RangeInclusive<Pid>,
    ) -> impl Iterator<Item = &Arc<Thread>> {
        self.tracees
            .range((tracer, *ids.start())..=(tracer, *ids.end()))
            .map(|it| it.1)
    }

    /// Moves a thread's tie to the id that `execve` is about to give it. The thread that had that is forgotten.
    pub(crate) fn renumber_tracee(&mut self, thread: &Arc<Thread>, pid: Pid) {
        if let Some(leader) = self.threads.get(&pid).cloned() {
            self.untrace(&leader, 0);
        }
        if let Some(tracer) = thread.tracer() {
            self.tracees.remove(&(tracer, thread.tid()));
            self.tracees.insert((tracer, pid), thread.clone());
        }
    }
}

impl Thread {
    /// Leaves its tracer something to wait for. Returns whether it has one.
    pub(crate) fn tell_tracer(&self, status: WaitStatus) -> bool {
        let tracer = self.with_tracee(|tracee| {
            tracee.report = Some(status);
            tracee.tracer.clone()
        });
        tracer
            .inspect(|tracer| self.wake_tracer(tracer, status))
            .is_some()
    }

    fn wake_tracer(&self, tracer: &Process, status: WaitStatus) {
        let action = tracer.state.lock().actions.lock().get(Signal::SIGCHLD);
        let is_stop = matches!(status, WaitStatus::Trapped(_));
        if action.handler != SigAction::IGNORE && !(is_stop && action.has(ActionFlags::NOCLDSTOP)) {
            let (code, number) = status.code_and_status();
            let number = if is_stop { number & 0x7f } else { number };
            tracer.notify(SigInfo::child(
                Signal::SIGCHLD,
                code,
                self.tid(),
                self.credentials().user.real,
                number,
                0,
            ));
        }
        tracer.child_changed.notify(0);
    }
}
