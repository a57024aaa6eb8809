//! The part of `execve` that can't be undone. The new program is loaded already.

use alloc::sync::Arc;
use core::mem;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::Signal;
use linux_abi::{Errno, Result};
use mm::AddressSpace;
use platform::{Lock, UserContext};

use crate::task::Tenancy;
use crate::tree::TREE;
use crate::{Credentials, Departure, Name, Program, Task, Usage};

/// A program that is ready to run.
pub struct Image {
    /// Its address space.
    pub memory: Arc<AddressSpace>,
    /// Its first registers.
    pub context: UserContext,
    /// Where it came from.
    pub program: Program,
    /// Its thread's name.
    pub name: Name,
    /// Who it runs as.
    pub credentials: Credentials,
    /// Its files may be read, and not only run.
    pub is_readable: bool,
}

impl Task {
    /// Replaces the process's program. After a failure the task is killed.
    pub fn exec(&mut self, image: Image) -> Result<()> {
        let memory = Arc::new(Tenancy(image.memory));
        let old_tid = self.tid();
        self.become_only_thread()?;
        self.unshare_files()
            .inspect_err(|_| self.process().kill(Signal::SIGSEGV))?;
        self.release_futexes();
        self.files.close_on_exec();
        fs::share::settle();
        self.process().timers.lock().delete_posix(self.process());
        self.thread.set_name(image.name);
        let is_dumpable = self.assume(image.credentials, image.is_readable);
        self.process().barriers.store(0, Relaxed);
        self.signals = Default::default();
        self.context = image.context;

        let old = mem::replace(&mut self.memory, memory);
        let is_last = Arc::strong_count(&old) == 1;
        let used = if is_last {
            Usage::of(&old.0)
        } else {
            Usage::default()
        };
        let mut state = self.process().state.lock();
        let mut actions = state.actions.lock().clone();
        actions.reset_handlers();
        state.actions = Arc::new(Lock::new(actions));
        state.spent.add(used);
        let loaded = state
            .loaded
            .replace((self.memory().clone(), Arc::new(image.program)));
        self.process().dumpable.store(is_dumpable, Relaxed);
        drop(state);
        drop(loaded);
        match is_last {
            true => self.memory().take_over(&old.0),
            false => self.leave(Departure::Move),
        }
        self.vfork_parent = None;
        drop(old);
        self.report_exec(old_tid);
        Ok(())
    }

    /// Takes a new program's credentials, and returns whether it is to be dumpable. If anything changes, the
    /// process is shut to others until it has that program. Tracers attach under the same lock.
    fn assume(&mut self, mut new: Credentials, is_readable: bool) -> bool {
        let _tree = TREE.lock();
        if self.has_unprivileged_tracer() {
            new = crate::credentials::after_exec(&self.credentials, None, None);
        }
        let Credentials { user, group, .. } = new;
        let is_dumpable =
            is_readable && user.real == user.effective && group.real == group.effective;
        let old = &self.credentials;
        if !is_dumpable || (user, group, new.permitted) != (old.user, old.group, old.permitted) {
            self.process().dumpable.store(false, Relaxed);
        }
        self.set_credentials(new);
        is_dumpable
    }

    /// Kills the process's other threads, waits for them, and takes the process's id.
    fn become_only_thread(&mut self) -> Result<()> {
        let (process, tid, pid) = (self.process(), self.tid(), self.pid());
        let state = process.state.lock();
        if !self.thread.is_killed() {
            let others = state.members.iter().filter(|(other, _)| **other != tid);
            others.for_each(|(_, member)| member.thread.kill());
        }
        drop(state);
        if !self.wait_killable(|| process.thread_count() == 1) {
            return Err(Errno::ERESTARTNOINTR);
        }
        let mut tree = TREE.lock();
        if tid != pid {
            tree.renumber_tracee(&self.thread, pid);
            let mut state = process.state.lock();
            self.thread.tid.store(pid, Relaxed);
            if let Some(member) = state.members.remove(&tid) {
                state.members.insert(pid, member);
            }
            drop(state);
            tree.strike_off(tid);
            tree.enrol(pid, self.thread.clone());
            tree.for_each_child(pid, |_, child| child.creator = child.creator.map(|_| pid));
        }
        if let Some(node) = tree.nodes.get_mut(&pid) {
            (node.has_execed, node.exit_signal) = (true, Some(Signal::SIGCHLD));
        }
        Ok(())
    }
}
