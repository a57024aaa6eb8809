//! IP packets, seen the same way for both versions, over `smoltcp`'s wire formats.
//!
//! The guest kernel and the monitor both use it. A packet may be cut short when it is parsed: an
//! ICMP error quotes only the start of one, and the monitor copies only the headers of a segment.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod ethernet;
mod fragments;
pub mod icmp;
mod ip;
#[cfg(test)]
mod tests;
pub mod udp;

pub use fragments::Reassembly;
pub use ip::{Fragment, Header, Packet};
pub use smoltcp::wire::IpProtocol as Protocol;
