//! Published ports: reading `-p`, and taking the host's ports before the cell starts.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::str::FromStr;

use rustix::net::{SocketType, bind, getsockname, listen, sockopt};
use serde::{Deserialize, Serialize};

use super::rule::parse_ports;
use crate::error::{Context, Error, Result};

/// How many ports a cell may publish.
const MOST: usize = 1024;
pub const BACKLOG: i32 = 4096;

/// Ports of the host that lead to the cell: `[ADDR:]HOST:GUEST[/udp]`. Both may be ranges, and
/// `HOST` may be 0 for any that is free.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publish {
    address: IpAddr,
    host: RangeInclusive<u16>,
    guest: RangeInclusive<u16>,
    is_udp: bool,
}

/// One of those ports, taken.
pub struct Door {
    pub socket: OwnedFd,
    pub guest_port: u16,
    pub is_udp: bool,
    /// Where it is, if the host chose the port.
    pub chosen: Option<SocketAddr>,
}

impl Door {
    /// What to tell the user, who otherwise couldn't find it.
    pub fn notice(&self) -> Option<String> {
        let (port, at) = (self.guest_port, self.chosen?);
        let protocol = if self.is_udp { "/udp" } else { "" };
        Some(format!("published port {port}{protocol} at {at}"))
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, protocol) = text.trim().split_once('/').unwrap_or((text.trim(), "tcp"));
        let is_udp = match &*protocol.to_ascii_lowercase() {
            "tcp" => false,
            "udp" => true,
            _ => return Err("the protocol is tcp or udp".into()),
        };
        let (rest, guest) = text.rsplit_once(':').unwrap_or((text, text));
        let (address, host) = rest.rsplit_once(':').unwrap_or(("", rest));
        if address.is_empty() && (host.contains(['.', '[']) || host == "localhost") {
            return Err("after an address come both ports: ADDR:HOST:GUEST".into());
        }
        let address = match address.trim_start_matches('[').trim_end_matches(']') {
            "" | "localhost" => Ipv4Addr::LOCALHOST.into(),
            other => other.parse().or(Err(
                "expected [ADDR:]HOST:GUEST[/udp], where ADDR is an IP address",
            ))?,
        };
        let host = parse_ports(if host.is_empty() { "0" } else { host }, 0)?;
        let guest = parse_ports(guest, 1)?;
        if host.len() != guest.len() {
            return Err("the two ranges of ports differ in length".into());
        }
        Ok(Self {
            address,
            host,
            guest,
            is_udp,
        })
    }
}

/// Takes all the ports.
pub fn open(all: &[Publish]) -> Result<Vec<Door>> {
    if all.iter().map(|it| it.guest.len()).sum::<usize>() > MOST {
        return Err(Error::Config(format!(
            "a cell can publish at most {MOST} ports"
        )));
    }
    let mut doors = Vec::new();
    for publish in all {
        for (port, guest_port) in publish.host.clone().zip(publish.guest.clone()) {
            let (address, is_udp) = (
                SocketAddr::new(publish.address.to_canonical(), port),
                publish.is_udp,
            );
            let protocol = if is_udp { "/udp" } else { "" };
            let socket =
                take(address, is_udp).context(format_args!("publish {address}{protocol}"))?;
            let chosen = (port == 0).then(|| getsockname(&socket).ok()?.try_into().ok());
            doors.push(Door {
                socket,
                guest_port,
                is_udp,
                chosen: chosen.flatten(),
            });
        }
    }
    Ok(doors)
}

fn take(address: SocketAddr, is_udp: bool) -> rustix::io::Result<OwnedFd> {
    let kind = if is_udp {
        SocketType::DGRAM
    } else {
        SocketType::STREAM
    };
    let socket = super::socket(address.ip(), kind, None)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    // For UDP it would let another program share the port.
    sockopt::set_socket_reuseaddr(&socket, !is_udp)?;
    bind(&socket, &address)?;
    if !is_udp {
        super::relay::tune(&socket)?;
        listen(&socket, BACKLOG)?;
    }
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_docker_does() {
        for (text, address, host, guest, is_udp) in [
            ("8080:80", "127.0.0.1", 8080..=8080, 80..=80, false),
            ("8080", "127.0.0.1", 8080..=8080, 8080..=8080, false),
            ("0.0.0.0:53:5353/UDP", "0.0.0.0", 53..=53, 5353..=5353, true),
            ("[::1]:1-3:7-9/tcp", "::1", 1..=3, 7..=9, false),
            ("localhost::80", "127.0.0.1", 0..=0, 80..=80, false),
        ] {
            let address = address.parse().unwrap();
            assert_eq!(
                text.parse(),
                Ok(Publish {
                    address,
                    host,
                    guest,
                    is_udp
                })
            );
        }
    }

    #[test]
    fn a_malformed_one_says_what_is_wrong() {
        for (text, why) in [
            ("", "from 1 to"),
            ("80:0", "from 1 to"),
            ("70000:80", "from 0 to"),
            ("127.0.0.1:80", "both ports"),
            ("host:80:80", "IP address"),
            ("1-2:3", "differ"),
            ("80:80/sctp", "tcp or udp"),
        ] {
            let error = text.parse::<Publish>().unwrap_err();
            assert!(error.contains(why), "{text}: {error}");
        }
    }
}
