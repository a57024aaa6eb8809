//! What sockets of every protocol over IP have: two addresses, a port, and settings.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::net::SocketAddr;

use hypercall::net::Door as Request;
use linux_abi::net::{AF_UNSPEC, IPV6_V6ONLY, SO_REUSEADDR, SOL_IPV6};
use linux_abi::{Errno, Result};
use mm::Source;
use platform::Lock;

use super::Family;
use super::ports::{Binding, Claim, Ports};
use super::settings::{Name, Settings};
use crate::Address;
use crate::interfaces::{self, Path};
use crate::link::Door;
use crate::options::Options;

pub(super) struct Endpoint<S: 'static> {
    pub family: Family,
    pub settings: Settings,
    pub local: SocketAddr,
    pub peer: Option<SocketAddr>,
    /// An accepted connection shares its listener's.
    pub binding: Option<Arc<Binding<S>>>,
    /// The same port, in the namespace that the cell mirrors.
    pub door: Option<Arc<Door>>,
    /// What `bind` was given, which is all that a disconnection leaves.
    chosen: SocketAddr,
    pub user: u32,
    ports: &'static Ports<S>,
    socket: Weak<S>,
}

/// How many ports are tried for a socket that will take any, while others in the namespace have them.
const TRIES: usize = 32;

/// If the cell mirrors a namespace, has the endpoint in `state` take its port there too, or else lose it.
pub(super) fn open_door<T, S>(
    state: &Lock<T>,
    endpoint_of: fn(&mut T) -> &mut Endpoint<S>,
    options: &Options,
    is_udp: bool,
) -> Result<Option<Arc<Door>>> {
    let mut tries = 0;
    while interfaces::is_mirror() {
        let mut locked = state.lock();
        let endpoint = endpoint_of(&mut locked);
        let (address, claim) = (endpoint.local, endpoint.claim(options));
        let is_own = address.ip().is_unspecified() || interfaces::is_local(address.ip());
        if endpoint.door.is_some() || endpoint.binding.is_none() || !is_own {
            return Ok(endpoint.door.clone());
        }
        drop(locked);
        let door = Door::new();
        let answer = door.ask(Request::Open {
            address,
            is_udp,
            is_dual: claim.is_dual,
            reuses_address: claim.reuses_address,
            reuses_port: claim.reuses_port,
        });
        let mut locked = state.lock();
        let endpoint = endpoint_of(&mut locked);
        tries += 1;
        match answer {
            // Another thread has been at it meanwhile.
            _ if endpoint.local != address || endpoint.binding.is_none() => {}
            Ok(()) => endpoint.door = Some(Arc::new(door)),
            Err(Errno::EADDRINUSE) if endpoint.chosen.port() == 0 && tries < TRIES => {
                endpoint.disconnect();
                endpoint.take_port(options)?;
            }
            Err(errno) => {
                endpoint.chosen = endpoint.family.nowhere();
                endpoint.disconnect();
                return Err(errno);
            }
        }
    }
    Ok(None)
}

impl<S> Endpoint<S> {
    pub fn new(family: Family, user: u32, ports: &'static Ports<S>, socket: Weak<S>) -> Self {
        Self {
            family,
            settings: Settings::default(),
            local: family.nowhere(),
            peer: None,
            binding: None,
            door: None,
            chosen: family.nowhere(),
            user,
            ports,
            socket,
        }
    }

    /// That of a connection that this one has accepted.
    pub fn accept(&self, local: SocketAddr, peer: SocketAddr, socket: Weak<S>) -> Self {
        Self {
            settings: self.settings.clone(),
            local,
            peer: Some(peer),
            binding: self.binding.clone(),
            ..Self::new(self.family, self.user, self.ports, socket)
        }
    }

    fn is_only_v6(&self) -> bool {
        self.family == Family::V6 && self.settings.is_on(Name::OnlyV6)
    }

    pub fn claim(&self, options: &Options) -> Claim {
        Claim {
            address: self.local.ip(),
            is_dual: self.local.ip() == Family::V6.nowhere().ip() && !self.is_only_v6(),
            reuses_address: options.is_on(SO_REUSEADDR),
            reuses_port: self.settings.is_on(Name::ReusePort),
            user: self.user,
            is_listening: false,
            peer: None,
        }
    }

    /// The address that `bind` has been given, if this socket may have it.
    pub fn check_bindable(&self, address: &Address) -> Result<SocketAddr> {
        let wanted = match (self.family.decode_as_if(address)?, address.split()) {
            (SocketAddr::V4(any), Some((AF_UNSPEC, _))) if any.ip().is_unspecified() => any.into(),
            _ => self.family.decode(address)?,
        };
        let (ip, settings) = (wanted.ip(), &self.settings);
        let is_shared = ip.is_unspecified() || ip.is_multicast() || interfaces::is_broadcast(ip);
        if !is_shared && !interfaces::is_local(ip) && !settings.is_on(Name::FreeBind) {
            return Err(Errno::EADDRNOTAVAIL);
        }
        match ip.is_ipv4() && self.is_only_v6() {
            true => Err(Errno::EINVAL),
            false => Ok(wanted),
        }
    }

    pub fn bind(&mut self, options: &Options, wanted: SocketAddr) -> Result<()> {
        let before = core::mem::replace(&mut self.local, wanted);
        let is_put_off = wanted.port() == 0 && self.settings.is_on(Name::BindNoPort);
        if !is_put_off {
            let taken = self.take_port(options).map(drop);
            taken.inspect_err(|_| self.local = before)?;
        }
        self.chosen = wanted;
        Ok(())
    }

    /// Makes sure that it has a port.
    pub fn take_port(&mut self, options: &Options) -> Result<&Binding<S>> {
        if self.binding.is_none() {
            let (claim, socket) = (self.claim(options), self.socket.clone());
            let binding = self.ports.bind(self.local.port(), claim, socket)?;
            self.local.set_port(binding.port);
            self.binding = Some(Arc::new(binding));
        }
        Ok(self.binding.as_ref().expect("it has just been made"))
    }

    /// Where what is sent to `to` goes, and by which way. A wildcard stands for loopback.
    pub fn route(&self, mut to: SocketAddr) -> Result<(SocketAddr, Path)> {
        if to.is_ipv4() && self.is_only_v6() {
            return Err(Errno::ENETUNREACH);
        }
        let own = self.local.ip();
        if to.ip().is_unspecified() {
            let has_own = interfaces::is_local(own) && own.is_ipv4() == to.is_ipv4();
            to.set_ip(if has_own {
                own
            } else {
                interfaces::localhost(to.ip())
            });
        }
        let mut path = Path::find(to.ip())?;
        if own.is_unspecified() || own.is_multicast() || interfaces::is_broadcast(own) {
            return Ok((to, path));
        } else if own.is_ipv4() != to.is_ipv4() || !interfaces::is_local(own) {
            return Err(Errno::ENETUNREACH);
        } else if own.is_loopback() && path.hop.is_some() {
            return Err(Errno::EINVAL);
        }
        path.source = own;
        Ok((to, path))
    }

    /// Takes a peer, and with it a source address and a port.
    pub fn connect(&mut self, options: &Options, to: SocketAddr, path: Path) -> Result<()> {
        let before = self.local;
        self.local.set_ip(path.source);
        if self.take_port(options).is_err() {
            self.local = before;
            return Err(Errno::EADDRNOTAVAIL);
        }
        self.peer = Some(to);
        Ok(())
    }

    pub fn disconnect(&mut self) {
        (self.peer, self.local) = (None, self.chosen);
        if self.chosen.port() == 0 {
            (self.binding, self.door) = (None, None);
        }
    }

    pub fn name(&self) -> Address {
        self.family.encode(self.local)
    }

    /// `IP_MTU`.
    pub fn mtu(&self) -> Result<Vec<u8>> {
        let most = if self.local.is_ipv4() {
            u16::MAX.into()
        } else {
            u32::MAX
        };
        let path = Path::find(self.peer.ok_or(Errno::ENOTCONN)?.ip())?;
        Ok(path.interface().mtu().min(most).to_ne_bytes().into())
    }

    pub fn set_option(
        &mut self,
        is_tcp: bool,
        level: u32,
        name: u32,
        value: &mut Source,
    ) -> Result<()> {
        if (self.family, level, name) == (Family::V6, SOL_IPV6, IPV6_V6ONLY)
            && self.binding.is_some()
        {
            return Err(Errno::EINVAL);
        }
        self.settings.set(self.family, is_tcp, level, name, value)
    }
}
