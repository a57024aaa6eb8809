//! Which sockets have which ports, and which may share one.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::hash::BuildHasher;
use core::net::{IpAddr, SocketAddr};
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result};
use platform::{Lock, random};

use super::HashMap;

/// The ports that are given to sockets that ask for none: Linux's `ip_local_port_range`.
pub const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;

/// On what terms a socket has a port.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub address: IpAddr,
    /// The address is IPv6's wildcard, and stands for IPv4's too.
    pub is_dual: bool,
    pub reuses_address: bool,
    pub reuses_port: bool,
    pub user: u32,
    /// It is TCP's, and listens.
    pub is_listening: bool,
    /// It is UDP's, and hears only from this.
    pub peer: Option<SocketAddr>,
}

impl Claim {
    fn covers(&self, address: IpAddr) -> bool {
        let is_alike = self.address.is_ipv4() == address.is_ipv4();
        self.address == address || self.address.is_unspecified() && (is_alike || self.is_dual)
    }

    fn excludes(&self, other: &Self) -> bool {
        let overlaps = self.covers(other.address) || other.covers(self.address);
        let shares_address = self.reuses_address && other.reuses_address && !self.is_listening;
        let shares_port = self.reuses_port && other.reuses_port && self.user == other.user;
        overlaps && !shares_address && !shares_port
    }

    /// How well it suits traffic, if at all. The most particular claim wins.
    fn suits(&self, from: SocketAddr, to: IpAddr) -> Option<[bool; 3]> {
        let fits = self.covers(to) && self.peer.is_none_or(|peer| peer == from);
        fits.then_some([self.address == to, self.peer.is_some(), !self.is_dual])
    }
}

struct Holder<S> {
    serial: u64,
    claim: Claim,
    socket: Weak<S>,
}

/// The ports of one protocol.
pub(super) struct Ports<S>(Lock<Table<S>>);

struct Table<S> {
    holders: Option<HashMap<u16, Vec<Holder<S>>>>,
    /// The last ephemeral port to be given, or 0.
    last: u16,
}

/// A socket's hold on its port.
pub(super) struct Binding<S: 'static> {
    ports: &'static Ports<S>,
    serial: u64,
    pub port: u16,
}

impl<S> Ports<S> {
    pub const fn new() -> Self {
        Self(Lock::new(Table {
            holders: None,
            last: 0,
        }))
    }

    /// Takes `port`, or for 0 one that nobody has.
    pub fn bind(&'static self, port: u16, claim: Claim, socket: Weak<S>) -> Result<Binding<S>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let table = &mut *self.0.lock();
        let holders = super::with_room(&mut table.holders)?;
        let port = match port {
            0 => next_free(&mut table.last, |port| !holders.contains_key(&port))?,
            port => port,
        };
        let others = holders.entry(port).or_default();
        if others.iter().any(|other| other.claim.excludes(&claim)) {
            return Err(Errno::EADDRINUSE);
        }
        let serial = SERIAL.fetch_add(1, Relaxed);
        others.try_reserve(1).or(Err(Errno::ENOBUFS))?;
        others.push(Holder {
            serial,
            claim,
            socket,
        });
        Ok(Binding {
            ports: self,
            serial,
            port,
        })
    }

    /// The socket for traffic between two endpoints, among those that are `wanted`. Sockets that
    /// reuse a port share its senders; of others the latest wins.
    pub fn find(
        &self,
        from: SocketAddr,
        to: SocketAddr,
        wanted: fn(&Claim) -> bool,
    ) -> Option<Arc<S>> {
        let table = self.0.lock();
        let holders = table.holders.as_ref()?;
        let all = holders
            .get(&to.port())?
            .iter()
            .filter(|it| wanted(&it.claim));
        let score = |holder: &Holder<S>| holder.claim.suits(from, to.ip());
        let best = all.clone().filter_map(score).max()?;
        let mut equals = all.rev().filter(|holder| score(holder) == Some(best));
        let skipped = match equals.clone().all(|holder| holder.claim.reuses_port) {
            true => spread(holders.hasher(), from),
            false => 0,
        };
        let count = equals.clone().count();
        equals.nth(skipped % count)?.socket.upgrade()
    }

    /// All the sockets that a broadcast is for.
    pub fn find_all(&self, from: SocketAddr, to: SocketAddr) -> Vec<Weak<S>> {
        let table = self.0.lock();
        let all = table.holders.iter().filter_map(|it| it.get(&to.port()));
        let suited = all
            .flatten()
            .filter(|it| it.claim.suits(from, to.ip()).is_some());
        suited.map(|holder| holder.socket.clone()).collect()
    }
}

/// A number for a sender. One round of this hash leaves its low bits alike for neighbouring ports.
fn spread(hasher: &impl BuildHasher, sender: SocketAddr) -> usize {
    (hasher.hash_one(hasher.hash_one(sender)) >> 32) as usize
}

/// The next port after `last` that is free. Going round means that none is soon used again.
fn next_free(last: &mut u16, is_free: impl Fn(u16) -> bool) -> Result<u16> {
    let (first, end) = EPHEMERAL_PORTS.into_inner();
    if *last == 0 {
        *last = first + random::u64() as u16 % (end - first);
    }
    let free = (*last + 1..=end)
        .chain(first..=*last)
        .find(|&port| is_free(port));
    *last = free.ok_or(Errno::EADDRINUSE)?;
    Ok(*last)
}

impl<S> Binding<S> {
    /// Changes its terms. To begin to listen, it must get on with all the port's other holders.
    pub fn amend(&self, claim: Claim) -> Result<()> {
        let mut table = self.ports.0.lock();
        let holders = table.holders.as_mut().and_then(|it| it.get_mut(&self.port));
        let holders = holders.expect("it holds the port");
        let mut others = holders.iter().filter(|it| it.serial != self.serial);
        if claim.is_listening && others.any(|other| other.claim.excludes(&claim)) {
            return Err(Errno::EADDRINUSE);
        }
        let own = holders.iter_mut().filter(|it| it.serial == self.serial);
        own.for_each(|holder| holder.claim = claim);
        Ok(())
    }
}

impl<S> Drop for Binding<S> {
    fn drop(&mut self) {
        let table = &mut self.ports.0.lock().holders;
        if let Some(holders) = table.as_mut().and_then(|it| it.get_mut(&self.port)) {
            holders.retain(|holder| holder.serial != self.serial);
            if holders.is_empty() {
                super::remove(table, &self.port);
            }
        }
    }
}
