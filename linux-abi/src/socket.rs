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
        /// Connect, and send with the SYN.
        const FASTOPEN = 0x2000_0000;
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

/// `struct sock_extended_err`, which the address of who reported it follows.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ExtendedError {
    /// The error.
    pub errno: u32,
    /// `SO_EE_ORIGIN_*`.
    pub origin: u8,
    /// The type of the message of ICMP.
    pub kind: u8,
    /// Its code.
    pub code: u8,
    /// Unused.
    pub padding: u8,
    /// What else is known, by its origin.
    pub details: [u32; 2],
}

impl ExtendedError {
    /// `SO_EE_ORIGIN_ICMP`.
    pub const ICMP: u8 = 2;
    /// `SO_EE_ORIGIN_ICMP6`.
    pub const ICMP6: u8 = 3;
}

/// `struct tcp_info`, as far as glibc has it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct TcpInfo {
    /// `TCP_ESTABLISHED` or another state.
    pub state: u8,
    /// The state of congestion, options and timeouts.
    pub status: [u8; 15],
    /// `tcpi_snd_mss`.
    pub send_segment: u32,
    /// `tcpi_rcv_mss`.
    pub receive_segment: u32,
    /// For a listener, how many connections wait.
    pub unacknowledged: u32,
    /// For a listener, its backlog.
    pub sacked: u32,
    /// Losses, and the times since the last segments.
    pub history: [u32; 7],
    /// `tcpi_pmtu`.
    pub path_mtu: u32,
    /// Round trips, windows and retransmissions.
    pub estimates: [u32; 10],
}

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct NetlinkHeader {
    /// The length of the header and the body.
    pub len: u32,
    /// `NLMSG_*` or `RTM_*`.
    pub kind: u16,
    /// `NLM_F_*`.
    pub flags: u16,
    /// The request's number.
    pub sequence: u32,
    /// The port id of who made the request.
    pub port: u32,
}

/// `struct ifreq`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InterfaceRequest {
    /// The interface's name, which ends at a NUL.
    pub name: [u8; 16],
    /// An address, a number or flags.
    pub value: [u8; 24],
}

/// `struct ifconf`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InterfaceList {
    /// The length of the buffer.
    pub len: i32,
    /// Unused.
    pub padding: u32,
    /// Where its [`InterfaceRequest`]s are.
    pub buffer: usize,
}

/// The `ioctl`s of sockets.
#[allow(missing_docs, reason = "netdevice(7) describes them")]
pub mod sockios {
    pub const SIOCATMARK: u32 = 0x8905;
    pub const SIOCGIFNAME: u32 = 0x8910;
    pub const SIOCGIFCONF: u32 = 0x8912;
    pub const SIOCGIFFLAGS: u32 = 0x8913;
    pub const SIOCGIFADDR: u32 = 0x8915;
    pub const SIOCGIFDSTADDR: u32 = 0x8917;
    pub const SIOCGIFBRDADDR: u32 = 0x8919;
    pub const SIOCGIFNETMASK: u32 = 0x891b;
    pub const SIOCGIFMETRIC: u32 = 0x891d;
    pub const SIOCGIFMTU: u32 = 0x8921;
    pub const SIOCGIFHWADDR: u32 = 0x8927;
    pub const SIOCGIFINDEX: u32 = 0x8933;
    pub const SIOCGIFTXQLEN: u32 = 0x8942;
    pub const SIOCGIFMAP: u32 = 0x8970;

    /// Those that ask about one interface.
    pub const QUESTIONS: [u32; 12] = [
        SIOCGIFNAME,
        SIOCGIFFLAGS,
        SIOCGIFADDR,
        SIOCGIFDSTADDR,
        SIOCGIFBRDADDR,
        SIOCGIFNETMASK,
        SIOCGIFMETRIC,
        SIOCGIFMTU,
        SIOCGIFHWADDR,
        SIOCGIFINDEX,
        SIOCGIFTXQLEN,
        SIOCGIFMAP,
    ];
    /// `SIOCADDRT`, `SIOCDELRT`, `SIOCDIFADDR`, and those that set what the questions ask.
    pub const CHANGES: [u32; 14] = [
        0x890b, 0x890c, 0x8914, 0x8916, 0x8918, 0x891a, 0x891c, 0x891e, 0x8922, 0x8923, 0x8924,
        0x8936, 0x8943, 0x8971,
    ];
}
