//! One call on a socket: who makes it, and how long it may wait.

use fs::{Caller, File};
use linux_abi::fs::OpenFlags;
use linux_abi::socket::MessageFlags;
use linux_abi::task::Signal;
use linux_abi::{Errno, Result};
use platform::{WaitError, WaitQueue, clock};

use crate::options::Timeout;

/// One call on a socket.
pub struct Call<'a> {
    /// Who makes it.
    pub caller: &'a dyn Caller,
    /// The socket's file.
    pub file: &'a File,
    /// Its flags. `DONTWAIT` also stands for the file's `O_NONBLOCK`.
    pub flags: MessageFlags,
    /// Set by its first wait, if there is a timeout.
    deadline: Option<u64>,
}

impl<'a> Call<'a> {
    /// A call that hasn't waited yet.
    #[inline]
    pub fn new(caller: &'a dyn Caller, file: &'a File, mut flags: MessageFlags) -> Self {
        if file.flags().contains(OpenFlags::NONBLOCK) {
            flags |= MessageFlags::DONTWAIT;
        }
        Self {
            caller,
            file,
            flags,
            deadline: None,
        }
    }

    #[inline]
    pub(crate) fn has(&self, flags: MessageFlags) -> bool {
        self.flags.contains(flags)
    }

    /// Repeats `attempt` whenever `queue` is notified, until it gives anything but `EAGAIN` or the
    /// timeout has passed.
    #[inline]
    pub(crate) fn block<T>(
        &mut self,
        queue: &WaitQueue,
        timeout: &Timeout,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        match attempt() {
            Err(Errno::EAGAIN) if !self.has(MessageFlags::DONTWAIT) => {
                self.wait(queue, timeout, &mut attempt)
            }
            result => result,
        }
    }

    /// `EPIPE`, and its signal unless that is declined.
    #[cold]
    pub(crate) fn broken_pipe(&self) -> Errno {
        if !self.has(MessageFlags::NOSIGNAL) {
            self.caller.raise(Signal::SIGPIPE);
        }
        Errno::EPIPE
    }

    /// Lets the next wait have the whole timeout again.
    pub fn renew_timeout(&mut self) {
        self.deadline = None;
    }

    #[inline(never)]
    fn wait<T>(
        &mut self,
        queue: &WaitQueue,
        timeout: &Timeout,
        attempt: &mut dyn FnMut() -> Result<T>,
    ) -> Result<T> {
        let from_now = || Some(timeout.nanos()?.saturating_add(clock::monotonic()));
        self.deadline = self.deadline.or_else(from_now);
        let finished = || Some(attempt()).filter(|result| !matches!(result, Err(Errno::EAGAIN)));
        match queue.wait_until(self.deadline, finished) {
            Ok(result) => result,
            Err(WaitError::TimedOut) => Err(Errno::EAGAIN),
            // A restart would begin the timeout anew.
            Err(WaitError::Interrupted) if self.deadline.is_some() => Err(Errno::EINTR),
            Err(WaitError::Interrupted) => Err(Errno::ERESTARTSYS),
        }
    }
}
