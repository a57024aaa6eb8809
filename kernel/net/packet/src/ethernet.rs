//! Ethernet frames.

use core::net::IpAddr;

pub use smoltcp::wire::{ETHERNET_HEADER_LEN as HEADER, EthernetProtocol as Kind};
use smoltcp::wire::{EthernetAddress, EthernetFrame};

/// A hardware address.
pub type Mac = [u8; 6];

/// The hardware address of every station.
pub const BROADCAST: Mac = [0xff; 6];

/// The kind of frame that carries packets to `address`.
pub fn kind_for(address: IpAddr) -> Kind {
    match address {
        IpAddr::V4(_) => Kind::Ipv4,
        IpAddr::V6(_) => Kind::Ipv6,
    }
}

/// The hardware address of a multicast group.
pub fn of_group(group: IpAddr) -> Mac {
    match group {
        IpAddr::V4(group) => {
            let [_, a, b, c] = group.octets();
            [0x01, 0x00, 0x5e, a & 0x7f, b, c]
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            [0x33, 0x33, a, b, c, d]
        }
    }
}

/// Writes a header at the start of `frame`, and returns the rest.
pub fn emit(frame: &mut [u8], from: Mac, to: Mac, kind: Kind) -> &mut [u8] {
    let mut header = EthernetFrame::new_unchecked(&mut *frame);
    header.set_src_addr(EthernetAddress(from));
    header.set_dst_addr(EthernetAddress(to));
    header.set_ethertype(kind);
    &mut frame[HEADER..]
}

/// A frame's destination, its kind and what it carries.
pub fn parse(frame: &[u8]) -> Option<(Mac, Kind, &[u8])> {
    let frame = EthernetFrame::new_checked(frame).ok()?;
    Some((frame.dst_addr().0, frame.ethertype(), frame.payload()))
}
