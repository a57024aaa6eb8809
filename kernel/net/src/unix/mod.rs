//! Unix sockets, as unix(7) describes them.
//!
//! A sender copies its bytes straight into the receiver's [`Inbox`], and is charged for them until
//! they are read. So what bounds the memory is the sender's `SO_SNDBUF`, as on Linux. No task holds
//! two sockets' locks at once.

mod connect;
mod flight;
mod inbox;
mod names;
mod receive;
mod send;

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use fs::Caller;
use inbox::Inbox;
use linux_abi::fs::PollEvents;
use linux_abi::net::{self as raw, AF_UNIX, SOL_SOCKET};
use linux_abi::socket::Ucred;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use names::Binding;
use platform::{Listener, Lock, Once, WaitQueue, Wakeups};
use zerocopy::IntoBytes;

use crate::options::Options;
use crate::{Address, Call, Envelope, Identity, Received, Shutdown, Socket};

/// A socket that can take more reports these.
const WRITABLE: PollEvents = PollEvents::WRITABLE.union(PollEvents::WRBAND);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Stream = raw::SOCK_STREAM as isize,
    Datagram = raw::SOCK_DGRAM as isize,
    Sequenced = raw::SOCK_SEQPACKET as isize,
}

struct Unix {
    kind: Kind,
    options: Options,
    name: Once<Address>,
    state: Lock<State>,
    /// Its own readers, writers and pollers.
    queue: WaitQueue,
    /// Those who wait for room in its backlog, or among its datagrams.
    room: WaitQueue,
    /// What it is charged for the messages that it has sent and nobody has read.
    charge: AtomicUsize,
    /// Somebody has polled it for room to write, and so is told of each read by the peer.
    is_output_watched: AtomicBool,
    /// The address of the socket that listens, until it has been accepted from there; then 0.
    listener: AtomicUsize,
}

#[derive(Default)]
struct State {
    link: Link,
    inbox: Inbox,
    shutdown: Shutdown,
    error: Option<Errno>,
    /// Who the peer was when it connected or began to listen. A listener has its own here.
    peer_user: Option<User>,
    binding: Option<Binding>,
}

#[derive(Default)]
enum Link {
    #[default]
    None,
    Listening {
        backlog: usize,
        waiting: VecDeque<Arc<Unix>>,
    },
    /// The peer may have closed since.
    Connected(Arc<Unix>),
    Closed,
}

/// `SO_PEERCRED` and `SO_PEERGROUPS`.
#[derive(Clone)]
struct User {
    ids: Ucred,
    groups: Arc<Vec<u32>>,
}

impl User {
    fn of(caller: &dyn Caller) -> Self {
        let (who, pid) = (caller.credentials(), caller.pid());
        let (uid, gid) = (who.user.effective, who.group.effective);
        Self {
            ids: Ucred { pid, uid, gid },
            groups: who.groups.clone(),
        }
    }
}

impl Kind {
    fn of(wanted: Identity) -> Result<Self> {
        match wanted.kind {
            _ if !matches!(wanted.protocol, 0 | AF_UNIX) => Err(Errno::EPROTONOSUPPORT),
            raw::SOCK_STREAM => Ok(Self::Stream),
            raw::SOCK_DGRAM | raw::SOCK_RAW => Ok(Self::Datagram),
            raw::SOCK_SEQPACKET => Ok(Self::Sequenced),
            _ => Err(Errno::ESOCKTNOSUPPORT),
        }
    }
}

pub(crate) fn create(wanted: Identity) -> Result<Arc<dyn Socket>> {
    Ok(Unix::new(Kind::of(wanted)?))
}

pub(crate) fn create_pair(caller: &dyn Caller, wanted: Identity) -> Result<[Arc<dyn Socket>; 2]> {
    let kind = Kind::of(wanted)?;
    let (first, second) = (Unix::new(kind), Unix::new(kind));
    for (socket, peer) in [(&first, &second), (&second, &first)] {
        if kind == Kind::Datagram {
            peer.room.subscribe(socket.clone());
        }
        socket.join(peer.clone(), Some(User::of(caller)));
    }
    Ok([first, second])
}

impl State {
    #[inline]
    fn peer(&self) -> Option<&Arc<Unix>> {
        match &self.link {
            Link::Connected(peer) => Some(peer),
            _ => None,
        }
    }

    #[inline]
    fn has_peer(&self, socket: &Unix) -> bool {
        self.peer().is_some_and(|peer| peer.id() == socket.id())
    }

    #[inline]
    fn check_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

impl Unix {
    fn new(kind: Kind) -> Arc<Self> {
        Arc::new(Self {
            kind,
            options: Options::new(),
            name: Once::new(),
            state: Lock::default(),
            queue: WaitQueue::new(),
            room: WaitQueue::new(),
            charge: 0.into(),
            is_output_watched: false.into(),
            listener: 0.into(),
        })
    }

    /// What tells it from the other sockets.
    #[inline]
    fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    #[inline]
    fn passes_credentials(&self) -> bool {
        self.options.is_on(raw::SO_PASSCRED)
    }

    /// Whether it polls as writable with this charge. A write succeeds up to four times as much.
    #[inline]
    fn is_writable_at(&self, charge: usize) -> bool {
        4 * charge <= self.options.send_buffer()
    }

    /// Takes back the charge for what has been read or dropped.
    #[inline]
    fn refund(&self, amount: usize) {
        let before = self.charge.fetch_sub(amount, SeqCst);
        if self.is_writable_at(before - amount)
            && (!self.is_writable_at(before) || self.is_output_watched.load(Relaxed))
        {
            self.queue.notify(WRITABLE.bits());
        }
    }

    /// Tells its waiters of a change that isn't the arrival or the departure of data.
    fn note_change(&self) {
        self.queue.notify(u32::MAX);
        self.room.notify(PollEvents::empty().bits());
    }

    /// Drops what it hasn't read, and says whether there was any. Its lock isn't held.
    fn discard(&self, inbox: Inbox) -> bool {
        if inbox.is_full() {
            self.room.notify(WRITABLE.bits());
        }
        !inbox.is_empty()
    }
}

/// A datagram socket listens to its peer's `room`, since it is writable only while there is some.
impl Listener for Unix {
    fn notify(self: Arc<Self>, events: u32, wakeups: &mut Wakeups) {
        self.queue.notify_with(events, wakeups);
    }
}

impl Socket for Unix {
    fn identity(&self) -> Identity {
        Identity {
            family: AF_UNIX,
            kind: self.kind as u32,
            protocol: 0,
        }
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn bind(self: Arc<Self>, call: &Call, address: &Address) -> Result<()> {
        names::bind(&self, call, address)
    }

    fn connect(self: Arc<Self>, call: &mut Call, address: &Address) -> Result<()> {
        match self.kind {
            Kind::Datagram => self.connect_datagrams(call, address),
            _ => self.connect_to_listener(call, address),
        }
    }

    fn listen(&self, call: &Call, backlog: usize) -> Result<()> {
        self.start_listening(call, backlog)
    }

    fn is_listening(&self) -> bool {
        matches!(self.state.lock().link, Link::Listening { .. })
    }

    fn accept(&self, call: &mut Call) -> Result<Arc<dyn Socket>> {
        Ok(self.take_connection(call)?)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.shut_down(how);
        Ok(())
    }

    fn name(&self) -> Address {
        let unnamed = || Address::in_family(AF_UNIX, &[]);
        self.name.get().cloned().unwrap_or_else(unnamed)
    }

    fn peer_name(&self) -> Result<Address> {
        Ok(self.state.lock().peer().ok_or(Errno::ENOTCONN)?.name())
    }

    fn send(
        self: Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: Envelope,
    ) -> Result<usize> {
        match self.kind {
            Kind::Stream => self.send_stream(call, source, envelope),
            _ => self.send_message(call, source, envelope),
        }
    }

    fn receive(&self, call: &mut Call, sink: &mut Sink, received: &mut Received) -> Result<usize> {
        match self.kind {
            Kind::Stream => self.receive_stream(call, sink, received),
            _ => self.receive_message(call, sink, received),
        }
    }

    fn poll(&self, wanted: PollEvents) -> PollEvents {
        if wanted.intersects(WRITABLE) && !self.is_output_watched.load(Relaxed) {
            self.is_output_watched.store(true, Relaxed);
        }
        let state = self.state.lock();
        let mut events = PollEvents::empty();
        let is_datagram = self.kind == Kind::Datagram;
        let (readable, writable, unconnected) = match &state.link {
            Link::Listening { waiting, .. } => (!waiting.is_empty(), false, false),
            link => (!state.inbox.is_empty(), true, matches!(link, Link::None)),
        };
        events.set(PollEvents::READABLE, readable);
        events.set(PollEvents::ERR, state.error.is_some());
        events.set(PollEvents::HUP, unconnected && !is_datagram);
        events |= state.shutdown.events();
        let limiter = state.peer().filter(|_| is_datagram).cloned();
        drop(state);
        events.set(
            WRITABLE,
            writable
                && self.is_writable_at(self.charge.load(SeqCst))
                && limiter.is_none_or(|peer| peer.state.lock().has_room_for(self)),
        );
        events
    }

    fn queue(&self) -> &WaitQueue {
        &self.queue
    }

    fn unread(&self) -> Result<usize> {
        let state = self.state.lock();
        match (&state.link, self.kind) {
            (Link::Listening { .. }, _) => Err(Errno::EINVAL),
            (_, Kind::Datagram) => Ok(state.inbox.first().map_or(0, |record| record.len)),
            _ => Ok(state.inbox.bytes().len()),
        }
    }

    fn unsent(&self) -> usize {
        self.charge.load(Relaxed)
    }

    fn take_error(&self) -> Option<Errno> {
        self.state.lock().error.take()
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let user = self.state.lock().peer_user.clone();
        match (level, name) {
            (SOL_SOCKET, raw::SO_PEERCRED) => {
                let (pid, uid, gid) = (0, u32::MAX, u32::MAX);
                let ids = user.map_or(Ucred { pid, uid, gid }, |user| user.ids);
                Ok(ids.as_bytes().into())
            }
            (SOL_SOCKET, raw::SO_PEERGROUPS) => {
                Ok(user.ok_or(Errno::ENODATA)?.groups.as_bytes().into())
            }
            (SOL_SOCKET, raw::SO_REUSEPORT) => Ok(0.as_bytes().into()),
            (SOL_SOCKET, _) => Err(Errno::ENOPROTOOPT),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }

    fn set_option(&self, level: u32, name: u32, _: &mut Source) -> Result<()> {
        match level == SOL_SOCKET && name != raw::SO_REUSEPORT {
            true => Err(Errno::ENOPROTOOPT),
            false => Err(Errno::EOPNOTSUPP),
        }
    }

    fn close(self: Arc<Self>) {
        self.release(false);
        flight::note_close();
    }
}
