//! Sending on a Unix socket.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_abi::fs::PollEvents;
use linux_abi::socket::{MessageFlags, Ucred};
use linux_abi::{Errno, Result};
use mm::Source;

use super::flight::Parcel;
use super::{Kind, Link, State, Unix, names};
use crate::{Call, Envelope};

/// The most of a stream that is copied at a time. The reader can start on one piece, and the lock
/// isn't held for long.
const PIECE: usize = 32 << 10;
/// By how much a message must be shorter than the send buffer.
const MARGIN: usize = 32;

impl State {
    /// A datagram socket that has a peer hears only from that.
    pub(super) fn check_accepts(&self, sender: &Unix) -> Result<()> {
        match self.link {
            Link::Closed => Err(Errno::ECONNREFUSED),
            Link::Connected(_) if !self.has_peer(sender) => Err(Errno::EPERM),
            _ => Ok(()),
        }
    }

    pub(super) fn has_room_for(&self, sender: &Unix) -> bool {
        !self.inbox.is_full() || self.has_peer(sender)
    }
}

impl Unix {
    /// How much more it may send now.
    #[inline]
    fn allowance(&self) -> usize {
        let charge = self.charge.load(SeqCst);
        self.options.send_buffer().saturating_sub(charge)
    }

    /// The credentials that go with a message: those given, or else the sender's if they may be
    /// asked for.
    #[inline]
    fn stamp(&self, call: &Call, given: Option<Ucred>, to: &Self) -> Option<Ucred> {
        let is_unaccepted = to.listener.load(Relaxed) != 0;
        let is_wanted = self.passes_credentials() || to.passes_credentials() || is_unaccepted;
        let own = || Ucred {
            pid: call.caller.pid(),
            uid: call.caller.credentials().user.real,
            gid: call.caller.credentials().group.real,
        };
        given.or_else(|| is_wanted.then(own))
    }

    pub(super) fn send_stream(
        self: &Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: Envelope,
    ) -> Result<usize> {
        let state = self.state.lock();
        let (peer, is_shut) = (state.peer().cloned(), state.shutdown.send);
        drop(state);
        let peer = match (peer, &envelope.to) {
            _ if call.has(MessageFlags::OOB) => return Err(Errno::EOPNOTSUPP),
            (Some(_), Some(_)) => return Err(Errno::EISCONN),
            (None, Some(_)) => return Err(Errno::EOPNOTSUPP),
            (peer, None) => peer.ok_or(Errno::ENOTCONN)?,
        };
        if is_shut {
            return Err(call.broken_pipe());
        }
        let credentials = self.stamp(call, envelope.credentials, &peer);
        let mut parcel = Parcel::new(call, envelope, &peer)?;
        let mut done = 0;
        while !source.is_empty() {
            let sent = call.block(&self.queue, &self.options.send_timeout, || {
                let mut state = peer.state.lock();
                if state.shutdown.receive {
                    return Err(Errno::EPIPE);
                }
                if self.allowance() == 0 {
                    return Err(Errno::EAGAIN);
                }
                let len = source.len().min(PIECE).min(self.options.send_buffer() / 2);
                let inbox = &mut state.inbox;
                inbox.push(self, source, len, credentials, &mut parcel)?;
                Ok(len)
            });
            match sent {
                Ok(len) => done += len,
                Err(_) if done > 0 => break,
                Err(Errno::EPIPE) => return Err(call.broken_pipe()),
                Err(error) => return Err(error),
            }
            peer.queue.notify(PollEvents::READABLE.bits());
            call.renew_timeout();
        }
        Ok(done)
    }

    pub(super) fn send_message(
        self: &Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        mut envelope: Envelope,
    ) -> Result<usize> {
        let (len, timeout) = (source.len(), &self.options.send_timeout);
        let is_datagram = self.kind == Kind::Datagram;
        let to = envelope.to.take().filter(|_| is_datagram);
        let peer = self.state.lock().peer().cloned();
        if call.has(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        if to.is_none() && peer.is_none() {
            return Err(Errno::ENOTCONN);
        }
        self.name_if_needed()?;
        if len > self.options.send_buffer() - MARGIN {
            return Err(Errno::EMSGSIZE);
        }
        call.block(&self.queue, timeout, || {
            let mut state = self.state.lock();
            state.check_error()?;
            match self.allowance() {
                _ if state.shutdown.send => Err(Errno::EPIPE),
                0 => Err(Errno::EAGAIN),
                _ => Ok(()),
            }
        })?;
        let target = match &to {
            Some(address) => names::find(call, self.kind, address)?,
            None => peer.ok_or(Errno::ENOTCONN)?,
        };
        let credentials = self.stamp(call, envelope.credentials, &target);
        let mut parcel = Parcel::new(call, envelope, &target)?;
        let sent = call.block(&target.room, timeout, || {
            let mut state = target.state.lock();
            if is_datagram {
                state.check_accepts(self)?;
            }
            if state.shutdown.receive {
                return Err(Errno::EPIPE);
            }
            if is_datagram && !state.has_room_for(self) {
                return Err(Errno::EAGAIN);
            }
            let inbox = &mut state.inbox;
            inbox.push(self, source, len, credentials, &mut parcel)
        });
        // A socket finds out only now that its peer has closed.
        if sent == Err(Errno::ECONNREFUSED) && self.state.lock().has_peer(&target) {
            self.change_peer(None)?;
        }
        sent?;
        target.queue.notify(PollEvents::READABLE.bits());
        Ok(len)
    }
}
