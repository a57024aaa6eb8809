//! Finding neighbours' hardware addresses, with ARP and with IPv6's neighbour discovery.
//!
//! Packets wait while their next hop is asked for. An answer that has grown old is still used while
//! it is asked for again.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use linux_abi::time::NANOS_PER_SEC;
use packet::ethernet::{self, Kind, Mac};
use packet::icmp::{self, Problem};
use packet::{Header, Packet, Protocol};
use platform::clock;
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress, Icmpv6Packet};
use smoltcp::wire::{NdiscNeighborFlags, NdiscRepr, RawHardwareAddress};

use super::Link;
use crate::inet;
use crate::interfaces::{self, Path};

/// How many neighbours are remembered, and how many may be asked for at once.
const KNOWN: usize = 1024;
const SOUGHT: usize = 256;
/// How many bytes may wait for one.
const HELD: usize = 128 << 10;
const FRESH_FOR: u64 = 30 * NANOS_PER_SEC;
/// One is asked for this many times, a second apart.
const TRIES: u8 = 3;
/// The hop limit that shows that discovery hasn't crossed a router.
const ON_LINK: u8 = 255;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

#[derive(Default)]
pub(super) struct Neighbours {
    /// With when each last answered.
    known: BTreeMap<IpAddr, (Mac, u64)>,
    sought: BTreeMap<IpAddr, Search>,
}

#[derive(Default)]
struct Search {
    tries: u8,
    next_try: u64,
    held: Vec<Vec<u8>>,
    held_bytes: usize,
}

impl Link {
    pub(super) fn resolve(&'static self, hop: IpAddr) -> Option<Mac> {
        let (mut neighbours, now) = (self.neighbours.lock(), clock::monotonic());
        let known = neighbours.known.get(&hop).copied();
        let is_stale = known.is_none_or(|(_, time)| now > time + FRESH_FOR);
        if is_stale && neighbours.sought.len() < SOUGHT && !neighbours.sought.contains_key(&hop) {
            neighbours.sought.insert(hop, Search::default());
            platform::raise_interrupt();
        }
        known.map(|(mac, _)| mac)
    }

    /// Keeps a packet until `hop` has answered, which it may have done just now.
    pub(super) fn hold(&'static self, hop: IpAddr, bytes: Vec<u8>) {
        let neighbours = &mut *self.neighbours.lock();
        if let Some(&(mac, _)) = neighbours.known.get(&hop) {
            self.send_bytes(mac, ethernet::kind_for(hop), &bytes);
        } else if let Some(search) = neighbours.sought.get_mut(&hop)
            && search.held_bytes < HELD
        {
            search.held_bytes += bytes.len();
            search.held.push(bytes);
        }
    }

    /// Asks for those whose turn it is, gives up on others, and says when to do so again.
    pub(super) fn ask_again(&'static self) -> Option<u64> {
        let (mut guard, now) = (self.neighbours.lock(), clock::monotonic());
        let (Neighbours { known, sought }, mut lost) = (&mut *guard, Vec::new());
        sought.retain(|&hop, search| {
            if search.next_try > now {
                return true;
            } else if search.tries == TRIES {
                known.remove(&hop);
                lost.push(core::mem::take(&mut search.held));
                return false;
            }
            (search.tries, search.next_try) = (search.tries + 1, now + NANOS_PER_SEC);
            self.ask_for(hop);
            true
        });
        let next = sought.values().map(|search| search.next_try).min();
        drop(guard);
        for packet in lost.iter().flatten().filter_map(|it| Packet::parse(it)) {
            let own = packet.header.source;
            let (header, error) = icmp::error(own, Problem::Host, &packet.header, packet.payload);
            inet::arrive(self, &header, &error, None);
        }
        next
    }

    fn ask_for(&'static self, hop: IpAddr) -> Option<()> {
        match (Path::find(hop).ok()?.source, hop) {
            (IpAddr::V4(own), IpAddr::V4(wanted)) => {
                let request = ArpRepr::EthernetIpv4 {
                    operation: ArpOperation::Request,
                    source_hardware_addr: EthernetAddress(self.network.mac),
                    source_protocol_addr: own,
                    target_hardware_addr: EthernetAddress([0; 6]),
                    target_protocol_addr: wanted,
                };
                self.send_arp(ethernet::BROADCAST, request)
            }
            (IpAddr::V6(own), IpAddr::V6(target_addr)) => {
                let group = 0xff02 << 112 | 0x1_ff00_0000 | target_addr.to_bits() & 0xff_ffff;
                let group = Ipv6Addr::from_bits(group);
                let request = NdiscRepr::NeighborSolicit {
                    target_addr,
                    lladdr: Some(EthernetAddress(self.network.mac).into()),
                };
                self.send_discovery(ethernet::of_group(group.into()), own, group, request)
            }
            _ => None,
        }
    }

    /// Notes an address if it is of use, and sends what has waited for it.
    fn learn(&'static self, address: IpAddr, mac: Mac, is_of_use: bool) {
        let neighbours = &mut *self.neighbours.lock();
        let search = neighbours.sought.remove(&address);
        if is_of_use || search.is_some() || neighbours.known.contains_key(&address) {
            if neighbours.known.len() == KNOWN {
                neighbours.known.clear();
            }
            neighbours.known.insert(address, (mac, clock::monotonic()));
        }
        for bytes in search.iter().flat_map(|search| &search.held) {
            self.send_bytes(mac, ethernet::kind_for(address), bytes);
        }
    }

    fn answers_for(&self, address: IpAddr) -> bool {
        interfaces::is_local(address) && !address.is_loopback()
    }

    pub(super) fn take_arp(&'static self, bytes: &[u8]) -> Option<()> {
        let ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: mac,
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()?
        else {
            return None;
        };
        let is_asked = operation == ArpOperation::Request && self.answers_for(target.into());
        self.learn(sender.into(), mac.0, is_asked);
        is_asked.then_some(())?;
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: EthernetAddress(self.network.mac),
            source_protocol_addr: target,
            target_hardware_addr: mac,
            target_protocol_addr: sender,
        };
        self.send_arp(mac.0, reply)
    }

    /// Deals with a packet if it is neighbour discovery.
    pub(super) fn take_discovery(&'static self, packet: &Packet) -> Option<()> {
        let (header, IpAddr::V6(sender)) = (&packet.header, packet.header.source) else {
            return None;
        };
        let is_local = header.protocol == Protocol::Icmpv6 && header.hops == ON_LINK;
        (is_local && packet.fragment.is_none() && header.checksum(packet.payload) == 0)
            .then_some(())?;
        let mac_in = |option: Option<RawHardwareAddress>| option?.as_bytes().try_into().ok();
        match NdiscRepr::parse(&Icmpv6Packet::new_checked(packet.payload).ok()?).ok()? {
            NdiscRepr::NeighborAdvert {
                target_addr,
                lladdr,
                ..
            } => self.learn(target_addr.into(), mac_in(lladdr)?, false),
            NdiscRepr::NeighborSolicit {
                target_addr,
                lladdr,
            } if self.answers_for(target_addr.into()) => {
                let mac = mac_in(lladdr).inspect(|&mac| self.learn(sender.into(), mac, true));
                let mut flags = NdiscNeighborFlags::OVERRIDE;
                flags.set(NdiscNeighborFlags::SOLICITED, !sender.is_unspecified());
                let reply = NdiscRepr::NeighborAdvert {
                    flags,
                    target_addr,
                    lladdr: Some(EthernetAddress(self.network.mac).into()),
                };
                let to = Some(sender).filter(|it| !it.is_unspecified());
                let mac = mac.unwrap_or(ethernet::of_group(ALL_NODES.into()));
                self.send_discovery(mac, target_addr, to.unwrap_or(ALL_NODES), reply);
            }
            _ => {}
        }
        Some(())
    }

    fn send_bytes(&'static self, to: Mac, kind: Kind, bytes: &[u8]) -> Option<()> {
        let room = self.reserve(bytes.len())?;
        self.frame(room, to, kind, bytes.len(), |out| {
            out.copy_from_slice(bytes)
        });
        Some(())
    }

    fn send_arp(&'static self, to: Mac, message: ArpRepr) -> Option<()> {
        let mut bytes = vec![0; message.buffer_len()];
        message.emit(&mut ArpPacket::new_unchecked(&mut bytes));
        self.send_bytes(to, Kind::Arp, &bytes)
    }

    fn send_discovery(
        &'static self,
        mac: Mac,
        from: Ipv6Addr,
        to: Ipv6Addr,
        message: NdiscRepr,
    ) -> Option<()> {
        let mut header = Header::new(from.into(), to.into(), Protocol::Icmpv6);
        header.hops = ON_LINK;
        let mut bytes = vec![0; header.size(false) + message.buffer_len()];
        let payload = header.emit(&mut bytes, message.buffer_len(), None);
        message.emit(&mut Icmpv6Packet::new_unchecked(&mut *payload));
        icmp::seal(&header, payload);
        self.send_bytes(mac, Kind::Ipv6, &bytes)
    }
}
