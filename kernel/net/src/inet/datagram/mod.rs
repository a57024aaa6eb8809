//! Sockets of datagrams: UDP, ICMP echo as icmp(7) describes it, and raw ICMP.

mod receive;
mod send;

use alloc::collections::VecDeque;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use linux_abi::fs::PollEvents;
use linux_abi::net::{self as raw, AF_INET, AF_UNSPEC, SOL_IP, SOL_IPV6, SOL_RAW};
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use packet::Protocol;
use platform::{Lock, WaitQueue};
use zerocopy::IntoBytes;

use self::receive::{Complaint, Record};
pub(super) use self::receive::{arrive, show_to_raw_sockets, take_echo, take_trouble};
use self::send::Draft;
use super::Family;
use super::census::{self, Counted, Phase, Summary};
use super::endpoint::{Endpoint, open_door};
use super::ports::{Claim, Ports};
use super::settings::Name;
use crate::bytes::ByteQueue;
use crate::interfaces;
use crate::options::{Options, take};
use crate::{Address, Call, Envelope, Identity, Received, Shutdown, Socket};

static UDP_PORTS: Ports<Datagram> = Ports::new();
/// An echo's identifier serves as a port.
static ECHO_IDS: Ports<Datagram> = Ports::new();
/// All of them have the one port [`RAW_PORT`].
static RAW_SOCKETS: Ports<Datagram> = Ports::new();
const RAW_PORT: u16 = 1;

/// `ICMP_FILTER` and `ICMPV6_FILTER`.
const FILTER: u32 = 1;
const SOL_ICMPV6: u32 = 58;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Udp,
    Echo,
    Raw,
}

pub(super) struct Datagram {
    family: Family,
    kind: Kind,
    options: Options,
    queue: WaitQueue,
    state: Lock<State>,
    _entry: census::Entry,
}

struct State {
    endpoint: Endpoint<Datagram>,
    /// What has arrived. The bytes of all of them follow one another in `bytes`.
    records: VecDeque<Record>,
    bytes: ByteQueue,
    /// The queue that `MSG_ERRQUEUE` reads.
    complaints: VecDeque<Complaint>,
    error: Option<Errno>,
    shutdown: Shutdown,
    /// What a cork holds back.
    draft: Option<Draft>,
    /// It waits for room on the link.
    is_stalled: bool,
    /// A bit for each type of ICMP that a raw socket doesn't want.
    filter: [u32; 8],
}

impl Datagram {
    pub fn new(family: Family, kind: Kind, user: u32) -> Arc<Self> {
        let ports = match kind {
            Kind::Udp => &UDP_PORTS,
            Kind::Echo => &ECHO_IDS,
            Kind::Raw => &RAW_SOCKETS,
        };
        Arc::new_cyclic(|this: &Weak<Self>| {
            let mut state = State {
                endpoint: Endpoint::new(family, user, ports, this.clone()),
                records: VecDeque::new(),
                bytes: ByteQueue::default(),
                complaints: VecDeque::new(),
                error: None,
                shutdown: Shutdown::default(),
                draft: None,
                is_stalled: false,
                filter: [0; 8],
            };
            if kind == Kind::Raw {
                let claim = state.raw_claim();
                state.endpoint.binding =
                    ports.bind(RAW_PORT, claim, this.clone()).ok().map(Arc::new);
            }
            Self {
                family,
                kind,
                options: Options::new(),
                queue: WaitQueue::new(),
                state: Lock::new(state),
                _entry: census::Entry::new(this.clone()),
            }
        })
    }

    fn protocol(&self) -> Protocol {
        match self.kind {
            Kind::Udp => Protocol::Udp,
            Kind::Echo | Kind::Raw => self.family.icmp(),
        }
    }

    /// Reads a destination. Only UDP has ports, and only its IPv6 sockets reach IPv4.
    fn decode(&self, address: &Address) -> Result<core::net::SocketAddr> {
        let mut to = match address.split() {
            Some((AF_INET, _)) if self.kind == Kind::Udp => Family::V4.decode(address)?,
            Some((AF_UNSPEC, _)) => self.family.decode_as_if(address)?,
            _ => self.family.decode(address)?,
        };
        if self.kind != Kind::Udp {
            (Family::of(to.ip()) == self.family)
                .then_some(())
                .ok_or(Errno::EINVAL)?;
            to.set_port(0);
        }
        Ok(to)
    }

    /// Tells the table of ports whom it now hears from.
    fn amend(&self, state: &State) -> Result<()> {
        let claim = match self.kind {
            Kind::Raw => state.raw_claim(),
            _ => state.endpoint.claim(&self.options),
        };
        let (peer, binding) = (state.endpoint.peer, &state.endpoint.binding);
        binding
            .as_ref()
            .map_or(Ok(()), |it| it.amend(Claim { peer, ..claim }))
    }

    /// How many words its filter has, if that is what an option is.
    fn filter_len(&self, level: u32, name: u32) -> Option<usize> {
        match (self.kind, self.family, level, name) {
            (Kind::Raw, Family::V4, SOL_RAW, FILTER) => Some(1),
            (Kind::Raw, Family::V6, SOL_ICMPV6, FILTER) => Some(8),
            _ => None,
        }
    }
}

impl State {
    fn raw_claim(&self) -> Claim {
        Claim {
            is_dual: false,
            reuses_address: true,
            ..self.endpoint.claim(&Options::new())
        }
    }
}

impl Socket for Datagram {
    fn identity(&self) -> Identity {
        Identity {
            family: self.family.number(),
            kind: match self.kind {
                Kind::Udp | Kind::Echo => raw::SOCK_DGRAM,
                Kind::Raw => raw::SOCK_RAW,
            },
            protocol: u8::from(self.protocol()).into(),
        }
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn bind(self: Arc<Self>, _: &Call, address: &Address) -> Result<()> {
        let mut state = self.state.lock();
        let wanted = state.endpoint.check_bindable(address)?;
        match self.kind {
            Kind::Raw => state
                .endpoint
                .bind(&self.options, (wanted.ip(), 0).into())?,
            _ if state.endpoint.binding.is_some() => return Err(Errno::EINVAL),
            _ => state.endpoint.bind(&self.options, wanted)?,
        }
        drop(state);
        if self.kind == Kind::Udp {
            open_door(&self.state, |it| &mut it.endpoint, &self.options, true)?;
        }
        self.amend(&self.state.lock())
    }

    fn connect(self: Arc<Self>, _: &mut Call, address: &Address) -> Result<()> {
        let mut state = self.state.lock();
        let (endpoint, (family, _)) = (&mut state.endpoint, address.split().ok_or(Errno::EINVAL)?);
        if family == AF_UNSPEC {
            let kept = endpoint.binding.clone().filter(|_| self.kind == Kind::Raw);
            endpoint.disconnect();
            endpoint.binding = endpoint.binding.take().or(kept);
        } else {
            let (to, path) = endpoint.route(self.decode(address)?)?;
            if interfaces::is_broadcast(to.ip()) && !self.options.is_on(raw::SO_BROADCAST) {
                return Err(Errno::EACCES);
            }
            endpoint.connect(&self.options, to, path)?;
        }
        self.amend(&state)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        let mut state = self.state.lock();
        state.shutdown |= how;
        let peer = state.endpoint.peer;
        drop(state);
        self.queue.notify(u32::MAX);
        peer.map(drop).ok_or(Errno::ENOTCONN)
    }

    fn name(&self) -> Address {
        self.state.lock().endpoint.name()
    }

    fn peer_name(&self) -> Result<Address> {
        let peer = self.state.lock().endpoint.peer.filter(|it| it.port() != 0);
        Ok(self.family.encode(peer.ok_or(Errno::ENOTCONN)?))
    }

    fn send(
        self: Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: Envelope,
    ) -> Result<usize> {
        self.send_message(call, source, &envelope)
    }

    fn receive(&self, call: &mut Call, sink: &mut Sink, received: &mut Received) -> Result<usize> {
        self.receive_message(call, sink, received)
    }

    fn poll(&self, _: PollEvents) -> PollEvents {
        let state = self.state.lock();
        let mut events = state.shutdown.events();
        if !state.records.is_empty() {
            events |= PollEvents::READABLE;
        }
        events.set(
            PollEvents::ERR,
            state.error.is_some() || !state.complaints.is_empty(),
        );
        events.set(PollEvents::WRITABLE, !state.is_stalled);
        events
    }

    fn queue(&self) -> &WaitQueue {
        &self.queue
    }

    fn unread(&self) -> Result<usize> {
        Ok(self.state.lock().records.front().map_or(0, |it| it.len))
    }

    fn take_error(&self) -> Option<Errno> {
        self.state.lock().error.take()
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let State {
            endpoint, filter, ..
        } = &*self.state.lock();
        match (level, name) {
            _ if let Some(len) = self.filter_len(level, name) => {
                Ok(filter[..len].as_bytes().into())
            }
            (SOL_IP, raw::IP_MTU) | (SOL_IPV6, raw::IPV6_MTU) => endpoint.mtu(),
            _ => endpoint.settings.get(self.family, false, level, name),
        }
    }

    fn set_option(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        let mut state = self.state.lock();
        if let Some(len) = self.filter_len(level, name) {
            let words = &mut state.filter[..len];
            return words
                .iter_mut()
                .try_for_each(|word| take(value).map(|it| *word = it));
        }
        state.endpoint.set_option(false, level, name, value)?;
        let is_corked = state.endpoint.settings.is_on(Name::UdpCork);
        let uncorked = state.draft.take_if(|_| level == raw::SOL_UDP && !is_corked);
        drop(state);
        uncorked.map(|mut draft| draft.dispatch());
        Ok(())
    }

    fn close(self: Arc<Self>) {
        let endpoint = &mut self.state.lock().endpoint;
        (endpoint.binding, endpoint.door) = (None, None);
    }
}

impl Counted for Datagram {
    fn summary(&self) -> Option<Summary> {
        let state = self.state.lock();
        state.endpoint.binding.as_ref()?;
        let phase = state
            .endpoint
            .peer
            .map_or(Phase::Closed, |_| Phase::Established);
        Some(Summary {
            unread: state.bytes.len(),
            ..state.endpoint.summary(self, phase)
        })
    }
}
