//! The end of a task, and of a process with its last task.
//!
//! A task lets go of its memory and files before anyone is told that it has gone. So a parent that
//! has waited finds its child's pipes closed, and a thread in `execve` finds itself alone.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_abi::fs::PollEvents;
use linux_abi::task::{ActionFlags, Pid, SigAction, SigInfo, Signal, Tms, WaitStatus};
use linux_abi::{Errno, general};

use crate::founding::CHARTER;
use crate::tree::{FIRST_PID, TREE, Tree};
use crate::{Departure, Process, Task, Thread, Usage};

const KILLED: WaitStatus = WaitStatus::Killed(Signal::SIGKILL);

impl Task {
    /// Ends this thread, once its syscall has returned.
    pub fn exit(&mut self, code: u8) {
        self.leave(Departure::Exit(WaitStatus::Exited(code)));
    }

    /// Ends the whole process.
    pub fn exit_group(&mut self, code: u8) {
        let mut state = self.process().state.lock();
        // A thread that another's `execve` has killed has no say.
        if !self.thread.is_killed() {
            state.end(WaitStatus::Exited(code));
        }
    }

    /// Ends the task, on its own carrier.
    pub(crate) fn finish(mut self: Box<Self>, status: WaitStatus) {
        self.report_exit(status);
        self.release_futexes();
        self.dissolve(Some(status), |process| process.conclude(status));
    }

    /// Ends a task that has no carrier, and won't get one.
    pub fn finish_unstarted(self: Box<Self>) {
        self.dissolve(Some(KILLED), |process| process.conclude(KILLED));
    }

    /// Takes back a child that has never run, and passes on the reason.
    pub(crate) fn retract(self: Box<Self>, errno: Errno) -> Errno {
        self.dissolve(None, |process| {
            let mut tree = TREE.lock();
            let parent = tree.process(process.parent_pid()).cloned();
            process.zombie.store(true, SeqCst);
            tree.reap(process.pid);
            tree.bury_last_of(&process.pids);
            parent.inspect(|parent| parent.child_changed.notify(0));
        });
        errno
    }

    /// Frees the task and takes it out of its process. If it was the last, calls `end_process`.
    /// Its tracer hears of `status`.
    fn dissolve(self: Box<Self>, status: Option<WaitStatus>, end_process: impl FnOnce(&Process)) {
        let (thread, has_forked) = (self.thread.clone(), self.has_forked);
        let process = &thread.process;
        let mut used = match Arc::strong_count(&self.memory) {
            1 => Usage::of(self.memory()),
            _ => Usage::default(),
        };
        drop(self);
        fs::share::settle();
        thread.vacate();
        used.cpu_time = thread.cpu_time();

        let mut tree = TREE.lock();
        let is_last = tree.remove_thread(&thread, used);
        match status {
            None => tree.untrace(&thread, 0),
            Some(status) if thread.tid() != process.pid => _ = thread.tell_tracer(status),
            Some(_) => {}
        }
        if has_forked && !is_last {
            tree.for_each_child(process.pid, |child, node| {
                if node
                    .creator
                    .take_if(|creator| *creator == thread.tid())
                    .is_some()
                {
                    child.mourn(process.pid);
                }
            });
        }
        if is_last {
            process.timers.lock().clear(process);
            let loaded = process.state.lock().loaded.take();
            // The executable is closed outside the lock.
            drop(tree);
            drop(loaded);
            process.undo_semaphores();
            end_process(process);
        }
    }
}

impl Process {
    /// Ends a process that has no threads. Unless it was ended as a whole, its status is that of
    /// its last thread.
    fn conclude(&self, status: WaitStatus) {
        let status = *self.state.lock().exit.get_or_insert(status);
        match CHARTER.get() {
            Some(charter) if self.pid == FIRST_PID => (charter.on_exit)(status),
            _ => TREE.lock().end(self, status),
        }
    }

    /// Ends the process as if `signal` had, whatever it does with that signal.
    pub(crate) fn kill(&self, signal: Signal) {
        self.state.lock().end(WaitStatus::Killed(signal));
    }

    /// Sends the signal of `PR_SET_PDEATHSIG`.
    fn mourn(&self, parent: Pid) {
        if let Some(signal) = Signal::new(self.parent_death_signal.load(Relaxed)) {
            self.notify(SigInfo::sent(signal, general::SI_USER as i32, parent, 0));
        }
    }
}

impl Tree {
    /// Returns whether it was its process's last thread.
    fn remove_thread(&mut self, thread: &Thread, used: Usage) -> bool {
        let (process, tid) = (&thread.process, thread.tid());
        if tid != process.pid {
            self.strike_off(tid);
        }
        let mut state = process.state.lock();
        let was_stopped = state
            .members
            .remove(&tid)
            .is_some_and(|member| member.stopped);
        state.stopped -= usize::from(was_stopped);
        state.spent.add(used);
        self.spent_time += used.cpu_time;
        state.retarget(!thread.blocked());
        if !was_stopped && state.settle_stop() {
            state.interrupt_all();
        }
        // The one that is left may be in `execve`, which has killed this one.
        if let (1, true) = (state.members.len(), thread.is_killed()) {
            state
                .members
                .values()
                .for_each(|member| member.thread.parker.unpark());
        }
        state.members.is_empty()
    }

    /// Buries a process, or if it is the first of a PID namespace, has the others end first.
    fn end(&mut self, process: &Process, status: WaitStatus) {
        if process.is_nested_init() {
            self.abandon_tracees(process.pid);
            process.pids.close();
            self.inside(&process.pids)
                .for_each(|it| it.notify(SigInfo::kernel(Signal::SIGKILL)));
            self.last_to_leave
                .insert(process.pids.number(), (process.pid, status));
        } else {
            self.bury(process, status);
        }
        self.bury_last_of(&process.pids);
    }

    /// The processes of a PID namespace, newest first.
    fn inside(&self, pids: &fs::Pids) -> impl Iterator<Item = &Arc<Process>> {
        let all = self.nodes.values().rev().map(|node| &node.process);
        all.filter(|it| it.pids.is_within(pids))
    }

    /// Buries the first process of each namespace from `pids` outwards, if it has ended and so has all else there.
    fn bury_last_of(&mut self, pids: &fs::Pids) {
        for pids in pids.lineage() {
            if let Some(&(pid, status)) = self.last_to_leave.get(&pids.number())
                && self.inside(pids).all(|it| it.pid == pid || it.is_zombie())
                && let Some(first) = self.process(pid).cloned()
            {
                self.last_to_leave.remove(&pids.number());
                self.bury(&first, status);
            }
        }
    }

    /// Makes a zombie of a process.
    fn bury(&mut self, process: &Process, status: WaitStatus) {
        process.zombie.store(true, SeqCst);
        self.abandon_tracees(process.pid);
        self.bury_tie(process);
        self.reparent_children(process);
        if let Some(parent) = self.process(process.parent_pid()) {
            self.hang_up_if_orphaned(parent, process);
        }
        // A tracer that isn't the parent waits for it first.
        match self
            .threads
            .get(&process.pid)
            .filter(|leader| leader.is_traced())
            .cloned()
        {
            Some(leader) if leader.tracer() == Some(process.parent_pid()) => {
                self.untrace(&leader, 0)
            }
            Some(leader) => _ = leader.tell_tracer(status),
            None => self.show_zombie(process),
        }
        process.ended.notify(PollEvents::IN.bits());
    }

    /// Lets a zombie's parent wait for it.
    pub(crate) fn show_zombie(&mut self, process: &Process) {
        self.zombies.insert(process.parent_pid(), process.pid);
        let status = process.state.lock().exit;
        self.announce(process, status.unwrap_or(KILLED));
        if process.parent_pid() == 0 {
            self.reap(process.pid);
        }
    }

    /// Gives the children to the nearest subreaper, or else to the first process of the PID namespace. If
    /// that has ended they have no parent, and are ending too.
    fn reparent_children(&mut self, process: &Process) {
        if self.children.first(process.pid).is_none() {
            return;
        }
        let parent_of = |child: &Process| self.process(child.parent_pid());
        let ancestors = core::iter::successors(parent_of(process), |child| parent_of(child));
        let heir = ancestors
            .take_while(|ancestor| ancestor.pids.number() == process.pids.number())
            .find(|ancestor| ancestor.subreaper.load(Relaxed))
            .map_or(process.pids.find(FIRST_PID), |heir| heir.pid);
        let heir = if process.pids.is_closed() { 0 } else { heir };
        while let Some(pid) = self.children.first(process.pid) {
            self.children.remove(process.pid, pid);
            self.children.insert(heir, pid);
            let Some(node) = self.nodes.get_mut(&pid) else {
                continue;
            };
            (node.creator, node.exit_signal) = (None, Some(Signal::SIGCHLD));
            let child = node.process.clone();
            child.parent.store(heir, Relaxed);
            child.mourn(process.pid);
            if self.zombies.remove(process.pid, pid) {
                self.show_zombie(&child);
            } else {
                self.hang_up_if_orphaned(process, &child);
            }
        }
    }

    /// Tells a process's parent that it has ended, stopped or continued. A parent that wants no
    /// zombies has it reaped at once.
    pub(crate) fn announce(&mut self, child: &Process, status: WaitStatus) {
        let (Some(node), Some(parent)) = (
            self.nodes.get(&child.pid),
            self.process(child.parent_pid()).cloned(),
        ) else {
            return;
        };
        let action = parent.state.lock().actions.lock().get(Signal::SIGCHLD);
        let ignores = action.handler == SigAction::IGNORE;
        let ended = matches!(status, WaitStatus::Exited(_) | WaitStatus::Killed(_));
        let signal = match ended {
            true => node.exit_signal,
            false => Some(Signal::SIGCHLD).filter(|_| !action.has(ActionFlags::NOCLDSTOP)),
        };
        let is_sigchld = signal == Some(Signal::SIGCHLD);
        if let Some(signal) = signal.filter(|_| !(is_sigchld && ignores)) {
            let (code, number) = status.code_and_status();
            let ticks = child.cpu_time() / Tms::TICK_NANOS;
            parent.notify(SigInfo::child(
                signal,
                code,
                child.pid,
                self.uid(child.pid),
                number,
                ticks,
            ));
        }
        if ended && is_sigchld && (ignores || action.has(ActionFlags::NOCLDWAIT)) {
            self.reap(child.pid);
        }
        parent.child_changed.notify(0);
    }
}
