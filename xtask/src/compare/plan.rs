//! What is compared: the hosts, the guests and the rows.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::lab::build::Kernel;

/// Every guest has this much memory, and one vCPU.
pub const MEMORY_MIB: u32 = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    Stock,
    Patched,
}

impl Host {
    pub fn kernel(self) -> Kernel {
        match self {
            Self::Stock => Kernel::Stock,
            Self::Patched => Kernel::Patched,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Guest {
    /// ParaCell, with the isolation that it chooses
    Cell,
    /// ParaCell with `--isolation mpk`, on the stock host, which doesn't enforce it
    CellMpk,
    /// Linux with `host/patches/guest`
    PagerLinux,
    /// Stock Linux
    Linux,
    /// Stock Linux with a balloon, for free page reporting
    ReportingLinux,
}

impl Guest {
    pub fn title(self) -> &'static str {
        match self {
            Self::Cell => "ParaCell",
            Self::CellMpk => "ParaCell, `mpk` forced",
            Self::PagerLinux => "patched Linux",
            Self::Linux => "stock Linux",
            Self::ReportingLinux => "Linux with reporting",
        }
    }

    /// Its kernel, if that is a Linux.
    pub fn kernel(self) -> Option<Kernel> {
        match self {
            Self::Cell | Self::CellMpk => None,
            Self::PagerLinux => Some(Kernel::PagerGuest),
            Self::Linux | Self::ReportingLinux => Some(Kernel::Guest),
        }
    }

    pub fn runs_on(self, host: Host) -> bool {
        (self, host) != (Self::CellMpk, Host::Patched)
    }
}

/// A row of `tests/bench/compare`.
pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub turns: u64,
}

const fn row(name: &'static str, title: &'static str, turns: u64) -> Row {
    Row { name, title, turns }
}

/// These show what a pause costs, and what a timer's interrupt does.
pub const NOTHING: Row = row("nothing", "", 1);
pub const SPIN: Row = row("spin", "", 100_000_000);

pub const ROWS: [Row; 15] = [
    row("getppid", "`getppid`", 10_000),
    row("pipe", "pipe write and read", 5000),
    row("stat", "`stat`", 5000),
    row("open", "`open` and `close`", 5000),
    row("pwrite", "`pwrite` of 4 KiB", 5000),
    row("signal", "signal to self", 2000),
    row("touch-64m", "64 MiB in order, per page", 1),
    row("touch-128k", "128 KiB in order, per page", 200),
    row("scatter", "scattered pages of 1 GiB, per page", 1),
    row("cow-64m", "fork 64 MiB and write it, per page", 1),
    row("fork", "`fork`, `exit`, `wait`", 100),
    row("exec", "`fork`, `execve`, `wait`", 50),
    row("thread", "thread create and join", 200),
    row("round-trip", "pipe round trip", 1000),
    row("sqlite", "SQLite, per transaction", 300),
];

/// The rows that make only syscalls, none of which blocks or maps memory.
pub const SYSCALLS: [&str; 5] = ["getppid", "pipe", "stat", "open", "pwrite"];

/// The bursty job, whose pauses are steps at which the host's memory is sampled.
pub const JOB: &str = "job";

/// A step, and for how many seconds the guest is left at it.
pub type Step = (&'static str, u32);

pub const START: Step = ("start", 1);
pub const ROUND: [Step; 6] = [
    ("unpack", 1),
    ("compile", 1),
    ("test", 1),
    ("load rows", 1),
    ("load vectors", 1),
    ("wait", 6),
];

pub fn steps() -> impl Iterator<Item = Step> {
    [START].into_iter().chain(ROUND.repeat(3))
}
