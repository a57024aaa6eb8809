//! `struct sockaddr_in` and `struct sockaddr_in6`.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_abi::net::{AF_INET, AF_INET6};
use linux_abi::{Errno, Result};
use packet::Protocol;

use crate::Address;

/// The length of `struct sockaddr_in`, and of `struct sockaddr_in6` with and without its scope.
const V4_LEN: usize = 16;
const V6_LEN: usize = 28;
const V6_SHORT_LEN: usize = 24;
/// The index of the only interface that has link-local neighbours.
const LINK_SCOPE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(_) => Self::V4,
            IpAddr::V6(_) => Self::V6,
        }
    }

    pub fn number(self) -> u32 {
        match self {
            Self::V4 => AF_INET,
            Self::V6 => AF_INET6,
        }
    }

    /// The address and port of a socket that has neither.
    pub fn nowhere(self) -> SocketAddr {
        match self {
            Self::V4 => (Ipv4Addr::UNSPECIFIED, 0).into(),
            Self::V6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
        }
    }

    pub fn icmp(self) -> Protocol {
        packet::icmp::protocol_for(self.nowhere().ip())
    }

    /// Reads an address of this family.
    pub fn decode(self, address: &Address) -> Result<SocketAddr> {
        let decoded = self.decode_as_if(address)?;
        match address.split() {
            Some((family, _)) if family == self.number() => Ok(decoded),
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    /// The same, whichever family it claims.
    pub fn decode_as_if(self, address: &Address) -> Result<SocketAddr> {
        let bytes = address.bytes();
        let ip = match self {
            Self::V4 if bytes.len() >= V4_LEN => bytes[4..].first_chunk::<4>().map(|&it| it.into()),
            Self::V6 if bytes.len() >= V6_SHORT_LEN => {
                bytes[8..].first_chunk::<16>().map(|&it| it.into())
            }
            _ => None,
        };
        let ip: IpAddr = ip.ok_or(Errno::EINVAL)?;
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        Ok(SocketAddr::new(ip.to_canonical(), port))
    }

    /// An address as a socket of this family shows it.
    pub fn show(self, ip: IpAddr) -> IpAddr {
        match (self, ip) {
            (Self::V6, IpAddr::V4(ip)) => ip.to_ipv6_mapped().into(),
            _ => ip,
        }
    }

    pub fn encode(self, address: SocketAddr) -> Address {
        let mut bytes = [0; V6_LEN];
        bytes[..2].copy_from_slice(&(self.number() as u16).to_ne_bytes());
        bytes[2..4].copy_from_slice(&address.port().to_be_bytes());
        match self.show(address.ip()) {
            IpAddr::V4(ip) => {
                bytes[4..8].copy_from_slice(&ip.octets());
                Address::new(&bytes[..V4_LEN])
            }
            IpAddr::V6(ip) => {
                let scope = LINK_SCOPE * u32::from(ip.is_unicast_link_local());
                bytes[8..24].copy_from_slice(&ip.octets());
                bytes[24..].copy_from_slice(&scope.to_ne_bytes());
                Address::new(&bytes)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_encoding_and_mapped_ones_become_plain() {
        for (family, text) in [
            (Family::V4, "192.0.2.7:80"),
            (Family::V6, "[2001:db8::7]:65535"),
            (Family::V6, "192.0.2.7:1"),
        ] {
            let address: SocketAddr = text.parse().unwrap();
            assert_eq!(family.decode(&family.encode(address)), Ok(address));
        }
        let short = Family::V4.encode(Family::V4.nowhere());
        assert_eq!(Family::V6.decode(&short), Err(Errno::EINVAL));
        let long = Family::V6.encode(Family::V6.nowhere());
        assert_eq!(Family::V4.decode(&long), Err(Errno::EAFNOSUPPORT));
    }
}
