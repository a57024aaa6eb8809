//! The settings of timers.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::time::{Timespec, Timeval};

/// `struct itimerspec`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Itimerspec {
    /// The period, or 0 to expire once.
    pub interval: Timespec,
    /// The next expiry, or 0 for none.
    pub value: Timespec,
}

/// `struct itimerval`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Itimerval {
    /// The period, or 0 to expire once.
    pub interval: Timeval,
    /// The time to the next expiry, or 0 for none.
    pub value: Timeval,
}

/// `struct sigevent`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SigEvent {
    /// Passed on as `si_value`.
    pub value: u64,
    /// The signal to send.
    pub signo: u32,
    /// `SIGEV_*`.
    pub notify: u32,
    /// The target of `SIGEV_THREAD_ID`.
    pub tid: u32,
    /// Unused.
    pub padding: [u32; 11],
}
