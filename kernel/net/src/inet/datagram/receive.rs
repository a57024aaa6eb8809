//! Datagrams and errors on their way to a socket, and from there to the application.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use linux_abi::fs::PollEvents;
use linux_abi::net::{self as raw, SOL_IP, SOL_IPV6, SOL_SOCKET};
use linux_abi::socket::{ExtendedError, MessageFlags};
use linux_abi::time::Timeval;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use packet::icmp::{self, Problem};
use packet::{Header, Protocol, udp};
use platform::clock;
use zerocopy::IntoBytes;

use super::{Datagram, ECHO_IDS, Kind, RAW_PORT, RAW_SOCKETS, State, UDP_PORTS};
use crate::inet::Family;
use crate::inet::icmp::Trouble;
use crate::inet::settings::{Name, Settings};
use crate::interfaces::{self, Path};
use crate::link::Link;
use crate::{Call, Control, Received};

/// What a datagram counts for in the receive buffer, besides its bytes.
const OVERHEAD: usize = 256;
/// How many errors may wait.
const COMPLAINTS: usize = 64;

/// A datagram that has arrived.
#[derive(Clone, Copy)]
pub(super) struct Record {
    header: Header,
    port: u16,
    pub len: usize,
    /// The real time, if it is wanted.
    time: Option<u64>,
}

/// An error that waits for `MSG_ERRQUEUE`.
pub(super) struct Complaint {
    error: ExtendedError,
    reporter: IpAddr,
    peer: SocketAddr,
    quoted: Vec<u8>,
}

/// Takes UDP from the link.
pub(in crate::inet) fn arrive(link: &Link, header: &Header, datagram: &[u8]) -> Option<()> {
    let data = udp::data(header, datagram, !link.network.is_relayed)?;
    let (from, to) = header.endpoints(datagram)?;
    let local = SocketAddr::new(from.ip(), to.port());
    // A service of the host's answers a socket whose address is on loopback.
    let is_taken = take_udp(header, from, to, data)
        || from.ip().is_loopback() && take_udp(header, from, local, data);
    if !is_taken && interfaces::is_local(to.ip()) {
        let (header, error) = icmp::error(to.ip(), Problem::Port, header, datagram);
        crate::inet::icmp::send(&header, &error);
    }
    Some(())
}

/// Returns whether any socket has the port.
pub(super) fn take_udp(header: &Header, from: SocketAddr, to: SocketAddr, data: &[u8]) -> bool {
    let give = |socket: Arc<Datagram>| socket.enqueue(header, from.port(), data);
    match interfaces::is_broadcast(to.ip()) {
        true => {
            UDP_PORTS
                .find_all(from, to)
                .iter()
                .filter_map(|it| it.upgrade())
                .map(give)
                .count()
                > 0
        }
        false => UDP_PORTS.find(from, to, |_| true).map(give).is_some(),
    }
}

pub(in crate::inet) fn take_echo(header: &Header, id: u16, message: &[u8]) -> Option<()> {
    let (from, to) = ((header.source, 0).into(), (header.destination, id).into());
    let socket = ECHO_IDS.find(from, to, |_| true)?;
    (socket.protocol() == header.protocol).then(|| socket.enqueue(header, 0, message))
}

/// In IPv4 they get the header too.
pub(in crate::inet) fn show_to_raw_sockets(header: &Header, message: &[u8]) {
    let (from, to) = (
        (header.source, 0).into(),
        (header.destination, RAW_PORT).into(),
    );
    let kind = usize::from(message[0]);
    for socket in RAW_SOCKETS
        .find_all(from, to)
        .iter()
        .filter_map(|it| it.upgrade())
    {
        if socket.state.lock().filter[kind / 32] & 1 << (kind % 32) != 0 {
            continue;
        }
        let mut packet = vec![0; header.size(false) + message.len()];
        header
            .emit(&mut packet, message.len(), None)
            .copy_from_slice(message);
        socket.enqueue(header, 0, if from.is_ipv4() { &packet } else { message });
    }
}

pub(in crate::inet) fn take_trouble(protocol: Protocol, trouble: &Trouble) -> Option<()> {
    let (ports, quoted) = match protocol {
        Protocol::Udp => (&UDP_PORTS, trouble.quoted.get(udp::HEADER..)?),
        _ if protocol == trouble.header.protocol => (&ECHO_IDS, trouble.quoted),
        _ => return None,
    };
    let find = |local| ports.find(trouble.peer, local, |_| true);
    let on_loopback = || find((trouble.peer.ip(), trouble.local.port()).into());
    let socket = find(trouble.local)
        .or_else(|| on_loopback().filter(|_| trouble.peer.ip().is_loopback()))?;
    let mut state = socket.state.lock();
    let (setting, origin) = match trouble.peer {
        SocketAddr::V4(_) => (Name::WantsErrors, ExtendedError::ICMP),
        SocketAddr::V6(_) => (Name::WantsErrors6, ExtendedError::ICMP6),
    };
    let is_wanted = state.endpoint.settings.is_on(setting);
    let is_fatal = trouble.is_hard && state.endpoint.peer.is_some();
    (is_wanted || is_fatal || trouble.is_refusal).then_some(())?;
    if is_wanted && state.complaints.len() < COMPLAINTS {
        let error = ExtendedError {
            errno: trouble.errno.number().into(),
            origin,
            kind: trouble.message[0],
            code: trouble.message[1],
            ..ExtendedError::default()
        };
        state.complaints.push_back(Complaint {
            error,
            reporter: trouble.header.source,
            peer: trouble.peer,
            quoted: quoted[..quoted.len().min(1 << 10)].into(),
        });
    }
    state.error = Some(trouble.errno);
    drop(state);
    socket.queue.notify(PollEvents::ERR.bits());
    Some(())
}

impl Datagram {
    /// Queues a datagram, or drops it if there is no room.
    fn enqueue(&self, header: &Header, port: u16, data: &[u8]) {
        let mut state = self.state.lock();
        let record = Record {
            header: *header,
            port,
            len: data.len(),
            time: state
                .endpoint
                .settings
                .is_on(Name::WantsTime)
                .then(clock::realtime),
        };
        if state.bytes.len() + state.records.len() * OVERHEAD < self.options.receive_buffer()
            && state.records.try_reserve(1).is_ok()
            && state
                .bytes
                .push(&mut Source::kernel(data), data.len())
                .is_ok()
        {
            state.records.push_back(record);
            drop(state);
            self.queue.notify(PollEvents::READABLE.bits());
        }
    }

    pub(super) fn receive_message(
        &self,
        call: &mut Call,
        sink: &mut Sink,
        received: &mut Received,
    ) -> Result<usize> {
        let room = sink.len();
        if call.has(MessageFlags::ERRQUEUE) {
            return self.receive_complaint(sink, received);
        } else if call.has(MessageFlags::OOB) && self.kind != Kind::Udp {
            return Err(Errno::EOPNOTSUPP);
        }
        let (is_peek, may_wait) = (
            call.has(MessageFlags::PEEK),
            !call.has(MessageFlags::DONTWAIT),
        );
        let len = call.block(&self.queue, &self.options.receive_timeout, || {
            let state = &mut *self.state.lock();
            state.error.take().map_or(Ok(()), Err)?;
            let Some(&record) = state.records.front() else {
                return (state.shutdown.receive && may_wait)
                    .then_some(0)
                    .ok_or(Errno::EAGAIN);
            };
            received.from = Some(
                self.family
                    .encode((record.header.source, record.port).into()),
            );
            received.controls = record.controls(self.family, &state.endpoint.settings);
            // A datagram that can't be copied is lost.
            let copied = state.bytes.copy(0, record.len.min(room), sink);
            if !is_peek {
                state.records.pop_front();
                state.bytes.discard(record.len);
            }
            copied.and(Ok(record.len))
        })?;
        Ok(received.cut(call, len, room))
    }

    fn receive_complaint(&self, sink: &mut Sink, received: &mut Received) -> Result<usize> {
        let State {
            complaints, error, ..
        } = &mut *self.state.lock();
        let complaint = complaints.pop_front().ok_or(Errno::EAGAIN)?;
        *error = complaints
            .front()
            .map(|next| Errno::from_number(next.error.errno as u16));
        let (level, kind) = match self.family {
            Family::V4 => (SOL_IP, raw::IP_RECVERR),
            Family::V6 => (SOL_IPV6, raw::IPV6_RECVERR),
        };
        let reporter = self.family.encode((complaint.reporter, 0).into());
        let data = [complaint.error.as_bytes(), reporter.bytes()].concat();
        received.controls.push(Control { level, kind, data });
        received.from = Some(self.family.encode(complaint.peer));
        received.flags |= MessageFlags::ERRQUEUE;
        received
            .flags
            .set(MessageFlags::TRUNC, complaint.quoted.len() > sink.len());
        sink.copy_from(&complaint.quoted[..complaint.quoted.len().min(sink.len())])
    }
}

impl Record {
    /// The control messages that have been asked for.
    fn controls(&self, family: Family, settings: &Settings) -> Vec<Control> {
        let (
            Header {
                destination,
                hops,
                class,
                ..
            },
            mut all,
        ) = (self.header, Vec::new());
        let mut add = |name, level, kind, parts: &dyn Fn() -> Vec<u8>| {
            if settings.is_on(name) {
                all.push(Control {
                    level,
                    kind,
                    data: parts(),
                });
            }
        };
        let index = || match destination.is_loopback() {
            true => 1u32.to_ne_bytes(),
            false => 2u32.to_ne_bytes(),
        };
        let number = |value: u8| move || i32::from(value).as_bytes().to_vec();
        let time = || Timeval::from_nanos(self.time.unwrap_or_else(clock::realtime));
        add(Name::WantsTime, SOL_SOCKET, raw::SO_TIMESTAMP_OLD, &|| {
            time().as_bytes().into()
        });
        if let IpAddr::V6(to) = family.show(destination) {
            add(Name::WantsInfo6, SOL_IPV6, raw::IPV6_PKTINFO, &|| {
                [&to.octets()[..], &index()].concat()
            });
        }
        if let IpAddr::V4(to) = destination {
            let own = || match Path::find(destination).map(|path| path.source) {
                Ok(IpAddr::V4(own)) if !to.is_loopback() => own,
                _ => to,
            };
            add(Name::WantsInfo, SOL_IP, raw::IP_PKTINFO, &|| {
                [index(), own().octets(), to.octets()].concat()
            });
            add(Name::WantsTtl, SOL_IP, raw::IP_TTL, &number(hops));
            add(Name::WantsTos, SOL_IP, raw::IP_TOS, &|| vec![class]);
        } else {
            add(Name::WantsHops, SOL_IPV6, raw::IPV6_HOPLIMIT, &number(hops));
            add(Name::WantsClass, SOL_IPV6, raw::IPV6_TCLASS, &number(class));
        }
        all
    }
}
