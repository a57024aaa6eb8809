//! Making a connection, and giving it up.

use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::SeqCst;

use linux_abi::fs::PollEvents;
use linux_abi::net::AF_UNSPEC;
use linux_abi::socket::MessageFlags;
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};

use super::{PORTS, Phase, State, Tcp, Told, Way};
use crate::bytes::ByteQueue;
use crate::inet::settings::Name;
use crate::interfaces::{self, Path};
use crate::{Address, Call, Shutdown, link};

/// Whom a socket has to tell that it has left, once it is unlocked.
pub(super) enum Farewell {
    /// With whether it is a reset.
    Peer(Arc<Tcp>, bool),
    Other(Way),
}

impl Tcp {
    pub(super) fn connect_to(self: &Arc<Self>, call: &mut Call, address: &Address) -> Result<()> {
        if address.split().ok_or(Errno::EINVAL)?.0 == AF_UNSPEC {
            self.disconnect();
            return Ok(());
        }
        let mut knock = None;
        let pending = self.update(|state| match (state.told, state.phase) {
            (Told::InProgress, _) => Ok(Errno::EALREADY),
            (Told::Nothing, Phase::Closed) => {
                knock = self.begin(state, self.family.decode(address)?)?;
                Ok(Errno::EINPROGRESS)
            }
            _ => Err(Errno::EISCONN),
        })?;
        if let Some((listener, ticket)) = knock {
            listener.knock(self, ticket);
        }
        // As on Linux, even loopback's outcome has to be asked for.
        if pending == Errno::EINPROGRESS && call.has(MessageFlags::DONTWAIT) {
            return Err(pending);
        }
        let outcome = call.block(&self.queue, &self.options.send_timeout, || {
            let mut state = self.state.lock();
            match state.phase {
                Phase::Connecting => Err(Errno::EAGAIN),
                Phase::Closed => Ok(Some(state.error.take().unwrap_or(Errno::ECONNABORTED))),
                _ => {
                    state.told = Told::Connected;
                    Ok(None)
                }
            }
        });
        match outcome {
            Ok(None) => Ok(()),
            Ok(Some(error)) => {
                self.disconnect();
                Err(error)
            }
            Err(Errno::EAGAIN) => Err(pending),
            Err(error) => Err(error),
        }
    }

    /// Returns the listener to knock at, with a ticket, if the connection stays in the cell.
    fn begin(&self, state: &mut State, to: SocketAddr) -> Result<Option<(Arc<Self>, u64)>> {
        if to.ip().is_multicast() || interfaces::is_broadcast(to.ip()) {
            return Err(Errno::ENETUNREACH);
        }
        let (to, path) = state.endpoint.route(to)?;
        state.endpoint.connect(&self.options, to, path)?;
        let find = || PORTS.find(state.endpoint.local, to, |claim| claim.is_listening);
        let listener = path.hop.is_none().then(find).flatten();
        let outside = || {
            Some(path)
                .filter(|it| it.hop.is_some())
                .or(Path::to_host_service(path.source, to))
        };
        (state.shutdown, state.error) = (Shutdown::default(), None);
        (state.phase, state.told) = (Phase::Connecting, Told::InProgress);
        if let Some(listener) = listener {
            let ticket = super::listen::ticket();
            state.way = Way::Knocking(listener.this.clone(), ticket);
            return Ok(Some((listener, ticket)));
        }
        match outside().filter(|_| to.port() != 0) {
            None => state.take_reset(),
            Some(path) => self.dial(state, path).inspect_err(|_| {
                (state.phase, state.told) = (Phase::Closed, Told::Nothing);
                state.endpoint.disconnect();
            })?,
        }
        Ok(None)
    }

    /// Makes it as it was before it connected or listened.
    pub(super) fn disconnect(&self) {
        let farewell = self.update(|state| {
            let is_cut = matches!(state.phase, Phase::Connecting | Phase::Open);
            let farewell = self.leave(state, true);
            if let Some(wire) = state.wire() {
                wire.forget();
            }
            state.endpoint.disconnect();
            state.error = is_cut.then_some(Errno::ECONNRESET);
            (state.told, state.way, state.has_fin) = (Told::Nothing, Way::None, false);
            (state.shutdown, state.news) = (Shutdown::default(), PollEvents::all());
            farewell
        });
        self.say(farewell);
    }

    /// Its file has closed, or it will never have one.
    pub(super) fn let_go(&self, is_abrupt: bool) {
        let farewell = self.update(|state| {
            state.is_orphan = true;
            let farewell = self.leave(state, is_abrupt || state.unread() > 0);
            if state.wire().is_none_or(|wire| wire.is_over()) {
                state.endpoint.binding = None;
            }
            farewell
        });
        self.say(farewell);
    }

    fn leave(&self, state: &mut State, is_reset: bool) -> Farewell {
        let is_open = state.phase == Phase::Open;
        (state.inbox, state.endpoint.door) = (ByteQueue::default(), None);
        self.queued.store(0, SeqCst);
        if state.phase == Phase::Listening
            && let Some(binding) = &state.endpoint.binding
        {
            _ = binding.amend(state.endpoint.claim(&self.options));
        }
        if let Some(wire) = state.wire() {
            match is_reset || !is_open {
                true => wire.engine.abort(),
                false => wire.finish(),
            }
            state.shutdown = Shutdown::BOTH;
            self.drive(state);
            return Farewell::Other(Way::None);
        }
        state.phase = Phase::Closed;
        match core::mem::replace(&mut state.way, Way::None) {
            Way::Local(peer) if is_open => Farewell::Peer(peer, is_reset),
            other => Farewell::Other(other),
        }
    }

    fn say(&self, farewell: Farewell) {
        match farewell {
            Farewell::Peer(peer, true) => peer.take_local_reset(self),
            Farewell::Peer(peer, false) => peer.take_local_fin(self),
            Farewell::Other(Way::Backlog(backlog)) => backlog.dismiss(),
            Farewell::Other(Way::Knocking(listener, ticket)) => {
                listener.upgrade().inspect(|it| it.forget_knock(ticket));
            }
            Farewell::Other(_) => link::notify(),
        }
    }
}

impl State {
    /// For how many nanoseconds a peer that doesn't answer a SYN is waited for.
    pub(super) fn connect_patience(&self) -> u64 {
        let settings = &self.endpoint.settings;
        // Linux doubles the wait before each retry, up to two minutes.
        let waits = (0..=settings.value(Name::SynCount)).map(|retry| 120.min(1 << retry.min(7)));
        self.user_timeout()
            .unwrap_or(waits.sum::<u64>() * NANOS_PER_SEC)
    }

    /// `TCP_USER_TIMEOUT`, in nanoseconds.
    pub(super) fn user_timeout(&self) -> Option<u64> {
        let millis = self.endpoint.settings.value(Name::UserTimeout);
        (millis != 0).then_some(millis as u64 * 1_000_000)
    }
}
