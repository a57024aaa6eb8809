//! The janitor: a process that removes a cell's name and its cgroups if the monitor dies without
//! doing so.
//!
//! It sleeps on a pipe whose only writer is the monitor. It borrows the monitor's memory, so it costs
//! next to nothing, and must neither allocate nor touch thread-local storage. It has a process group
//! and a name of its own, and blocks every signal, so that what is aimed at `paracell` misses it.

use std::ffi::{CString, c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr;
use std::sync::Arc;

use rustix::io::{Errno, read, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setpgid, waitpid};
use rustix::thread::{Timespec, nanosleep};

use crate::error::checked;
use crate::registry::Entry;
use crate::signals::Blocked;

/// A cgroup can't be removed until its carriers have died. The janitor tries this often, this many
/// nanoseconds apart.
const TRIES: u32 = 6000;
const PAUSE: i64 = 10_000_000;

/// Dropping this removes it all, and dismisses the janitor. Drop it after the carriers.
pub struct Janitor {
    chores: Arc<Chores>,
    process: Option<Pid>,
    _writer: OwnedFd,
    _stack: Vec<u128>,
}

struct Chores {
    reader: OwnedFd,
    entry: Option<Arc<Entry>>,
    cgroups: Vec<CString>,
}

impl Janitor {
    /// Takes charge of an entry, and of cgroups that needn't exist yet.
    pub fn start(entry: Option<Arc<Entry>>, cgroups: Vec<PathBuf>) -> rustix::io::Result<Self> {
        extern "C" fn main(chores: *mut c_void) -> c_int {
            // SAFETY: they are freed only once this process has been reaped.
            unsafe { &*chores.cast::<Chores>() }.await_and_do();
            0
        }
        let (reader, _writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let cgroups = cgroups
            .into_iter()
            .map(|it| CString::new(it.into_os_string().into_vec()));
        let cgroups = cgroups.flatten().collect();
        let mut janitor = Self {
            chores: Arc::new(Chores {
                reader,
                entry,
                cgroups,
            }),
            process: None,
            _writer,
            _stack: Vec::with_capacity(4096),
        };
        if janitor.chores.entry.is_some() || !janitor.chores.cgroups.is_empty() {
            let top = janitor
                ._stack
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
        // If the monitor dies just now, the name is only stale.
        self.process
            .inspect(|&pid| _ = kill_process(pid, Signal::KILL));
        self.chores.entry.as_ref().inspect(|entry| entry.remove());
        if let Some(pid) = self.process {
            let options = WaitOptions::from_bits_retain(libc::__WCLONE as u32);
            _ = retry_on_intr(|| waitpid(Some(pid), options));
        }
    }
}

impl Chores {
    fn await_and_do(&self) {
        _ = rustix::thread::set_name(c"cell-janitor");
        let reader = self.reader.as_raw_fd();
        let [first, second] = self
            .entry
            .as_ref()
            .map_or([reader; 2], |it| it.descriptors());
        // SAFETY: this process has its own table, and uses no other descriptor.
        unsafe { super::close_all_but([reader, first, second]) };
        _ = retry_on_intr(|| read(&self.reader, &mut [0]));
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

    /// Returns whether none is still in use.
    fn remove_cgroups(&self) -> bool {
        let is_busy = |path: &&CString| rustix::fs::rmdir(path.as_c_str()) == Err(Errno::BUSY);
        self.cgroups.iter().filter(is_busy).count() == 0
    }
}
