//! What other tasks can see of a task. It outlives the task while it is a zombie.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use linux_abi::task::{Pid, SigSet};
use platform::{Lock, Parker, clock};

use crate::trace::{Stop, Tracee};
use crate::{Credentials, Process, futex, seccomp};

pub(crate) const TRACED: u8 = 1;
pub(crate) const FILTERED: u8 = 2;

/// The threads that are on carriers, by the address of their parker.
static RUNNING: Lock<BTreeMap<usize, Arc<Thread>>> = Lock::new(BTreeMap::new());

/// A thread's name, of at most 15 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(pub [u8; 16]);

impl Name {
    /// As much of `text` as fits.
    pub fn new(text: &[u8]) -> Self {
        let mut name = [0; 16];
        let len = text.len().min(name.len() - 1);
        name[..len].copy_from_slice(&text[..len]);
        Self(name)
    }

    /// The name without its padding.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Settings that a thread reads back and passes on. The host schedules carriers, so none of them
/// changes how it runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scheduling {
    /// `SCHED_*`.
    pub policy: u32,
    /// From -20 to 19.
    pub nice: i32,
    /// Whether children start with the defaults.
    pub reset_on_fork: bool,
    /// The CPUs that it has asked to stay off.
    pub avoided_cpus: u64,
    /// What `ioprio_set` set.
    pub io_priority: u16,
}

impl Scheduling {
    /// Whether it has a CPU in its mask. Only the first 64 can be avoided.
    pub fn allows(&self, cpu: usize) -> bool {
        cpu >= 64 || self.avoided_cpus >> cpu & 1 == 0
    }
}

/// The parts of a thread that change seldom.
#[derive(Clone)]
pub(crate) struct Attributes {
    pub name: Name,
    pub credentials: Arc<Credentials>,
    pub scheduling: Scheduling,
    pub files: Weak<fs::FdTable>,
    pub fs: Weak<fs::FsContext>,
    pub namespaces: Weak<crate::Namespaces>,
    pub robust_list: usize,
    pub seccomp: seccomp::Mode,
    pub no_new_privileges: bool,
}

/// The shared side of a task.
pub struct Thread {
    /// It becomes the process's id in `execve`.
    pub(crate) tid: AtomicU32,
    pub(crate) process: Arc<Process>,
    pub(crate) parker: Arc<Parker>,
    pub(crate) attributes: Lock<Attributes>,
    /// The futex that it is queued on.
    pub(crate) futex: Lock<Option<futex::Place>>,
    /// Who wants to see its syscalls: [`TRACED`] and [`FILTERED`].
    pub(crate) watchers: AtomicU8,
    /// A copy of its filters' [`Passes`](seccomp::Passes), which needs no lock.
    pub(crate) passes: [AtomicU64; 8],
    pub(crate) tracee: Lock<Option<Box<Tracee>>>,
    /// The stop that it was in when its tracer let go, until it has woken.
    pub(crate) last_stop: Lock<Option<Box<Stop>>>,
    /// Written by the task itself, or by its tracer while it is stopped.
    blocked: AtomicU64,
    /// A signal may be queued for it alone. Written under the process's lock.
    pub(crate) is_stirred: AtomicBool,
    killed: AtomicBool,
    started: u64,
}

impl Thread {
    pub(crate) fn new(
        tid: Pid,
        process: Arc<Process>,
        attributes: Attributes,
        blocked: SigSet,
    ) -> Self {
        Self {
            tid: AtomicU32::new(tid),
            process,
            parker: Parker::new(),
            watchers: AtomicU8::new(if matches!(attributes.seccomp, seccomp::Mode::Off) {
                0
            } else {
                FILTERED
            }),
            passes: attributes.seccomp.passes().map(AtomicU64::new),
            tracee: Lock::new(None),
            last_stop: Lock::new(None),
            attributes: Lock::new(attributes),
            futex: Lock::new(None),
            blocked: AtomicU64::new(blocked.0),
            is_stirred: AtomicBool::new(false),
            killed: AtomicBool::new(false),
            started: clock::monotonic(),
        }
    }

    /// The calling thread, for code that is not handed its task.
    pub fn current() -> Option<Arc<Self>> {
        RUNNING
            .lock()
            .get(&Arc::as_ptr(&Parker::current()).addr())
            .cloned()
    }

    /// Takes the calling carrier.
    pub(crate) fn occupy(self: &Arc<Self>) {
        Parker::install(&self.parker);
        RUNNING
            .lock()
            .insert(Arc::as_ptr(&self.parker).addr(), self.clone());
    }

    /// Gives up its carrier, which must be the calling one, if it has any.
    pub(crate) fn vacate(&self) {
        if RUNNING
            .lock()
            .remove(&Arc::as_ptr(&self.parker).addr())
            .is_none()
        {
            return;
        }
        Parker::uninstall();
    }

    /// Its id.
    #[inline]
    pub fn tid(&self) -> Pid {
        self.tid.load(Relaxed)
    }

    /// The process that it is part of.
    #[inline]
    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// Its name.
    pub fn name(&self) -> Name {
        self.attributes.lock().name
    }

    /// Renames it.
    pub fn set_name(&self, name: Name) {
        self.attributes.lock().name = name;
    }

    /// Its present credentials.
    pub fn credentials(&self) -> Arc<Credentials> {
        self.attributes.lock().credentials.clone()
    }

    /// Its descriptors, unless it has ended.
    pub fn files(&self) -> Option<Arc<fs::FdTable>> {
        self.attributes.lock().files.upgrade()
    }

    /// Its root, working directory and umask, unless it has ended.
    pub fn fs_context(&self) -> Option<Arc<fs::FsContext>> {
        self.attributes.lock().fs.upgrade()
    }

    /// Whether a tracer or a filter may want to see its syscalls.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        self.watchers.load(Relaxed) != 0
    }

    /// Whether `execve` ignores set-user-ID and set-group-ID bits.
    pub fn has_no_new_privileges(&self) -> bool {
        self.attributes.lock().no_new_privileges
    }

    /// Makes that so, for good.
    pub fn renounce_new_privileges(&self) {
        self.attributes.lock().no_new_privileges = true;
    }

    /// Its scheduling settings.
    pub fn scheduling(&self) -> Scheduling {
        self.attributes.lock().scheduling
    }

    /// Changes its scheduling settings.
    pub fn change_scheduling<R>(&self, change: impl FnOnce(&mut Scheduling) -> R) -> R {
        change(&mut self.attributes.lock().scheduling)
    }

    /// The address of its list of robust futexes, or 0.
    pub fn robust_list(&self) -> usize {
        self.attributes.lock().robust_list
    }

    /// Registers its list of robust futexes.
    pub fn set_robust_list(&self, head: usize) {
        self.attributes.lock().robust_list = head;
    }

    /// The monotonic time at which it was made.
    pub fn start_time(&self) -> u64 {
        self.started
    }

    /// Whether it is waiting for something.
    pub fn is_sleeping(&self) -> bool {
        self.parker.is_parked()
    }

    /// How long it has run, in nanoseconds.
    pub fn cpu_time(&self) -> u64 {
        self.parker.cpu_time()
    }

    /// Returns once it has passed a memory barrier, and with `sync_core` has dropped any instructions
    /// that it had fetched.
    pub fn fence(&self, sync_core: bool) {
        self.parker.fence(sync_core);
    }

    /// Its signal mask.
    #[inline]
    pub fn blocked(&self) -> SigSet {
        SigSet(self.blocked.load(SeqCst))
    }

    #[inline]
    pub(crate) fn store_blocked(&self, blocked: SigSet) {
        self.blocked.store(blocked.0, SeqCst);
    }

    /// Whether it must exit rather than run the application again.
    #[inline]
    pub fn is_killed(&self) -> bool {
        self.killed.load(Acquire)
    }

    pub(crate) fn kill(&self) {
        self.killed.store(true, Release);
        self.rouse();
    }

    /// Interrupts it even in a tracee's stop.
    pub(crate) fn rouse(&self) {
        self.parker.interrupt();
        // An earlier interrupt, which a tracee sleeps through, makes that one wake nobody.
        self.parker.unpark();
    }
}
