//! A cell's carriers, as the monitor sees them: its children, in one process group that none of
//! them can leave. The monitor approves each new one, reaps each old one, and can kill them all.

use std::fs;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpgid, kill_process_group, waitpgid,
};

use super::calls::{Held, Listener, Verdict};
use crate::error::Result;

/// The process group. Dropping it kills and reaps every carrier.
pub struct Group {
    members: Members,
    /// Its closing kills the group, even if the monitor never gets to.
    _lifeline: OwnedFd,
    /// The last carrier has been reaped, so the number may be someone else's.
    empty: bool,
}

/// Why a cell's carriers can't go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    /// One exited with this status. If it is 0, that was the last one.
    Exit(i32),
    /// This signal killed one.
    Signal(i32),
}

impl Group {
    /// Call it on the thread that has spawned the first carrier.
    pub fn new(id: Pid, lifeline: OwnedFd) -> Self {
        Self {
            members: Members {
                group: id,
                parent: rustix::thread::gettid(),
            },
            _lifeline: lifeline,
            empty: false,
        }
    }

    fn wait(&mut self, options: WaitOptions) -> Option<WaitStatus> {
        while !self.empty {
            match waitpgid(self.id(), options) {
                Ok(child) => return child.map(|(_, status)| status),
                Err(Errno::INTR) => {}
                Err(_) => self.empty = true,
            }
        }
        None
    }

    /// Kills every carrier, and waits until they have gone.
    pub fn kill(&mut self) {
        // Only while a child is left, dead or alive, is the group's number certain to be ours.
        while self.wait(WaitOptions::NOHANG).is_some() {}
        if !self.empty {
            _ = kill_process_group(self.id(), Signal::KILL);
        }
        while self.wait(WaitOptions::empty()).is_some() {}
    }

    /// The first carrier, which lasts as long as the cell.
    pub fn id(&self) -> Pid {
        self.members.group
    }

    /// The carriers, if `/proc` can list them.
    pub fn list(&self) -> Option<Vec<Pid>> {
        self.members.list()
    }
}

/// How any thread finds the carriers: they are children of the one that spawned the first.
#[derive(Clone, Copy)]
struct Members {
    group: Pid,
    parent: Pid,
}

impl Members {
    fn list(self) -> Option<Vec<Pid>> {
        let path = format!("/proc/self/task/{}/children", self.parent.as_raw_pid());
        let children = fs::read_to_string(path).ok()?;
        let pids = children.split_whitespace();
        let pids = pids.filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let ours = |&pid: &Pid| getpgid(Some(pid)) == Ok(self.group);
        Some(pids.filter(ours).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The count that limits the group.
pub struct Census {
    members: Members,
    limit: usize,
    /// Those approved, less those reaped. It is too high after a `clone` that then failed.
    count: Mutex<usize>,
}

impl Census {
    fn count(&self) -> MutexGuard<'_, usize> {
        self.count.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets one `clone` go on, or fails it with `EAGAIN`.
    pub fn answer(&self, listener: &Listener, call: Held) -> Result<()> {
        let mut count = self.count();
        if *count >= self.limit {
            *count = self.members.list().map_or(*count, |list| list.len());
        }
        if *count >= self.limit {
            listener.answer(call, Verdict::Fail(Errno::AGAIN))?;
        } else if listener.answer(call, Verdict::Proceed)? {
            *count += 1;
        }
        Ok(())
    }
}

/// The group, and what the thread that answers its calls needs.
pub struct Carriers {
    pub group: Group,
    pub listener: Arc<Listener>,
    pub census: Arc<Census>,
}

impl Carriers {
    /// Takes charge of a group of one.
    pub fn new(group: Group, listener: OwnedFd, limit: usize) -> Self {
        let (members, count) = (group.members, Mutex::new(1));
        Self {
            group,
            listener: Arc::new(Listener::new(listener)),
            census: Arc::new(Census {
                members,
                limit,
                count,
            }),
        }
    }

    /// Reaps those that have retired, and says whether the cell has ended, or waits until it has.
    pub fn reap(&mut self, wait: bool) -> Option<Death> {
        let mut options = WaitOptions::empty();
        options.set(WaitOptions::NOHANG, !wait);
        while let Some(status) = self.group.wait(options) {
            let mut count = self.census.count();
            *count = count.saturating_sub(1);
            match (status.exit_status(), status.terminating_signal()) {
                (_, Some(signal)) => return Some(Death::Signal(signal)),
                (Some(status @ 1..), _) => return Some(Death::Exit(status)),
                _ => {}
            }
        }
        self.group.empty.then_some(Death::Exit(0))
    }
}
