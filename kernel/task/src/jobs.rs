//! Process groups and sessions.
//!
//! A group is *orphaned* when none of its members has a parent in another group of the same
//! session. No shell could then continue it, so the terminal's signals don't stop it, and it is
//! hung up if it has stopped already.

use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::{Pid, SigInfo, Signal};
use linux_abi::{Errno, Result};

use crate::tree::{TREE, Tree};
use crate::{Process, Task};

impl Task {
    /// Moves this process, or a child of it, to a process group.
    pub fn set_group(&self, pid: Pid, group: Pid) -> Result<()> {
        let mut tree = TREE.lock();
        let Some(node) = tree.nodes.get(&pid) else {
            return Err(if tree.threads.contains_key(&pid) {
                Errno::EINVAL
            } else {
                Errno::ESRCH
            });
        };
        let (process, session) = (node.process.clone(), self.process().session());
        if process.parent_pid() == self.pid() {
            if process.session() != session {
                return Err(Errno::EPERM);
            }
            if node.has_execed {
                return Err(Errno::EACCES);
            }
        } else if pid != self.pid() {
            return Err(Errno::ESRCH);
        }
        let joinable = group == pid
            || tree
                .group(group)
                .next()
                .is_some_and(|member| member.session() == session);
        if process.session() == pid || !joinable {
            return Err(Errno::EPERM);
        }
        tree.join_group(&process, group);
        Ok(())
    }

    /// Makes this process the leader of a new session and group.
    pub fn start_session(&self) -> Result<Pid> {
        let mut tree = TREE.lock();
        let (process, pid) = (self.process(), self.pid());
        if tree.groups.first(pid).is_some() {
            return Err(Errno::EPERM);
        }
        tree.sessions
            .remove(process.session.swap(pid, Relaxed), pid);
        tree.sessions.insert(pid, pid);
        tree.join_group(process, pid);
        process.tie.lock().terminal = None;
        Ok(pid)
    }
}

impl Tree {
    fn join_group(&mut self, process: &Process, group: Pid) {
        self.groups
            .remove(process.group.swap(group, Relaxed), process.pid);
        self.groups.insert(group, process.pid);
    }

    pub(crate) fn is_orphaned(&self, group: Pid) -> bool {
        !self.group(group).any(|member| {
            let parent = self.process(member.parent_pid());
            !member.is_zombie() && parent.is_some_and(|parent| anchors(parent, member))
        })
    }

    /// Hangs up `child`'s group if its tie to `parent`, now cut, was the last that anchored it.
    pub(crate) fn hang_up_if_orphaned(&self, parent: &Process, child: &Process) {
        let group = child.group();
        if anchors(parent, child)
            && self.is_orphaned(group)
            && self.group(group).any(|member| member.is_stopped())
        {
            for signal in [Signal::SIGHUP, Signal::SIGCONT] {
                self.group(group)
                    .for_each(|member| member.notify(SigInfo::kernel(signal)));
            }
        }
    }
}

fn anchors(parent: &Process, child: &Process) -> bool {
    parent.group() != child.group() && parent.session() == child.session()
}
