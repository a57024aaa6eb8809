//! What a cell is to run, and within which limits.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result};

/// The description of a cell. Start from [`Config::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// A host path, or a name on the caller's `PATH`.
    pub program: OsString,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// Variables to add to `PATH`, `HOME` and `HOSTNAME`. A later one replaces an earlier one.
    pub env: Vec<(OsString, OsString)>,
    /// The working directory in the cell, which is made if it is missing.
    pub workdir: PathBuf,
    /// `USER[:GROUP]`, each a number or a name in the cell's `/etc`.
    pub user: String,
    /// The most memory that the cell may use, in bytes. Without it, as much as the host has.
    pub memory: Option<u64>,
    /// How many CPUs it may run on. Without it, all of the caller's.
    pub cpus: Option<usize>,
    /// The most processes and threads that it may have at once.
    pub pids_limit: u32,
    /// How long it may run, by the wall clock.
    pub timeout: Option<Duration>,
    /// How syscalls reach the guest kernel.
    pub gate: Gate,
    /// Decode each syscall on standard error.
    pub strace: bool,
    /// Keep exact the counters that cost host calls to keep.
    pub stats: bool,
    /// What holds guest memory.
    pub backing: Backing,
    /// An existing cgroup v2 directory, whose limits are set and which the carriers join.
    pub cgroup: Option<PathBuf>,
    /// A kernel image to boot instead of the embedded one.
    pub kernel: Option<PathBuf>,
}

/// How syscalls reach the guest kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Gate {
    /// Rewrite each syscall site into a jump, the first time that it traps
    #[default]
    Rewrite,
    /// Never rewrite: every syscall traps
    Trap,
}

/// What holds guest memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Backing {
    /// A private tmpfs if the host allows it, or else a memfd
    #[default]
    Auto,
    /// A private tmpfs in a user namespace, with huge pages and a hard size
    Tmpfs,
    /// A memfd, and no namespace
    Memfd,
}

impl Config {
    /// The least that [`memory`](Self::memory) can be.
    pub const MIN_MEMORY: u64 = 6 << 20;
    /// The most that it can be.
    pub const MAX_MEMORY: u64 = 512 << 30;
    /// The default of [`pids_limit`](Self::pids_limit).
    pub const DEFAULT_PIDS: u32 = 4096;
    /// The most that it can be.
    pub const MAX_PIDS: u32 = 16_000;

    /// A cell that runs `program` as root, in `/`.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            workdir: "/".into(),
            user: "0".into(),
            memory: None,
            cpus: None,
            pids_limit: Self::DEFAULT_PIDS,
            timeout: None,
            gate: Gate::default(),
            strace: false,
            stats: false,
            backing: Backing::default(),
            cgroup: None,
            kernel: None,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let memory = Self::MIN_MEMORY..=Self::MAX_MEMORY;
        let problem = if self.memory.is_some_and(|bytes| !memory.contains(&bytes)) {
            let (least, most) = (memory.start() >> 20, memory.end() >> 30);
            format!("the memory limit must be from {least}m to {most}g")
        } else if !(1..=Self::MAX_PIDS).contains(&self.pids_limit) {
            format!("the pids limit must be from 1 to {}", Self::MAX_PIDS)
        } else if self.cpus == Some(0) {
            "a cell needs at least one CPU".into()
        } else if !self.workdir.is_absolute() {
            "the working directory must be an absolute path".into()
        } else {
            return Ok(());
        };
        Err(Error::Config(problem))
    }

    pub(crate) fn memory_limit(&self) -> u64 {
        self.memory.unwrap_or_else(|| {
            let host = rustix::system::sysinfo();
            (host.totalram * u64::from(host.mem_unit)).min(Self::MAX_MEMORY)
        })
    }
}
