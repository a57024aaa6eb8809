//! The relay's UDP and pings. Each pair of ends has a connected socket of the host's, so only the
//! destination can answer, or else it came through a published port.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use packet::icmp::{self, Message, Problem};
use packet::{Header, Protocol, udp};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    RecvFlags, SendFlags, SocketType, connect, ipproto, recv, recvfrom, send, sendto,
};

use super::mirror::{heard_at, plain};
use super::outbox::problem_of;
use super::segments::Ends;
use super::timers::Timer;
use super::{Relay, Token, signal};
use crate::lock;
use crate::net::publish::Door;

/// How many there may be. The one that has been idle longest makes way for a new one.
const MOST: usize = 1024;
/// How long one lasts while nothing passes.
const IDLE: Duration = Duration::from_secs(120);

/// For a ping, the cell's port is its identifier, and the other is 0.
type Key = Ends;

enum Way {
    Socket(OwnedFd),
    /// One for pings that hears all the ICMP from its peer, and leaves checksums to us.
    Raw(OwnedFd),
    /// A published port, and its client.
    Door(Token, SocketAddr),
}

struct Association {
    ends: Key,
    way: Way,
    used: Instant,
    timer: Timer,
}

#[derive(Default)]
pub struct Associations {
    all: HashMap<Token, Association>,
    tokens: HashMap<Key, Token>,
    clients: HashMap<(Token, SocketAddr), Token>,
    /// By when each was last used.
    ages: BTreeSet<(Instant, Token)>,
}

impl Associations {
    pub fn has(&self, token: Token) -> bool {
        self.all.contains_key(&token)
    }

    fn touch(&mut self, token: Token) -> Option<&Association> {
        let association = self.all.get_mut(&token)?;
        self.ages.remove(&(association.used, token));
        association.used = Instant::now();
        self.ages.insert((association.used, token));
        Some(association)
    }
}

/// A socket for pings: of the kind that needs no privilege, if the host allows our group that.
fn open_for_pings(to: SocketAddr) -> rustix::io::Result<Way> {
    let protocol = Some(if to.is_ipv4() {
        ipproto::ICMP
    } else {
        ipproto::ICMPV6
    });
    let open = |kind| {
        crate::net::socket(to.ip(), kind, protocol).and_then(|it| connect(&it, &to).and(Ok(it)))
    };
    match open(SocketType::DGRAM) {
        Err(Errno::ACCESS) => open(SocketType::RAW).map(Way::Raw),
        opened => opened.map(Way::Socket),
    }
}

impl Relay {
    pub(super) fn take_udp(&mut self, header: &Header, datagram: &[u8]) -> Option<()> {
        let (ends, data) = (
            header.endpoints(datagram)?,
            udp::data(header, datagram, false)?,
        );
        if self.is_name_server(ends.1) {
            let answers = self.answers.clone();
            self.resolver.ask(data, move |reply| {
                lock(&answers.0).push((ends, reply));
                signal(&answers.1);
            });
        } else if ends.1.port() != 0
            && let Err(problem) = self.send(ends, data)
        {
            self.outbox.push_error(problem, header, datagram);
        }
        Some(())
    }

    pub(super) fn take_icmp(&mut self, header: &Header, message: &[u8]) -> Option<()> {
        let Message::Request(id) = Message::parse(header, message)? else {
            return None;
        };
        let ends = ((header.source, id).into(), (header.destination, 0).into());
        if self.is_gateway(header.destination) {
            let (header, reply) = icmp::reply(header, message);
            self.outbox.push(&header, &reply);
        } else if let Err(problem) = self.send(ends, message) {
            self.outbox.push_error(problem, header, message);
        }
        Some(())
    }

    fn send(&mut self, ends: Key, data: &[u8]) -> Result<(), Problem> {
        let token = match self.associations.tokens.get(&ends) {
            Some(&token) => token,
            None => self.associate(ends)?,
        };
        let sent = match &self.associations.touch(token).ok_or(Problem::Host)?.way {
            Way::Socket(socket) | Way::Raw(socket) => send(socket, data, SendFlags::empty()),
            Way::Door(door, client) => {
                sendto(&self.doors[door].socket, data, SendFlags::empty(), client)
            }
        };
        match sent {
            Ok(_) | Err(Errno::AGAIN | Errno::NOBUFS) => Ok(()),
            Err(errno) => Err(problem_of(errno)),
        }
    }

    fn associate(&mut self, ends: Key) -> Result<Token, Problem> {
        let to = self.admit(Protocol::Udp, ends.1)?;
        let door = self.mirror.as_ref().and_then(|it| it.door_for(ends.0));
        let way = match to.port() {
            1.. if let Some(door) = door => Ok(Way::Door(door, to)),
            0 => open_for_pings(to).inspect_err(|&errno| {
                if errno == Errno::PERM {
                    let why =
                        "the host lets this user send no pings (see net.ipv4.ping_group_range)";
                    self.resolver.notices.say(why.into());
                }
            }),
            _ => crate::net::socket(to.ip(), SocketType::DGRAM, None)
                .and_then(|socket| connect(&socket, &to).and(Ok(Way::Socket(socket)))),
        };
        self.remember(ends, way.map_err(problem_of)?)
            .ok_or(Problem::Host)
    }

    fn remember(&mut self, ends: Key, way: Way) -> Option<Token> {
        if self.associations.all.len() == MOST {
            self.forget(self.associations.ages.first()?.1);
        }
        let (token, used, mut timer) = (self.new_token(), Instant::now(), Timer::default());
        match &way {
            Way::Socket(socket) | Way::Raw(socket) => {
                self.poller.watch(socket, token, EventFlags::IN).ok()?
            }
            &Way::Door(door, client) => _ = self.associations.clients.insert((door, client), token),
        }
        self.timers.set(&mut timer, token, IDLE);
        self.associations.tokens.insert(ends, token);
        self.associations.ages.insert((used, token));
        self.associations.all.insert(
            token,
            Association {
                ends,
                way,
                used,
                timer,
            },
        );
        Some(token)
    }

    fn forget(&mut self, token: Token) -> Option<()> {
        let mut association = self.associations.all.remove(&token)?;
        self.timers.clear(&mut association.timer, token);
        self.associations.tokens.remove(&association.ends);
        self.associations.ages.remove(&(association.used, token));
        if let Way::Door(door, client) = association.way {
            self.associations.clients.remove(&(door, client));
        }
        self.readable.remove(&token);
        Some(())
    }

    pub(super) fn forget_clients_of(&mut self, door: Token) {
        let all = self.associations.all.iter();
        let own = all.filter(|it| matches!(it.1.way, Way::Door(other, _) if other == door));
        Vec::from_iter(own.map(|it| *it.0))
            .into_iter()
            .for_each(|it| _ = self.forget(it));
    }

    pub(super) fn time_association(&mut self, token: Token) -> Option<()> {
        let association = self.associations.all.get_mut(&token)?;
        self.timers.clear(&mut association.timer, token);
        match IDLE.checked_sub(association.used.elapsed()) {
            Some(left) => self.timers.set(&mut association.timer, token, left),
            None => self.forget(token)?,
        }
        Some(())
    }

    /// Reads one datagram from an association's socket. `None` if there was none.
    pub(super) fn receive(&mut self, token: Token) -> Option<()> {
        let Association { ends, way, .. } = self.associations.all.get(&token)?;
        let ((cell, peer), Way::Socket(socket) | Way::Raw(socket)) = (*ends, way) else {
            return None;
        };
        let (is_raw, protocol) = (matches!(way, Way::Raw(_)), icmp::protocol_for(peer.ip()));
        let mut data = match recv(socket, &mut self.scratch[..], RecvFlags::empty()) {
            Ok((len, _)) => &mut self.scratch[..len],
            Err(Errno::AGAIN) => return None,
            Err(_) if peer.port() == 0 => return Some(()),
            Err(errno) => {
                let (header, mut sent) = (
                    Header::new(cell.ip(), peer.ip(), Protocol::Udp),
                    [0; udp::HEADER],
                );
                udp::emit(&mut sent, cell.port(), peer.port());
                self.outbox.push_error(problem_of(errno), &header, &sent);
                return Some(());
            }
        };
        if peer.port() != 0 {
            self.outbox.push_udp(peer, cell, data);
            return self.associations.touch(token).map(drop);
        }
        if is_raw && peer.is_ipv4() {
            let start = packet::Packet::parse(data).map_or(data.len(), |it| it.start);
            data = &mut data[start..];
        }
        let header = Header::new(peer.ip(), cell.ip(), protocol);
        if let Some(Message::Reply(id)) = Message::parse(&header, data)
            && (!is_raw || id == cell.port())
        {
            icmp::set_id(data, cell.port());
            icmp::seal(&header, data);
            self.outbox.push(&header, data);
        }
        Some(())
    }

    /// The same for a published port.
    pub(super) fn receive_at(&mut self, door: Token) -> Option<()> {
        let (len, _, client) = recvfrom(
            &self.doors[&door].socket,
            &mut self.scratch[..],
            RecvFlags::empty(),
        )
        .ok()?;
        let client = plain(client?.try_into().ok()?);
        let token = self
            .associations
            .clients
            .get(&(door, client))
            .copied()
            .or_else(|| {
                let is_free = |ends: &Ends| !self.associations.tokens.contains_key(ends);
                let Door {
                    socket, guest_port, ..
                } = &self.doors[&door];
                let ends = match self.mirror {
                    Some(_) => (heard_at(socket, client)?, client),
                    None => super::ends_for(client, *guest_port, is_free)?,
                };
                // A socket that the cell had used before it bound the port.
                self.associations
                    .tokens
                    .get(&ends)
                    .copied()
                    .map(|it| self.forget(it));
                self.remember(ends, Way::Door(door, client))
            });
        if let Some(Association { ends, .. }) =
            token.and_then(|token| self.associations.touch(token))
        {
            self.outbox.push_udp(ends.1, ends.0, &self.scratch[..len]);
        }
        Some(())
    }
}
