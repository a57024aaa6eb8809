//! The answers about links, addresses and routes.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use ipnet::IpNet;
use linux_abi::netlink::{self as raw, rt_class_t, rt_scope_t, rtattr_type_t};
use linux_abi::{Errno, Result};
use zerocopy::{FromBytes, IntoBytes};

use crate::inet::Family;
use crate::interfaces::{Interface, Path, Route};

const GET_LINK: u32 = raw::RTM_GETLINK as u32;
const GET_ADDRESS: u32 = raw::RTM_GETADDR as u32;
const GET_ROUTE: u32 = raw::RTM_GETROUTE as u32;
/// Types come in fours: new, delete, get and set.
const GET: u32 = 2;
/// The lengths of `struct ifinfomsg` and `struct rtmsg`.
const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
/// `IF_OPER_UNKNOWN` and `IF_OPER_UP`.
const OPERATION: [u8; 2] = [0, 6];
/// How many counters `struct rtnl_link_stats` has.
const COUNTERS: usize = 24;

/// A message's body.
struct Body(Vec<u8>);

impl Body {
    fn with(mut self, kind: u32, data: &[u8]) -> Self {
        self.0
            .extend([4 + data.len() as u16, kind as u16].as_bytes());
        self.0.extend(data);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn with_address(self, kind: u32, address: impl Into<Option<IpAddr>>) -> Self {
        match address.into() {
            Some(IpAddr::V4(address)) => self.with(kind, &address.octets()),
            Some(IpAddr::V6(address)) => self.with(kind, &address.octets()),
            None => self,
        }
    }

    fn with_name(self, kind: u32, name: &str) -> Self {
        self.with(kind, &[name.as_bytes(), &[0]].concat())
    }
}

/// An attribute of a request whose header has this length.
fn attribute(body: &[u8], header: usize, wanted: u32) -> Option<&[u8]> {
    let mut rest = body.get(header..)?;
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(rest).ok()?;
        let data = rest.get(4..len.into())?;
        if u32::from(kind) == wanted {
            return Some(data);
        }
        rest = rest.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

/// The type and the bodies of the replies to a request.
pub(super) fn answer(kind: u32, is_dump: bool, body: &[u8]) -> Result<(u32, Vec<Vec<u8>>)> {
    let wanted = body.first().map_or(0, |&family| u32::from(family));
    let is_wanted = |address: IpAddr| {
        let is_known = [Family::V4, Family::V6]
            .iter()
            .any(|it| it.number() == wanted);
        !is_known || Family::of(address).number() == wanted
    };
    let all = Interface::all();
    let bodies: Vec<Body> = match kind {
        _ if kind % 4 != GET => return Err(Errno::EPERM),
        GET_LINK if is_dump => all.map(link).collect(),
        GET_LINK => vec![link(find_link(body)?)],
        GET_ADDRESS if is_dump => {
            let mut owned: Vec<_> = all
                .flat_map(|it| it.addresses().iter().map(move |own| (it, own)))
                .collect();
            owned.retain(|(_, own)| is_wanted(own.addr()));
            owned.sort_by_key(|(_, own)| own.addr().is_ipv6());
            owned
                .into_iter()
                .map(|(it, own)| address(it, own))
                .collect()
        }
        GET_ROUTE if is_dump => {
            let routes = all.flat_map(|it| it.routes().into_iter().map(move |route| (it, route)));
            let routes = routes.filter(|(_, it)| is_wanted(it.source));
            routes
                .map(|(interface, it)| route(interface, &it))
                .collect()
        }
        GET_ROUTE => vec![find_route(body)?],
        _ => return Err(Errno::EOPNOTSUPP),
    };
    Ok((kind - GET, bodies.into_iter().map(|body| body.0).collect()))
}

fn find_link(request: &[u8]) -> Result<Interface> {
    let ([_, index, ..], _) = <[u32; 4]>::read_from_prefix(request).or(Err(Errno::EINVAL))?;
    match attribute(request, LINK_HEADER, raw::IFLA_IFNAME as u32) {
        _ if index != 0 => Interface::numbered(index),
        name => Interface::named(name.ok_or(Errno::EINVAL)?),
    }
}

fn find_route(request: &[u8]) -> Result<Body> {
    let to =
        attribute(request, ROUTE_HEADER, rtattr_type_t::RTA_DST as u32).ok_or(Errno::EINVAL)?;
    let to = <[u8; 4]>::try_from(to)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(to).map(IpAddr::from));
    let to = to.or(Err(Errno::EINVAL))?;
    let path = Path::find(to)?;
    let found = Route {
        to: to.into(),
        via: path.hop.filter(|&hop| hop != to),
        source: path.source,
    };
    Ok(route(path.interface(), &found))
}

fn link(interface: Interface) -> Body {
    let is_ethernet = interface != Interface::Loopback;
    let header = [
        u32::from(interface.kind()) << 16,
        interface.index(),
        interface.flags(),
        0,
    ];
    let [(frames_in, bytes_in), (frames_out, bytes_out)] = interface.traffic();
    let mut counters = [0; COUNTERS];
    counters[..4].copy_from_slice(&[frames_in, frames_out, bytes_in, bytes_out]);
    Body(header.as_bytes().into())
        .with_name(raw::IFLA_IFNAME as u32, interface.name())
        .with(raw::IFLA_TXQLEN as u32, Interface::QUEUE_LEN.as_bytes())
        .with(
            raw::IFLA_OPERSTATE as u32,
            &[OPERATION[usize::from(is_ethernet)]],
        )
        .with(raw::IFLA_MTU as u32, interface.mtu().as_bytes())
        .with_name(raw::IFLA_QDISC as u32, "noqueue")
        .with(raw::IFLA_ADDRESS as u32, &interface.mac())
        .with(
            raw::IFLA_BROADCAST as u32,
            &[0xff * u8::from(is_ethernet); 6],
        )
        .with(raw::IFLA_STATS64 as u32, counters.as_bytes())
        .with(
            raw::IFLA_STATS as u32,
            counters.map(|it| it as u32).as_bytes(),
        )
}

fn address(interface: Interface, own: &IpNet) -> Body {
    let (ip, is_loopback) = (own.addr(), interface == Interface::Loopback);
    let scope = match is_loopback {
        true => rt_scope_t::RT_SCOPE_HOST,
        false => rt_scope_t::RT_SCOPE_UNIVERSE,
    };
    let family = Family::of(ip).number() as u8;
    let header = [
        family,
        own.prefix_len(),
        raw::IFA_F_PERMANENT as u8,
        scope as u8,
    ];
    let body = Body([header, interface.index().to_ne_bytes()].concat());
    let body = body.with_address(raw::IFA_ADDRESS as u32, ip);
    if ip.is_ipv6() {
        return body;
    }
    body.with_address(raw::IFA_LOCAL as u32, ip)
        .with_address(
            raw::IFA_BROADCAST as u32,
            (!is_loopback).then(|| own.broadcast()),
        )
        .with_name(raw::IFA_LABEL as u32, interface.name())
}

fn route(interface: Interface, route: &Route) -> Body {
    let (kind, scope) = match route.via {
        _ if interface == Interface::Loopback => (raw::RTN_LOCAL, rt_scope_t::RT_SCOPE_UNIVERSE),
        None if route.source.is_ipv4() => (raw::RTN_UNICAST, rt_scope_t::RT_SCOPE_LINK),
        _ => (raw::RTN_UNICAST, rt_scope_t::RT_SCOPE_UNIVERSE),
    };
    let (family, table) = (
        Family::of(route.source).number(),
        rt_class_t::RT_TABLE_MAIN as u32,
    );
    let origin = route.via.map_or(raw::RTPROT_KERNEL, |_| raw::RTPROT_BOOT);
    let (len, to) = (route.to.prefix_len(), route.to.addr());
    let header = [
        family as u8,
        len,
        0,
        0,
        table as u8,
        origin as u8,
        scope as u8,
        kind as u8,
    ];
    Body([&header[..], &[0; 4]].concat())
        .with(rtattr_type_t::RTA_TABLE as u32, table.as_bytes())
        .with_address(rtattr_type_t::RTA_DST as u32, (len != 0).then_some(to))
        .with_address(rtattr_type_t::RTA_GATEWAY as u32, route.via)
        .with_address(
            rtattr_type_t::RTA_PREFSRC as u32,
            (len != 0).then_some(route.source),
        )
        .with(rtattr_type_t::RTA_OIF as u32, interface.index().as_bytes())
}
