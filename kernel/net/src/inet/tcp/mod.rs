//! TCP sockets, as tcp(7) describes them.
//!
//! A connection takes one of two ways. Within the cell it is two queues of bytes, and no packet is
//! built. Over the link it is `smoltcp`'s. Both make the same few things happen to a socket: it
//! opens, bytes come, room appears, the peer finishes, it ends. What an application sees follows
//! from those alone.
//!
//! No two sockets are ever locked at once.

mod connect;
mod engine;
mod listen;
mod local;
mod options;
mod parting;
mod port;
mod stream;
mod wire;

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use linux_abi::fs::PollEvents;
use linux_abi::net::{IPPROTO_TCP, SOCK_STREAM};
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::{Lock, WaitQueue};

use self::listen::{Backlog, Embryo};
pub use self::parting::deliver_unsent;
use self::wire::Wire;
pub(crate) use self::wire::reset_wires;
pub(super) use self::wire::{arrive, take_trouble};
use super::Family;
use super::census;
use super::endpoint::{Endpoint, open_door};
use super::ports::Ports;
use crate::agenda::Alarm;
use crate::bytes::ByteQueue;
use crate::link::Door;
use crate::options::Options;
use crate::{Address, Call, Envelope, Identity, Received, Shutdown, Socket, link};

/// The defaults of `SO_SNDBUF` and `SO_RCVBUF`: about what Linux's tuning reaches on loopback.
const SEND_BUFFER: u32 = 2 << 20;
const RECEIVE_BUFFER: u32 = 512 << 10;

static PORTS: Ports<Tcp> = Ports::new();

pub(super) struct Tcp {
    family: Family,
    options: Options,
    queue: WaitQueue,
    /// The length of its `inbox`, for its peer to read without the lock.
    queued: AtomicUsize,
    /// It has been found to have no room for writing, so it is to be told when it has.
    is_starved: AtomicBool,
    state: Lock<State>,
    this: Weak<Self>,
    _entry: census::Entry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Closed,
    Listening,
    Connecting,
    Open,
}

/// What `connect` has said of it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Told {
    Nothing,
    InProgress,
    Connected,
}

enum Way {
    None,
    Backlog(Box<Backlog>),
    /// It waits, with this ticket, for room in the backlog of a listener in the cell.
    Knocking(Weak<Tcp>, u64),
    Local(Arc<Tcp>),
    Wire(Box<Wire>),
}

struct State {
    endpoint: Endpoint<Tcp>,
    phase: Phase,
    told: Told,
    way: Way,
    /// What a peer in the cell has sent.
    inbox: ByteQueue,
    shutdown: Shutdown,
    /// The peer has said that it will send no more.
    has_fin: bool,
    /// Its file has closed.
    is_orphan: bool,
    error: Option<Errno>,
    /// Set while it is a listener's, and not yet in its backlog.
    embryo: Option<Embryo>,
    alarm: Alarm,
    /// What to notify once it is unlocked.
    news: PollEvents,
}

impl Tcp {
    pub fn new(family: Family, user: u32) -> Arc<Self> {
        let options = Options::with_buffers(SEND_BUFFER, RECEIVE_BUFFER);
        Self::with(options, |this| Endpoint::new(family, user, &PORTS, this))
    }

    fn with(options: Options, endpoint: impl FnOnce(Weak<Self>) -> Endpoint<Self>) -> Arc<Self> {
        Arc::new_cyclic(|this: &Weak<Self>| {
            let state = State {
                endpoint: endpoint(this.clone()),
                phase: Phase::Closed,
                told: Told::Nothing,
                way: Way::None,
                inbox: ByteQueue::default(),
                shutdown: Shutdown::default(),
                has_fin: false,
                is_orphan: false,
                error: None,
                embryo: None,
                alarm: Alarm::default(),
                news: PollEvents::empty(),
            };
            Self {
                family: state.endpoint.family,
                options,
                queue: WaitQueue::new(),
                queued: AtomicUsize::new(0),
                is_starved: AtomicBool::new(false),
                state: Lock::new(state),
                this: this.clone(),
                _entry: census::Entry::new(this.clone()),
            }
        })
    }

    fn open_door(&self) -> Result<Option<Arc<Door>>> {
        open_door(&self.state, |it| &mut it.endpoint, &self.options, false)
    }

    /// Changes its state, and then tells those whom that concerns.
    #[inline]
    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let news = core::mem::replace(&mut state.news, PollEvents::empty());
        let is_settled = state.phase != Phase::Connecting;
        let (embryo, is_wired) = (state.embryo.take_if(|_| is_settled), state.wire().is_some());
        let is_open = state.phase == Phase::Open;
        drop(state);
        if !news.is_empty() {
            self.queue.notify(news.bits());
        }
        if let Some(embryo) = embryo.filter(|_| is_open) {
            embryo.hatch(self);
        }
        if is_wired {
            link::notify();
        }
        result
    }
}

impl State {
    fn wire(&mut self) -> Option<&mut Wire> {
        match &mut self.way {
            Way::Wire(wire) => Some(wire),
            _ => None,
        }
    }

    fn unread(&self) -> usize {
        match &self.way {
            Way::Wire(wire) => wire.engine.unread(),
            _ => self.inbox.len(),
        }
    }

    fn open(&mut self) {
        self.phase = Phase::Open;
        self.news |= PollEvents::WRITABLE;
    }

    fn take_fin(&mut self) {
        (self.has_fin, self.shutdown.receive) = (true, true);
        self.news |= PollEvents::READABLE | PollEvents::RDHUP | PollEvents::WRITABLE;
        self.news.set(PollEvents::HUP, self.shutdown.send);
    }

    /// Ends the connection. What has arrived can still be read.
    fn end(&mut self, error: Option<Errno>) {
        if self.phase != Phase::Closed {
            (self.phase, self.shutdown, self.error) = (Phase::Closed, Shutdown::BOTH, error);
            self.news = PollEvents::all();
        }
    }

    fn take_reset(&mut self) {
        self.end(Some(match self.phase {
            Phase::Connecting => Errno::ECONNREFUSED,
            _ if self.has_fin && !self.shutdown.send => Errno::EPIPE,
            _ => Errno::ECONNRESET,
        }));
    }
}

impl Socket for Tcp {
    fn identity(&self) -> Identity {
        Identity {
            family: self.family.number(),
            kind: SOCK_STREAM,
            protocol: IPPROTO_TCP as u32,
        }
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn bind(self: Arc<Self>, _: &Call, address: &Address) -> Result<()> {
        let mut state = self.state.lock();
        let wanted = state.endpoint.check_bindable(address)?;
        if state.phase != Phase::Closed || state.endpoint.binding.is_some() {
            return Err(Errno::EINVAL);
        }
        state.endpoint.bind(&self.options, wanted)?;
        drop(state);
        self.open_door().map(drop)
    }

    fn connect(self: Arc<Self>, call: &mut Call, address: &Address) -> Result<()> {
        self.connect_to(call, address)
    }

    fn listen(&self, _: &Call, backlog: usize) -> Result<()> {
        self.start_listening(backlog)
    }

    fn is_listening(&self) -> bool {
        self.state.lock().phase == Phase::Listening
    }

    fn accept(&self, call: &mut Call) -> Result<Arc<dyn Socket>> {
        Ok(self.take_connection(call)?)
    }

    fn shutdown(&self, how: Shutdown) -> Result<()> {
        self.shut(how)
    }

    fn name(&self) -> Address {
        self.state.lock().endpoint.name()
    }

    fn peer_name(&self) -> Result<Address> {
        let is_open = self.state.lock().phase == Phase::Open;
        self.accepted_name()
            .filter(|_| is_open)
            .ok_or(Errno::ENOTCONN)
    }

    fn accepted_name(&self) -> Option<Address> {
        Some(self.family.encode(self.state.lock().endpoint.peer?))
    }

    fn send(self: Arc<Self>, call: &mut Call, source: &mut Source, _: Envelope) -> Result<usize> {
        self.send_stream(call, source)
    }

    fn receive(&self, call: &mut Call, sink: &mut Sink, _: &mut Received) -> Result<usize> {
        self.receive_stream(call, sink)
    }

    fn poll(&self, wanted: PollEvents) -> PollEvents {
        self.events(wanted)
    }

    fn queue(&self) -> &WaitQueue {
        &self.queue
    }

    fn unread(&self) -> Result<usize> {
        let state = self.state.lock();
        (state.phase != Phase::Listening)
            .then(|| state.unread())
            .ok_or(Errno::EINVAL)
    }

    fn unsent(&self) -> usize {
        self.state
            .lock()
            .wire()
            .map_or(0, |wire| wire.engine.unsent())
    }

    fn take_error(&self) -> Option<Errno> {
        self.state.lock().error.take()
    }

    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        self.get_option(level, name)
    }

    fn set_option(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        self.change_option(level, name, value)
    }

    fn note_options(&self) {
        self.update(|state| {
            if let Some(wire) = state.wire() {
                wire.renew();
            }
            self.drive(state);
        });
    }

    fn close(self: Arc<Self>) {
        self.let_go(self.options.linger() == Some(0));
    }

    fn linger(&self, deadline: u64) {
        self.wait_until_sent(deadline);
    }
}
