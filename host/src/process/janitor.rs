//! The janitor: a process that removes a cell's name and its cgroups if the monitor dies without
//! doing so.
//!
//! It sleeps on a pipe whose only writer is the monitor. It borrows the monitor's memory, so it costs
//! next to nothing, and must neither allocate nor touch thread-local storage. It has a process group
//! and a name of its own, and blocks every signal, so that what is aimed at `paracell` misses it.
//!
//! Whoever took a confined monitor over could write to that memory, so the janitor confines itself too.

use std::ffi::{CString, c_int, c_void};
use std::io::PipeWriter;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::Arc;

use rustix::io::{Errno, read, retry_on_intr, write};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, WaitOptions, setpgid, waitpid};
use rustix::thread::{Timespec, nanosleep, set_no_new_privs};

use super::bpf::Program;
use super::{confine, landlock};
use crate::error::checked;
use crate::registry::Entry;
use crate::signals::Blocked;

/// A cgroup can't be removed until its carriers have died. The janitor tries this often, this many
/// nanoseconds apart.
const TRIES: u32 = 6000;
const PAUSE: i64 = 10_000_000;

/// All that a confined janitor may call.
const CALLS: [libc::c_long; 7] = [
    libc::SYS_read,
    libc::SYS_close_range,
    libc::SYS_unlinkat,
    libc::SYS_rmdir,
    libc::SYS_nanosleep,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
];

/// What the janitor of a confined monitor is held to, besides those calls.
pub struct Bounds {
    /// The monitor's Landlock ruleset, which is open when the janitor starts.
    pub ruleset: Option<RawFd>,
    /// The janitor closes this once it is confined, or by ending if it can't be.
    pub pledge: PipeWriter,
}

/// Dropping this removes it all, and dismisses the janitor. Drop it after the carriers.
pub struct Janitor {
    chores: Arc<Chores>,
    process: Option<Pid>,
    writer: OwnedFd,
    stack: Vec<u128>,
}

struct Chores {
    reader: OwnedFd,
    entry: Option<Arc<Entry>>,
    cgroups: Vec<CString>,
    ruleset: Option<RawFd>,
    filter: Option<Vec<libc::sock_filter>>,
}

impl Janitor {
    /// Takes charge of an entry, and of cgroups that needn't exist yet.
    pub fn start(
        entry: Option<Arc<Entry>>,
        cgroups: Vec<PathBuf>,
        bounds: Option<Bounds>,
    ) -> rustix::io::Result<Self> {
        extern "C" fn main(chores: *mut c_void) -> c_int {
            // SAFETY: they are freed only once this process has been reaped.
            unsafe { &*chores.cast::<Chores>() }.await_and_do();
            0
        }
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let cgroups = cgroups
            .into_iter()
            .map(|it| CString::new(it.into_os_string().into_vec()));
        let cgroups = cgroups.flatten().collect();
        let filter = bounds.as_ref().map(|_| {
            let mut program = Program::new();
            program.allow_all(CALLS);
            program.otherwise(libc::SECCOMP_RET_KILL_PROCESS)
        });
        let (ruleset, _pledge) = bounds.map(|it| (it.ruleset, it.pledge)).unzip();
        let mut janitor = Self {
            chores: Arc::new(Chores {
                reader,
                entry,
                cgroups,
                ruleset: ruleset.flatten(),
                filter,
            }),
            process: None,
            writer,
            stack: Vec::with_capacity(4096),
        };
        if janitor.chores.entry.is_some() || !janitor.chores.cgroups.is_empty() {
            let top = janitor
                .stack
                .spare_capacity_mut()
                .as_mut_ptr_range()
                .end
                .cast();
            let chores = ptr::from_ref(&*janitor.chores).cast_mut().cast();
            let _blocked = Blocked::all();
            // SAFETY: the child has a stack of its own, which outlasts it. With no exit signal, only a
            // wait that asks for such a child finds it.
            let pid = checked(unsafe { libc::clone(main, top, libc::CLONE_VM, chores) })?;
            janitor.process = Pid::from_raw(pid as i32);
            setpgid(janitor.process, janitor.process)?;
        }
        Ok(janitor)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.chores.remove_cgroups();
        // A confined monitor can't signal it. If the monitor dies just now, the name is only stale.
        _ = write(&self.writer, &[0]);
        self.chores.entry.as_ref().inspect(|entry| entry.remove());
        if let Some(pid) = self.process {
            let options = WaitOptions::from_bits_retain(libc::__WCLONE as u32);
            let status = retry_on_intr(|| waitpid(Some(pid), options | WaitOptions::UNTRACED));
            // One that someone has stopped ends when it continues, and needs these till then.
            if matches!(status, Ok(Some((_, status))) if status.stopped()) {
                std::mem::forget((self.chores.clone(), std::mem::take(&mut self.stack)));
            }
        }
    }
}

impl Chores {
    fn await_and_do(&self) {
        _ = rustix::thread::set_name(c"cell-janitor");
        if self.confine().is_err() {
            return;
        }
        let reader = self.reader.as_raw_fd();
        let [first, second] = self
            .entry
            .as_ref()
            .map_or([reader; 2], |it| it.descriptors());
        // SAFETY: this process has its own table, and uses no other descriptor.
        unsafe { super::close_all_but([reader, first, second]) };
        if retry_on_intr(|| read(&self.reader, &mut [0])) == Ok(1) {
            return;
        }
        if let Some(entry) = &self.entry {
            entry.remove();
            // SAFETY: as above. Whoever is asking after the name then tries again.
            unsafe { super::close_all_but([reader]) };
        }
        let pause = Timespec {
            tv_sec: 0,
            tv_nsec: PAUSE,
        };
        for _ in (0..TRIES).take_while(|_| !self.remove_cgroups()) {
            _ = nanosleep(&pause);
        }
    }

    fn confine(&self) -> rustix::io::Result<()> {
        if let Some(ruleset) = self.ruleset {
            // SAFETY: it was open when this process got its own table.
            landlock::enforce(unsafe { BorrowedFd::borrow_raw(ruleset) })?;
        }
        if let Some(filter) = &self.filter {
            set_no_new_privs(true)?;
            confine::install(filter, 0)?;
        }
        Ok(())
    }

    /// Returns whether none is still in use.
    fn remove_cgroups(&self) -> bool {
        let is_busy = |path: &&CString| rustix::fs::rmdir(path.as_c_str()) == Err(Errno::BUSY);
        self.cgroups.iter().filter(is_busy).count() == 0
    }
}
