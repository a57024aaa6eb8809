//! Listening: the backlog, and how connections get into it.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::net::Door as Request;
use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use platform::clock;

use super::{Phase, State, Tcp, Told, Way};
use crate::inet::ports::Claim;
use crate::{Call, Shutdown};

/// How many handshakes over the link a listener may have under way, besides its backlog.
const HANDSHAKES: usize = 256;

#[derive(Default)]
pub(super) struct Backlog {
    /// One more than this may wait.
    pub limit: usize,
    pub waiting: VecDeque<Arc<Tcp>>,
    /// Sockets in the cell that have found it full, by their tickets.
    knocking: BTreeMap<u64, Weak<Tcp>>,
    /// Each [`Embryo`] has a share of this.
    embryos: Arc<()>,
}

/// What ties a connection to its listener until it has opened.
pub(super) struct Embryo {
    listener: Weak<Tcp>,
    _share: Arc<()>,
}

/// A number for one attempt to connect. Later ones are greater.
pub(super) fn ticket() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.waiting.len() > self.limit
            || Arc::strong_count(&self.embryos) > self.limit + HANDSHAKES
    }

    /// Turns away all that wait. No lock is held.
    pub fn dismiss(self) {
        self.waiting.iter().for_each(|socket| socket.let_go(true));
        for (ticket, client) in self.knocking {
            client.upgrade().inspect(|client| client.refuse(ticket));
        }
    }
}

impl Embryo {
    /// Puts a connection that has opened in the backlog, or resets it if that has gone.
    pub fn hatch(self, socket: &Tcp) {
        let admit = |listener: Arc<Tcp>| {
            listener.update(|state| {
                state.backlog()?.waiting.push_back(socket.this.upgrade()?);
                state.news |= PollEvents::READABLE;
                Some(())
            })
        };
        if self.listener.upgrade().and_then(admit).is_none() {
            socket.let_go(true);
        }
    }
}

impl State {
    pub(super) fn backlog(&mut self) -> Option<&mut Backlog> {
        match &mut self.way {
            Way::Backlog(backlog) => Some(backlog),
            _ => None,
        }
    }

    fn is_fresh(&self) -> bool {
        self.phase == Phase::Closed && self.told == Told::Nothing
    }

    fn has_ticket(&self, wanted: u64) -> bool {
        self.phase == Phase::Connecting && matches!(self.way, Way::Knocking(_, it) if it == wanted)
    }
}

impl Tcp {
    pub(super) fn start_listening(&self, limit: usize) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_fresh() {
            state.endpoint.take_port(&self.options)?;
            drop(state);
            self.open_door()?;
            state = self.state.lock();
        }
        if state.is_fresh() {
            let claim = Claim {
                is_listening: true,
                ..state.endpoint.claim(&self.options)
            };
            state.endpoint.take_port(&self.options)?.amend(claim)?;
            (state.phase, state.way) = (Phase::Listening, Way::Backlog(Box::default()));
            (state.shutdown, state.error) = (Shutdown::default(), None);
        }
        state.backlog().ok_or(Errno::EINVAL)?.limit = limit;
        let door = state.endpoint.door.clone();
        drop(state);
        self.answer_knocks();
        match door.map_or(Ok(()), |it| it.ask(Request::Listen)) {
            Err(errno) if errno != Errno::ERESTARTNOINTR => {
                self.disconnect();
                Err(errno)
            }
            answer => answer,
        }
    }

    pub(super) fn take_connection(&self, call: &mut Call) -> Result<Arc<Self>> {
        let socket = call.block(&self.queue, &self.options.receive_timeout, || {
            let mut state = self.state.lock();
            let backlog = state.backlog().ok_or(Errno::EINVAL)?;
            backlog.waiting.pop_front().ok_or(Errno::EAGAIN)
        })?;
        self.answer_knocks();
        Ok(socket)
    }

    /// A socket for a new connection, which joins the backlog when it opens. `EAGAIN` if that is full.
    pub(super) fn conceive(
        &self,
        state: &mut State,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Result<Arc<Self>> {
        let backlog = state.backlog().ok_or(Errno::ECONNREFUSED)?;
        if backlog.is_full() {
            return Err(Errno::EAGAIN);
        }
        let embryo = Embryo {
            listener: self.this.clone(),
            _share: backlog.embryos.clone(),
        };
        let endpoint = |this| state.endpoint.accept(local, peer, this);
        let socket = Self::with(self.options.inherited(), endpoint);
        let mut new = socket.state.lock();
        (new.phase, new.told, new.embryo) = (Phase::Connecting, Told::Connected, Some(embryo));
        drop(new);
        Ok(socket)
    }

    /// Connects a client in the cell, or has it wait for room.
    pub(super) fn knock(&self, client: &Arc<Self>, ticket: u64) {
        let theirs = client.state.lock();
        let (from, to) = (theirs.endpoint.local, theirs.endpoint.peer);
        drop(theirs);
        let mut state = self.state.lock();
        let conceived = self.conceive(&mut state, to.unwrap_or(from), from);
        if let (Err(Errno::EAGAIN), Some(backlog)) = (&conceived, state.backlog()) {
            backlog.knocking.insert(ticket, client.this.clone());
        }
        drop(state);
        match conceived {
            Ok(socket) => socket.pair_with(client, ticket),
            Err(Errno::EAGAIN) => client.update(|state| {
                let deadline = clock::monotonic() + state.connect_patience();
                if state.has_ticket(ticket) {
                    state.alarm.set(deadline, &client.this);
                }
            }),
            Err(_) => client.refuse(ticket),
        }
    }

    /// The client may send as soon as it is open, and so this side is made ready first.
    fn pair_with(self: &Arc<Self>, client: &Arc<Self>, ticket: u64) {
        let mut state = self.state.lock();
        (state.phase, state.way) = (Phase::Open, Way::Local(client.clone()));
        let embryo = state.embryo.take();
        drop(state);
        let is_waiting = client.update(|state| {
            let is_waiting = state.has_ticket(ticket);
            if is_waiting {
                state.way = Way::Local(self.clone());
                state.alarm.clear();
                state.open();
            }
            is_waiting
        });
        match embryo.filter(|_| is_waiting) {
            Some(embryo) => embryo.hatch(self),
            None => self.let_go(true),
        }
    }

    fn refuse(&self, ticket: u64) {
        self.update(|state| state.has_ticket(ticket).then(|| state.take_reset()));
    }

    pub(super) fn forget_knock(&self, ticket: u64) {
        self.state
            .lock()
            .backlog()
            .map(|it| it.knocking.remove(&ticket));
    }

    fn answer_knocks(&self) {
        let next = || {
            let mut state = self.state.lock();
            state
                .backlog()
                .filter(|it| !it.is_full())?
                .knocking
                .pop_first()
        };
        while let Some((ticket, client)) = next() {
            client
                .upgrade()
                .inspect(|client| self.knock(client, ticket));
        }
    }
}
