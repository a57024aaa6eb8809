//! The `process` platform's part of the contract: the state in which the loader enters the kernel,
//! and the host calls that the kernel may make from then on.
//!
//! The loader leaves nothing mapped but itself, inside the user range, and the direct map. That is
//! shared, readable and writable, with three exceptions: the image's text is read and execute, its
//! constants are read-only, and [`GATE_AREAS`](crate::layout::GATE_AREAS) has key 0 where all the
//! rest has the kernel's. The text and the constants may be a host file's pages and not frames. It installs the handlers and the filter, blocks no signal, and jumps to
//! the image's entry point with the kernel's key open and no stack.

/// Guest-physical memory.
pub const MEMORY_FD: u32 = 0;
/// The read end of the pipe that kills the cell when the monitor dies.
pub const LIFELINE_FD: u32 = 1;
/// The first carrier's pidfd.
pub const BOOT_PIDFD: u32 = 2;
/// The socket on which attached files arrive.
pub const ATTACHMENTS_FD: u32 = 3;
/// The first descriptor that the kernel may close: attached files and other carriers' pidfds.
pub const FIRST_DYNAMIC_FD: u32 = 4;

/// In a copy, its snapshot's file, which is read-only.
pub const SNAPSHOT_FD: u32 = 5;

/// The argument with which [`HostCall::SchedYield`] waits for the monitor's file server.
pub const TO_MONITOR: u32 = 1;

/// The kernel's protection key, if the host has any: the first that a new process allocates.
pub const KEY: u32 = 1;

/// The signal handler's offset from the image's entry point.
pub const HANDLER_OFFSET: usize = 16;
/// The signal restorer's offset from the image's entry point.
pub const RESTORER_OFFSET: usize = 32;
/// The offset at which the loader enters the kernel of a copy, in place of the entry point.
pub const RESUME_OFFSET: usize = 64;

/// `SIGILL`, `SIGTRAP`, `SIGBUS`, `SIGFPE`, `SIGSEGV` and `SIGSYS`. Their handler is installed with
/// `SA_SIGINFO | SA_ONSTACK | SA_RESTORER | SA_NODEFER` and an empty mask, as it need not return.
pub const EXCEPTION_SIGNALS: [u32; 6] = [4, 5, 7, 8, 11, 31];
/// `SIGUSR1`, by which one carrier kicks another. Its handler is the same, without `SA_NODEFER`.
pub const KICK_SIGNAL: u32 = 10;

/// The `clone` flags of a carrier in a new space: `CLONE_FILES | CLONE_PIDFD | CLONE_PARENT`.
pub const CLONE_SPACE: usize = 0x400 | 0x1000 | 0x8000;
/// The `clone` flags of another carrier in the caller's space: those and `CLONE_VM`.
pub const CLONE_CARRIER: usize = CLONE_SPACE | 0x100;

/// How many carriers beyond its task limit a well-behaved kernel may have: its own, idle ones, and
/// those that have exited but are not reaped yet.
pub const fn carrier_slack(pids_limit: u32) -> u32 {
    256 + pids_limit
}

/// The host calls that a kernel may make, with their x86-64 numbers. The filter pins the arguments
/// to those given here, and kills the cell for anything else. The one exception is a call from the
/// vsyscall page, which it turns into `SIGSYS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum HostCall {
    /// A descriptor from [`FIRST_DYNAMIC_FD`] up.
    Close = 3,
    /// One entry, and no waiting.
    Poll = 7,
    /// `SEEK_DATA`, `SEEK_HOLE` or `SEEK_END`.
    Lseek = 8,
    /// `MAP_FIXED`, with or without `MAP_POPULATE`. Either `MAP_SHARED` with any of read, write and
    /// execute, or `MAP_PRIVATE | MAP_ANONYMOUS` without write and below the direct map: zeros that
    /// cost the host no memory.
    Mmap = 9,
    /// Any range.
    Munmap = 11,
    /// Leaves the signal handler.
    RtSigreturn = 15,
    /// Any descriptor.
    Pread64 = 17,
    /// A descriptor from [`FIRST_DYNAMIC_FD`] up.
    Pwrite64 = 18,
    /// 0, or [`TO_MONITOR`].
    SchedYield = 24,
    /// `MADV_POPULATE_READ`, `MADV_POPULATE_WRITE`, `MADV_HUGEPAGE`, `MADV_NOHUGEPAGE`,
    /// `MADV_DONTNEED` or `MADV_DONTDUMP`.
    Madvise = 28,
    /// [`ATTACHMENTS_FD`], with `MSG_DONTWAIT`.
    Recvmsg = 47,
    /// [`CLONE_SPACE`] or [`CLONE_CARRIER`]. The monitor approves and counts each one.
    Clone = 56,
    /// Status 0 retires a carrier. Any other status ends the cell, as death by a signal does.
    Exit = 60,
    /// Any stack.
    Sigaltstack = 131,
    /// `PR_SET_SYSCALL_USER_DISPATCH`.
    Prctl = 157,
    /// `FUTEX_WAIT` or `FUTEX_WAKE`, shared.
    Futex = 202,
    /// `CLOCK_REALTIME`, `CLOCK_MONOTONIC` or `CLOCK_THREAD_CPUTIME_ID`.
    ClockGettime = 228,
    /// [`MEMORY_FD`], with `FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE`.
    Fallocate = 285,
    /// Any of read and execute, with key -1. From the direct map up, read and write with [`KEY`].
    PkeyMprotect = 329,
    /// [`KICK_SIGNAL`], with no information and no flags.
    PidfdSendSignal = 424,
}

impl HostCall {
    /// Every call, the most frequent first. The filter is built from this list.
    pub const ALL: [Self; 20] = [
        Self::Pread64,
        Self::Poll,
        Self::Pwrite64,
        Self::Futex,
        Self::Mmap,
        Self::Madvise,
        Self::Munmap,
        Self::Fallocate,
        Self::RtSigreturn,
        Self::SchedYield,
        Self::PidfdSendSignal,
        Self::Lseek,
        Self::Recvmsg,
        Self::ClockGettime,
        Self::PkeyMprotect,
        Self::Clone,
        Self::Sigaltstack,
        Self::Prctl,
        Self::Close,
        Self::Exit,
    ];
}
