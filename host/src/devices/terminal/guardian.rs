//! The guardian: a process that restores the terminal if the monitor dies without doing so.
//!
//! It sleeps on a pipe whose only writer is the monitor. It has a process group and a name of its
//! own, and blocks every signal, so that what is aimed at `paracell` or its job misses it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::{read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, WaitOptions, setpgid, waitpid};

use super::raw::Settings;
use crate::error::checked;
use crate::signals::Blocked;

/// What the monitor writes last. Before that it writes whether the guardian is armed.
const DISMISSED: u8 = 2;

/// The monitor's hold on it. Dropping this dismisses it.
pub struct Guardian {
    pid: Pid,
    pipe: OwnedFd,
}

impl Guardian {
    /// Starts one, which isn't yet armed.
    pub fn start(terminal: &OwnedFd, settings: &Settings) -> io::Result<Self> {
        let (reader, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
        let _blocked = Blocked::all();
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        let Some(pid) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) else {
            drop(pipe);
            guard(&reader, terminal, settings);
        };
        let guardian = Self { pid, pipe };
        setpgid(Some(pid), Some(pid))?;
        Ok(guardian)
    }

    /// Tells it whether the terminal would need restoring.
    pub fn arm(&self, armed: bool) {
        _ = write(&self.pipe, &[armed.into()]);
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // A confined monitor can't signal it. One that someone has stopped ends when it continues.
        _ = write(&self.pipe, &[DISMISSED]);
        _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::UNTRACED));
    }
}

fn guard(pipe: &OwnedFd, terminal: &OwnedFd, settings: &Settings) -> ! {
    _ = rustix::thread::set_name(c"tty-guardian");
    // SAFETY: this function never returns to their owners.
    unsafe { crate::process::close_all_but([pipe, terminal].map(AsRawFd::as_raw_fd)) };
    let mut armed = [0u8];
    while retry_on_intr(|| read(pipe, &mut armed)) == Ok(1) && armed != [DISMISSED] {}
    if armed == [u8::from(true)] {
        settings.restore(terminal);
    }
    // SAFETY: it ends the process, and runs nothing of the monitor's.
    unsafe { libc::_exit(0) }
}
