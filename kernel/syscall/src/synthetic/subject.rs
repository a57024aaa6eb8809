//! What a file is about, and who may know.

use alloc::sync::Arc;

use fs::{Caller, Ids};
use linux_abi::task::Pid;
use linux_abi::{Capabilities, Errno, Result};
use mm::AddressSpace;
use task::{Credentials, Process, Thread};

/// What the numbers in a path have named.
#[derive(Clone, Default)]
pub(crate) struct Subject {
    /// The process is held so that a later one with its id isn't mistaken for it.
    pub task: Option<(Arc<Process>, Pid)>,
    /// The PID namespace of whoever mounted the filesystem.
    pub pids: fs::Pids,
    /// It is under `task/`, so its accounts are the thread's own.
    pub is_thread: bool,
    /// A descriptor or a CPU.
    pub number: u32,
    /// Bits that a link's mode lacks. They tell how a descriptor is open.
    pub denied: u32,
    /// Who opened the file, if it is a setting and open for writing.
    pub opener: Option<Arc<Credentials>>,
}

impl Subject {
    pub fn of(&self, thread: &Thread, is_thread: bool) -> Self {
        Self {
            task: Some((thread.process().clone(), thread.tid())),
            is_thread,
            pids: self.pids.clone(),
            ..Self::default()
        }
    }

    pub fn with_number(&self, number: u32) -> Self {
        Self {
            number,
            ..self.clone()
        }
    }

    pub fn thread(&self) -> Result<Arc<Thread>> {
        let (process, tid) = self.task.as_ref().ok_or(Errno::ESRCH)?;
        let thread = task::find_thread(*tid);
        thread
            .filter(|thread| Arc::ptr_eq(thread.process(), process))
            .ok_or(Errno::ESRCH)
    }

    /// The thread, if the caller may look inside it.
    pub fn inspect(&self, caller: &dyn Caller) -> Result<Arc<Thread>> {
        let thread = self.thread()?;
        may_inspect(caller, &thread, |ids| ids.fs)
            .then_some(thread)
            .ok_or(Errno::EACCES)
    }

    /// Its memory, on the same terms.
    pub fn memory(&self, caller: &dyn Caller) -> Result<Option<Arc<AddressSpace>>> {
        checked_memory(&*self.thread()?, || self.inspect(caller))
    }

    pub fn opener(&self) -> Result<&Credentials> {
        self.opener.as_deref().ok_or(Errno::EBADF)
    }
}

/// Linux's rule for `ptrace`. Files judge the caller by its filesystem ids, and calls by its real
/// ones, which is what `id` picks.
pub(crate) fn may_inspect(caller: &dyn Caller, thread: &Thread, id: fn(Ids) -> u32) -> bool {
    let (ours, theirs) = (caller.credentials(), thread.credentials());
    let same = |id, ids: Ids| [ids.real, ids.effective, ids.saved] == [id; 3];
    let is_peer = same(id(ours.user), theirs.user)
        && same(id(ours.group), theirs.group)
        && ours.users.number() == theirs.users.number()
        && ours.effective.contains(theirs.permitted);
    caller.pid() == thread.process().pid()
        || (is_peer || ours.can_in(&theirs.users, Capabilities::SYS_PTRACE))
            && thread.process().is_open_to(ours)
}

/// The memory that a thread had while `check` passed: `execve` may replace it at any time.
/// A zombie has none.
pub(crate) fn checked_memory<T>(
    thread: &Thread,
    check: impl Fn() -> Result<T>,
) -> Result<Option<Arc<AddressSpace>>> {
    loop {
        let before = thread.process().memory();
        check()?;
        if thread.process().memory().as_ref().map(Arc::as_ptr) == before.as_ref().map(Arc::as_ptr) {
            return Ok(before);
        }
    }
}

/// Those of the task that is reading or writing.
pub(crate) fn current_namespaces() -> Result<Arc<task::Namespaces>> {
    Thread::current()
        .and_then(|it| it.namespaces())
        .ok_or(Errno::ESRCH)
}
