//! UDP datagrams.

use core::net::SocketAddr;

pub use smoltcp::wire::UDP_HEADER_LEN as HEADER;
use smoltcp::wire::UdpPacket;

use crate::Header;

impl Header {
    /// The source and the destination, with the ports that start a payload of TCP or UDP.
    pub fn endpoints(&self, payload: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
        let ports = UdpPacket::new_unchecked(payload.get(..4)?);
        let source = SocketAddr::new(self.source, ports.src_port());
        Some((source, SocketAddr::new(self.destination, ports.dst_port())))
    }
}

/// Fills in the header at the start of `datagram`, with no checksum.
pub fn emit(datagram: &mut [u8], source: u16, destination: u16) {
    let len = datagram.len() as u16;
    let mut packet = UdpPacket::new_unchecked(datagram);
    packet.set_src_port(source);
    packet.set_dst_port(destination);
    packet.set_len(len);
    packet.set_checksum(0);
}

/// Gives it its checksum.
pub fn seal(header: &Header, datagram: &mut [u8]) {
    let (source, destination) = (header.source.into(), header.destination.into());
    UdpPacket::new_unchecked(datagram).fill_checksum(&source, &destination);
}

/// What a datagram carries, unless its length or a checksum that is to be checked is wrong.
pub fn data<'a>(header: &Header, datagram: &'a [u8], check: bool) -> Option<&'a [u8]> {
    let packet = UdpPacket::new_checked(datagram).ok()?;
    let is_sound = || packet.verify_checksum(&header.source.into(), &header.destination.into());
    (!check || is_sound()).then(|| packet.payload())
}
