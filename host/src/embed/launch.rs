//! Starting a helper, without the embedder's noticing.
//!
//! The helper is the embedder's own executable, which this library takes over before `main`. So it needs nothing
//! installed, and has none of the embedder's memory. A library that was loaded at run time can't do that, and
//! runs the `paracell` command instead.

use std::ffi::{OsString, c_int, c_void};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::helper;
use crate::error::{Context, Result, checked, printable};
use crate::signals::Blocked;

/// It makes a process a helper, and has the embedder's version.
const MARK: &str = "PARACELL_HELPER";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[used]
#[unsafe(link_section = ".init_array.00200")]
static TAKE_OVER: extern "C" fn() = take_over;

extern "C" fn take_over() {
    // SAFETY: it only reads the auxiliary vector.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if let Some(version) = std::env::var_os(MARK) {
        // Whoever starts a setuid program mustn't get a cell with its rights.
        let status = if is_privileged {
            1
        } else {
            helper::main(version == VERSION)
        };
        // SAFETY: it ends the process, and runs nothing of the embedder's.
        unsafe { libc::_exit(status) }
    }
}

fn program() -> OsString {
    static IS_OWN: LazyLock<bool> = LazyLock::new(crate::image::is_in_executable);
    // A linker keeps only what is referred to.
    std::hint::black_box(&TAKE_OVER);
    // SAFETY: as above.
    let is_usable = *IS_OWN && unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    match std::env::var_os("PARACELL_PROGRAM").filter(|it| !it.is_empty()) {
        _ if is_usable => "/proc/self/exe".into(),
        Some(path) => path,
        None => "paracell".into(),
    }
}

/// Starts one, and returns the socket to it.
pub fn start() -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair().context("make a pair of sockets")?;
    let program = program();
    let mut command = Command::new(&program);
    command
        .arg0("paracell-monitor")
        .env(MARK, VERSION)
        .stdin(OwnedFd::from(theirs));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let started = spawn_orphan(&mut command);
    started
        .context(format_args!("run {} as a monitor", printable(&program)))
        .and(Ok(ours))
}

/// A go-between starts it and exits. That one sends no `SIGCHLD`, and `wait` doesn't see it.
fn spawn_orphan(command: &mut Command) -> io::Result<()> {
    type Job<'a> = (&'a mut Command, io::Result<()>);
    extern "C" fn main(job: *mut c_void) -> c_int {
        // SAFETY: its owner's thread is suspended until this process exits.
        let job = unsafe { &mut *job.cast::<Job>() };
        job.1 = job.0.spawn().map(drop);
        0
    }
    let mut job: Job = (command, Err(io::ErrorKind::Interrupted.into()));
    let mut stack = Vec::<u128>::with_capacity(16 << 10);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let (_blocked, flags) = (
        Blocked::all(),
        libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES,
    );
    // SAFETY: the child has a stack of its own. It shares the memory, so it is as a thread to the others, and
    // stands in for this one, which sleeps until it is done.
    let pid = checked(unsafe { libc::clone(main, top, flags, (&raw mut job).cast()) })?;
    let options = WaitOptions::from_bits_retain(libc::__WCLONE as u32);
    _ = retry_on_intr(|| waitpid(Pid::from_raw(pid as i32), options));
    job.1
}
