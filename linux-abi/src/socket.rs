//! Sockets: their types, and the messages that pass through them.

use bitflags::bitflags;
use linux_raw_sys::{general, net as raw};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The length of `struct sockaddr_storage`, which holds any address.
pub const MAX_ADDRESS: usize = 128;
/// The length of `struct sockaddr_un`.
pub const MAX_UNIX_ADDRESS: usize = 110;
/// The most descriptors in one message.
pub const SCM_MAX_FD: usize = 253;
/// The bits of `socket`'s second argument that are a type, and not [`SocketFlags`].
pub const SOCK_TYPE_MASK: u32 = 0xf;
/// The highest type of socket.
pub const SOCK_PACKET: u32 = 10;

bitflags! {
    /// `SOCK_*`: the flags of a new socket's descriptor.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SocketFlags: u32 {
        /// `execve` closes it.
        const CLOEXEC = general::O_CLOEXEC;
        /// Fail with `EAGAIN` rather than wait.
        const NONBLOCK = general::O_NONBLOCK;
    }

    /// `MSG_*`: how to send or receive a message, and how one was received.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        /// Urgent data.
        const OOB = raw::MSG_OOB;
        /// Leave it to be received again.
        const PEEK = raw::MSG_PEEK;
        /// Some control messages didn't fit.
        const CTRUNC = raw::MSG_CTRUNC;
        /// The datagram didn't fit. As a request: return its whole length.
        const TRUNC = raw::MSG_TRUNC;
        /// Fail with `EAGAIN` rather than wait.
        const DONTWAIT = raw::MSG_DONTWAIT;
        /// This ends a record.
        const EOR = raw::MSG_EOR;
        /// Wait until the buffer is full.
        const WAITALL = raw::MSG_WAITALL;
        /// Receive from the queue of errors.
        const ERRQUEUE = raw::MSG_ERRQUEUE;
        /// Don't raise `SIGPIPE`.
        const NOSIGNAL = raw::MSG_NOSIGNAL;
        /// More is to come.
        const MORE = raw::MSG_MORE;
        /// For `recvmmsg`: wait only for the first message.
        const WAITFORONE = 0x10000;
        /// `execve` closes the descriptors that are received.
        const CMSG_CLOEXEC = raw::MSG_CMSG_CLOEXEC;
    }
}

/// `struct msghdr`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct MessageHeader {
    /// Where the address is.
    pub name: usize,
    /// Its length.
    pub name_len: i32,
    /// Unused.
    pub padding: u32,
    /// Where the `struct iovec`s are.
    pub vectors: usize,
    /// How many there are.
    pub vector_count: usize,
    /// Where the control messages are.
    pub control: usize,
    /// Their length.
    pub control_len: usize,
    /// [`MessageFlags`].
    pub flags: u32,
    /// Unused.
    pub end_padding: u32,
}

/// `struct mmsghdr`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BatchEntry {
    /// The message.
    pub header: MessageHeader,
    /// How much of it was sent or received.
    pub len: u32,
    /// Unused.
    pub padding: u32,
}

/// `struct cmsghdr`. Its data follows it, and the next one starts at a multiple of 8 bytes.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ControlHeader {
    /// The length of the header and the data.
    pub len: usize,
    /// `SOL_*`.
    pub level: u32,
    /// `SCM_*`.
    pub kind: u32,
}

/// `struct ucred`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Ucred {
    /// A process.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
}

/// `struct linger`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Linger {
    /// Whether `close` waits for what is unsent.
    pub on: i32,
    /// For how many seconds.
    pub seconds: i32,
}
