//! What ICMP's messages bring about: replies to echoes, and errors for the sockets concerned.

use core::net::SocketAddr;

use linux_abi::Errno;
use packet::icmp::{self, Message, Problem};
use packet::{Header, Protocol};

use super::{datagram, tcp};
use crate::interfaces::{self, Path};
use crate::link;

/// An error, as a socket hears of it.
pub(super) struct Trouble<'a> {
    pub errno: Errno,
    /// It is no use trying again.
    pub is_hard: bool,
    /// The monitor has refused the destination.
    pub is_refusal: bool,
    /// The error's own header and message.
    pub header: &'a Header,
    pub message: &'a [u8],
    /// The ends of the packet that it concerns, and the start of that packet's payload.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub quoted: &'a [u8],
}

/// Takes a message from the link or from the cell itself.
pub(super) fn arrive(header: &Header, message: &[u8], is_relayed: bool) -> Option<()> {
    (header.checksum(message) == 0).then_some(())?;
    let parsed = Message::parse(header, message)?;
    datagram::show_to_raw_sockets(header, message);
    match parsed {
        Message::Request(_) if interfaces::is_local(header.destination) => {
            let (header, reply) = icmp::reply(header, message);
            send(&header, &reply)
        }
        Message::Reply(id) => datagram::take_echo(header, id, message),
        Message::Error(problem, quoted) => {
            let (mut local, mut peer) = quoted.header.endpoints(quoted.payload)?;
            let protocol = quoted.header.protocol;
            if let Some(Message::Request(id)) = Message::parse(&quoted.header, quoted.payload)
                && protocol == header.protocol
            {
                local.set_port(id);
                peer.set_port(0);
            }
            let is_refusal = is_relayed && problem == Problem::Prohibited;
            let trouble = Trouble {
                errno: errno_for(problem, is_relayed || local.is_ipv6()),
                is_hard: matches!(problem, Problem::Port | Problem::Prohibited) || is_relayed,
                is_refusal,
                header,
                message,
                local,
                peer,
                quoted: quoted.payload,
            };
            match protocol {
                Protocol::Tcp if problem == Problem::TooLong => None,
                Protocol::Tcp => tcp::take_trouble(&trouble),
                _ => datagram::take_trouble(protocol, &trouble),
            }
        }
        _ => None,
    }
}

/// Linux has `EACCES` for a prohibition only in IPv6. The monitor's are that in IPv4 too, so that
/// none looks like an outage.
fn errno_for(problem: Problem, names_prohibitions: bool) -> Errno {
    match problem {
        Problem::Network => Errno::ENETUNREACH,
        Problem::Port => Errno::ECONNREFUSED,
        Problem::TooLong => Errno::EMSGSIZE,
        Problem::Prohibited if names_prohibitions => Errno::EACCES,
        Problem::Prohibited | Problem::Host | Problem::Expired => Errno::EHOSTUNREACH,
    }
}

/// Sends a reply or an error, if that can be done at once. Neither gets an answer.
pub(super) fn send(header: &Header, message: &[u8]) -> Option<()> {
    match Path::find(header.destination).ok()?.hop {
        None => arrive(header, message, false),
        Some(hop) => link::get()?.send(hop, header, message).ok(),
    }
}
