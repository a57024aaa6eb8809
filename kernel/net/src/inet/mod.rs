//! IPv4 and IPv6: TCP, UDP and ICMP.
//!
//! Within this module an address that is IPv4 mapped into IPv6 is always plain IPv4. Only what goes
//! to and from an application has the socket's own family.

mod address;
pub(crate) mod census;
mod datagram;
mod endpoint;
mod icmp;
mod ports;
mod settings;
pub(crate) mod tcp;

use alloc::sync::Arc;
use core::hash::Hash;

use foldhash::fast::FixedState;
use fs::Caller;
use linux_abi::net::{IPPROTO_MAX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM};
use linux_abi::{Capabilities, Errno, Result};
use packet::{Header, Protocol};

pub(crate) use self::address::Family;
use self::datagram::{Datagram, Kind};
pub use self::ports::EPHEMERAL_PORTS;
use crate::link::Link;
use crate::{Identity, Socket};

type HashMap<K, V> = hashbrown::HashMap<K, V, FixedState>;

/// The map in `slot`, with room for one more. Applications and peers don't know its seed.
fn with_room<K: Hash + Eq, V>(slot: &mut Option<HashMap<K, V>>) -> Result<&mut HashMap<K, V>> {
    let seeded = || HashMap::with_hasher(FixedState::with_seed(platform::random::u64()));
    let map = slot.get_or_insert_with(seeded);
    map.try_reserve(1).or(Err(Errno::ENOBUFS))?;
    Ok(map)
}

/// Removes a key, and gives the map's memory back as it empties.
fn remove<K: Hash + Eq, V>(slot: &mut Option<HashMap<K, V>>, key: &K) -> Option<V> {
    let map = slot.as_mut()?;
    let value = map.remove(key);
    // A larger table couldn't be allocated without fail.
    if map.capacity() > 8 * map.len().max(16) && map.len() < 512 {
        map.shrink_to(2 * map.len());
    }
    value
}

/// `socket`.
pub(crate) fn create(
    caller: &dyn Caller,
    family: Family,
    wanted: Identity,
) -> Result<Arc<dyn Socket>> {
    if wanted.protocol >= IPPROTO_MAX as u32 {
        return Err(Errno::EINVAL);
    }
    let number = u8::try_from(wanted.protocol).or(Err(Errno::EPROTONOSUPPORT))?;
    let is = |protocol: Protocol| number == u8::from(protocol);
    let who = caller.credentials();
    let kind = match wanted.kind {
        SOCK_STREAM if number == 0 || is(Protocol::Tcp) => {
            return Ok(tcp::Tcp::new(family, who.user.effective));
        }
        SOCK_DGRAM if number == 0 || is(Protocol::Udp) => Kind::Udp,
        SOCK_DGRAM if is(family.icmp()) => Kind::Echo,
        SOCK_RAW if number != 0 && !who.can(Capabilities::NET_RAW) => return Err(Errno::EPERM),
        SOCK_RAW if is(family.icmp()) => Kind::Raw,
        SOCK_STREAM | SOCK_DGRAM | SOCK_RAW => return Err(Errno::EPROTONOSUPPORT),
        _ => return Err(Errno::ESOCKTNOSUPPORT),
    };
    Ok(Datagram::new(family, kind, who.user.effective))
}

/// Takes a datagram from the link. `packet` has its header too, unless it came in fragments.
pub(crate) fn arrive(
    link: &'static Link,
    header: &Header,
    payload: &[u8],
    packet: Option<&[u8]>,
) -> Option<()> {
    match header.protocol {
        Protocol::Tcp => tcp::arrive(link, header, payload, packet?),
        Protocol::Udp => datagram::arrive(link, header, payload),
        other if other == packet::icmp::protocol_for(header.source) => {
            icmp::arrive(header, payload, link.network.is_relayed)
        }
        _ => None,
    }
}
