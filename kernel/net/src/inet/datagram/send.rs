//! Sending a datagram. One for the cell itself goes straight to its socket's queue.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use linux_abi::fs::PollEvents;
use linux_abi::net::{self as raw, SOL_IP, SOL_IPV6};
use linux_abi::socket::MessageFlags;
use linux_abi::{Errno, Result};
use mm::Source;
use packet::icmp::{self, Message, Problem};
use packet::{Header, Protocol, udp};
use zerocopy::FromBytes;

use super::{Datagram, Kind, State, receive};
use crate::agenda::{self, Sleeper};
use crate::inet::settings::Name;
use crate::interfaces::{self, Path};
use crate::{Call, Control, Envelope, link};

/// `IP_PMTUDISC_DO` and `IP_PMTUDISC_PROBE`, which forbid fragments.
const UNFRAGMENTED: [i32; 2] = [2, 3];

/// A datagram that hasn't been sent yet.
pub(super) struct Draft {
    header: Header,
    /// The next hop, unless it stays in the cell.
    hop: Option<IpAddr>,
    ports: (u16, u16),
    /// The longest that `payload` may grow.
    limit: usize,
    /// With room for UDP's header.
    payload: Vec<u8>,
}

impl Datagram {
    pub(super) fn send_message(
        self: &Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: &Envelope,
    ) -> Result<usize> {
        let len = source.len();
        if len > u16::MAX.into() {
            return Err(Errno::EMSGSIZE);
        } else if call.has(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut state = self.state.lock();
        let mut draft = match state.draft.take() {
            Some(draft) => draft,
            None => self.begin(&mut state, envelope)?,
        };
        let start = draft.payload.len();
        if start + len > draft.limit {
            return Err(Errno::EMSGSIZE);
        }
        state.check_sendable()?;
        draft.payload.resize(start + len, 0);
        if len > 0 && source.copy_to(&mut draft.payload[start..])? < len {
            return Err(Errno::EFAULT);
        }
        let is_corked =
            call.has(MessageFlags::MORE) || state.endpoint.settings.is_on(Name::UdpCork);
        if is_corked && self.kind == Kind::Udp {
            state.draft = Some(draft);
            return Ok(len);
        }
        drop(state);
        self.finish_icmp(&mut draft)?;
        call.block(&self.queue, &self.options.send_timeout, || {
            draft.dispatch().inspect_err(|_| {
                if !core::mem::replace(&mut self.state.lock().is_stalled, true) {
                    agenda::wait_for_room(&Arc::downgrade(self));
                }
            })
        })?;
        Ok(len)
    }

    fn begin(&self, state: &mut State, envelope: &Envelope) -> Result<Draft> {
        let endpoint = &mut state.endpoint;
        let to = match &envelope.to {
            Some(address) => self.decode(address)?,
            None => endpoint.peer.ok_or(Errno::EDESTADDRREQ)?,
        };
        if self.kind == Kind::Udp && to.port() == 0 {
            return Err(Errno::EINVAL);
        }
        endpoint.take_port(&self.options).or(Err(Errno::EAGAIN))?;
        let (to, path) = endpoint.route(to)?;
        if interfaces::is_broadcast(to.ip()) && !self.options.is_on(raw::SO_BROADCAST) {
            return Err(Errno::EACCES);
        }
        let names = match to {
            SocketAddr::V4(_) => [Name::Ttl, Name::GroupTtl, Name::Tos, Name::Discovery],
            SocketAddr::V6(_) => [Name::Hops, Name::GroupHops, Name::Class, Name::Discovery6],
        };
        let [hops, group_hops, class, discovery] = names.map(|it| endpoint.settings.value(it));
        let mut header = Header {
            hops: if to.ip().is_multicast() {
                group_hops
            } else {
                hops
            } as u8,
            class: class as u8,
            ..Header::new(path.source, to.ip(), self.protocol())
        };
        envelope
            .controls
            .iter()
            .try_for_each(|it| apply(it, &mut header))?;
        let in_one_packet = path.interface().mtu() as usize - header.size(false);
        Ok(Draft {
            header,
            hop: path.hop,
            ports: (endpoint.local.port(), to.port()),
            limit: match UNFRAGMENTED.contains(&discovery) {
                true => header.most_payload().min(in_one_packet),
                false => header.most_payload(),
            },
            payload: vec![
                0;
                if self.kind == Kind::Udp {
                    udp::HEADER
                } else {
                    0
                }
            ],
        })
    }

    /// Fills in what is the kernel's part of a message of ICMP.
    fn finish_icmp(&self, draft: &mut Draft) -> Result<()> {
        let (header, message) = (&draft.header, &mut draft.payload);
        match self.kind {
            Kind::Udp => return Ok(()),
            Kind::Raw if header.protocol == Protocol::Icmp => return Ok(()),
            Kind::Raw if message.len() >= icmp::HEADER => {}
            Kind::Echo if let Some(Message::Request(_)) = Message::parse(header, message) => {
                icmp::set_id(message, draft.ports.0);
            }
            _ => return Err(Errno::EINVAL),
        }
        icmp::seal(header, message);
        Ok(())
    }
}

/// Changes a header as a control message says.
fn apply(control: &Control, header: &mut Header) -> Result<()> {
    let data = &control.data[..];
    let number = || i32::read_from_bytes(data).or(Err(Errno::EINVAL));
    let source = match (control.level, control.kind) {
        (SOL_IP, raw::IP_PKTINFO) if data.len() == 12 => {
            data[4..].first_chunk::<4>().map(|&it| it.into())
        }
        (SOL_IPV6, raw::IPV6_PKTINFO) if data.len() >= 20 => {
            data.first_chunk::<16>().map(|&it| it.into())
        }
        (SOL_IP, raw::IP_TTL) | (SOL_IPV6, raw::IPV6_HOPLIMIT) => {
            header.hops = number()?.try_into().unwrap_or(header.hops);
            None
        }
        (SOL_IP, raw::IP_TOS) if data.len() == 1 => {
            header.class = data[0];
            None
        }
        (SOL_IP, raw::IP_TOS) | (SOL_IPV6, raw::IPV6_TCLASS) => {
            header.class = number()?.try_into().unwrap_or(header.class);
            None
        }
        (SOL_IP | SOL_IPV6 | raw::SOL_UDP, _) => return Err(Errno::EINVAL),
        _ => None,
    };
    match source
        .as_ref()
        .map(IpAddr::to_canonical)
        .filter(|it| !it.is_unspecified())
    {
        Some(own) if interfaces::is_local(own) && own.is_ipv4() == header.source.is_ipv4() => {
            header.source = own;
        }
        Some(_) => return Err(Errno::EINVAL),
        None => {}
    }
    Ok(())
}

impl State {
    /// A refusal of one destination doesn't keep an unconnected socket from the others.
    fn check_sendable(&mut self) -> Result<()> {
        let is_connected = self.endpoint.peer.is_some();
        match self
            .error
            .take_if(|error| is_connected || *error != Errno::EACCES)
        {
            Some(error) => Err(error),
            None if self.shutdown.send => Err(Errno::EPIPE),
            None => Ok(()),
        }
    }
}

impl Draft {
    /// Sends it, or gives `EAGAIN` if the link has no room. No lock is held.
    pub fn dispatch(&mut self) -> Result<()> {
        let (mut header, mut hop) = (self.header, self.hop);
        if header.protocol == Protocol::Udp {
            let from = SocketAddr::new(header.source, self.ports.0);
            let to = SocketAddr::new(header.destination, self.ports.1);
            let data = &self.payload[udp::HEADER..];
            let stays = hop.is_none() || interfaces::is_broadcast(to.ip());
            if stays && receive::take_udp(&header, from, to, data) && hop.is_none() {
                return Ok(());
            }
            udp::emit(&mut self.payload, from.port(), to.port());
            if let Some(path) = Path::to_host_service(header.source, to) {
                (header.source, hop) = (path.source, path.hop);
            }
        }
        let (Some(hop), Some(link)) = (hop, link::get()) else {
            match header.protocol {
                Protocol::Udp => {
                    let error =
                        icmp::error(header.destination, Problem::Port, &header, &self.payload);
                    crate::inet::icmp::send(&error.0, &error.1)
                }
                _ => crate::inet::icmp::arrive(&header, &self.payload, false),
            };
            return Ok(());
        };
        if header.protocol == Protocol::Udp && !link.network.is_relayed {
            udp::seal(&header, &mut self.payload);
        }
        link.send(hop, &header, &self.payload)
            .inspect(|()| link::notify())
    }
}

impl Sleeper for Datagram {
    fn on_room(self: Arc<Self>) {
        self.state.lock().is_stalled = false;
        self.queue.notify(PollEvents::WRITABLE.bits());
    }
}
