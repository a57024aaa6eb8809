//! Sockets, and the cell's network.
//!
//! Each family implements [`Socket`], and has a line in [`create`]. What all families share is
//! outside them: the open file, the options of `SOL_SOCKET`, waiting with a timeout, and a queue of
//! bytes in frames.
//!
//! Lock order: the names of Unix sockets, or the link's intake; one socket; the files in flight, a
//! table of ports or of connections, or the agenda; the neighbours or the doors; the network device; then `fs`'s
//! locks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod agenda;
mod bytes;
mod call;
mod file;
mod inet;
mod interfaces;
mod ioctl;
mod link;
mod message;
mod netlink;
mod options;
mod socket;
mod unix;

use alloc::sync::Arc;

pub use call::Call;
pub use file::SocketFile;
use fs::Caller;
use hypercall::net::Network;
pub use inet::EPHEMERAL_PORTS;
use inet::Family;
pub use inet::census::{Phase, Summary, census};
pub use inet::tcp::deliver_unsent;
pub use interfaces::{Interface, Route};
pub use link::attach;
use linux_abi::net::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX};
use linux_abi::{Errno, Result};
pub use message::{Address, Control, Envelope, Received};
pub use socket::{Identity, Shutdown, Socket};

/// `socket`.
pub fn create(caller: &dyn Caller, wanted: Identity) -> Result<Arc<dyn Socket>> {
    match wanted.family {
        AF_UNIX => unix::create(wanted),
        AF_INET => inet::create(caller, Family::V4, wanted),
        AF_INET6 => inet::create(caller, Family::V6, wanted),
        AF_NETLINK => netlink::create(wanted),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

/// `socketpair`.
pub fn create_pair(caller: &dyn Caller, wanted: Identity) -> Result<[Arc<dyn Socket>; 2]> {
    match wanted.family {
        AF_UNIX => unix::create_pair(caller, wanted),
        _ => create(caller, wanted).and(Err(Errno::EOPNOTSUPP)),
    }
}

/// In a new copy: resets the connections over the link, and takes up the new monitor's.
pub fn restart(network: Network) -> Result<()> {
    let Some(link) = link::get() else {
        return attach(network);
    };
    interfaces::offer(network.host_services);
    link.restart()?;
    inet::tcp::reset_wires();
    Ok(())
}

/// For the service task: takes what has arrived, does what is due, and says when to look again.
pub fn serve() -> Option<u64> {
    let deadlines = [
        link::get().and_then(link::Link::serve),
        agenda::ring_alarms(),
    ];
    link::notify();
    deadlines.into_iter().flatten().min()
}
