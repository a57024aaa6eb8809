//! The link, as a device for one `smoltcp` interface: it has at most one packet to give.

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use packet::Packet;
use platform::random;
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, Checksum, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, TcpPacket, TcpRepr};

use crate::link::{Link, Outlet};

pub(super) struct Port<'a> {
    pub link: &'static Link,
    /// The next hop of all that it sends.
    pub hop: IpAddr,
    arrival: Option<&'a [u8]>,
    /// The link has had no room for something.
    pub is_blocked: bool,
}

pub(super) struct Arrival<'a>(&'a [u8]);

pub(super) enum Departure {
    Ready(Outlet),
    /// An answer that may not be needed, and is dropped if there is no room for it.
    Answer(&'static Link, IpAddr),
}

impl<'a> Port<'a> {
    pub fn new(link: &'static Link, hop: IpAddr, arrival: Option<&'a [u8]>) -> Self {
        Self {
            link,
            hop,
            arrival,
            is_blocked: false,
        }
    }

    /// An interface for it, which takes whatever it is given as its own.
    pub fn interface(&mut self) -> Interface {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = random::u64();
        let mut interface = Interface::new(config, self, Instant::ZERO);
        interface.set_any_ip(true);
        interface
    }

    /// Answers a segment that no socket wants with a reset.
    pub fn reject(mut self) {
        let no_sockets = &mut SocketSet::new(&mut [][..]);
        self.interface()
            .poll_ingress_single(Instant::ZERO, &mut self, no_sockets);
    }
}

/// A packet like one that has arrived, with another segment in it.
pub(super) fn rebuild(packet: &[u8], segment: &TcpRepr) -> Vec<u8> {
    let Some(Packet { header, .. }) = Packet::parse(packet) else {
        return Vec::new();
    };
    let mut bytes = vec![0; header.size(false) + segment.buffer_len()];
    let mut out = TcpPacket::new_unchecked(header.emit(&mut bytes, segment.buffer_len(), None));
    let (from, to) = (header.source.into(), header.destination.into());
    segment.emit(&mut out, &from, &to, &ChecksumCapabilities::ignored());
    bytes
}

impl phy::Device for Port<'_> {
    type RxToken<'a>
        = Arrival<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Departure
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Arrival<'_>, Departure)> {
        Some((
            Arrival(self.arrival.take()?),
            Departure::Answer(self.link, self.hop),
        ))
    }

    fn transmit(&mut self, _: Instant) -> Option<Departure> {
        let outlet = self.link.open(self.hop, self.link.mtu());
        self.is_blocked = outlet.is_none();
        outlet.map(Departure::Ready)
    }

    /// What arrives has been checked already.
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.link.mtu();
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities.checksum.ipv4 = Checksum::Tx;
        if !self.link.network.is_relayed {
            capabilities.checksum.tcp = Checksum::Tx;
        }
        capabilities
    }
}

impl phy::RxToken for Arrival<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for Departure {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let outlet = match self {
            Self::Ready(outlet) => Some(outlet),
            Self::Answer(link, hop) => link.open(hop, len),
        };
        match outlet {
            Some(outlet) => outlet.send(len, fill),
            None => fill(&mut vec![0; len]),
        }
    }
}
