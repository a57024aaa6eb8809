//! Waiting for a child to end, stop or continue.

use linux_abi::task::{Pid, Signal, WaitOptions, WaitStatus};
use linux_abi::{Errno, Result};

use crate::trace::Tracee;
use crate::tree::{Node, TREE, Tree};
use crate::{Task, Usage};

/// Which children to wait for.
#[derive(Clone, Copy, Debug)]
pub enum Children {
    /// All of them.
    Any,
    /// The one with this id.
    One(Pid),
    /// Those in this process group.
    Group(Pid),
}

/// What a wait found, by the ids that the waiter knows.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// The child.
    pub pid: Pid,
    /// Its real user.
    pub uid: u32,
    /// What became of it.
    pub status: WaitStatus,
    /// What it and its own children have used.
    pub usage: Usage,
}

impl Task {
    /// Waits for a child. Gives `None` only under `WNOHANG`.
    pub fn wait(&self, children: Children, options: WaitOptions) -> Result<Option<Report>> {
        let look = || {
            let (mut tree, who) = (TREE.lock(), self.credentials());
            let shown = |it: Report| Report {
                pid: who.pids.show(it.pid),
                uid: who.users.show(fs::IdKind::User, it.uid),
                ..it
            };
            self.look(&mut tree, children, options)
                .map(|found| found.map(shown))
        };
        if options.contains(WaitOptions::NOHANG) {
            return look();
        }
        let found = self
            .process()
            .child_changed
            .wait_until(None, || look().transpose());
        // A child's `SIGCHLD` comes before its notice, and must not hide it.
        found
            .or_else(|_| look().transpose().ok_or(Errno::ERESTARTSYS))?
            .map(Some)
    }

    fn look(
        &self,
        tree: &mut Tree,
        children: Children,
        options: WaitOptions,
    ) -> Result<Option<Report>> {
        let consume = !options.contains(WaitOptions::NOWAIT);
        let ids = match children {
            Children::One(pid) => pid..=pid,
            _ => 0..=Pid::MAX,
        };
        let mut has_tracees = false;
        let traced = tree.tracees_of(self.pid(), ids.clone()).find_map(|thread| {
            (!matches!(children, Children::Group(group) if group != thread.process.group()))
                .then_some(())?;
            has_tracees = true;
            let take = |tracee: &mut Tracee| {
                let is_wanted = |status: &_| {
                    matches!(status, WaitStatus::Trapped(_))
                        || options.contains(WaitOptions::EXITED)
                };
                let status = tracee.report.filter(is_wanted)?;
                tracee.report.take_if(|_| consume);
                Some(status)
            };
            Some((thread.clone(), thread.with_tracee(take)??))
        });
        if let Some((thread, status)) = traced {
            if consume && !matches!(status, WaitStatus::Trapped(_)) {
                tree.untrace(&thread, 0);
            }
            let (pid, uid) = (thread.tid(), thread.credentials().user.real);
            return Ok(Some(Report {
                pid,
                uid,
                status,
                usage: thread.process.usage(),
            }));
        }
        let eligible = |pid| {
            tree.nodes
                .get(&pid)
                .filter(|node| self.selects(node, children, options))
        };

        let mut zombies = tree
            .zombies
            .among(self.pid(), ids.clone())
            .filter_map(eligible);
        if options.contains(WaitOptions::EXITED)
            && let Some(node) = zombies.next()
        {
            drop(zombies);
            let status = node.process.state.lock().exit;
            let report = status.map(|status| tree.report(node, status));
            if let (Some(report), true) = (report, consume) {
                self.process().state.lock().children_spent.add(report.usage);
                tree.reap(report.pid);
            }
            return Ok(report);
        }

        let candidates = tree.children.among(self.pid(), ids).filter_map(eligible);
        let mut living = candidates
            .filter(|node| !tree.zombies.has(self.pid(), node.process.pid))
            .peekable();
        if living.peek().is_none() && !has_tracees {
            return Err(Errno::ECHILD);
        }
        if !options.intersects(WaitOptions::STOPPED | WaitOptions::CONTINUED) {
            return Ok(None);
        }
        Ok(living.find_map(|node| {
            // A tracer has heard of the stop already.
            let is_tracee = tree.tracees.contains_key(&(self.pid(), node.process.pid));
            let mut state = node.process.state.lock();
            let status = state.report.filter(|status| match status {
                WaitStatus::Continued => options.contains(WaitOptions::CONTINUED),
                _ => options.contains(WaitOptions::STOPPED) && !is_tracee,
            })?;
            state.report.take_if(|_| consume);
            drop(state);
            Some(tree.report(node, status))
        }))
    }

    fn selects(&self, child: &Node, children: Children, options: WaitOptions) -> bool {
        let is_clone = child.exit_signal != Some(Signal::SIGCHLD);
        let is_own = child.creator.is_none_or(|creator| creator == self.tid());
        !matches!(children, Children::Group(group) if group != child.process.group())
            && (options.contains(WaitOptions::ALL)
                || is_clone == options.contains(WaitOptions::CLONE))
            && (is_own || !options.contains(WaitOptions::NOTHREAD))
    }
}

impl Tree {
    fn report(&self, child: &Node, status: WaitStatus) -> Report {
        let process = &child.process;
        let mut usage = process.usage();
        usage.add(process.children_usage());
        Report {
            pid: process.pid,
            uid: self.uid(process.pid),
            status,
            usage,
        }
    }
}
