//! `/proc/net`: interfaces, routes, and the sockets over IP.

use core::net::{IpAddr, SocketAddr};

use fs::Caller;
use linux_abi::Result;
use linux_abi::net::{AF_INET, AF_INET6, IPPROTO_TCP, IPPROTO_UDP};
use net::{Interface, Route};

use crate::synthetic::{Entry, Subject, Text};

const TCP: u32 = IPPROTO_TCP as u32;
const UDP: u32 = IPPROTO_UDP as u32;
/// `RTF_UP` and `RTF_GATEWAY`.
const UP: u32 = 1;
const GATEWAY: u32 = 2;

pub(super) const ALL: &[Entry] = &[
    Entry::file("dev", devices),
    Entry::file("if_inet6", addresses),
    Entry::file("ipv6_route", routes6),
    Entry::file("route", routes),
    Entry::file("tcp", |_, caller, out| sockets(caller, AF_INET, TCP, out)),
    Entry::file("tcp6", |_, caller, out| sockets(caller, AF_INET6, TCP, out)),
    Entry::file("udp", |_, caller, out| sockets(caller, AF_INET, UDP, out)),
    Entry::file("udp6", |_, caller, out| sockets(caller, AF_INET6, UDP, out)),
];

fn devices(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(out, "Inter-|   Receive{:48}|  Transmit", "")?;
    writeln!(
        out,
        " face |bytes    packets errs drop fifo frame compressed multicast\
         |bytes    packets errs drop fifo colls carrier compressed"
    )?;
    Interface::all().try_for_each(|interface| {
        write!(out, "{:>6}:", interface.name())?;
        for (frames, bytes) in interface.traffic() {
            write!(
                out,
                "{bytes:8} {frames:7}    0    0    0     0          0         0 "
            )?;
        }
        writeln!(out)
    })
}

fn addresses(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    for interface in Interface::all() {
        let (index, name) = (interface.index(), interface.name());
        for own in interface.addresses() {
            if let IpAddr::V6(ip) = own.addr() {
                let (len, scope) = (own.prefix_len(), 0x10 * u8::from(ip.is_loopback()));
                writeln!(
                    out,
                    "{:032x} {index:02x} {len:02x} {scope:02x} 80 {name:>8}",
                    ip.to_bits()
                )?;
            }
        }
    }
    Ok(())
}

/// Each route with its interface's name and its flags.
fn all_routes() -> impl Iterator<Item = (&'static str, u32, Route)> {
    Interface::all().flat_map(|interface| {
        let routes = interface.routes().into_iter();
        routes.map(move |it| (interface.name(), it.via.map_or(UP, |_| UP | GATEWAY), it))
    })
}

fn routes(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    writeln!(
        out,
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"
    )?;
    for (name, flags, route) in all_routes().filter(|it| it.2.source.is_ipv4()) {
        let via = route.via.unwrap_or([0; 4].into());
        let [to, via, mask] = [route.to.addr(), via, route.to.netmask()].map(Words);
        writeln!(
            out,
            "{name}\t{to}\t{via}\t{flags:04X}\t0\t0\t0\t{mask}\t0\t0\t0"
        )?;
    }
    Ok(())
}

fn routes6(_: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let bits = |address| match address {
        Some(IpAddr::V6(address)) => address.to_bits(),
        _ => 0,
    };
    for (name, flags, route) in all_routes().filter(|it| it.2.source.is_ipv6()) {
        let (to, len, via) = (
            bits(Some(route.to.addr())),
            route.to.prefix_len(),
            bits(route.via),
        );
        write!(out, "{to:032x} {len:02x} {:032x} 00 {via:032x} ", 0)?;
        writeln!(out, "00000400 00000001 00000000 {flags:08x} {name:>8}")?;
    }
    Ok(())
}

/// An address as Linux prints it here: in words of the machine's own order.
struct Words(IpAddr);

impl core::fmt::Display for Words {
    fn fmt(&self, out: &mut core::fmt::Formatter) -> core::fmt::Result {
        let mut show = |bytes: &[u8]| {
            let mut words = bytes.as_chunks().0.iter();
            words.try_for_each(|&word| write!(out, "{:08X}", u32::from_ne_bytes(word)))
        };
        match self.0 {
            IpAddr::V4(address) => show(&address.octets()),
            IpAddr::V6(address) => show(&address.octets()),
        }
    }
}

fn sockets(caller: &dyn fs::Caller, family: u32, protocol: u32, out: &mut Text) -> Result<()> {
    let remote = if family == AF_INET {
        "rem_address"
    } else {
        "remote_address"
    };
    writeln!(
        out,
        "  sl  local_address {remote}   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode"
    )?;
    let all =
        net::census().filter(|it| (it.identity.family, it.identity.protocol) == (family, protocol));
    for (index, socket) in all.enumerate() {
        write!(out, "{index:4}:")?;
        let mut end = |end: SocketAddr| write!(out, " {}:{:04X}", Words(end.ip()), end.port());
        end(socket.local).and_then(|()| end(socket.peer))?;
        write!(
            out,
            " {:02X} {:08X}:{:08X}",
            socket.phase as u8, socket.unsent, socket.unread
        )?;
        write!(
            out,
            " 00:00000000 00000000 {:5}        0 {}",
            caller
                .credentials()
                .users
                .show(fs::IdKind::User, socket.user),
            socket.inode
        )?;
        writeln!(
            out,
            " 1 0000000000000000 {}",
            if protocol == TCP { "0 0 0 0 -1" } else { "0" }
        )?;
    }
    Ok(())
}
