//! Making tasks by `fork`, `vfork` and `clone`.
//!
//! All that is costly, and most that can fail, happens before the child has an id. It becomes
//! visible in one step under the tree's lock, and is taken out again if it can't be started.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::ptrace::{
    PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK, PTRACE_EVENT_VFORK_DONE,
};
use linux_abi::task::{CloneFlags, Pid, Resource, Signal};
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use platform::{Lock, Parker};

use crate::task::{Settings, Tenancy};
use crate::thread::Attributes;
use crate::tree::{FIRST_PID, Node, TREE, Tree};
use crate::{Loop, Process, Task, Thread, pidfd};

/// The arguments of `clone`.
#[derive(Clone, Copy)]
pub struct CloneRequest {
    /// What to share.
    pub flags: CloneFlags,
    /// What the parent is sent when the child ends.
    pub exit_signal: Option<Signal>,
    /// The child's stack pointer, or 0 for the parent's.
    pub stack: usize,
    /// For `CLONE_SETTLS`.
    pub tls: usize,
    /// For `CLONE_PARENT_SETTID`.
    pub parent_tid: UserPtr<u32>,
    /// For `CLONE_CHILD_SETTID` and `CLONE_CHILD_CLEARTID`.
    pub child_tid: UserPtr<u32>,
    /// For `CLONE_PIDFD`.
    pub pidfd: UserPtr<u32>,
}

impl CloneRequest {
    fn has(&self, flags: CloneFlags) -> bool {
        self.flags.intersects(flags)
    }

    /// What a tracer hears of it as.
    fn event(&self) -> u32 {
        match self.exit_signal {
            _ if self.has(CloneFlags::VFORK) => PTRACE_EVENT_VFORK,
            Some(Signal::SIGCHLD) => PTRACE_EVENT_FORK,
            _ => PTRACE_EVENT_CLONE,
        }
    }

    fn check(&self, parent: &Task) -> Result<()> {
        use CloneFlags as F;
        let invalid = self.has(F::THREAD) && !self.has(F::SIGHAND)
            || self.has(F::SIGHAND) && (!self.has(F::VM) || self.has(F::CLEAR_SIGHAND))
            || self.has(F::FS) && self.has(F::NEWNS | F::NEWUSER)
            || self.has(F::THREAD) && (self.has(F::NEWUSER | F::NEWPID) || parent.changes_pids())
            || self.has(F::NEWIPC) && self.has(F::SYSVSEM)
            || self.has(F::PIDFD) && self.has(F::DETACHED | F::THREAD)
            || self.has(F::PARENT) && parent.show_pid(parent.pid()) == FIRST_PID;
        if invalid {
            return Err(Errno::EINVAL);
        }
        if self.has(F::SETTLS) && self.tls >= hypercall::layout::USER.end {
            return Err(Errno::EPERM);
        }
        Ok(())
    }
}

/// A task that waits in `vfork`. Dropping this releases it.
pub(crate) struct VforkParent {
    released: Arc<AtomicBool>,
    parker: Arc<Parker>,
}

impl Drop for VforkParent {
    fn drop(&mut self) {
        self.released.store(true, Release);
        self.parker.unpark();
    }
}

impl Task {
    /// Makes a task that runs `run`, and gives the id by which this one knows it.
    pub fn clone_task(&mut self, request: &CloneRequest, run: Loop) -> Result<Pid> {
        request.check(self)?;
        let mut child = self.make_child(request)?;
        let (tid, shown) = (child.tid(), self.show_pid(child.tid()));
        self.has_forked |= !request.has(CloneFlags::THREAD);
        let pidfd = match self.publish_ids(&child, request) {
            Ok(pidfd) => pidfd,
            Err(errno) => return Err(child.retract(errno)),
        };
        let (event, mut syscall) = (request.event(), self.context.regs.rax);
        let is_reported = self.is_traced_for(event) && !request.has(CloneFlags::UNTRACED);
        if is_reported || request.has(CloneFlags::PTRACE) {
            TREE.lock().trace_child(&self.thread, &child.thread);
        }
        let released = request
            .has(CloneFlags::VFORK)
            .then(Arc::<AtomicBool>::default);
        child.vfork_parent = released.clone().map(|released| VforkParent {
            released,
            parker: self.thread.parker.clone(),
        });
        if let Err((child, errno)) = child.try_spawn(run) {
            pidfd.map(|fd| self.files.close(fd));
            return Err(child.retract(errno));
        }
        if is_reported {
            self.report_event(event, tid.into(), &mut syscall);
        }
        if let Some(released) = released {
            self.wait_killable(|| released.load(Acquire));
            self.report_event(PTRACE_EVENT_VFORK_DONE, tid.into(), &mut syscall);
        }
        Ok(shown)
    }

    /// Whether its children are in another PID namespace.
    fn changes_pids(&self) -> bool {
        self.namespaces.child_pids.number() != self.credentials.pids.number()
    }

    fn make_child(&mut self, request: &CloneRequest) -> Result<Box<Self>> {
        let memory = match request.has(CloneFlags::VM) {
            true => self.memory.clone(),
            false => Arc::new(Tenancy(self.memory().fork()?)),
        };
        let files = match request.has(CloneFlags::FILES) {
            true => self.files.clone(),
            false => self.files.fork()?,
        };
        let fs = match request.has(CloneFlags::FS) {
            true => self.fs.clone(),
            false => self.fs.fork(),
        };
        let (mut credentials, mut namespaces) = (self.credentials.clone(), self.namespaces.clone());
        if request.has(CloneFlags::NAMESPACES) {
            let new = self.with_new(request.flags, &fs)?;
            (credentials, namespaces) = (new.0.into(), new.1.into());
        }
        if request.has(CloneFlags::NEWPID) || self.changes_pids() {
            Arc::make_mut(&mut credentials).pids = namespaces.child_pids.clone();
        }
        let mut context = self.context_for_child();
        context.regs.rax = 0;
        if request.stack != 0 {
            context.regs.rsp = request.stack as u64;
        }
        if request.has(CloneFlags::SETTLS) {
            context.set_fs_base(request.tls as u64);
        }
        let mut attributes = Attributes {
            files: Arc::downgrade(&files),
            fs: Arc::downgrade(&fs),
            credentials: credentials.clone(),
            namespaces: Arc::downgrade(&namespaces),
            robust_list: 0,
            ..self.thread.attributes.lock().clone()
        };
        if core::mem::take(&mut attributes.scheduling.reset_on_fork) {
            attributes.scheduling.nice = attributes.scheduling.nice.max(0);
        }
        let runs_beside = request.has(CloneFlags::VM) && !request.has(CloneFlags::VFORK);
        Ok(Box::new(Self {
            thread: self.enrol(request, attributes, &memory)?,
            context,
            fs,
            clear_child_tid: match request.has(CloneFlags::CHILD_CLEARTID) {
                true => request.child_tid,
                false => UserPtr::new(0),
            },
            settings: Settings {
                inherited_slack: self.settings.timer_slack,
                ..self.settings
            },
            memory,
            files,
            credentials,
            namespaces,
            signals: self.signals.inherit(!runs_beside),
            vfork_parent: None,
            has_forked: false,
            is_stepping: false,
            recent_files: Default::default(),
            oom_kills_seen: 0,
            departure: None,
        }))
    }

    /// Gives the child its id and its place.
    fn enrol(
        &self,
        request: &CloneRequest,
        mut attributes: Attributes,
        memory: &Tenancy,
    ) -> Result<Arc<Thread>> {
        let mut tree = TREE.lock();
        let parent = self.process();
        let mut state = parent.state.lock();
        // A signal that has killed or stopped the parent's group must not miss the child.
        if self.thread.is_killed() || state.stop.is_some() && !self.thread.is_traced() {
            return Err(Errno::ERESTARTNOINTR);
        }
        // Another thread may have given all of them a filter meanwhile.
        if self.thread.is_watched() {
            let own = self.thread.attributes.lock();
            (attributes.seccomp, attributes.no_new_privileges) =
                (own.seccomp.clone(), own.no_new_privileges);
        }
        let allowed = self.may_have_more_tasks(&tree);
        let pids = attributes.credentials.pids.clone();
        if pids.is_closed() {
            return Err(Errno::ENOMEM);
        }
        let tid = allowed
            .then(|| tree.allocate())
            .flatten()
            .ok_or(Errno::EAGAIN)?;
        tree.give_aliases(tid, &pids);
        let thread_of =
            |process| Arc::new(Thread::new(tid, process, attributes, self.thread.blocked()));
        if request.has(CloneFlags::THREAD) {
            let thread = thread_of(parent.clone());
            state.add(thread.clone());
            tree.enrol(tid, thread.clone());
            return Ok(thread);
        }

        let actions = match request.has(CloneFlags::SIGHAND) {
            true => state.actions.clone(),
            false => Arc::new(Lock::new(state.actions.lock().clone())),
        };
        if request.has(CloneFlags::CLEAR_SIGHAND) {
            actions.lock().reset_handlers();
        }
        let loaded = state
            .loaded
            .as_ref()
            .map(|(_, program)| (memory.0.clone(), program.clone()));
        drop(state);
        let process = Arc::new(Process::new(
            (tid, pids),
            actions,
            parent.limits.duplicate(),
            loaded,
        ));
        let (parent_pid, creator, exit_signal) = match tree.nodes.get(&parent.pid) {
            Some(node) if request.has(CloneFlags::PARENT) => {
                (parent.parent_pid(), node.creator, node.exit_signal)
            }
            _ => (parent.pid, Some(self.tid()), request.exit_signal),
        };
        process.parent.store(parent_pid, Relaxed);
        process.group.store(parent.group(), Relaxed);
        process.session.store(parent.session(), Relaxed);
        process.tie.lock().terminal = parent.terminal();
        process
            .dumpable
            .store(parent.dumpable.load(Relaxed), Relaxed);
        (process.oom_adjustment).store(parent.oom_adjustment.load(Relaxed), Relaxed);
        (process.barriers).store(parent.barriers.load(Relaxed), Relaxed);
        let thread = thread_of(process.clone());
        process.state.lock().add(thread.clone());
        process.timers.lock().watch_cpu_limit(&process);
        tree.enrol(tid, thread.clone());
        tree.insert(Node {
            process,
            creator,
            exit_signal,
            has_execed: false,
        });
        Ok(thread)
    }

    /// Whether the task's user is below `RLIMIT_NPROC`.
    fn may_have_more_tasks(&self, tree: &Tree) -> bool {
        let (limit, uid) = (self.limit(Resource::Processes), self.credentials.user.real);
        let own = tree
            .threads
            .values()
            .filter(|thread| thread.credentials().user.real == uid);
        (tree.threads.len() as u64) < limit
            || uid == 0
            || self.capable(Capabilities::SYS_RESOURCE)
            || (own.count() as u64) < limit
    }

    /// Writes the child's id and pidfd where they were asked for. As in Linux, a bad address for an
    /// id is no error.
    fn publish_ids(&self, child: &Self, request: &CloneRequest) -> Result<Option<Fd>> {
        let mut descriptor = None;
        if request.has(CloneFlags::PIDFD) {
            let fd = self.install(
                pidfd::open(child.process().clone(), OpenFlags::empty()),
                true,
            )?;
            request
                .pidfd
                .write(&(fd.0 as u32))
                .inspect_err(|_| _ = self.files.close(fd))?;
            descriptor = Some(fd);
        }
        if request.has(CloneFlags::PARENT_SETTID) {
            let _ = request.parent_tid.write(&self.show_pid(child.tid()));
        }
        if request.has(CloneFlags::CHILD_SETTID) {
            let _ = child.memory().write_bytes(
                request.child_tid.addr(),
                &child.show_pid(child.tid()).to_ne_bytes(),
            );
        }
        Ok(descriptor)
    }
}
