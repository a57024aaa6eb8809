//! ICMP's echoes and errors, for both versions of IP.

use alloc::vec::Vec;
use core::net::IpAddr;

use crate::{Header, Packet, Protocol};

/// The length of a message's header.
pub const HEADER: usize = 8;
/// How much of a payload an error quotes.
const QUOTED: usize = 512;

/// The protocol that goes with an address.
pub fn protocol_for(address: IpAddr) -> Protocol {
    match address {
        IpAddr::V4(_) => Protocol::Icmp,
        IpAddr::V6(_) => Protocol::Icmpv6,
    }
}

/// Why a packet didn't arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// No route leads to its network.
    Network,
    /// Its host doesn't answer.
    Host,
    /// Nothing has its port.
    Port,
    /// A policy forbids it.
    Prohibited,
    /// It was too long for a link.
    TooLong,
    /// It ran out of hops.
    Expired,
}

/// The type and code of each problem, in IPv4 and in IPv6.
const PROBLEMS: [(Problem, [[u8; 2]; 2]); 6] = [
    (Problem::Network, [[3, 0], [1, 0]]),
    (Problem::Host, [[3, 1], [1, 3]]),
    (Problem::Port, [[3, 3], [1, 4]]),
    (Problem::Prohibited, [[3, 13], [1, 1]]),
    (Problem::TooLong, [[3, 4], [2, 0]]),
    (Problem::Expired, [[11, 0], [3, 0]]),
];
const REQUEST: [u8; 2] = [8, 128];
const REPLY: [u8; 2] = [0, 129];

/// What a message is.
#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    /// An echo request with this identifier.
    Request(u16),
    /// An echo reply with this identifier.
    Reply(u16),
    /// An error, and the start of the packet that it concerns.
    Error(Problem, Packet<'a>),
    /// Anything else.
    Other,
}

fn version(header: &Header) -> usize {
    header.destination.is_ipv6().into()
}

impl<'a> Message<'a> {
    /// Parses the payload of a packet of ICMP.
    pub fn parse(header: &Header, message: &'a [u8]) -> Option<Self> {
        let (&[kind, code, _, _, high, low, _, _], rest) = message.split_first_chunk()?;
        let (id, version) = (u16::from_be_bytes([high, low]), version(header));
        let known = |matches: &dyn Fn([u8; 2]) -> bool| {
            let mut problems = PROBLEMS.iter().filter(|it| matches(it.1[version]));
            problems.next().map(|it| it.0)
        };
        let problem = known(&|it| it == [kind, code]).or_else(|| known(&|it| it[0] == kind));
        Some(match problem {
            _ if [kind, code] == [REQUEST[version], 0] => Self::Request(id),
            _ if [kind, code] == [REPLY[version], 0] => Self::Reply(id),
            Some(problem) => {
                let is_alike = |it: &Packet| self::version(&it.header) == version;
                Self::Error(problem, Packet::parse(rest).filter(is_alike)?)
            }
            None => Self::Other,
        })
    }
}

/// Sets an echo's identifier. It then needs to be [sealed](seal).
pub fn set_id(message: &mut [u8], id: u16) {
    message[4..6].copy_from_slice(&id.to_be_bytes());
}

/// Gives a message its checksum.
pub fn seal(header: &Header, message: &mut [u8]) {
    message[2..4].fill(0);
    let checksum = header.checksum(message);
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
}

/// The reply to an echo request.
pub fn reply(request: &Header, message: &[u8]) -> (Header, Vec<u8>) {
    let header = Header::new(request.destination, request.source, request.protocol);
    let mut message = message.to_vec();
    message[0] = REPLY[version(request)];
    seal(&header, &mut message);
    (header, message)
}

/// The error by which `reporter` tells a packet's sender of a problem.
pub fn error(reporter: IpAddr, problem: Problem, of: &Header, payload: &[u8]) -> (Header, Vec<u8>) {
    let header = Header::new(reporter, of.source, protocol_for(reporter));
    let quoted = &payload[..payload.len().min(QUOTED)];
    let mut message = alloc::vec![0; HEADER + of.size(false) + quoted.len()];
    let (_, codes) = PROBLEMS[problem as usize];
    message[..2].copy_from_slice(&codes[version(of)]);
    let rest = of.emit(&mut message[HEADER..], payload.len(), None);
    rest.copy_from_slice(quoted);
    seal(&header, &mut message);
    (header, message)
}
