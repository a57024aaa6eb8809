//! Readiness, as `poll` and `epoll` spell it.

use bitflags::bitflags;
use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Fd;

bitflags! {
    /// `POLL*`, and the same bits as `EPOLL*` with epoll's modes above them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct PollEvents: u32 {
        /// There is something to read.
        const IN = raw::EPOLLIN;
        /// There is urgent data.
        const PRI = raw::EPOLLPRI;
        /// There is room to write.
        const OUT = raw::EPOLLOUT;
        /// An error, or a pipe without readers.
        const ERR = raw::EPOLLERR;
        /// The other end has gone.
        const HUP = raw::EPOLLHUP;
        /// The descriptor isn't open.
        const NVAL = raw::EPOLLNVAL;
        /// Goes with `IN`.
        const RDNORM = raw::EPOLLRDNORM;
        /// There is priority data.
        const RDBAND = raw::EPOLLRDBAND;
        /// A lease is wanted. Only signals report it.
        const MSG = raw::EPOLLMSG;
        /// Goes with `OUT`.
        const WRNORM = raw::EPOLLWRNORM;
        /// There is room for priority data.
        const WRBAND = raw::EPOLLWRBAND;
        /// The peer has stopped writing.
        const RDHUP = raw::EPOLLRDHUP;
        /// Mode: an event need wake only one of the epolls that watch for it.
        const EXCLUSIVE = raw::EPOLLEXCLUSIVE;
        /// Mode: hold off suspend.
        const WAKEUP = raw::EPOLLWAKEUP;
        /// Mode: report once, until it is armed again.
        const ONESHOT = raw::EPOLLONESHOT;
        /// Mode: report changes, not states.
        const ET = raw::EPOLLET;
    }
}

impl PollEvents {
    /// What a file reports when a read wouldn't wait.
    pub const READABLE: Self = Self::IN.union(Self::RDNORM);
    /// What a file reports when a write wouldn't wait.
    pub const WRITABLE: Self = Self::OUT.union(Self::WRNORM);
    /// What is reported without being asked for.
    pub const ALWAYS: Self = Self::ERR.union(Self::HUP);
}

/// `struct pollfd`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct PollFd {
    /// What to watch. A negative one is skipped.
    pub fd: Fd,
    /// What to wait for.
    pub events: u16,
    /// What happened.
    pub revents: u16,
}

/// `struct epoll_event`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct EpollEvent {
    /// [`PollEvents`].
    pub events: u32,
    /// The application's own value.
    pub data: u64,
}
