//! What the first carrier gives up before it executes the loader. Every later carrier inherits it.
//!
//! Only [`filter_dumps`] allocates: the rest runs between `clone` and `execve`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Result;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::filter;
use crate::error::checked;

/// Makes the host kill the process group when the pipe is written to or loses its last writer.
pub fn arm_lifeline(reader: BorrowedFd, group: Pid) -> Result<()> {
    const F_SETSIG: i32 = 10;
    for (command, value) in [
        (libc::F_SETOWN, -group.as_raw_pid()),
        (F_SETSIG, libc::SIGKILL),
    ] {
        // SAFETY: both commands take an integer.
        checked(unsafe { libc::fcntl(reader.as_raw_fd(), command, value) })?;
    }
    fcntl_setfl(reader, OFlags::ASYNC)
}

/// Allows a pidfd for each carrier and a bounded number of attached files, and no core dump.
pub fn set_limits() -> Result<()> {
    const MOST: u64 = 1 << 17;
    let maximum = Some(
        getrlimit(Resource::Nofile)
            .maximum
            .unwrap_or(MOST)
            .min(MOST),
    );
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    // A limit of 0 doesn't stop a dump that is piped to a handler, but a limit of 1 does.
    let maximum = Some(getrlimit(Resource::Core).maximum.unwrap_or(1).min(1));
    let current = maximum;
    setrlimit(Resource::Core, Rlimit { current, maximum })
}

/// Leaves all memory out of a core dump, for a host whose hard limit of 0 lets a piped one through.
/// Call it in the monitor: the setting belongs to the memory that the child borrows, and `execve`
/// copies it. Dropping the result restores the monitor's own.
pub fn filter_dumps() -> Option<impl Drop> {
    struct Restore(File, String);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = self.0.write_all(format!("0x{}", self.1).as_bytes());
        }
    }
    if getrlimit(Resource::Core).maximum != Some(0) {
        return None;
    }
    let mut options = File::options();
    let file = options
        .read(true)
        .write(true)
        .open("/proc/self/coredump_filter");
    let mut file = file.ok()?;
    let setting = io::read_to_string(&file).ok()?;
    file.write_all(b"0").ok().and(Some(Restore(file, setting)))
}

/// Gives up every capability, for good.
pub fn drop_privileges() -> Result<()> {
    set_no_new_privs(true)?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, none)
}

/// Makes each `clone` wait for an answer on the descriptor that is returned.
pub fn hold_clones() -> Result<OwnedFd> {
    let listener = install(&filter::approval(), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
    // SAFETY: the new descriptor is ours.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// Adds a seccomp filter.
pub fn install(instructions: &[libc::sock_filter], flags: libc::c_ulong) -> Result<i64> {
    let program = libc::sock_fprog {
        len: instructions.len() as u16,
        filter: instructions.as_ptr().cast_mut(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `program` describes `instructions`, which the host only reads.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, ptr::from_ref(&program)) })
}
