//! What the threads of a process share. One lock, [`Process::state`], covers its list of threads,
//! all their pending signals, and whether it is stopping or ending.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use linux_abi::task::{Pid, SigSet, Signal, WaitStatus};
use mm::AddressSpace;
use platform::{Lock, WaitQueue};

use crate::Thread;
use crate::founding::CHARTER;
use crate::limits::Limits;
use crate::signal::{Actions, Pending};
use crate::terminal::Tie;
use crate::time::Timers;

/// The program that a process runs.
pub struct Program {
    /// Its executable.
    pub file: Arc<fs::File>,
    /// Where its argument strings are.
    pub args: Range<usize>,
    /// Where its environment strings are.
    pub env: Range<usize>,
    /// Where its auxiliary vector is.
    pub auxv: Range<usize>,
    /// Its first stack pointer.
    pub stack: usize,
    /// While its process isn't dumpable, looking inside takes `CAP_SYS_PTRACE` here.
    pub keeper: fs::Users,
}

/// An account of resources.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// CPU time, in nanoseconds.
    pub cpu_time: u64,
    /// Page faults.
    pub faults: u64,
    /// The most memory that was resident at once, in bytes.
    pub peak_resident: u64,
}

impl Usage {
    pub(crate) fn of(memory: &AddressSpace) -> Self {
        Self {
            cpu_time: 0,
            faults: memory.faults(),
            peak_resident: memory.peak_resident_bytes(),
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.cpu_time += other.cpu_time;
        self.faults += other.faults;
        self.peak_resident = self.peak_resident.max(other.peak_resident);
    }
}

/// A thread that has not yet exited.
pub(crate) struct Member {
    pub thread: Arc<Thread>,
    /// The signals that were sent to it alone.
    pub pending: Pending,
    /// The signals that it is in `sigtimedwait` for.
    pub awaited: SigSet,
    pub stopped: bool,
}

/// What the process's lock covers.
pub(crate) struct State {
    pub members: BTreeMap<Pid, Member>,
    /// The signals that any thread may take.
    pub pending: Pending,
    /// `CLONE_SIGHAND` can share them with another process.
    pub actions: Arc<Lock<Actions>>,
    /// Set once the process has begun to end.
    pub exit: Option<WaitStatus>,
    /// The signal that is stopping it, or has stopped it.
    pub stop: Option<Signal>,
    /// How many members have stopped.
    pub stopped: usize,
    /// How often it has been sent `SIGCONT`.
    pub continues: u64,
    /// A stop or continuation that its parent has yet to wait for.
    pub report: Option<WaitStatus>,
    /// One that its parent has yet to be sent `SIGCHLD` for.
    pub news: Option<WaitStatus>,
    /// Its address space and program, until it ends.
    pub loaded: Option<(Arc<AddressSpace>, Arc<Program>)>,
    /// What its former threads and address spaces used.
    pub spent: Usage,
    /// What the children that it has waited for used.
    pub children_spent: Usage,
}

impl State {
    pub fn add(&mut self, thread: Arc<Thread>) {
        let member = Member {
            thread,
            pending: Pending::default(),
            awaited: SigSet::EMPTY,
            stopped: false,
        };
        self.members.insert(member.thread.tid(), member);
    }

    /// Begins to end the process, unless it is ending already.
    pub fn end(&mut self, status: WaitStatus) {
        if self.exit.is_none() {
            (self.exit, self.stop, self.report, self.news) = (Some(status), None, None, None);
            self.members
                .values()
                .for_each(|member| member.thread.kill());
        }
    }

    pub fn interrupt_all(&self) {
        self.members
            .values()
            .for_each(|member| member.thread.parker.interrupt());
    }
}

/// A thread group.
pub struct Process {
    pub(crate) pid: Pid,
    // These four are written under the tree's lock.
    pub(crate) parent: AtomicU32,
    pub(crate) group: AtomicU32,
    pub(crate) session: AtomicU32,
    pub(crate) tie: Lock<Tie>,
    pub(crate) state: Lock<State>,
    /// A signal may be queued for any of its threads, or it may be stopping. Written under its lock.
    pub(crate) is_stirred: AtomicBool,
    pub(crate) limits: Limits,
    pub(crate) timers: Lock<Timers>,
    /// Notified when a child has something to report.
    pub(crate) child_changed: WaitQueue,
    pub(crate) zombie: AtomicBool,
    /// Notified when it becomes a zombie.
    pub(crate) ended: WaitQueue,
    /// `PR_SET_CHILD_SUBREAPER`.
    pub subreaper: AtomicBool,
    /// `PR_SET_DUMPABLE`.
    pub dumpable: AtomicBool,
    /// `PR_SET_PDEATHSIG`, or 0.
    pub parent_death_signal: AtomicU32,
    /// What undoes its semaphores. It is called before the parent can know that it has ended.
    pub undo: Lock<Option<Box<dyn FnOnce() + Send>>>,
    /// Its PID namespace.
    pub pids: fs::Pids,
    /// `oom_score_adj`.
    pub oom_adjustment: AtomicI32,
    /// The `membarrier` commands by which it has registered.
    pub barriers: AtomicU32,
}

impl Process {
    /// A process with no threads, which leads its own session.
    pub(crate) fn new(
        (pid, pids): (Pid, fs::Pids),
        actions: Arc<Lock<Actions>>,
        limits: Limits,
        loaded: Option<(Arc<AddressSpace>, Arc<Program>)>,
    ) -> Self {
        let state = State {
            members: BTreeMap::new(),
            pending: Pending::default(),
            actions,
            exit: None,
            stop: None,
            stopped: 0,
            continues: 0,
            report: None,
            news: None,
            loaded,
            spent: Usage::default(),
            children_spent: Usage::default(),
        };
        Self {
            pid,
            parent: AtomicU32::new(0),
            group: AtomicU32::new(pid),
            session: AtomicU32::new(pid),
            tie: Lock::default(),
            state: Lock::new(state),
            is_stirred: AtomicBool::new(false),
            limits,
            timers: Lock::new(Timers::default()),
            child_changed: WaitQueue::new(),
            zombie: AtomicBool::new(false),
            ended: WaitQueue::new(),
            subreaper: AtomicBool::new(false),
            dumpable: AtomicBool::new(true),
            parent_death_signal: AtomicU32::new(0),
            undo: Lock::new(None),
            pids,
            oom_adjustment: AtomicI32::new(0),
            barriers: AtomicU32::new(0),
        }
    }

    /// Its id.
    #[inline]
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its parent's id, which is 0 if that is outside the cell.
    #[inline]
    pub fn parent_pid(&self) -> Pid {
        self.parent.load(Relaxed)
    }

    /// Whether it is the first of a PID namespace within the cell's.
    #[inline]
    pub(crate) fn is_nested_init(&self) -> bool {
        !self.pids.is_first() && self.pids.show(self.pid) == crate::FIRST_PID
    }

    /// Whether it ignores the signals that it has no handler for.
    #[inline]
    pub(crate) fn is_init(&self) -> bool {
        match self.pid {
            crate::FIRST_PID => CHARTER.get().is_some_and(|it| it.has_init),
            _ => self.is_nested_init(),
        }
    }

    /// Applies its `SEM_UNDO` adjustments.
    pub fn undo_semaphores(&self) {
        let undo = self.undo.lock().take();
        undo.into_iter().for_each(|undo| undo());
    }

    /// Its process group.
    pub fn group(&self) -> Pid {
        self.group.load(Relaxed)
    }

    /// Its session.
    pub fn session(&self) -> Pid {
        self.session.load(Relaxed)
    }

    /// Its address space, unless it has ended.
    pub fn memory(&self) -> Option<Arc<AddressSpace>> {
        Some(self.state.lock().loaded.as_ref()?.0.clone())
    }

    /// Whether it is dumpable, or else `who` has the right to look inside all the same.
    pub fn is_open_to(&self, who: &fs::Credentials) -> bool {
        self.dumpable.load(Relaxed) || {
            let keeper = self.program().map(|it| it.keeper.clone());
            who.can_in(
                &keeper.unwrap_or_default(),
                linux_abi::Capabilities::SYS_PTRACE,
            )
        }
    }

    /// Its program, unless it has ended.
    pub fn program(&self) -> Option<Arc<Program>> {
        Some(self.state.lock().loaded.as_ref()?.1.clone())
    }

    /// A number that is the same for processes that share their signal handlers.
    pub fn handlers_address(&self) -> usize {
        Arc::as_ptr(&self.state.lock().actions).addr()
    }

    /// How many threads it has. A zombie has none.
    pub fn thread_count(&self) -> usize {
        self.state.lock().members.len()
    }

    /// Its thread with the lowest id that is at least `from`.
    pub fn next_thread(&self, from: Pid) -> Option<Arc<Thread>> {
        Some(
            self.state
                .lock()
                .members
                .range(from..)
                .next()?
                .1
                .thread
                .clone(),
        )
    }

    /// Whether it has ended.
    pub fn is_zombie(&self) -> bool {
        self.zombie.load(SeqCst)
    }

    /// How it has ended, if it has.
    pub fn ending(&self) -> Option<WaitStatus> {
        self.is_zombie().then(|| self.state.lock().exit)?
    }

    /// Notified when it ends.
    pub fn mourners(&self) -> &WaitQueue {
        &self.ended
    }

    /// Whether it has at least begun to end.
    pub(crate) fn is_ending(&self) -> bool {
        let state = self.state.lock();
        state.exit.is_some() || state.members.is_empty()
    }

    /// Whether a signal has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.state.lock().stop.is_some()
    }

    /// How long its threads have run, in nanoseconds.
    pub fn cpu_time(&self) -> u64 {
        let state = self.state.lock();
        let running = state
            .members
            .values()
            .map(|member| member.thread.cpu_time());
        state.spent.cpu_time + running.sum::<u64>()
    }

    /// What it has used itself.
    pub fn usage(&self) -> Usage {
        let mut usage = Usage {
            cpu_time: self.cpu_time(),
            ..self.state.lock().spent
        };
        if let Some(memory) = self.memory() {
            usage.add(Usage::of(&memory));
        }
        usage
    }

    /// What the children that it has waited for used.
    pub fn children_usage(&self) -> Usage {
        self.state.lock().children_spent
    }
}
