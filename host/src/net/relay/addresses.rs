//! The addresses on a relayed link, and what they stand for on the host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hypercall::net::{MAX_MTU, Network, Services};
use ipnet::IpNet;

pub const CELL_MAC: [u8; 6] = [0x02, 0x70, 0x63, 0, 0, 2];

const fn own(last: u8) -> [IpAddr; 2] {
    let v6 = Ipv6Addr::new(0xfd70, 0x6365, 0x6c6c, 0, 0, 0, 0, last as u16);
    [IpAddr::V4(Ipv4Addr::new(10, 0, 2, last)), IpAddr::V6(v6)]
}

/// Those of IPv4 and of IPv6.
pub const CELL: [IpAddr; 2] = own(15);
/// They stand for the host's own loopback, but for the name server.
pub const GATEWAYS: [IpAddr; 2] = own(2);
const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
/// The first byte of the reserved addresses that stand for the rest of the host's loopback.
const OTHER_LOOPBACK: u8 = 240;

/// The one of a pair that has the version of `like`.
pub fn alike(pair: [IpAddr; 2], like: IpAddr) -> IpAddr {
    pair[usize::from(like.is_ipv6())]
}

/// The cell's interface.
pub fn interface(host_services: Vec<Services>) -> Network {
    Network {
        mac: CELL_MAC,
        mtu: MAX_MTU,
        addresses: vec![
            IpNet::new_assert(CELL[0], 24),
            IpNet::new_assert(CELL[1], 64),
        ],
        gateways: GATEWAYS.into(),
        is_relayed: true,
        host_services,
        is_mirror: false,
        routes: Vec::new(),
    }
}

/// The address by which the cell knows one of the host's, as its own loopback is another.
pub fn shown_to_cell(address: IpAddr) -> IpAddr {
    match address {
        _ if LOCALHOST.contains(&address) => alike(GATEWAYS, address),
        IpAddr::V4(v4) if let [127, a, b, c] = v4.octets() => [OTHER_LOOPBACK, a, b, c].into(),
        _ => address,
    }
}

/// Reverses [`shown_to_cell`].
pub fn meant_by_cell(address: IpAddr) -> IpAddr {
    match address {
        _ if GATEWAYS.contains(&address) => alike(LOCALHOST, address),
        IpAddr::V4(v4) if let [OTHER_LOOPBACK, a, b, c] = v4.octets() => [127, a, b, c].into(),
        _ => address,
    }
}
