//! A connection over the link: finding it for a segment, keeping its engine going, and its timeouts.
//!
//! There is no TIME-WAIT. A late segment gets a reset, and ports aren't soon used again.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::net::SocketAddr;
use core::sync::atomic::Ordering::SeqCst;

use linux_abi::fs::PollEvents;
use linux_abi::net::SO_KEEPALIVE;
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use packet::Header;
use platform::{Lock, clock};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::socket::tcp::State as Stage;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr};

use super::engine::Engine;
use super::port::Port;
use super::stream::Manner;
use super::{PORTS, Phase, State, Tcp, Way};
use crate::agenda::{self, Sleeper};
use crate::inet::icmp::Trouble;
use crate::inet::settings::Name;
use crate::inet::{self, HashMap};
use crate::interfaces::{self, Path};
use crate::link::{self, Link};

/// For how long a peer may leave what was sent unanswered: what Linux's `tcp_retries2` comes to.
const SEND_PATIENCE: u64 = 924 * NANOS_PER_SEC;
/// For how long a connection that has no file is kept while it gets nowhere.
const ORPHAN_PATIENCE: u64 = 60 * NANOS_PER_SEC;
/// How long a connection is quiet before its rings' frames go back.
const QUIET: u64 = NANOS_PER_SEC;

/// Our end, and the peer's.
type Ends = (SocketAddr, SocketAddr);

/// It keeps a connection alive after its file has closed.
pub(super) static CONNECTIONS: Lock<Option<HashMap<Ends, Arc<Tcp>>>> = Lock::new(None);

pub(super) struct Wire {
    pub engine: Engine,
    /// Its key in [`CONNECTIONS`], until it is over.
    ends: Option<Ends>,
    is_stalled: bool,
    /// When the peer was last heard, or we began to wait for it.
    heard: u64,
    /// When bytes last moved, unless the rings have been trimmed since.
    used: Option<u64>,
}

impl Wire {
    pub fn is_over(&self) -> bool {
        self.ends.is_none()
    }

    /// Stops taking its segments.
    pub fn forget(&mut self) {
        self.ends
            .take()
            .map(|ends| inet::remove(&mut CONNECTIONS.lock(), &ends));
    }

    /// Counts its timeouts from now, unless one is running for something that was sent.
    pub fn renew(&mut self) {
        if !self.is_waiting() {
            self.heard = clock::monotonic();
        }
    }

    /// Has a FIN follow what has been written.
    pub fn finish(&mut self) {
        self.heard = clock::monotonic();
        self.engine.finish();
    }

    /// Whether something that was sent is still to be acknowledged.
    pub fn is_waiting(&self) -> bool {
        let owes_fin = matches!(
            self.engine.state(),
            Stage::FinWait1 | Stage::Closing | Stage::LastAck
        );
        !self.is_over() && (owes_fin || self.engine.unsent() > 0)
    }
}

fn find(ends: &Ends) -> Option<Arc<Tcp>> {
    CONNECTIONS.lock().as_ref()?.get(ends).cloned()
}

/// Ends every connection as if its peer had reset it.
pub(crate) fn reset_wires() {
    let connections = CONNECTIONS.lock().take();
    for socket in connections.into_iter().flat_map(HashMap::into_values) {
        socket.update(|state| {
            state.wire()?.ends = None;
            state.alarm.clear();
            state.take_reset();
            Some(())
        });
    }
}

/// Takes a segment from the link.
pub(in crate::inet) fn arrive(
    link: &'static Link,
    header: &Header,
    payload: &[u8],
    packet: &[u8],
) -> Option<()> {
    let is_sound = link.network.is_relayed || header.checksum(payload) == 0;
    let is_ours = link.network.is_mirror || interfaces::is_local(header.destination);
    (is_sound && is_ours).then_some(())?;
    let (peer, local) = header.endpoints(payload)?;
    let (from, to) = (peer.ip().into(), local.ip().into());
    let segment = TcpPacket::new_checked(payload).ok()?;
    let segment = TcpRepr::parse(&segment, &from, &to, &ChecksumCapabilities::ignored()).ok()?;
    let socket = find(&(local, peer));
    if let Some(socket) = &socket {
        return socket.update(|state| socket.take_segment(state, &segment, packet));
    }
    let hop = match link.network.is_relayed {
        true => peer.ip(),
        false => Path::find(peer.ip()).ok()?.hop?,
    };
    let is_syn = segment.control == TcpControl::Syn && segment.ack_number.is_none();
    let listener = PORTS
        .find(peer, local, |claim| claim.is_listening)
        .filter(|_| is_syn);
    let Some(listener) = listener else {
        Port::new(link, hop, Some(packet)).reject();
        return None;
    };
    // If there is no room, the SYN comes again.
    let socket = listener
        .conceive(&mut listener.state.lock(), local, peer)
        .ok()?;
    socket.update(|state| {
        let source = local.ip();
        socket
            .lay_wire(
                state,
                Path {
                    source,
                    hop: Some(hop),
                },
            )
            .ok()?
            .engine
            .listen(local.port());
        socket.take_segment(state, &segment, packet)
    })
}

/// As on Linux, an error ends only a connection that hasn't opened yet.
pub(in crate::inet) fn take_trouble(trouble: &Trouble) -> Option<()> {
    let socket = find(&(trouble.local, trouble.peer))?;
    socket.update(|state| {
        (state.phase == Phase::Connecting).then_some(())?;
        state.wire()?.forget();
        state.end(Some(trouble.errno));
        Some(())
    })
}

impl Tcp {
    fn lay_wire<'a>(&self, state: &'a mut State, path: Path) -> Result<&'a mut Wire> {
        let way = link::get().zip(path.hop).zip(state.endpoint.peer);
        let ((link, hop), peer) = way.ok_or(Errno::ENETUNREACH)?;
        let ends = (
            SocketAddr::new(path.source, state.endpoint.local.port()),
            peer,
        );
        let buffers = [self.options.receive_buffer(), self.options.send_buffer()];
        let engine = Engine::new(link, hop, buffers).ok_or(Errno::ENOBUFS)?;
        let this = self.this.upgrade().ok_or(Errno::ENOBUFS)?;
        let mut connections = CONNECTIONS.lock();
        let taken = inet::with_room(&mut connections)?.try_insert(ends, this);
        taken.or(Err(Errno::EADDRNOTAVAIL))?;
        state.way = Way::Wire(Box::new(Wire {
            engine,
            ends: Some(ends),
            is_stalled: false,
            heard: clock::monotonic(),
            used: None,
        }));
        state.wire().ok_or(Errno::ENOBUFS)
    }

    /// Sends a SYN.
    pub(super) fn dial(&self, state: &mut State, path: Path) -> Result<()> {
        let wire = self.lay_wire(state, path)?;
        platform::expect_frames();
        let (local, peer) = wire.ends.ok_or(Errno::ENOBUFS)?;
        wire.engine
            .connect(local, peer)
            .inspect_err(|_| wire.forget())?;
        self.drive(state);
        Ok(())
    }

    fn take_segment(&self, state: &mut State, segment: &TcpRepr, packet: &[u8]) -> Option<()> {
        let (is_orphan, is_deaf) = (
            state.is_orphan,
            state.shutdown.receive && state.shutdown.send,
        );
        let (wire, now) = (
            state.wire().filter(|wire| !wire.is_over())?,
            clock::monotonic(),
        );
        let (unread, unsent) = (wire.engine.unread(), wire.engine.unsent());
        wire.engine.take(segment, packet, now);
        let (has_more, is_less) = (wire.engine.unread() > unread, wire.engine.unsent() < unsent);
        if !is_orphan || is_less {
            wire.heard = now;
        }
        if has_more || is_less {
            wire.used = Some(now);
        }
        let has_room = is_less && wire.engine.has_room() && self.is_starved.swap(false, SeqCst);
        let is_reset = segment.control == TcpControl::Rst && wire.engine.is_spent();
        if has_more && is_deaf {
            wire.engine.abort();
        }
        state.news.set(PollEvents::WRITABLE, has_room);
        state.news.set(PollEvents::READABLE, has_more);
        if is_reset || has_more && is_deaf {
            state.take_reset();
        }
        self.drive_at(state, now);
        Some(())
    }

    pub(super) fn send_over(&self, state: &mut State, source: &mut Source) -> Result<usize> {
        let (wire, now) = (state.wire().ok_or(Errno::EPIPE)?, clock::monotonic());
        platform::expect_frames();
        let is_idle = wire.engine.unsent() == 0;
        let len = match wire.engine.write(source) {
            Ok(0) | Err(Errno::ENOBUFS) if !is_idle => {
                self.is_starved.store(true, SeqCst);
                return Err(Errno::EAGAIN);
            }
            written => written?,
        };
        wire.used = Some(now);
        if is_idle {
            wire.heard = now;
        }
        self.drive_at(state, now);
        Ok(len)
    }

    pub(super) fn receive_over(
        &self,
        state: &mut State,
        sink: &mut Sink,
        manner: Manner,
    ) -> Result<usize> {
        let (wire, now) = (state.wire().ok_or(Errno::ENOTCONN)?, clock::monotonic());
        let len = wire.engine.read(sink, manner)?;
        wire.used = Some(now);
        self.drive_at(state, now);
        Ok(len)
    }

    pub(super) fn drive(&self, state: &mut State) {
        self.drive_at(state, clock::monotonic());
    }

    /// Sends what is due, follows the engine into its new state, and sets the alarm.
    fn drive_at(&self, state: &mut State, now: u64) -> Option<()> {
        let (probing, limit) = self.deadlines(state)?;
        let settings = &state.endpoint.settings;
        let hops = if state.endpoint.local.is_ipv4() {
            Name::Ttl
        } else {
            Name::Hops
        };
        let interval = settings.value(Name::KeepInterval) as u64 * NANOS_PER_SEC;
        let (no_delay, hops) = (settings.is_on(Name::NoDelay), settings.value(hops) as u8);
        if now >= limit {
            state.end(Some(Errno::ETIMEDOUT));
            state.wire()?.engine.abort();
        }
        let wire = state.wire()?;
        wire.engine
            .tune(no_delay, hops, (now >= probing).then_some(interval));
        let (stage, due) = (wire.engine.state(), wire.engine.flush(now));
        if due.is_err() && !core::mem::replace(&mut wire.is_stalled, true) {
            agenda::wait_for_room(&self.this);
        }
        if due.is_ok() && wire.engine.is_spent() {
            wire.forget();
        }
        let later =
            [probing, limit].map(|time| Some(time).filter(|&it| it > now && it != u64::MAX));
        let times = [
            due.unwrap_or(None),
            wire.used.map(|time| time + QUIET),
            later[0],
            later[1],
        ];
        match times
            .into_iter()
            .flatten()
            .min()
            .filter(|_| !wire.is_over())
        {
            Some(time) => state.alarm.set(time, &self.this),
            None => state.alarm.clear(),
        }
        state.follow(stage);
        Some(())
    }

    /// When to begin keep-alive probes, and when to give up. `None` if it is over.
    fn deadlines(&self, state: &State) -> Option<(u64, u64)> {
        let (Way::Wire(wire), settings) = (&state.way, &state.endpoint.settings) else {
            return None;
        };
        let seconds = |name| settings.value(name) as u64 * NANOS_PER_SEC;
        let patience = match state.phase {
            _ if wire.is_over() => return None,
            Phase::Connecting => state.connect_patience(),
            _ if state.is_orphan => ORPHAN_PATIENCE,
            _ if wire.is_waiting() => state.user_timeout().unwrap_or(SEND_PATIENCE),
            _ if self.options.is_on(SO_KEEPALIVE) => {
                let probing = wire.heard + seconds(Name::KeepIdle);
                let probes = settings.value(Name::KeepCount) as u64;
                return Some((probing, probing + probes * seconds(Name::KeepInterval)));
            }
            _ => return Some((u64::MAX, u64::MAX)),
        };
        Some((u64::MAX, wire.heard + patience))
    }
}

impl State {
    fn follow(&mut self, stage: Stage) {
        let has_fin = matches!(
            stage,
            Stage::CloseWait | Stage::LastAck | Stage::Closing | Stage::TimeWait
        );
        if self.phase == Phase::Connecting && (has_fin || stage == Stage::Established) {
            self.open();
        }
        if has_fin && !self.has_fin {
            self.take_fin();
        }
        if let Stage::Closed | Stage::TimeWait | Stage::Listen = stage {
            // Without a FIN, it is we who have given up.
            self.end((!self.has_fin).then_some(Errno::ECONNABORTED));
        }
    }
}

impl Sleeper for Tcp {
    fn on_time(self: Arc<Self>) {
        self.update(|state| {
            state.alarm.clear();
            let now = clock::monotonic();
            match &mut state.way {
                Way::Knocking(..) => state.end(Some(Errno::ETIMEDOUT)),
                Way::Wire(wire) if wire.used.is_some_and(|time| now >= time + QUIET) => {
                    wire.used = None;
                    wire.engine.trim();
                }
                _ => {}
            }
            self.drive_at(state, now);
        });
    }

    fn on_room(self: Arc<Self>) {
        self.update(|state| {
            state.wire()?.is_stalled = false;
            self.drive_at(state, clock::monotonic())
        });
    }
}
