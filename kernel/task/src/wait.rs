//! Waiting for a child to end, stop or continue.

use linux_abi::task::{Pid, Signal, WaitOptions, WaitStatus};
use linux_abi::{Errno, Result};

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

/// What a wait found.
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
        let look = || self.look(&mut TREE.lock(), children, options);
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
            .filter(|node| !node.process.is_zombie())
            .peekable();
        living.peek().ok_or(Errno::ECHILD)?;
        if !options.intersects(WaitOptions::STOPPED | WaitOptions::CONTINUED) {
            return Ok(None);
        }
        Ok(living.find_map(|node| {
            let mut state = node.process.state.lock();
            let status = state.report.filter(|status| match status {
                WaitStatus::Continued => options.contains(WaitOptions::CONTINUED),
                _ => options.contains(WaitOptions::STOPPED),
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
