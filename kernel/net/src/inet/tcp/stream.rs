//! Sending, receiving, shutting down and polling, whichever way a connection takes.

use core::sync::atomic::Ordering::SeqCst;

use linux_abi::fs::PollEvents;
use linux_abi::socket::MessageFlags;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};

use super::{Phase, State, Tcp, Way};
use crate::{Call, Shutdown};

/// What a read does with the bytes.
#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// It leaves them.
    pub peeks: bool,
    /// It doesn't copy them.
    pub skips: bool,
}

impl State {
    #[inline]
    fn check_sendable(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)?;
        match self.phase {
            Phase::Open if !self.shutdown.send => Ok(()),
            Phase::Connecting => Err(Errno::EAGAIN),
            _ => Err(Errno::EPIPE),
        }
    }

    /// What a read that has found nothing gives.
    #[inline]
    fn explain_silence(&mut self) -> Result<()> {
        match self.phase {
            _ if self.has_fin => Ok(()),
            _ if let Some(error) = self.error.take() => Err(error),
            _ if self.shutdown.receive => Ok(()),
            Phase::Closed | Phase::Listening => Err(Errno::ENOTCONN),
            Phase::Connecting | Phase::Open => Err(Errno::EAGAIN),
        }
    }

    #[inline]
    fn read_inbox(&mut self, sink: &mut Sink, manner: Manner) -> Result<usize> {
        let len = self.inbox.len().min(sink.len());
        match manner.skips {
            true => sink.skip(len),
            false => self.inbox.copy(0, len, sink)?,
        }
        if !manner.peeks && len > 0 {
            self.inbox.discard(len);
        }
        Ok(len)
    }
}

impl Tcp {
    pub(super) fn send_stream(&self, call: &mut Call, source: &mut Source) -> Result<usize> {
        if call
            .flags
            .intersects(MessageFlags::OOB | MessageFlags::FASTOPEN)
        {
            return Err(Errno::EOPNOTSUPP);
        }
        let mut done = 0;
        loop {
            let sent = call.block(&self.queue, &self.options.send_timeout, || {
                let mut state = self.state.lock();
                // An error is kept for the next call if this one has something to report.
                if done > 0 && state.error.is_some() {
                    return Err(Errno::EPIPE);
                }
                state.check_sendable()?;
                let peer = match &state.way {
                    _ if source.is_empty() => return Ok(0),
                    Way::Local(peer) => Some(peer.clone()),
                    _ => None,
                };
                drop(state);
                match peer {
                    Some(peer) => self.send_to(&peer, source),
                    None => self.update(|state| {
                        state
                            .check_sendable()
                            .and_then(|()| self.send_over(state, source))
                    }),
                }
            });
            match sent {
                Ok(len) if source.is_empty() => return Ok(done + len),
                Ok(len) => done += len,
                Err(_) if done > 0 => return Ok(done),
                Err(Errno::EPIPE) => return Err(call.broken_pipe()),
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn receive_stream(&self, call: &mut Call, sink: &mut Sink) -> Result<usize> {
        if call.has(MessageFlags::ERRQUEUE) {
            return Err(Errno::EAGAIN);
        } else if call.has(MessageFlags::OOB) {
            // No urgent byte is ever set aside.
            return Err(Errno::EINVAL);
        }
        let manner = Manner {
            peeks: call.has(MessageFlags::PEEK),
            skips: call.has(MessageFlags::TRUNC),
        };
        let enough = match call.has(MessageFlags::WAITALL) {
            _ if call.has(MessageFlags::DONTWAIT) => 1,
            true => sink.len(),
            false => self.options.low_water().min(sink.len()),
        };
        let mut done = 0;
        let outcome = call.block(&self.queue, &self.options.receive_timeout, || {
            let mut starved = None;
            let outcome = self.update(|state| {
                state.wire().inspect(|_| platform::expect_frames());
                let (unread, is_over) = (state.unread(), state.shutdown.receive);
                if unread > 0 && (!manner.peeks || unread >= enough || is_over) {
                    done += match state.wire() {
                        Some(_) => self.receive_over(state, sink, manner)?,
                        None => state.read_inbox(sink, manner)?,
                    };
                    starved = self.note_read(state);
                }
                match done > 0 || unread > 0 {
                    true if done >= enough || is_over || manner.peeks && done > 0 => Ok(()),
                    true => Err(Errno::EAGAIN),
                    false => state.explain_silence(),
                }
            });
            starved.inspect(|peer| peer.announce_room());
            outcome
        });
        match done {
            0 => outcome.and(Ok(0)),
            done => Ok(done),
        }
    }

    pub(super) fn shut(&self, how: Shutdown) -> Result<()> {
        let mut peer = None;
        let phase = self.update(|state| {
            let (phase, finishes) = (state.phase, how.send && !state.shutdown.send);
            if let Phase::Open | Phase::Closed = phase {
                state.shutdown |= how;
                state.news = (PollEvents::all() - PollEvents::HUP) | state.shutdown.events();
            }
            match &mut state.way {
                _ if phase != Phase::Open || !finishes => {}
                Way::Local(it) => peer = Some(it.clone()),
                Way::Wire(wire) => {
                    wire.finish();
                    self.drive(state);
                }
                _ => {}
            }
            phase
        });
        peer.inspect(|peer| peer.take_local_fin(self));
        match phase {
            Phase::Closed => return Err(Errno::ENOTCONN),
            Phase::Listening if !how.receive => {}
            Phase::Listening | Phase::Connecting => self.disconnect(),
            Phase::Open => {}
        }
        Ok(())
    }

    pub(super) fn events(&self, wanted: PollEvents) -> PollEvents {
        let mut state = self.state.lock();
        let mut events = state.shutdown.events();
        events.set(PollEvents::ERR, state.error.is_some());
        let has_room = || match &state.way {
            Way::Local(peer) => self.has_room_at(peer),
            Way::Wire(wire) => wire.engine.has_room(),
            _ => true,
        };
        let is_writable = match state.phase {
            Phase::Closed => true,
            Phase::Open if state.shutdown.send || has_room() => true,
            Phase::Open if wanted.intersects(PollEvents::WRITABLE) => {
                self.is_starved.store(true, SeqCst);
                has_room()
            }
            _ => false,
        };
        events.set(PollEvents::WRITABLE, is_writable);
        if state.phase == Phase::Closed {
            events |= PollEvents::HUP;
        }
        let enough = self
            .options
            .low_water()
            .min(self.options.receive_buffer() / 2);
        let most = state.wire().map_or(enough, |wire| wire.engine.window() / 2);
        let has_callers = state.backlog().is_some_and(|it| !it.waiting.is_empty());
        if has_callers || state.unread() >= enough.min(most) {
            events |= PollEvents::READABLE;
        }
        events
    }
}
