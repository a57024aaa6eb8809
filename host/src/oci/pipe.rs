//! The line between a command and the child that it has forked to outlive it.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};

use crate::error::{Context, Error, Result, checked, printable};

/// Each says in turn that a step is done, or why it has failed.
pub struct Line(BufReader<UnixStream>);

pub enum Side {
    /// With the child's id.
    Parent(i32, Line),
    Child(Line),
}

/// No thread may have been started.
pub fn fork() -> Result<Side> {
    let (ours, theirs) = UnixStream::pair().context("make a pair of sockets")?;
    // SAFETY: there is only this thread.
    Ok(match checked(unsafe { libc::fork() }).context("fork")? {
        0 => Side::Child(Line(BufReader::new(theirs))),
        pid => Side::Parent(pid as i32, Line(BufReader::new(ours))),
    })
}

/// The same, but the child is the first of a new PID namespace, where this process may make one.
/// Engines join the namespace of the process that they are given, which mustn't be the host's.
pub fn fork_apart() -> Result<Side> {
    // A process that has made a namespace has all its later children there, so another makes it.
    set_child_subreaper(Some(getpid())).context("become a subreaper")?;
    let (mut heard, mut said) = io::pipe().context("make a pipe")?;
    let (go_between, line) = match fork()? {
        Side::Parent(pid, line) => (pid, line),
        Side::Child(line) => {
            // SAFETY: the descriptor table stays as it is, and there is only this thread.
            match unsafe {
                libc::unshare(libc::CLONE_NEWPID);
                libc::fork()
            } {
                0 => return Ok(Side::Child(line)),
                pid => _ = said.write_all(&pid.to_ne_bytes()),
            }
            // SAFETY: it takes an integer.
            unsafe { libc::_exit(0) }
        }
    };
    drop(said);
    let mut pid = (-1i32).to_ne_bytes();
    _ = heard.read_exact(&mut pid);
    _ = waitpid(Pid::from_raw(go_between), WaitOptions::empty());
    match i32::from_ne_bytes(pid) {
        ..=0 => Err(Errno::AGAIN).context("fork"),
        pid => Ok(Side::Parent(pid, line)),
    }
}

impl Line {
    /// Returns whether the other side was still there.
    pub fn say(&self, outcome: Result<(), &Error>) -> bool {
        let why = outcome.err().map(ToString::to_string);
        self.0
            .get_ref()
            .write_all(format!("{}\n", serde_json::json!(why)).as_bytes())
            .is_ok()
    }

    /// Waits for the other side's step.
    pub fn hear(&mut self) -> Result<()> {
        let mut line = String::new();
        _ = self.0.read_line(&mut line);
        match serde_json::from_str::<Option<String>>(&line) {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(Error::Config(why)),
            Err(_) => Err(Error::Config(
                "the container's process was killed as it started, by a delete or for lack of memory".into(),
            )),
        }
    }
}

/// Whoever finds the file finds all of it.
pub fn write_pid_file(path: &Path, pid: i32) -> Result<()> {
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    let new = path.with_file_name(name);
    let written = fs::write(&new, pid.to_string()).and_then(|()| fs::rename(&new, path));
    written
        .inspect_err(|_| _ = fs::remove_file(&new))
        .context(format_args!("write {}", printable(path)))
}
