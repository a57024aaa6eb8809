//! The host calls that wait for the monitor: `clone`, and the yield to the file server.
//!
//! From Linux 6.6 on, the host hands the caller's CPU straight to the thread that listens, and back
//! with the answer. That takes a few microseconds even when every CPU is busy, and wakes no other.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use hypercall::process::HostCall;
use rustix::io::Errno;
use rustix::process::Pid;

use crate::error::{Context, Result, checked};

pub const SECCOMP_IOCTL_NOTIF_SET_FLAGS: libc::Ioctl = 0x4008_2104;

/// Where held calls arrive. It is readable when one waits, and hangs up when the last carrier is
/// exiting.
pub struct Listener(OwnedFd);

/// A call that waits. The filter has pinned its arguments, so no answer depends on them.
pub struct Held {
    id: u64,
    /// The host names none if that has been reaped.
    pub caller: Option<Pid>,
    pub is_clone: bool,
}

/// What becomes of a held call.
pub enum Verdict {
    /// The host carries it out.
    Proceed,
    /// It returns 0.
    Done,
    Fail(Errno),
}

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        let listener = Self(listener);
        listener.share_cpus(true);
        listener
    }

    /// Says whether a caller and the thread that answers it are to take turns on one CPU.
    pub fn share_cpus(&self, wanted: bool) {
        let request = SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: the request takes an integer, whose only flag is `SYNC_WAKE_UP`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), request, usize::from(wanted)) };
    }

    /// The call that has made it readable, unless a signal has taken the caller away.
    pub fn receive(&self) -> Result<Option<Held>> {
        // SAFETY: it is all integers, and the host insists that it start as zeros.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let received = self.exchange(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request)?;
        Ok(received.then_some(Held {
            id: request.id,
            caller: Pid::from_raw(request.pid as i32),
            is_clone: request.data.nr == HostCall::Clone as i32,
        }))
    }

    /// Returns false if a signal has taken the caller away, in which case it will ask again.
    pub fn answer(&self, call: Held, verdict: Verdict) -> Result<bool> {
        let (error, flags) = match verdict {
            Verdict::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Done => (0, 0),
            Verdict::Fail(errno) => (-errno.raw_os_error(), 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags,
        };
        self.exchange(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
    }

    fn exchange<T>(&self, request: libc::Ioctl, message: &mut T) -> Result<bool> {
        // SAFETY: both callers pass the type that goes with their request.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *message) };
        match checked(result) {
            Err(Errno::NOENT | Errno::INTR) => Ok(false),
            result => result.map(|_| true).context("answer the cell"),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
