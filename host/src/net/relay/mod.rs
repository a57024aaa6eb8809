//! The `user` back end: the far end of the link, which makes the host's own sockets of the cell's
//! flows.
//!
//! No packet of the cell's leaves the monitor. Headers are copied out of guest memory before they
//! are read, and every socket that reaches out is made for an address that [`Relay::admit`] has
//! passed.

mod addresses;
mod datagrams;
mod flow;
mod mirror;
mod outbox;
mod segments;
mod streams;
mod timers;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hypercall::net::{DOOR_FRAMES, MAX_MTU};
use packet::icmp::{self, Problem};
use packet::{Packet, Protocol, Reassembly, ethernet};
use rustix::event::epoll::EventFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use vm_memory::{Bytes, VolatileSlice};

use self::addresses::{CELL, alike, meant_by_cell};
pub use self::addresses::{GATEWAYS, interface, shown_to_cell};
use self::datagrams::Associations;
use self::flow::Flow;
pub use self::mirror::Mirror;
use self::outbox::Outbox;
use self::segments::Ends;
pub use self::streams::tune;
use self::timers::{Timer, Timers};
use super::device::{Backend, Inlet, Poller};
use super::dns::{self, Resolver, Upstream};
use super::policy::Policy;
use super::publish::Door;
use super::routes::Routes;
use crate::error::Result;
use crate::event::{self, signal};
use crate::lock;
use crate::notices::Notices;

/// What an event or a timer is for. None is used twice.
type Token = u64;
const TIMERS: Token = 0;
const ANSWERS: Token = TIMERS + 1;
const RETRY: Token = TIMERS + 2;

/// How many connections a cell may have, and how many descriptors are left for all else.
const MOST_FLOWS: u64 = 16_384;
const RESERVED: u64 = 7168;
/// How many frames go to the cell before it is told, and what it has sent is looked at again.
const TURNS: usize = 16;
/// How long a published port waits when the host has no descriptor for a connection.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Answers of the name server's that are yet to be sent, and an eventfd that says so.
type Answers = (Mutex<Vec<(Ends, Vec<u8>)>>, OwnedFd);

pub struct Relay {
    poller: Poller,
    resolver: Arc<Resolver>,
    answers: Arc<Answers>,
    routes: Routes,
    timers: Timers,
    retry: Timer,
    doors: HashMap<Token, Door>,
    mirror: Option<Mirror>,
    last_token: Token,
    started: Instant,

    flows: foldhash::HashMap<Token, Box<Flow>>,
    flow_tokens: HashMap<Ends, Token>,
    most_flows: usize,
    /// What the flows keep together.
    kept: usize,
    associations: Associations,

    /// Those that may have something for the cell, in turn.
    ready: VecDeque<Token>,
    /// The doors and associations among them.
    readable: HashSet<Token>,
    outbox: Outbox,
    reassembly: Reassembly,
    scratch: Vec<u8>,
}

/// Each connection takes a descriptor, and the usual soft limit is for programs that `select`.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MOST_FLOWS + RESERVED);
    let current = current.map(|current| current.max(wanted));
    _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

fn is_name_server(to: SocketAddr) -> bool {
    GATEWAYS.contains(&to.ip()) && to.port() == dns::PORT
}

/// The ends by which the cell will know a client of a published port. Those on the host's loopback
/// come from the gateway, and one may then need another port.
fn ends_for(client: SocketAddr, port: u16, is_free: impl Fn(&Ends) -> bool) -> Option<Ends> {
    let is_hidden = client.ip().is_loopback() || CELL.contains(&client.ip());
    let from = if is_hidden {
        alike(GATEWAYS, client.ip())
    } else {
        client.ip()
    };
    let ports = (client.port()..=u16::MAX)
        .chain(1024..client.port())
        .filter(|&it| it != 0);
    let mut choices = ports.map(|it| ((alike(CELL, from), port).into(), (from, it).into()));
    choices.find(|ends: &Ends| !is_name_server(ends.1) && is_free(ends))
}

impl Relay {
    pub fn new(
        poller: &Poller,
        policy: Policy,
        notices: Notices,
        upstream: Upstream,
        doors: Vec<Door>,
    ) -> io::Result<Self> {
        let (timers, event) = (Timers::new()?, event::new()?);
        poller.watch(&timers, TIMERS, EventFlags::IN)?;
        poller.watch(&event, ANSWERS, EventFlags::IN)?;
        let last_token = RETRY + doors.len() as Token;
        for (token, door) in (RETRY + 1..).zip(&doors) {
            poller.watch(&door.socket, token, EventFlags::IN)?;
            door.notice().into_iter().for_each(|it| notices.say(it));
        }
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Ok(Self {
            poller: poller.clone(),
            resolver: Resolver::new(policy, notices, upstream),
            answers: Arc::new((Mutex::default(), event)),
            routes: Routes::open()?,
            timers,
            retry: Timer::default(),
            doors: (RETRY + 1..).zip(doors).collect(),
            mirror: None,
            last_token,
            started: Instant::now(),
            flows: foldhash::HashMap::default(),
            flow_tokens: HashMap::new(),
            most_flows: MOST_FLOWS.min(descriptors - RESERVED.min(descriptors / 2)) as usize,
            kept: 0,
            associations: Associations::default(),
            ready: VecDeque::new(),
            readable: HashSet::new(),
            outbox: Outbox::default(),
            reassembly: Reassembly::default(),
            scratch: vec![0; 1 << 16],
        })
    }

    /// One that has no name server and no policy.
    pub fn mirror(poller: &Poller, notices: Notices, mirror: Mirror) -> io::Result<Self> {
        let nothing = Policy::new(&[], false);
        let mut this = Self::new(poller, nothing, notices, Upstream::default(), Vec::new())?;
        this.mirror = Some(mirror);
        Ok(this)
    }

    /// Whether it is the monitor's own end of the link.
    fn is_gateway(&self, address: IpAddr) -> bool {
        self.mirror.is_none() && GATEWAYS.contains(&address)
    }

    fn is_name_server(&self, to: SocketAddr) -> bool {
        self.mirror.is_none() && is_name_server(to)
    }

    fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    /// The host's address for a destination of the cell's, if the policy allows it.
    fn admit(&self, protocol: Protocol, to: SocketAddr) -> Result<SocketAddr, Problem> {
        if self.mirror.is_some() {
            return Ok(to);
        }
        let (
            to,
            Resolver {
                policy, notices, ..
            },
        ) = (
            SocketAddr::new(meant_by_cell(to.ip()), to.port()),
            &*self.resolver,
        );
        policy
            .check(to, |address| self.routes.is_own(address))
            .map_err(|refusal| {
                notices.refuse(policy, &protocol.to_string(), to, &refusal);
                Problem::Prohibited
            })?;
        Ok(to)
    }

    fn take(&mut self, frame: VolatileSlice) -> Option<()> {
        let mut headers = [0; 2 * flow::HEADERS];
        let len = frame.read(&mut headers, 0).ok()?;
        let (_, kind, bytes) = ethernet::parse(&headers[..len])?;
        if kind == ethernet::Kind::Unknown(DOOR_FRAMES) {
            return self.take_request(bytes);
        }
        let packet = Packet::parse(bytes)?;
        let (header, payload) = (
            &packet.header,
            frame
                .subslice(ethernet::HEADER + packet.start, packet.len)
                .ok()?,
        );
        (self.mirror.is_some() || CELL.contains(&header.source)).then_some(())?;
        if header.protocol == Protocol::Tcp {
            return packet
                .fragment
                .is_none()
                .then(|| self.take_segment(&packet, payload))?;
        }
        let mut bytes = vec![0; packet.len.min(MAX_MTU.into())];
        payload.copy_to(&mut bytes);
        if packet.fragment.is_some() {
            let (whole, now) = (
                Packet {
                    payload: &bytes,
                    ..packet
                },
                self.started.elapsed(),
            );
            bytes = self.reassembly.add(&whole, now.as_nanos() as u64)?;
        }
        match header.protocol {
            Protocol::Udp => self.take_udp(header, &bytes),
            other if other == icmp::protocol_for(header.source) => self.take_icmp(header, &bytes),
            _ => None,
        }
    }

    fn mark_readable(&mut self, token: Token) {
        if self.readable.insert(token) {
            self.ready.push_back(token);
        }
    }

    fn take_time(&mut self, token: Token) {
        if token == RETRY {
            self.timers.clear(&mut self.retry, RETRY);
            Vec::from_iter(self.doors.keys().copied())
                .into_iter()
                .for_each(|door| self.mark_readable(door));
        }
        self.time_flow(token);
        self.time_association(token);
    }

    /// Reads from a door or an association. Returns whether there may be more.
    fn read(&mut self, token: Token) -> bool {
        match self.doors.get(&token) {
            None => self.receive(token).is_some(),
            Some(door) if door.is_udp => self.receive_at(token).is_some(),
            Some(_) => self.accept(token).unwrap_or_else(|_| {
                self.timers.set(&mut self.retry, RETRY, RETRY_PAUSE);
                false
            }),
        }
    }
}

impl Backend for Relay {
    fn transmit(&mut self, frame: VolatileSlice) {
        self.take(frame);
    }

    fn note(&mut self, token: Token, events: EventFlags) {
        match token {
            TIMERS => self
                .timers
                .due()
                .into_iter()
                .for_each(|token| self.take_time(token)),
            ANSWERS => {
                for ((cell, server), reply) in lock(&self.answers.0).drain(..) {
                    self.outbox.push_udp(server, cell, &reply);
                }
            }
            _ if self.doors.contains_key(&token) || self.associations.has(token) => {
                self.mark_readable(token)
            }
            _ => _ = self.note_flow(token, events),
        }
    }

    fn deliver(&mut self, inlet: &mut Inlet) -> Result<bool> {
        // A cell that takes nothing can still make flows come and go.
        if self.ready.len() > 2 * (self.flows.len() + self.readable.len()) + TURNS {
            self.ready
                .retain(|token| self.flows.contains_key(token) || self.readable.contains(token));
        }
        for _ in 0..TURNS {
            self.outbox.flush(inlet)?;
            if self.ready.is_empty() || !self.outbox.is_empty() || !inlet.has_room()? {
                return Ok(false);
            }
            let token = self.ready.pop_front().expect("it isn't empty");
            if let Some(given) = self.take_turn(token, inlet) {
                given?;
            } else if self.readable.remove(&token) && self.read(token) {
                self.mark_readable(token);
            }
        }
        Ok(true)
    }

    fn abandon(&mut self) {
        self.abandon_flows();
    }

    fn unsent(&self) -> usize {
        self.kept
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (notices, lost) = (&self.resolver.notices, self.kept);
        if lost > 0 {
            notices.say(format!(
                "gave up on {lost} bytes that a peer wasn't reading"
            ));
        }
        notices.finish();
    }
}
