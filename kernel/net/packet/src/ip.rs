//! The headers of IPv4 and IPv6.

use core::net::IpAddr;

use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, checksum};
use smoltcp::wire::{Ipv4Packet, Ipv6FragmentHeader, Ipv6Packet};

use crate::Protocol;

/// The length of IPv6's fragment header.
const FRAGMENT_HEADER: usize = 8;

/// What a packet's header says, but for its length. Both addresses are of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Who sends it.
    pub source: IpAddr,
    /// Whom it is for.
    pub destination: IpAddr,
    /// What it carries.
    pub protocol: Protocol,
    /// The time to live, or hop limit.
    pub hops: u8,
    /// The type of service, or traffic class.
    pub class: u8,
}

/// Which part of a datagram a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// What all the parts share. IPv4 has room for 16 bits.
    pub id: u32,
    /// Where it starts, which is a multiple of 8.
    pub offset: usize,
    /// Another part follows it.
    pub more: bool,
}

/// A packet, or the start of one.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// Its header.
    pub header: Header,
    /// Set if it is only part of a datagram.
    pub fragment: Option<Fragment>,
    /// Where its payload starts.
    pub start: usize,
    /// The length that its payload claims.
    pub len: usize,
    /// As much of its payload as is there.
    pub payload: &'a [u8],
}

impl Header {
    /// The usual number of hops.
    pub const HOPS: u8 = 64;

    /// A header with the usual hops and class.
    pub fn new(source: IpAddr, destination: IpAddr, protocol: Protocol) -> Self {
        Self {
            source,
            destination,
            protocol,
            hops: Self::HOPS,
            class: 0,
        }
    }

    /// Its length, as [`emit`](Self::emit) writes it.
    pub fn size(&self, is_fragment: bool) -> usize {
        match self.destination {
            IpAddr::V4(_) => IPV4_HEADER_LEN,
            IpAddr::V6(_) if is_fragment => IPV6_HEADER_LEN + FRAGMENT_HEADER,
            IpAddr::V6(_) => IPV6_HEADER_LEN,
        }
    }

    /// The longest payload that a datagram can have.
    pub fn most_payload(&self) -> usize {
        match self.destination {
            IpAddr::V4(_) => usize::from(u16::MAX) - IPV4_HEADER_LEN,
            IpAddr::V6(_) => usize::from(u16::MAX),
        }
    }

    /// Writes it at the start of `out`, for a payload of `len` bytes, and returns the rest.
    pub fn emit<'a>(&self, out: &'a mut [u8], len: usize, part: Option<Fragment>) -> &'a mut [u8] {
        let (head, rest) = out.split_at_mut(self.size(part.is_some()));
        head.fill(0);
        let total = head.len() + len;
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut packet = Ipv4Packet::new_unchecked(head);
                packet.set_version(4);
                packet.set_header_len(IPV4_HEADER_LEN as u8);
                packet.set_dscp(self.class >> 2);
                packet.set_ecn(self.class & 3);
                packet.set_total_len(total as u16);
                packet.set_dont_frag(part.is_none());
                if let Some(Fragment { id, offset, more }) = part {
                    packet.set_ident(id as u16);
                    packet.set_frag_offset(offset as u16);
                    packet.set_more_frags(more);
                }
                packet.set_hop_limit(self.hops);
                packet.set_next_header(self.protocol);
                packet.set_src_addr(source);
                packet.set_dst_addr(destination);
                packet.fill_checksum();
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let (head, extension) = head.split_at_mut(IPV6_HEADER_LEN);
                let mut packet = Ipv6Packet::new_unchecked(head);
                packet.set_version(6);
                packet.set_traffic_class(self.class);
                packet.set_payload_len((total - IPV6_HEADER_LEN) as u16);
                packet.set_hop_limit(self.hops);
                packet.set_next_header(part.map_or(self.protocol, |_| Protocol::Ipv6Frag));
                packet.set_src_addr(source);
                packet.set_dst_addr(destination);
                if let Some(Fragment { id, offset, more }) = part {
                    extension[0] = self.protocol.into();
                    let mut fields = Ipv6FragmentHeader::new_unchecked(&mut extension[2..]);
                    fields.set_frag_offset((offset / 8) as u16);
                    fields.set_more_frags(more);
                    fields.set_ident(id);
                }
            }
            _ => unreachable!("both addresses are of one version"),
        }
        rest
    }

    /// The checksum of its payload, which is 0 if that holds the right one already.
    pub fn checksum(&self, payload: &[u8]) -> u16 {
        let (source, destination) = (self.source.into(), self.destination.into());
        let pseudo = match self.protocol {
            Protocol::Icmp => 0,
            other => checksum::pseudo_header(&source, &destination, other, payload.len() as u32),
        };
        !checksum::combine(&[pseudo, checksum::data(payload)])
    }
}

impl<'a> Packet<'a> {
    /// Parses it, if its header is whole and sound. Options, and extensions that come before a
    /// fragment header, are passed over.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, fragment, start, end) = match bytes.first()? >> 4 {
            4 => parse_v4(bytes)?,
            6 => parse_v6(bytes)?,
            _ => return None,
        };
        Some(Self {
            header,
            fragment: fragment.filter(|part| part.more || part.offset != 0),
            start,
            len: end.checked_sub(start)?,
            payload: bytes.get(start..end.min(bytes.len()))?,
        })
    }

    /// Whether all of its payload is there.
    pub fn is_whole(&self) -> bool {
        self.payload.len() == self.len
    }
}

/// With where the payload starts and ends.
type Parts = (Header, Option<Fragment>, usize, usize);

fn parse_v4(bytes: &[u8]) -> Option<Parts> {
    let start = usize::from(Ipv4Packet::new_unchecked(bytes).header_len());
    let packet = Ipv4Packet::new_unchecked(bytes.get(..start)?);
    if start < IPV4_HEADER_LEN || !packet.verify_checksum() {
        return None;
    }
    let header = Header {
        source: packet.src_addr().into(),
        destination: packet.dst_addr().into(),
        protocol: packet.next_header(),
        hops: packet.hop_limit(),
        class: packet.dscp() << 2 | packet.ecn(),
    };
    let fragment = Fragment {
        id: packet.ident().into(),
        offset: packet.frag_offset().into(),
        more: packet.more_frags(),
    };
    Some((header, Some(fragment), start, packet.total_len().into()))
}

fn parse_v6(bytes: &[u8]) -> Option<Parts> {
    let packet = Ipv6Packet::new_unchecked(bytes.get(..IPV6_HEADER_LEN)?);
    let (mut protocol, mut start, mut fragment) = (packet.next_header(), IPV6_HEADER_LEN, None);
    while fragment.is_none()
        && let Protocol::HopByHop | Protocol::Ipv6Opts | Protocol::Ipv6Frag = protocol
    {
        let extension = bytes.get(start..start + FRAGMENT_HEADER)?;
        let fields = Ipv6FragmentHeader::new_unchecked(&extension[2..]);
        fragment = (protocol == Protocol::Ipv6Frag).then(|| Fragment {
            id: fields.ident(),
            offset: usize::from(fields.frag_offset()) * 8,
            more: fields.more_frags(),
        });
        start += 8 * fragment.map_or(1 + usize::from(extension[1]), |_| 1);
        protocol = extension[0].into();
    }
    let header = Header {
        source: packet.src_addr().into(),
        destination: packet.dst_addr().into(),
        protocol,
        hops: packet.hop_limit(),
        class: packet.traffic_class(),
    };
    Some((header, fragment, start, packet.total_len()))
}
