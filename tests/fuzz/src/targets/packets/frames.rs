//! Making the cell's frames.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hypercall::net::{DOOR_FRAMES, Door, MAX_MTU, RELAY_MAC, encode_door};
use packet::ethernet::{self, Kind};
use packet::{Fragment, Header, Protocol, icmp, udp};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpRepr};

use super::world::{CANARY, CELL, DOOR, GATEWAYS, LOCALHOST, SERVICE, pattern};
use crate::Input;
use crate::jail::OWN_ADDRESS;

/// The cell's end, and the other.
pub type Ends = (SocketAddr, SocketAddr);

const QUERY: &[u8] = b"id\x01\0\0\x01\0\0\0\0\0\0\x04host\x08paracell\x08internal\0\0\x01\0\x01";

fn address(input: &mut Input) -> IpAddr {
    let others: [IpAddr; 10] = [
        OWN_ADDRESS.into(),
        [240, 0, 0, 1].into(),
        [240, 0, 0, 2].into(),
        [198, 51, 100, 1].into(),
        [10, 9, 8, 7].into(),
        [224, 0, 0, 1].into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::UNSPECIFIED.into(),
        Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        [0x2001, 0xdb8, 0, 0, 0, 0, 0, 1].into(),
    ];
    match input.below(16) {
        0..=4 => input.pick(&GATEWAYS),
        5..=9 => input.pick(&LOCALHOST),
        10..=13 => input.pick(&others),
        14 => input.any::<[u8; 4]>().into(),
        _ => input.any::<[u8; 16]>().into(),
    }
}

pub fn ends(input: &mut Input) -> Ends {
    let (to, port) = (
        address(input),
        input.pick(&[SERVICE, SERVICE, SERVICE, CANARY, 53, DOOR]),
    );
    let sources = if input.one_in(8) { LOCALHOST } else { CELL };
    let from = (
        sources[usize::from(to.is_ipv6())],
        input.pick(&[4000, 4001, 80, DOOR]),
    );
    (from.into(), (to, input.mostly(port, 32)).into())
}

fn frame(kind: Kind, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![0; ethernet::HEADER + payload.len()];
    ethernet::emit(&mut frame, [2, 0, 0, 0, 0, 2], RELAY_MAC, kind).copy_from_slice(payload);
    frame
}

fn packet(header: &Header, payload: &[u8], part: Option<Fragment>) -> Vec<u8> {
    let mut bytes = vec![0; header.size(part.is_some()) + payload.len()];
    header
        .emit(&mut bytes, payload.len(), part)
        .copy_from_slice(payload);
    frame(ethernet::kind_for(header.source), &bytes)
}

pub fn segment((from, to): Ends, segment: &TcpRepr) -> Vec<u8> {
    let mut bytes = vec![0; segment.buffer_len()];
    let (addresses, unsummed) = (
        [from.ip().into(), to.ip().into()],
        ChecksumCapabilities::ignored(),
    );
    segment.emit(
        &mut TcpPacket::new_unchecked(&mut bytes),
        &addresses[0],
        &addresses[1],
        &unsummed,
    );
    packet(
        &Header::new(from.ip(), to.ip(), Protocol::Tcp),
        &bytes,
        None,
    )
}

/// A datagram or a ping, perhaps in fragments that are out of order, missing, repeated or misplaced.
pub fn datagram((from, to): Ends, input: &mut Input) -> Vec<Vec<u8>> {
    let data = match to.port() {
        53 => QUERY,
        _ => pattern(0, input.pick(&[8, 0, 3000, 65_507])),
    };
    let (mut header, mut bytes) = (
        Header::new(from.ip(), to.ip(), Protocol::Udp),
        [&[0; 8], data].concat(),
    );
    if input.one_in(4) {
        header.protocol = icmp::protocol_for(to.ip());
        bytes[0] = if to.is_ipv4() { 8 } else { 128 };
        icmp::seal(&header, &mut bytes);
    } else {
        udp::emit(&mut bytes, from.port(), to.port());
    }
    let mtu = if input.one_in(2) {
        64 + bytes.len() / 3
    } else {
        MAX_MTU.into()
    };
    let mut parts = Vec::from_iter(header.cut(&bytes, mtu, input.below(4) as u32));
    let index = input.below(parts.len());
    match (input.below(8), &mut parts[index].0) {
        (4, _) => parts.reverse(),
        (5, _) => drop(parts.remove(index)),
        (6, _) => parts.push(parts[index]),
        (7, Some(part)) => (part.offset, part.more) = (8 * input.below(8192), input.any()),
        _ => {}
    }
    Vec::from_iter(
        parts
            .into_iter()
            .map(|(part, bytes)| packet(&header, bytes, part)),
    )
}

/// A request for a door, and perhaps one to listen there; or one to close it.
pub fn door(input: &mut Input) -> Vec<Vec<u8>> {
    let likely = [
        LOCALHOST[0],
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    let ip = if input.one_in(4) {
        address(input)
    } else {
        input.pick(&likely)
    };
    let open = Door::Open {
        address: (ip, input.pick(&[DOOR, DOOR, DOOR, 4000, 80, 0])).into(),
        is_udp: input.any(),
        is_dual: input.any(),
        reuses_address: true,
        reuses_port: input.any(),
    };
    let all: [&[_]; 4] = [
        &[open, Door::Listen],
        &[open],
        &[Door::Listen],
        &[Door::Close],
    ];
    let number = input.below(3) as u64;
    let framed = |it| frame(Kind::Unknown(DOOR_FRAMES), &encode_door(number, it));
    input.pick(&all).iter().map(framed).collect()
}

/// Damages a frame's headers, but for the checksum that would only have it dropped.
pub fn forge(frame: &mut Vec<u8>, input: &mut Input) {
    let rest = frame.split_off(frame.len().min(100));
    input.damage(frame, 1);
    frame.extend(input.pick(&[&rest[..], &[]]));
    if let Some(bytes @ [0x45..=0x4f, ..]) = frame.get_mut(ethernet::HEADER..)
        && bytes.len() >= 4 * usize::from(bytes[0] & 15)
    {
        Ipv4Packet::new_unchecked(bytes).fill_checksum();
    }
}
