//! The running task's own state, and its life on a carrier.

use alloc::boxed::Box;
use alloc::sync::Arc;

use fs::{FdTable, File, FsContext};
use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::task::{Pid, Resource, SigInfo, Signal, WaitStatus};
use linux_abi::{Capabilities, Errno, Result, general};
use mm::{AddressSpace, Event, UserPtr};
use platform::{Lock, UserContext};

use crate::clone::VforkParent;
use crate::{Credentials, Process, Thread, signal};

/// The task loop, which a carrier runs.
pub type Loop = fn(Box<Task>);

/// Why a task's loop has to end.
#[derive(Clone, Copy, Debug)]
pub enum Departure {
    /// The task is over.
    Exit(WaitStatus),
    /// It goes on in its new address space, on another carrier.
    Move,
}

/// An address space as tasks share it. Its memory is freed when the last of them leaves.
pub(crate) struct Tenancy(pub Arc<AddressSpace>);

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.0.clear();
    }
}

/// A thread of an application.
pub struct Task {
    /// The application's registers.
    pub context: UserContext,
    /// The word to clear and wake when it leaves its address space.
    pub clear_child_tid: UserPtr<u32>,
    /// What it passes on and only reads back.
    pub settings: Settings,
    pub(crate) thread: Arc<Thread>,
    pub(crate) memory: Arc<Tenancy>,
    pub(crate) fs: Arc<FsContext>,
    pub(crate) files: Arc<FdTable>,
    pub(crate) recent_files: fs::RecentFiles,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) namespaces: Arc<crate::Namespaces>,
    pub(crate) signals: signal::Private,
    pub(crate) vfork_parent: Option<VforkParent>,
    pub(crate) has_forked: bool,
    /// The trap flag in its registers is a tracer's.
    pub(crate) is_stepping: bool,
    pub(crate) oom_kills_seen: u64,
    pub(crate) departure: Option<Departure>,
}

/// Settings of `prctl` that children inherit.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// What `personality` has set.
    pub persona: u32,
    /// How late a timer may be, in nanoseconds.
    pub timer_slack: u64,
    /// What that was when the task began.
    pub inherited_slack: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            persona: 0,
            timer_slack: 50_000,
            inherited_slack: 50_000,
        }
    }
}

impl Task {
    /// Its shared side.
    #[inline]
    pub fn thread(&self) -> &Arc<Thread> {
        &self.thread
    }

    /// Its process.
    #[inline]
    pub fn process(&self) -> &Arc<Process> {
        &self.thread.process
    }

    /// Its thread's id.
    #[inline]
    pub fn tid(&self) -> Pid {
        self.thread.tid()
    }

    /// Its process's id.
    #[inline]
    pub fn pid(&self) -> Pid {
        self.process().pid
    }

    /// What it calls one of the kernel's ids of tasks, groups and sessions, or 0 if it can't see that.
    #[inline]
    pub fn show_pid(&self, pid: Pid) -> Pid {
        self.credentials.pids.show(pid)
    }

    /// The kernel's id for one that it has named.
    #[inline]
    pub fn find_pid(&self, pid: Pid) -> Pid {
        self.credentials.pids.find(pid)
    }

    /// The thread that it has named, which may be a zombie.
    pub fn find_thread(&self, tid: Pid) -> Option<Arc<Thread>> {
        crate::find_thread(self.find_pid(tid))
    }

    /// Its address space.
    #[inline]
    pub fn memory(&self) -> &Arc<AddressSpace> {
        &self.memory.0
    }

    /// Its descriptors.
    #[inline]
    pub fn files(&self) -> &Arc<FdTable> {
        &self.files
    }

    /// Gives it a table of descriptors that no other task has.
    pub fn unshare_files(&mut self) -> Result<()> {
        if Arc::strong_count(&self.files) > 1 {
            (self.files, self.recent_files) = (self.files.fork()?, Default::default());
            self.thread.attributes.lock().files = Arc::downgrade(&self.files);
        }
        Ok(())
    }

    /// Gives it a root, working directory and umask of its own.
    pub fn unshare_context(&mut self) {
        self.set_context(self.fs.fork());
    }

    pub(crate) fn set_context(&mut self, context: Arc<FsContext>) {
        self.fs = context;
        self.thread.attributes.lock().fs = Arc::downgrade(&self.fs);
    }

    /// The file that a descriptor stands for, unless it was opened with `O_PATH`.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Arc<File>> {
        let file = self.any_file(fd)?;
        match file.flags().contains(OpenFlags::PATH) {
            true => Err(Errno::EBADF),
            false => Ok(file),
        }
    }

    /// The file that a descriptor stands for.
    #[inline]
    pub fn any_file(&self, fd: Fd) -> Result<Arc<File>> {
        match Arc::strong_count(&self.files) {
            1 => self.files.get(fd),
            _ => self.recent_files.get(&self.files, fd),
        }
    }

    /// Gives `file` the lowest free descriptor.
    #[inline]
    pub fn install(&self, file: Arc<File>, close_on_exec: bool) -> Result<Fd> {
        let limit = self.limit(Resource::OpenFiles);
        let insert = |file| self.files.insert(file, close_on_exec, limit);
        match Arc::strong_count(&self.files) {
            1 => insert(file),
            _ => self.recent_files.add(file, insert),
        }
    }

    /// Who it acts as.
    #[inline]
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Whether it has these capabilities in the whole cell.
    #[inline]
    pub fn capable(&self, capabilities: Capabilities) -> bool {
        self.credentials.can(capabilities)
    }

    /// A soft limit.
    #[inline]
    pub fn limit(&self, resource: Resource) -> u64 {
        self.process().limits.soft(resource)
    }

    /// Sends a signal to this thread, as from itself.
    pub fn raise(&self, signal: Signal) {
        let info = SigInfo::sent(
            signal,
            general::SI_USER as i32,
            self.pid(),
            self.credentials.user.real,
        );
        self.thread.notify(info);
    }

    /// Runs the application until it needs the kernel.
    #[inline(always)]
    pub fn resume(&mut self) -> Event {
        self.memory.0.run(&mut self.context)
    }

    /// Runs `run` on a carrier in the task's address space. If there is none to be had, the task is
    /// killed.
    pub fn spawn(self: Box<Self>, run: Loop) -> Result<()> {
        self.try_spawn(run).map_err(|(task, errno)| {
            task.finish_unstarted();
            errno
        })
    }

    /// As [`spawn`](Self::spawn), but a failure gives the task back.
    pub(crate) fn try_spawn(
        self: Box<Self>,
        run: Loop,
    ) -> core::result::Result<(), (Box<Self>, linux_abi::Errno)> {
        let memory = self.memory().clone();
        let slot = Arc::new(Lock::new(Some(self)));
        let taker = slot.clone();
        let spawned = memory.spawn(Box::new(move || {
            let task = taker.lock().take();
            if let Some(task) = task {
                task.thread.occupy();
                run(task);
            }
        }));
        spawned.or_else(|errno| slot.lock().take().map_or(Ok(()), |task| Err((task, errno))))
    }

    /// Makes the task's loop end before the application runs again.
    pub(crate) fn leave(&mut self, departure: Departure) {
        self.departure = Some(departure);
        self.thread.parker.interrupt();
    }

    /// Ends the task's time on this carrier.
    pub fn depart(self: Box<Self>, departure: Departure, run: Loop) {
        match departure {
            Departure::Exit(status) => self.finish(status),
            Departure::Move => {
                self.thread.vacate();
                // There is no caller left to tell of a failure: the parent sees the task killed.
                let _ = self.spawn(run);
            }
        }
    }

    /// Sleeps until `done`, whose change must unpark this task. Only being killed cuts it short,
    /// and then it returns false.
    pub(crate) fn wait_killable(&self, mut done: impl FnMut() -> bool) -> bool {
        let parker = &self.thread.parker;
        let mut interrupted = false;
        while !done() && !self.thread.is_killed() {
            if platform::park(None).is_err() {
                interrupted = true;
                parker.clear_interrupt();
            }
        }
        if interrupted {
            parker.interrupt();
        }
        !self.thread.is_killed()
    }
}

impl fs::Caller for Task {
    fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    fn context(&self) -> &FsContext {
        &self.fs
    }

    fn pid(&self) -> u32 {
        self.pid()
    }

    fn tid(&self) -> u32 {
        self.tid()
    }

    fn file_size_limit(&self) -> u64 {
        self.limit(Resource::FileSize)
    }

    fn raise(&self, signal: Signal) {
        self.raise(signal);
    }
}
