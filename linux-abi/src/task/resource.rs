//! Limits on what a process uses, and accounts of it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::time::Timeval;

/// `RLIMIT_*`, in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "getrlimit(2) describes them")]
pub enum Resource {
    Cpu,
    FileSize,
    Data,
    Stack,
    Core,
    Rss,
    Processes,
    OpenFiles,
    LockedMemory,
    AddressSpace,
    Locks,
    PendingSignals,
    MessageQueues,
    Nice,
    RtPriority,
    RtTime,
}

impl Resource {
    /// Each of them, by number.
    pub const ALL: [Self; 16] = [
        Self::Cpu,
        Self::FileSize,
        Self::Data,
        Self::Stack,
        Self::Core,
        Self::Rss,
        Self::Processes,
        Self::OpenFiles,
        Self::LockedMemory,
        Self::AddressSpace,
        Self::Locks,
        Self::PendingSignals,
        Self::MessageQueues,
        Self::Nice,
        Self::RtPriority,
        Self::RtTime,
    ];
}

/// `struct rlimit`.
#[derive(
    PartialEq, Eq, Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Rlimit {
    /// The limit in force.
    pub soft: u64,
    /// The most that it may be raised to.
    pub hard: u64,
}

impl Rlimit {
    /// No limit.
    pub const INFINITY: u64 = u64::MAX;
}

/// `struct rusage`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Rusage {
    /// CPU time in the application.
    pub user_time: Timeval,
    /// CPU time in the kernel.
    pub system_time: Timeval,
    /// The peak of resident memory, in KiB.
    pub max_resident: u64,
    /// Three sizes that Linux leaves at 0.
    pub integrals: [u64; 3],
    /// Page faults that needed no I/O.
    pub minor_faults: u64,
    /// Counts of major faults, I/O and context switches.
    pub others: [u64; 9],
}

/// `struct tms`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[allow(missing_docs, reason = "times(2) describes them")]
pub struct Tms {
    pub user: u64,
    pub system: u64,
    pub children_user: u64,
    pub children_system: u64,
}

impl Tms {
    /// The length of a `clock_t` tick.
    pub const TICK_NANOS: u64 = 10_000_000;
}

/// The first version of `struct sched_attr`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[allow(missing_docs, reason = "sched_setattr(2) describes them")]
pub struct SchedAttr {
    pub size: u32,
    pub policy: u32,
    pub flags: u64,
    pub nice: i32,
    pub priority: u32,
    pub runtime: u64,
    pub deadline: u64,
    pub period: u64,
}

const _: () = assert!(size_of::<Rusage>() == 144);
