//! The link: Ethernet and IP over the network device.
//!
//! Whoever sends puts the frame on the device itself. The service task or the lookout takes what
//! arrives, and hands it to its socket.

mod doors;
mod neighbours;

use alloc::vec;
use core::net::IpAddr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use drivers::net::{Nic, Room};
use hypercall::net::{DOOR_FRAMES, Network, RELAY_MAC};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use packet::ethernet::{self, Kind, Mac};
use packet::{Header, Packet, Reassembly};
use platform::{Lock, Once, clock};

pub(crate) use self::doors::Door;
use self::neighbours::Neighbours;
use crate::interfaces::{self, RECEIVED, TRANSMITTED};
use crate::{agenda, inet};

/// How many frames are taken before the service task sees to its other work.
const BUDGET: usize = 256;
/// How long after it was last used the memory for transmitting goes back.
const LINGER: u64 = NANOS_PER_SEC;

static LINK: Once<Link> = Once::new();

pub(crate) struct Link {
    pub network: &'static Network,
    nic: Nic,
    neighbours: Lock<Neighbours>,
    /// Held to take frames, which keeps them in order.
    intake: Lock<Reassembly>,
    next_id: AtomicU32,
    /// When to see whether the link has gone quiet, or 0 if it has nothing to give back.
    trim_at: AtomicU64,
}

/// Brings up the cell's interface besides loopback.
pub fn attach(network: Network) -> Result<()> {
    let network = interfaces::configure(network);
    let link = Link {
        network,
        nic: Nic::open(network).ok_or(Errno::ENOMEM)?,
        neighbours: Lock::default(),
        intake: Lock::default(),
        next_id: AtomicU32::new(platform::random::u64() as u32),
        trim_at: AtomicU64::new(0),
    };
    LINK.get_or_init(|| link);
    platform::set_lookouts_task(|| {
        if get().is_some_and(Link::take_arrivals) {
            platform::raise_interrupt();
        }
        notify();
    });
    Ok(())
}

#[inline]
pub(crate) fn get() -> Option<&'static Link> {
    LINK.get()
}

/// Tells the monitor of what has been sent. Call it once no lock is held.
#[inline]
pub(crate) fn notify() {
    get().inspect(|link| link.nic.notify());
}

/// The right to send one packet.
pub(crate) struct Outlet {
    link: &'static Link,
    kind: Kind,
    way: Way,
}

enum Way {
    Direct(Room<'static>, Mac),
    /// It must wait until this neighbour has answered.
    Held(IpAddr),
}

impl Outlet {
    /// Sends the `len` bytes of IP that `fill` writes.
    pub fn send<R>(self, len: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        match self.way {
            Way::Direct(room, to) => self.link.frame(room, to, self.kind, len, fill),
            Way::Held(hop) => {
                let mut bytes = vec![0; len];
                let result = fill(&mut bytes);
                self.link.hold(hop, bytes);
                result
            }
        }
    }
}

impl Link {
    pub fn mtu(&self) -> usize {
        self.network.mtu.into()
    }

    pub fn restart(&self) -> Result<()> {
        *self.intake.lock() = Reassembly::default();
        self.nic.restart(self.network).ok_or(Errno::ENOMEM)
    }

    /// Room for a packet of up to `len` bytes to the next hop.
    pub fn open(&'static self, hop: IpAddr, len: usize) -> Option<Outlet> {
        let to = match self.network.is_relayed {
            true => Some(RELAY_MAC),
            false if hop.is_multicast() => Some(ethernet::of_group(hop)),
            false if interfaces::is_broadcast(hop) => Some(ethernet::BROADCAST),
            false => self.resolve(hop),
        };
        let way = match to {
            Some(to) => Way::Direct(self.reserve(len)?, to),
            None => Way::Held(hop),
        };
        Some(Outlet {
            link: self,
            kind: ethernet::kind_for(hop),
            way,
        })
    }

    fn reserve(&'static self, len: usize) -> Option<Room<'static>> {
        self.nic.reserve(ethernet::HEADER + len)
    }

    fn frame<R>(
        &self,
        room: Room,
        to: Mac,
        kind: Kind,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        TRANSMITTED.count(ethernet::HEADER + len);
        if self.trim_at.load(Relaxed) == 0 {
            self.trim_at.store(clock::monotonic() + LINGER, Relaxed);
            platform::raise_interrupt();
        }
        room.transmit(ethernet::HEADER + len, |frame| {
            fill(ethernet::emit(frame, self.network.mac, to, kind))
        })
    }

    /// Sends a datagram, in fragments if need be. `EAGAIN` if there is no room for the first;
    /// without room for a later one, the datagram is lost.
    pub fn send(&'static self, hop: IpAddr, header: &Header, payload: &[u8]) -> Result<()> {
        let id = self.next_id.fetch_add(1, Relaxed);
        for (fragment, bytes) in header.cut(payload, self.mtu(), id) {
            let len = header.size(fragment.is_some()) + bytes.len();
            match self.open(hop, len) {
                Some(outlet) => outlet.send(len, |out| {
                    header
                        .emit(out, bytes.len(), fragment)
                        .copy_from_slice(bytes);
                }),
                None if fragment.is_some_and(|it| it.offset != 0) => break,
                None => return Err(Errno::EAGAIN),
            }
        }
        Ok(())
    }

    /// Takes what has arrived, and returns whether it has left some.
    fn take_arrivals(&'static self) -> bool {
        let mut reassembly = self.intake.lock();
        let arrivals = core::iter::from_fn(|| self.nic.receive()).take(BUDGET);
        arrivals
            .map(|frame| self.take(&frame, &mut reassembly))
            .count()
            == BUDGET
    }

    /// For the service task: does what is due, and says when to look again.
    pub fn serve(&'static self) -> Option<u64> {
        let has_more = self.take_arrivals();
        if self.network.is_mirror {
            self.send_requests();
        }
        agenda::share_room(|| self.reserve(self.mtu()).is_some());
        let deadlines = [has_more.then_some(0), self.ask_again(), self.trim()];
        deadlines.into_iter().flatten().min()
    }

    fn trim(&self) -> Option<u64> {
        static FRAMES_THEN: AtomicU64 = AtomicU64::new(0);
        let (time, now) = (self.trim_at.load(Relaxed), clock::monotonic());
        if time == 0 || now < time {
            return (time != 0).then_some(time);
        }
        let [_, (frames, _)] = interfaces::Interface::Ethernet(self.network).traffic();
        self.trim_at.store(0, Relaxed);
        if FRAMES_THEN.swap(frames, Relaxed) == frames && self.nic.trim() {
            return None;
        }
        self.trim_at.store(now + LINGER, Relaxed);
        Some(now + LINGER)
    }

    fn take(&'static self, frame: &[u8], reassembly: &mut Reassembly) -> Option<()> {
        let (to, kind, bytes) = ethernet::parse(frame)?;
        let is_for_a_group = to[0] & 1 != 0;
        (is_for_a_group || to == self.network.mac || self.network.is_relayed).then_some(())?;
        RECEIVED.count(frame.len());
        match kind {
            Kind::Arp => return self.take_arp(bytes),
            Kind::Ipv4 | Kind::Ipv6 => {}
            Kind::Unknown(DOOR_FRAMES) if self.network.is_mirror => {
                return doors::take_answer(bytes);
            }
            Kind::Unknown(_) => return None,
        }
        let packet = Packet::parse(bytes).filter(Packet::is_whole)?;
        let header = &packet.header;
        if self.take_discovery(&packet).is_some() || !self.admits(header) {
            return None;
        }
        match packet.fragment {
            None => inet::arrive(self, header, packet.payload, Some(bytes)),
            Some(_) => {
                let payload = reassembly.add(&packet, clock::monotonic())?;
                inet::arrive(self, header, &payload, None)
            }
        }
    }

    /// Whether a packet is for the cell, from an address that can be on the link.
    fn admits(&self, header: &Header) -> bool {
        let (from, to) = (header.source, header.destination);
        let is_forged = from.is_multicast()
            || from.is_unspecified()
            || from.to_canonical() != from
            || interfaces::is_broadcast(from)
            || interfaces::is_local(from) && !self.network.is_relayed;
        let is_ours = interfaces::is_local(to) && !to.is_loopback();
        !is_forged && (is_ours || interfaces::is_broadcast(to) || self.network.is_mirror)
    }
}
