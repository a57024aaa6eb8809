//! A cell's carriers, as the monitor sees them: its children, in one process group that none of
//! them can leave. The monitor approves each new one, reaps each old one, and can kill them all.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpgid, kill_process_group};

use super::accounts::state;
use super::calls::Listener;
use super::census::Census;
use crate::error::checked;

/// The process group. Dropping it kills and reaps every carrier.
pub struct Group {
    pub members: Members,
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
                reaped_micros: Arc::default(),
            },
            _lifeline: lifeline,
            empty: false,
        }
    }

    fn wait(&mut self, options: WaitOptions) -> Option<ExitStatus> {
        while !self.empty {
            // SAFETY: it is all integers.
            let (mut status, mut usage): (_, libc::rusage) = (0, unsafe { std::mem::zeroed() });
            let (group, options) = (-self.id().as_raw_pid(), options.bits() as i32);
            // SAFETY: both pointers are valid.
            match checked(unsafe { libc::wait4(group, &mut status, options, &mut usage) }) {
                Ok(0) => return None,
                Ok(_) => {
                    let times = [usage.ru_utime, usage.ru_stime];
                    let micros: i64 = times
                        .iter()
                        .map(|it| it.tv_sec * 1_000_000 + it.tv_usec)
                        .sum();
                    self.members.reaped_micros.fetch_add(micros as u64, Relaxed);
                    return Some(ExitStatus::from_raw(status));
                }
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
        self.signal(Signal::KILL);
        while self.wait(WaitOptions::empty()).is_some() {}
    }

    /// Signals every carrier. The first one must not have been reaped, unless another is left.
    pub fn signal(&self, signal: Signal) {
        if !self.empty {
            _ = kill_process_group(self.id(), signal);
        }
    }

    /// Stops every carrier, and waits until none runs. One that waits for a disk stops when it wakes.
    pub fn stop(&self) {
        let is_running = |&pid: &Pid| state(pid) == Some('R');
        let deadline = Instant::now() + Duration::from_secs(1);
        self.signal(Signal::STOP);
        while self.members.list().iter().flatten().any(is_running) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// The first carrier, which lasts as long as the cell.
    pub fn id(&self) -> Pid {
        self.members.group
    }
}

/// How any thread finds the carriers: they are children of the one that spawned the first.
#[derive(Clone)]
pub struct Members {
    pub group: Pid,
    parent: Pid,
    reaped_micros: Arc<AtomicU64>,
}

impl Members {
    /// The CPU time of those that have been reaped.
    pub fn reaped_time(&self) -> Duration {
        Duration::from_micros(self.reaped_micros.load(Relaxed))
    }

    /// The carriers, if `/proc` can list them.
    pub fn list(&self) -> Option<Vec<Pid>> {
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

/// The group, and what the thread that answers its calls needs.
pub struct Carriers {
    pub group: Group,
    pub listener: Arc<Listener>,
    pub census: Arc<Census>,
}

impl Carriers {
    /// Takes charge of a group of one.
    pub fn new(group: Group, listener: OwnedFd, limit: usize) -> Self {
        Self {
            census: Arc::new(Census::new(group.members.clone(), limit)),
            group,
            listener: Arc::new(Listener::new(listener)),
        }
    }

    /// Reaps those that have retired, and says whether the cell has ended, or waits until it has.
    pub fn reap(&mut self, wait: bool) -> Option<Death> {
        let mut next = || match wait {
            true => self.group.wait(WaitOptions::empty()),
            false => self.census.reap(|| self.group.wait(WaitOptions::NOHANG)),
        };
        while let Some(status) = next() {
            match (status.code(), status.signal()) {
                (_, Some(signal)) => return Some(Death::Signal(signal)),
                (Some(status @ 1..), _) => return Some(Death::Exit(status)),
                _ => {}
            }
        }
        self.group.empty.then_some(Death::Exit(0))
    }
}
