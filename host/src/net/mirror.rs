//! The monitor's own network namespace, described for a cell that is to have its addresses.

use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use hypercall::net::Network;
use if_addrs::IfAddr;
use ipnet::IpNet;
use rustix::net::SocketType;

use crate::error::checked;

/// A line of the main routing table.
#[derive(Debug, PartialEq, Eq)]
struct Route {
    to: IpNet,
    via: IpAddr,
    device: String,
}

/// Reads `/proc/net/route` and `/proc/net/ipv6_route`, which differ in their columns.
fn parse_route(line: &str) -> Option<Route> {
    const REJECT: u32 = 0x200;
    let word = |text| u32::from_str_radix(text, 16).ok();
    let v4 = |text| word(text).map(|it| IpAddr::from(Ipv4Addr::from(it.to_le_bytes())));
    let v6 = |text| {
        u128::from_str_radix(text, 16)
            .ok()
            .map(|it| IpAddr::from(Ipv6Addr::from(it)))
    };
    let (to, via, flags, device) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [device, to, via, flags, _, _, _, mask, _, _, _] => (
            IpNet::with_netmask(v4(to)?, v4(mask)?).ok()?,
            v4(via)?,
            flags,
            device,
        ),
        [to, len, _, _, via, _, _, _, flags, device] => (
            IpNet::new(v6(to)?, word(len)? as u8).ok()?,
            v6(via)?,
            flags,
            device,
        ),
        _ => return None,
    };
    let device = device.into();
    (word(flags)? & REJECT == 0).then_some(Route { to, via, device })
}

/// All its interfaces as one, which has first the addresses of that with the default route.
pub fn interface() -> io::Result<Network> {
    let read =
        |name| fs::read_to_string(format!("/proc/thread-self/net/{name}")).unwrap_or_default();
    let tables = read("route") + &read("ipv6_route");
    let (defaults, others): (Vec<_>, Vec<_>) = (tables.lines().filter_map(parse_route))
        .partition(|it| it.to.prefix_len() == 0 && !it.via.is_unspecified());
    let mut all = if_addrs::get_if_addrs()?;
    all.retain(|it| !(it.ip().is_loopback() || it.ip().is_ipv6() && it.is_link_local()));
    all.sort_by_key(|it| defaults.iter().all(|route| route.device != it.name));
    let addresses = all.iter().map(|it| match &it.addr {
        IfAddr::V4(it) => IpNet::new_assert(it.ip.into(), it.prefixlen),
        IfAddr::V6(it) => IpNet::new_assert(it.ip.into(), it.prefixlen),
    });
    let mut network = super::relay::interface(Vec::new());
    network.is_mirror = true;
    network.mac = all
        .first()
        .and_then(|it| hardware_address(&it.name))
        .unwrap_or(network.mac);
    network.addresses = addresses.collect();
    network.gateways = defaults.iter().map(|it| it.via).collect();
    network.gateways.dedup_by_key(|it| it.is_ipv4());
    network.routes = others.iter().map(|it| it.to).collect();
    Ok(network)
}

/// The lowest port that takes no capability.
pub fn lowest_free_port() -> u16 {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_unprivileged_port_start");
    text.ok()
        .and_then(|it| it.trim().parse().ok())
        .unwrap_or(1024)
}

fn hardware_address(device: &str) -> Option<[u8; 6]> {
    let request = ask_about(device, libc::SIOCGIFHWADDR, 0).ok()?;
    // SAFETY: that is the member which the request has filled in.
    let bytes = unsafe { request.ifr_ifru.ifru_hwaddr.sa_data };
    Some(bytes.first_chunk::<6>()?.map(|it| it as u8))
}

/// A new namespace's loopback is down.
pub fn raise_loopback() -> io::Result<()> {
    ask_about("lo", libc::SIOCSIFFLAGS, libc::IFF_UP as i16).map(drop)
}

fn ask_about(device: &str, what: libc::c_ulong, flags: i16) -> io::Result<libc::ifreq> {
    let socket = super::socket(Ipv4Addr::LOCALHOST.into(), SocketType::DGRAM, None)?;
    // SAFETY: zeros are a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_ifru.ifru_flags = flags;
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(device.bytes())
    {
        *slot = byte as libc::c_char;
    }
    // SAFETY: both of the callers' requests take an `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), what as _, &raw mut request) })?;
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tables_are_read() {
        let shown =
            |line| parse_route(line).map(|it| format!("{} {} {}", it.to, it.via, it.device));
        let (none, gateway) = ("0".repeat(32), format!("fe80{:028x}", 1));
        let v6 = |flags| {
            format!("{none} 00 {none} 00 {gateway} 00000400 00000001 00000000 {flags} eth1")
        };
        let lines = [v6("00000003"), v6("00200200")];
        assert_eq!(
            shown("eth0\t0000580A\t0100580A\t0003\t0\t0\t0\t0000FFFF\t0\t0\t0").unwrap(),
            "10.88.0.0/16 10.88.0.1 eth0"
        );
        assert_eq!(shown(&lines[0]).unwrap(), "::/0 fe80::1 eth1");
        assert_eq!(shown(&lines[1]), None);
        assert_eq!(
            shown("Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT"),
            None
        );
    }
}
