//! The cell's interfaces and routes. They are fixed when its first process starts.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::net::{Network, Services};
use ipnet::IpNet;
use linux_abi::net::net_device_flags as flag;
use linux_abi::{Errno, Result};
use packet::ethernet::Mac;
use platform::{Lock, Once};

static NETWORK: Once<Network> = Once::new();
static HOST_SERVICES: Lock<Vec<Services>> = Lock::new(Vec::new());

static LOOPBACK: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::LOCALHOST), 8),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
];

/// The frames that have crossed the link in one direction.
pub(crate) struct Traffic {
    frames: AtomicU64,
    bytes: AtomicU64,
}

pub(crate) static RECEIVED: Traffic = Traffic::new();
pub(crate) static TRANSMITTED: Traffic = Traffic::new();

impl Traffic {
    const fn new() -> Self {
        Self {
            frames: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    pub(crate) fn count(&self, len: usize) {
        self.frames.fetch_add(1, Relaxed);
        self.bytes.fetch_add(len as u64, Relaxed);
    }
}

/// An interface.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    /// `lo`.
    Loopback,
    /// `eth0`.
    Ethernet(&'static Network),
}

/// A line of the routing table.
pub struct Route {
    /// Where it leads.
    pub to: IpNet,
    /// The next hop, unless that is the destination.
    pub via: Option<IpAddr>,
    /// The address that it gives as the source.
    pub source: IpAddr,
}

pub(crate) fn configure(network: Network) -> &'static Network {
    offer(network.host_services.clone());
    NETWORK.get_or_init(|| network)
}

/// Says which of the host's services stand in for the cell's own.
pub(crate) fn offer(services: Vec<Services>) {
    *HOST_SERVICES.lock() = services;
}

impl Interface {
    /// How many frames may wait to be transmitted.
    pub(crate) const QUEUE_LEN: u32 = hypercall::device::MAX_QUEUE_SIZE as u32;

    /// All of them, in the order of their indexes.
    pub fn all() -> impl Iterator<Item = Self> {
        let shown = NETWORK
            .get()
            .filter(|it| !it.is_mirror || !it.addresses.is_empty());
        [Self::Loopback]
            .into_iter()
            .chain(shown.map(Self::Ethernet))
    }

    /// The one with this index.
    pub fn numbered(index: u32) -> Result<Self> {
        Self::all()
            .find(|it| it.index() == index)
            .ok_or(Errno::ENODEV)
    }

    /// The one with this name, which may end at a NUL.
    pub fn named(name: &[u8]) -> Result<Self> {
        let name = name.split(|&byte| byte == 0).next();
        Self::all()
            .find(|it| Some(it.name().as_bytes()) == name)
            .ok_or(Errno::ENODEV)
    }

    /// Its index.
    pub fn index(self) -> u32 {
        1 + u32::from(self.network().is_some())
    }

    fn network(self) -> Option<&'static Network> {
        match self {
            Self::Loopback => None,
            Self::Ethernet(network) => Some(network),
        }
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.network().map_or("lo", |_| "eth0")
    }

    /// Its `ARPHRD_*` type.
    pub fn kind(self) -> u16 {
        use linux_abi::if_arp::{ARPHRD_ETHER, ARPHRD_LOOPBACK};
        self.network().map_or(ARPHRD_LOOPBACK, |_| ARPHRD_ETHER) as u16
    }

    /// Its `IFF_*` flags.
    pub fn flags(self) -> u32 {
        let own = self
            .network()
            .map_or(flag::IFF_LOOPBACK, |_| flag::IFF_BROADCAST);
        own as u32 | flag::IFF_UP as u32 | flag::IFF_RUNNING as u32 | flag::IFF_LOWER_UP as u32
    }

    /// Its hardware address.
    pub fn mac(self) -> Mac {
        self.network().map_or([0; 6], |network| network.mac)
    }

    /// Its longest packet.
    pub fn mtu(self) -> u32 {
        self.network().map_or(1 << 16, |network| network.mtu.into())
    }

    /// Its addresses, each with the length of its network's prefix.
    pub fn addresses(self) -> &'static [IpNet] {
        self.network().map_or(&LOOPBACK, |it| &it.addresses[..])
    }

    /// The frames and bytes that it has received, and those transmitted. Loopback has no frames.
    pub fn traffic(self) -> [(u64, u64); 2] {
        let read = |it: &Traffic| (it.frames.load(Relaxed), it.bytes.load(Relaxed));
        self.network()
            .map_or([(0, 0); 2], |_| [&RECEIVED, &TRANSMITTED].map(read))
    }

    /// The routes of Linux's main table that use it, the default ones first.
    pub fn routes(self) -> Vec<Route> {
        let Some(network) = self.network() else {
            return Vec::new();
        };
        let defaults = network.gateways.iter().filter_map(|&gateway| {
            Some(Route {
                to: IpNet::new_assert(unspecified(gateway), 0),
                via: Some(gateway),
                source: Path::find(gateway).ok()?.source,
            })
        });
        let neighbours = network.addresses.iter().map(|own| Route {
            to: own.trunc(),
            via: None,
            source: own.addr(),
        });
        defaults.chain(neighbours).collect()
    }
}

/// The wildcard of the same version.
pub(crate) fn unspecified(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    }
}

/// The loopback address of the same version.
pub(crate) fn localhost(like: IpAddr) -> IpAddr {
    LOOPBACK[usize::from(like.is_ipv6())].addr()
}

fn on_link() -> &'static [IpNet] {
    NETWORK.get().map_or(&[], |network| &network.addresses)
}

/// Whether the cell's addresses are those of a namespace that others may share.
#[inline]
pub(crate) fn is_mirror() -> bool {
    NETWORK.get().is_some_and(|it| it.is_mirror)
}

/// Whether it is one of the cell's own.
pub(crate) fn is_local(address: IpAddr) -> bool {
    address.is_loopback() || on_link().iter().any(|own| own.addr() == address)
}

pub(crate) fn is_broadcast(address: IpAddr) -> bool {
    let has_it = |own: &IpNet| own.prefix_len() < 31 && own.broadcast() == address;
    address == Ipv4Addr::BROADCAST || address.is_ipv4() && on_link().iter().any(has_it)
}

/// The way to one destination.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    /// The address that suits it as a source.
    pub source: IpAddr,
    /// The next hop on the link, unless it is in the cell.
    pub hop: Option<IpAddr>,
}

impl Path {
    pub fn find(to: IpAddr) -> Result<Self> {
        if is_local(to) {
            let source = if to.is_loopback() { localhost(to) } else { to };
            return Ok(Self { source, hop: None });
        }
        let is_link_local = matches!(to, IpAddr::V6(to) if to.is_unicast_link_local());
        match is_link_local || to.is_multicast() || is_broadcast(to) {
            true => Self::by_way_of(to, to),
            false => Self::over_the_link(to),
        }
    }

    fn over_the_link(to: IpAddr) -> Result<Self> {
        let gateways = NETWORK.get().map_or(&[][..], |it| &it.gateways);
        let gateway = gateways.iter().find(|it| it.is_ipv4() == to.is_ipv4());
        let routes = NETWORK.get().map_or(&[][..], |it| &it.routes);
        match on_link().iter().chain(routes).any(|it| it.contains(&to)) {
            true => Self::by_way_of(to, to),
            false => Self::by_way_of(to, *gateway.ok_or(Errno::ENETUNREACH)?),
        }
    }

    fn by_way_of(to: IpAddr, hop: IpAddr) -> Result<Self> {
        let mut alike = on_link()
            .iter()
            .filter(|it| it.addr().is_ipv4() == to.is_ipv4());
        let own = alike
            .clone()
            .find(|own| own.contains(&hop))
            .or(alike.next());
        Ok(Self {
            source: own.ok_or(Errno::ENETUNREACH)?.addr(),
            hop: Some(hop),
        })
    }

    /// The way to a service at one of the cell's own addresses that the host may have instead.
    pub fn to_host_service(source: IpAddr, to: SocketAddr) -> Option<Self> {
        if is_mirror() {
            let hop = Some(to.ip());
            return Some(Self { source, hop });
        }
        (HOST_SERVICES
            .lock()
            .iter()
            .any(|services| services.contains(to)))
        .then_some(())?;
        Self::over_the_link(to.ip()).ok()
    }

    pub fn interface(self) -> Interface {
        let network = self.hop.and(NETWORK.get());
        network.map_or(Interface::Loopback, Interface::Ethernet)
    }
}
