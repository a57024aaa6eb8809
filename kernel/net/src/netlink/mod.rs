//! `NETLINK_ROUTE` sockets, as rtnetlink(7) describes them. They can ask, and change nothing.
//!
//! A request is answered as it is sent, with one datagram for each message. Interfaces never change,
//! so a group that is joined stays silent.

mod route;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use linux_abi::fs::PollEvents;
use linux_abi::net::{AF_NETLINK, AF_UNSPEC, SOCK_DGRAM, SOCK_RAW, SOL_NETLINK};
use linux_abi::netlink::{self as raw, NETLINK_ROUTE};
use linux_abi::socket::{MessageFlags, NetlinkHeader};
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::{Lock, WaitQueue};
use zerocopy::{FromBytes, IntoBytes};

use crate::options::{Options, take};
use crate::{Address, Call, Envelope, Identity, Received, Shutdown, Socket};

const HEADER: usize = size_of::<NetlinkHeader>();
/// The longest request, and how many messages may wait to be read.
const MAX_REQUEST: usize = 32 << 10;
const MAX_REPLIES: usize = 512;
/// The longest request that an error repeats.
const MAX_QUOTED: usize = 256;

/// The port ids that are taken.
static PORTS: Lock<BTreeSet<u32>> = Lock::new(BTreeSet::new());

struct Netlink {
    identity: Identity,
    options: Options,
    queue: WaitQueue,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    /// Its port id, or 0.
    port: u32,
    groups: u32,
    replies: VecDeque<Vec<u8>>,
    error: Option<Errno>,
}

pub(crate) fn create(identity: Identity) -> Result<Arc<dyn Socket>> {
    match identity.kind {
        SOCK_RAW | SOCK_DGRAM if identity.protocol == NETLINK_ROUTE => Ok(Arc::new(Netlink {
            identity,
            options: Options::new(),
            queue: WaitQueue::new(),
            state: Lock::default(),
        })),
        SOCK_RAW | SOCK_DGRAM => Err(Errno::EPROTONOSUPPORT),
        _ => Err(Errno::ESOCKTNOSUPPORT),
    }
}

/// `struct sockaddr_nl`.
fn encode(port: u32, groups: u32) -> Address {
    Address::new([AF_NETLINK, port, groups].as_bytes())
}

fn decode(address: &Address) -> Result<(u32, u32)> {
    match (
        <[u32; 3]>::read_from_prefix(address.bytes()),
        address.split(),
    ) {
        (Ok(([_, port, groups], _)), Some((AF_NETLINK, _))) => Ok((port, groups)),
        _ => Err(Errno::EINVAL),
    }
}

/// Only the kernel can be sent to without `CAP_NET_ADMIN`.
fn check_is_kernel(address: &Address) -> Result<()> {
    (decode(address)? == (0, 0))
        .then_some(())
        .ok_or(Errno::EPERM)
}

impl State {
    /// Gives it a port id if it has none: its process's if that is free, as on Linux.
    fn take_port(&mut self, call: &Call) {
        let mut taken = PORTS.lock();
        let mut choices = [call.caller.pid()]
            .into_iter()
            .chain((0..=-4097i32 as u32).rev());
        if self.port == 0 {
            self.port = choices.find(|&port| taken.insert(port)).unwrap_or(0);
        }
    }

    fn reply(&mut self, to: &NetlinkHeader, kind: u32, flags: u32, body: &[u8]) {
        let header = NetlinkHeader {
            len: (HEADER + body.len()) as u32,
            kind: kind as u16,
            flags: flags as u16,
            sequence: to.sequence,
            port: self.port,
        };
        self.add([header.as_bytes(), body].concat());
    }

    fn add(&mut self, datagram: Vec<u8>) {
        match self.replies.len() < MAX_REPLIES {
            true => self.replies.push_back(datagram),
            false => self.error = Some(Errno::ENOBUFS),
        }
    }

    fn answer(&mut self, header: &NetlinkHeader, body: &[u8]) {
        let (kind, flags) = (u32::from(header.kind), u32::from(header.flags));
        let is_dump = flags & raw::NLM_F_DUMP != 0;
        let is_request = flags & raw::NLM_F_REQUEST != 0 && kind >= raw::NLMSG_MIN_TYPE;
        let answer = is_request.then(|| route::answer(kind, is_dump, body));
        let errno = match answer.transpose() {
            Ok(Some((kind, bodies))) if is_dump => {
                bodies
                    .iter()
                    .for_each(|it| self.reply(header, kind, raw::NLM_F_MULTI, it));
                return self.reply(header, raw::NLMSG_DONE, raw::NLM_F_MULTI, 0i32.as_bytes());
            }
            Ok(Some((kind, bodies))) => {
                bodies.iter().for_each(|it| self.reply(header, kind, 0, it));
                0
            }
            Ok(None) => 0,
            Err(errno) => -i32::from(errno.number()),
        };
        if errno != 0 || flags & raw::NLM_F_ACK != 0 {
            let (quoted, flags) = match errno == 0 || body.len() > MAX_QUOTED {
                true => (&[][..], raw::NLM_F_CAPPED),
                false => (body, 0),
            };
            let mut error = [errno.as_bytes(), header.as_bytes(), quoted].concat();
            error.resize(error.len().next_multiple_of(4), 0);
            self.reply(header, raw::NLMSG_ERROR, flags, &error);
        }
    }
}

impl Socket for Netlink {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn bind(self: Arc<Self>, call: &Call, address: &Address) -> Result<()> {
        let ((port, groups), mut state) = (decode(address)?, self.state.lock());
        match (state.port, port) {
            (0, 0) => state.take_port(call),
            (0, _) if PORTS.lock().insert(port) => state.port = port,
            (0, _) => return Err(Errno::EADDRINUSE),
            (own, _) if own != port => return Err(Errno::EINVAL),
            _ => {}
        }
        state.groups = groups;
        Ok(())
    }

    fn connect(self: Arc<Self>, call: &mut Call, address: &Address) -> Result<()> {
        if address
            .split()
            .is_none_or(|(family, _)| family != AF_UNSPEC)
        {
            check_is_kernel(address)?;
            self.state.lock().take_port(call);
        }
        Ok(())
    }

    fn shutdown(&self, _: Shutdown) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    fn name(&self) -> Address {
        let state = self.state.lock();
        encode(state.port, state.groups)
    }

    fn peer_name(&self) -> Result<Address> {
        Ok(encode(0, 0))
    }

    fn send(
        self: Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: Envelope,
    ) -> Result<usize> {
        envelope.to.as_ref().map_or(Ok(()), check_is_kernel)?;
        let mut bytes = match source.len() {
            0 => return Err(Errno::ENODATA),
            len @ ..=MAX_REQUEST => vec![0; len],
            _ => return Err(Errno::EMSGSIZE),
        };
        if source.copy_to(&mut bytes)? < bytes.len() {
            return Err(Errno::EFAULT);
        }
        let (mut state, mut rest) = (self.state.lock(), &bytes[..]);
        state.take_port(call);
        while let Ok((header, _)) = NetlinkHeader::read_from_prefix(rest)
            && let Some(body) = rest.get(HEADER..header.len as usize)
        {
            state.answer(&header, body);
            rest = &rest[rest.len().min((header.len as usize).next_multiple_of(4))..];
        }
        drop(state);
        self.queue.notify(PollEvents::READABLE.bits());
        Ok(bytes.len())
    }

    fn receive(&self, call: &mut Call, sink: &mut Sink, received: &mut Received) -> Result<usize> {
        let (is_peek, room) = (call.has(MessageFlags::PEEK), sink.len());
        let len = call.block(&self.queue, &self.options.receive_timeout, || {
            let mut state = self.state.lock();
            state.error.take().map_or(Ok(()), Err)?;
            let reply = state.replies.front().ok_or(Errno::EAGAIN)?;
            let (len, copied) = (reply.len(), sink.copy_from(&reply[..reply.len().min(room)]));
            state.replies.pop_front_if(|_| !is_peek);
            copied.and(Ok(len))
        })?;
        received.from = Some(encode(0, 0));
        Ok(received.cut(call, len, room))
    }

    fn poll(&self, _: PollEvents) -> PollEvents {
        let (state, mut events) = (self.state.lock(), PollEvents::WRITABLE);
        events.set(PollEvents::READABLE, !state.replies.is_empty());
        events.set(PollEvents::ERR, state.error.is_some());
        events
    }

    fn queue(&self) -> &WaitQueue {
        &self.queue
    }

    fn unread(&self) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    fn take_error(&self) -> Option<Errno> {
        self.state.lock().error.take()
    }

    fn option(&self, _: u32, _: u32) -> Result<Vec<u8>> {
        Err(Errno::ENOPROTOOPT)
    }

    fn set_option(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        let joins = match (level, name) {
            (SOL_NETLINK, raw::NETLINK_ADD_MEMBERSHIP) => true,
            (SOL_NETLINK, raw::NETLINK_DROP_MEMBERSHIP) => false,
            _ => return Err(Errno::ENOPROTOOPT),
        };
        let index = take::<u32>(value)?.checked_sub(1).ok_or(Errno::EINVAL)?;
        let (bit, groups) = (1u32.unbounded_shl(index), &mut self.state.lock().groups);
        *groups = if joins { *groups | bit } else { *groups & !bit };
        Ok(())
    }

    fn post(&self, datagram: Vec<u8>) {
        self.state.lock().add(datagram);
        self.queue.notify(PollEvents::READABLE.bits());
    }

    fn close(self: Arc<Self>) {
        let port = self.state.lock().port;
        PORTS.lock().remove(&port);
    }
}
