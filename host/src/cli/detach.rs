//! `-d`: the rest of the work goes to a child, and the command returns once that has started it.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use paracell::{Error, Stdio};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::FAILURE;

/// The child's way back to the command.
pub struct Detached {
    line: PipeWriter,
    /// What its streams become. By then it is confined, and can't open this.
    null: File,
    /// The caller's other descriptors, which may be its locks and pipes.
    inherited: Vec<RawFd>,
}

/// Those of this program's own are all closed on exec.
fn inherited() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let fds = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
    // SAFETY: it only reads a flag.
    fds.filter(|&fd| fd > 2 && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0)
        .collect()
}

fn failure(cause: io::Error) -> Error {
    let action = "go into the background".into();
    Error::Host { action, cause }
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

impl Detached {
    /// Returns in the child. The command prints what that has to say, or exits as it has. No thread may
    /// have been started.
    pub fn fork() -> Result<Self, Error> {
        let (mut reader, writer) = io::pipe().map_err(failure)?;
        // SAFETY: there is only this thread.
        let child = match unsafe { libc::fork() } {
            -1 => return Err(failure(io::Error::last_os_error())),
            child => Pid::from_raw(child),
        };
        if child.is_none() {
            return Ok(Self {
                line: writer,
                null: null().map_err(failure)?,
                inherited: inherited(),
            });
        }
        drop(writer);
        let mut said = Vec::new();
        _ = reader.read_to_end(&mut said);
        if said.pop().is_some() {
            std::process::exit(super::text::print(&String::from_utf8_lossy(&said)).into());
        }
        let ended = waitpid(child, WaitOptions::empty()).ok().flatten();
        let code = ended.and_then(|it| ExitStatus::from_raw(it.1.as_raw()).code());
        std::process::exit(code.unwrap_or(FAILURE.into()))
    }

    /// Streams that lead nowhere. With `is_open`, the input has no end.
    pub fn stdio(is_open: bool) -> Result<Stdio, Error> {
        let make = || {
            let (reader, writer) = io::pipe()?;
            if is_open {
                std::mem::forget(writer);
            }
            Ok(Stdio {
                stdin: OwnedFd::from(reader),
                stdout: null()?.into(),
                stderr: null()?.into(),
            })
        };
        make().map_err(failure)
    }

    /// Leaves the caller's session and streams, and has the command print `text` and succeed.
    pub fn started(mut self, text: &str) {
        _ = setsid();
        _ = dup2_stdin(&self.null)
            .and(dup2_stdout(&self.null))
            .and(dup2_stderr(&self.null));
        for fd in self.inherited {
            // SAFETY: nothing owns it. One that was named by a path has been opened anew.
            unsafe { libc::close(fd) };
        }
        _ = self.line.write_all(&[text.as_bytes(), b"\0"].concat());
    }
}
