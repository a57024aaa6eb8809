//! The relay of a cell that has the monitor's own addresses. No address is translated, and the kernel
//! asks for a [door](hypercall::net::Door) for each port that it binds.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use hypercall::net::{DOOR_FRAMES, Door as Request, decode_door, encode_door};
use packet::ethernet::Kind;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{SocketType, bind, connect, getsockname, listen, sockopt};

use super::{Relay, Token, tune};
use crate::net::publish::{BACKLOG, Door};

/// How many ports a cell may have bound.
const MOST: usize = 4096;

pub struct Mirror {
    lowest_port: u16,
    /// Each door's token and address, by the kernel's number for it.
    doors: HashMap<u64, (Token, SocketAddr)>,
    /// The ports and numbers of UDP's.
    udp: BTreeSet<(u16, u64)>,
}

impl Mirror {
    /// One whose cell may bind no port below this.
    pub fn new(lowest_port: u16) -> Self {
        Self {
            lowest_port,
            doors: HashMap::new(),
            udp: BTreeSet::new(),
        }
    }

    /// The door by which datagrams from `source` leave.
    pub(super) fn door_for(&self, source: SocketAddr) -> Option<Token> {
        let (port, ip) = (source.port(), source.ip());
        let all = self.udp.range((port, 0)..=(port, u64::MAX));
        let fit = |own: IpAddr| match own.is_unspecified() {
            true if own.is_ipv4() == ip.is_ipv4() => Some(1),
            true => own.is_ipv6().then_some(0),
            false => (own == ip).then_some(2),
        };
        let doors = all.filter_map(|it| self.doors.get(&it.1));
        let best = doors
            .filter_map(|&(token, own)| Some((fit(own.ip())?, token)))
            .max();
        best.map(|it| it.1)
    }
}

/// An address as the cell has it, with IPv4 not mapped into IPv6.
pub fn plain(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

pub fn name_of(socket: &OwnedFd) -> Option<SocketAddr> {
    getsockname(socket).ok()?.try_into().ok().map(plain)
}

/// The address at which a door has heard from `client`. For a wildcard, it is the one that its answers
/// will come from.
pub fn heard_at(door: &OwnedFd, client: SocketAddr) -> Option<SocketAddr> {
    let own = name_of(door)?;
    if !own.ip().is_unspecified() {
        return Some(own);
    }
    let probe = crate::net::socket(client.ip(), SocketType::DGRAM, None).ok()?;
    connect(&probe, &client).ok()?;
    Some((name_of(&probe)?.ip(), own.port()).into())
}

impl Relay {
    /// Takes a frame about a door, and answers it.
    pub(super) fn take_request(&mut self, bytes: &[u8]) -> Option<()> {
        let (number, request) = decode_door(bytes)?;
        let known = self.mirror.as_ref()?.doors.get(&number).copied();
        let outcome = match (request, known) {
            (Request::Close, _) => return self.close_door(number),
            (Request::Open { .. }, None) => self.open_door(number, request),
            (Request::Listen, Some((token, _))) => self.listen_at(token),
            _ => Err(Errno::INVAL),
        };
        let errno = outcome.err().map_or(0, |it| it.raw_os_error() as u16);
        self.outbox
            .push_frame(Kind::Unknown(DOOR_FRAMES), &encode_door(number, errno));
        Some(())
    }

    fn open_door(&mut self, number: u64, request: Request) -> Result<()> {
        let token = self.new_token();
        let (
            Some(mirror),
            Request::Open {
                address,
                is_udp,
                is_dual,
                reuses_address,
                reuses_port,
            },
        ) = (&mut self.mirror, request)
        else {
            return Err(Errno::INVAL);
        };
        if address.port() < mirror.lowest_port {
            return Err(Errno::ACCESS);
        } else if mirror.doors.len() >= MOST {
            return Err(Errno::NOBUFS);
        }
        let kind = if is_udp {
            SocketType::DGRAM
        } else {
            SocketType::STREAM
        };
        let socket = crate::net::socket(address.ip(), kind, None)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, !is_dual)?;
        }
        sockopt::set_socket_reuseaddr(&socket, reuses_address)?;
        sockopt::set_socket_reuseport(&socket, reuses_port)?;
        bind(&socket, &address)?;
        if is_udp {
            self.poller.watch(&socket, token, EventFlags::IN)?;
            mirror.udp.insert((address.port(), number));
        }
        mirror.doors.insert(number, (token, address));
        let (guest_port, chosen) = (address.port(), None);
        self.doors.insert(
            token,
            Door {
                socket,
                guest_port,
                is_udp,
                chosen,
            },
        );
        Ok(())
    }

    fn listen_at(&self, token: Token) -> Result<()> {
        let socket = &self.doors[&token].socket;
        tune(socket).and_then(|()| listen(socket, BACKLOG))?;
        match self.poller.watch(socket, token, EventFlags::IN) {
            Err(Errno::EXIST) => Ok(()),
            watched => watched,
        }
    }

    fn close_door(&mut self, number: u64) -> Option<()> {
        let mirror = self.mirror.as_mut()?;
        let (token, address) = mirror.doors.remove(&number)?;
        if mirror.udp.remove(&(address.port(), number)) {
            self.forget_clients_of(token);
        }
        self.readable.remove(&token);
        self.doors.remove(&token).map(drop)
    }
}
