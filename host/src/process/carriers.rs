//! A cell's carriers, as the monitor sees them: its children, in one process group that none of
//! them can leave. The monitor approves each new one, reaps each old one, and can kill them all.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpgid, kill_process_group, waitpgid,
};

use crate::error::{Context, Result, checked};

/// The process group. Dropping it kills and reaps every carrier.
pub struct Group {
    id: Pid,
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
    pub fn new(id: Pid, lifeline: OwnedFd) -> Self {
        Self {
            id,
            _lifeline: lifeline,
            empty: false,
        }
    }

    fn wait(&mut self, options: WaitOptions) -> Option<WaitStatus> {
        while !self.empty {
            match waitpgid(self.id, options) {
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
            _ = kill_process_group(self.id, Signal::KILL);
        }
        while self.wait(WaitOptions::empty()).is_some() {}
    }

    /// The carriers, if `/proc` can list them. Call it on the thread that spawned the first.
    pub fn list(&self) -> Option<Vec<Pid>> {
        let children = fs::read_to_string("/proc/thread-self/children").ok()?;
        let pids = children.split_whitespace();
        let pids = pids.filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let ours = |&pid: &Pid| getpgid(Some(pid)) == Ok(self.id);
        Some(pids.filter(ours).collect())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The group, and the count that limits it.
pub struct Carriers {
    pub group: Group,
    listener: OwnedFd,
    limit: usize,
    /// Those approved, less those reaped. It is too high after a `clone` that then failed.
    count: usize,
}

impl Carriers {
    /// Takes charge of a group of one.
    pub fn new(group: Group, listener: OwnedFd, limit: usize) -> Self {
        // From 6.6 on, the host can hand the CPU straight to the monitor and back.
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: usize = 1;
        // SAFETY: the request takes an integer.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self {
            group,
            listener,
            limit,
            count: 1,
        }
    }

    /// Readable when a `clone` waits for an [`answer`](Self::answer). It hangs up when the last
    /// carrier is exiting.
    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Lets one `clone` go on, or fails it with `EAGAIN`. The answer doesn't depend on its
    /// arguments, which the filter has already pinned.
    pub fn answer(&mut self) -> Result<()> {
        // SAFETY: it is all integers, and the host insists that it start as zeros.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        if !self.exchange(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request)? {
            return Ok(());
        }
        if self.count >= self.limit {
            self.count = self.group.list().map_or(self.count, |list| list.len());
        }
        let approved = self.count < self.limit;
        let (error, flags) = match approved {
            true => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            false => (-libc::EAGAIN, 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id: request.id,
            val: 0,
            error,
            flags,
        };
        let delivered = self.exchange(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)?;
        self.count += usize::from(approved && delivered);
        Ok(())
    }

    /// Returns false if a signal took the caller away, in which case it will ask again.
    fn exchange<T>(&self, request: libc::Ioctl, message: &mut T) -> Result<bool> {
        // SAFETY: both callers pass the type that goes with their request.
        let result = unsafe { libc::ioctl(self.listener.as_raw_fd(), request, &raw mut *message) };
        match checked(result) {
            Err(Errno::NOENT | Errno::INTR) => Ok(false),
            result => result.map(|_| true).context("answer the cell's clone"),
        }
    }

    /// Reaps those that have retired, and says whether the cell has ended, or waits until it has.
    pub fn reap(&mut self, wait: bool) -> Option<Death> {
        let mut options = WaitOptions::empty();
        options.set(WaitOptions::NOHANG, !wait);
        while let Some(status) = self.group.wait(options) {
            self.count = self.count.saturating_sub(1);
            match (status.exit_status(), status.terminating_signal()) {
                (_, Some(signal)) => return Some(Death::Signal(signal)),
                (Some(status @ 1..), _) => return Some(Death::Exit(status)),
                _ => {}
            }
        }
        self.group.empty.then_some(Death::Exit(0))
    }
}
