//! The cell's network, as the monitor provides it: the device, and what is behind it.
//!
//! All that can be wrong with it is found before the cell starts, when the [`Plan`] is made.

mod config;
mod device;
mod dns;
mod mirror;
mod policy;
mod publish;
mod refusals;
mod relay;
mod routes;
mod rule;
mod tap;

use std::fmt::Write;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::EventFlags;
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, socket_with};

pub use self::config::{Mode, Network};
pub use self::device::NetDevice;
#[cfg(feature = "seams")]
pub use self::device::seam::Link;
use self::device::{Backend, Poller};
pub use self::dns::HOSTS_FILE;
use self::dns::Upstream;
#[cfg(feature = "seams")]
pub use self::dns::seam::NameServer;
pub use self::mirror::raise_loopback;
use self::policy::Policy;
use self::publish::Door;
pub use self::publish::Publish;
pub use self::relay::raise_descriptor_limit;
use self::relay::{Mirror, Relay};
pub use self::rule::Rule;
use self::tap::Tap;
use crate::confinement::Sockets;
use crate::error::{Context, Result};
use crate::memory::Memory;
use crate::notices::{Notices, Outlet};

/// A socket of the host's that never blocks.
fn socket(
    like: IpAddr,
    kind: SocketType,
    protocol: Option<Protocol>,
) -> rustix::io::Result<OwnedFd> {
    let family = if like.is_ipv4() {
        AddressFamily::INET
    } else {
        AddressFamily::INET6
    };
    socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        protocol,
    )
}

/// A network that is ready for its cell: its ports are taken, or its tap is attached.
pub struct Plan {
    /// What the kernel is told.
    pub interface: hypercall::net::Network,
    /// The text of `/etc/resolv.conf`.
    pub resolver: String,
    /// More lines for `/etc/hosts`.
    pub hosts: String,
    end: End,
}

enum End {
    Relay(Policy, Upstream, Vec<Door>),
    Mirror(Mirror),
    Tap(Tap),
}

impl End {
    fn into_backend(self, poller: &Poller, errors: Outlet) -> io::Result<Box<dyn Backend>> {
        let notices = Notices::new("the network", errors);
        Ok(match self {
            Self::Tap(tap) => {
                poller.watch(tap.device(), 0, EventFlags::IN)?;
                Box::new(tap)
            }
            Self::Relay(policy, upstream, doors) => {
                Box::new(Relay::new(poller, policy, notices, upstream, doors)?)
            }
            Self::Mirror(mirror) => Box::new(Relay::mirror(poller, notices, mirror)?),
        })
    }
}

impl Plan {
    /// `None` if the cell is to have only loopback. One that `has_link` already keeps it, even if it leads nowhere.
    pub fn new(config: &Network, has_link: bool) -> Result<Option<Self>> {
        let is_open = config.mode == Some(Mode::User);
        let (interface, servers, end) = if let Some(Mode::Tap(name)) = &config.mode {
            let (tap, interface) = Tap::open(name, config)?;
            let mut servers = Upstream::new(&config.dns).servers;
            servers.retain(|server| !server.ip().is_loopback());
            // The host's own resolver may answer on the tap too.
            let servers = match servers.is_empty() {
                true => interface.gateways.clone(),
                false => servers.iter().map(|server| server.ip()).collect(),
            };
            (interface, servers, End::Tap(tap))
        } else if has_link || is_open || !config.allow.is_empty() || !config.publish.is_empty() {
            raise_descriptor_limit();
            let (policy, doors) = (
                Policy::new(&config.allow, is_open),
                publish::open(&config.publish)?,
            );
            let interface = relay::interface(policy.host_services());
            (
                interface,
                vec![relay::GATEWAYS[0]],
                End::Relay(policy, Upstream::new(&config.dns), doors),
            )
        } else {
            return Ok(None);
        };
        let (mut resolver, mut hosts) = (String::new(), String::new());
        servers
            .iter()
            .for_each(|server| _ = writeln!(resolver, "nameserver {server}"));
        if interface.is_relayed {
            resolver.push_str("options edns0\n");
            _ = writeln!(
                hosts,
                "{}\t{}",
                relay::GATEWAYS[0],
                rule::HOST_NAMES.join(" ")
            );
        }
        Ok(Some(Self {
            interface,
            resolver,
            hosts,
            end,
        }))
    }

    /// For a cell that has the monitor's own addresses, and no policy but the namespace's.
    pub fn mirror(may_bind_low: bool) -> Result<Self> {
        let lowest_port = if may_bind_low {
            0
        } else {
            mirror::lowest_free_port()
        };
        Ok(Self {
            interface: mirror::interface().context("read the network's addresses")?,
            resolver: String::new(),
            hosts: String::new(),
            end: End::Mirror(Mirror::new(lowest_port)),
        })
    }

    /// Those that serving it takes.
    pub fn sockets(&self) -> Sockets {
        match &self.end {
            End::Tap(_) => Sockets::Tap,
            End::Relay(policy, ..) if policy.allows_nothing() => Sockets::Inbound,
            End::Relay(..) => Sockets::Outbound,
            End::Mirror(_) => Sockets::Mirror,
        }
    }

    /// A line about each port that the host has chosen.
    pub fn chosen_ports(&self) -> Vec<String> {
        match &self.end {
            End::Relay(.., doors) => doors.iter().filter_map(|it| it.notice()).collect(),
            _ => Vec::new(),
        }
    }

    /// Each of the cell's ports for which the host has chosen one, with where that is.
    pub fn chosen_addresses(&self) -> Vec<(u16, SocketAddr)> {
        match &self.end {
            End::Relay(.., doors) => doors
                .iter()
                .filter_map(|it| Some((it.guest_port, it.chosen?)))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Serves a cell. What is refused is told to `errors`.
    pub fn start(self, memory: &Arc<Memory>, errors: Outlet) -> Result<NetDevice> {
        const ACTION: &str = "start the network";
        let poller = Poller::new().context(ACTION)?;
        let backend = self.end.into_backend(&poller, errors).context(ACTION)?;
        NetDevice::start(memory, poller, backend, self.interface.mtu).context(ACTION)
    }
}
