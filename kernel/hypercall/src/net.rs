//! The network device: virtio-net, with no offload.
//!
//! A request is one buffer, which holds a `virtio_net_hdr` of zeros and an Ethernet frame. Both
//! queues share the doorbell of [`Stream::Transmit`](crate::device::Stream::Transmit). The monitor
//! returns transmitted buffers in order, and received ones in any order.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU32;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The length of `virtio_net_hdr`.
pub const HEADER: usize = 12;
/// The length of an Ethernet header.
pub const ETHERNET_HEADER: usize = 14;
/// The longest IP packet that any link carries.
pub const MAX_MTU: u16 = u16::MAX;
/// The hardware address of the monitor's end of a [relayed](Network::is_relayed) link.
pub const RELAY_MAC: [u8; 6] = [0x02, 0x70, 0x63, 0, 0, 1];

/// A cell's one interface besides loopback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    /// Its hardware address.
    pub mac: [u8; 6],
    /// The longest IP packet.
    pub mtu: u16,
    /// Its addresses, each with the length of its network's prefix.
    pub addresses: Vec<IpNet>,
    /// The default routes: at most one for each version of IP.
    pub gateways: Vec<IpAddr>,
    /// The link ends in the monitor. It then loses and reorders nothing, has no checksums and no
    /// neighbour discovery, and the kernel must drop no TCP data that is within its window.
    pub is_relayed: bool,
    /// What to look for on the link when nothing in the cell has that loopback address and port.
    pub host_services: Vec<Services>,
    /// The addresses are those of the monitor's own network namespace, which others may share. So
    /// whatever port the cell doesn't have is looked for on the link, and it has a [`Door`] for each
    /// that it binds. It is relayed, and may have no address.
    pub is_mirror: bool,
    /// What it can reach besides its own networks, even with no default route.
    pub routes: Vec<IpNet>,
}

/// The type of the frames about doors: one of IEEE's for local use.
pub const DOOR_FRAMES: u16 = 0x88b5;

/// What the kernel asks about a port of the monitor's that leads to the cell, under a number of its own
/// choosing. The monitor answers all but `Close` with that number, and an errno or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Door {
    /// Take the port.
    Open {
        /// Where.
        address: SocketAddr,
        /// Or else it is TCP's.
        is_udp: bool,
        /// IPv6's wildcard stands for IPv4's too.
        is_dual: bool,
        /// `SO_REUSEADDR`.
        reuses_address: bool,
        /// `SO_REUSEPORT`.
        reuses_port: bool,
    },
    /// Take connections there.
    Listen,
    /// Give it up.
    Close,
}

/// What a frame about a door carries: its number, and a [`Door`] or an errno.
pub fn encode_door(number: u64, message: impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&(number, message)).expect("a vector has room")
}

/// Reverses [`encode_door`].
pub fn decode_door<T: DeserializeOwned>(bytes: &[u8]) -> Option<(u64, T)> {
    postcard::from_bytes(bytes).ok()
}

/// Some ports at some addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Services {
    /// The addresses.
    pub addresses: IpNet,
    /// The ports.
    pub ports: RangeInclusive<u16>,
}

impl Services {
    /// Whether it is one of them.
    pub fn contains(&self, service: SocketAddr) -> bool {
        self.addresses.contains(&service.ip()) && self.ports.contains(&service.port())
    }
}

/// How each side asks to be told of free buffers. One side sets a word to 1, and then looks at the
/// queue again. The other clears it, and rings.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct NetState {
    /// The kernel has something to transmit, and no room for it.
    pub wants_room: AtomicU32,
    /// The monitor has something for the kernel, and no buffer for it.
    pub wants_buffers: AtomicU32,
}
