//! A connection within the cell. A write copies into the peer's inbox, and nothing is ever lost, so
//! nothing is acknowledged.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;

use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use mm::Source;

use super::{Phase, State, Tcp, Way};

/// The most that is copied at a time. The reader can start on one piece, and the lock isn't held for long.
const PIECE: usize = 64 << 10;
/// How much may wait in one inbox when the cell is short of memory.
const FRUGAL: usize = 64 << 10;

impl State {
    fn is_open_to(&self, sender: &Tcp) -> bool {
        self.phase == Phase::Open
            && matches!(&self.way, Way::Local(peer) if core::ptr::eq(&**peer, sender))
    }
}

impl Tcp {
    /// How much it may leave unread at `peer`.
    #[inline]
    fn capacity(&self, peer: &Self, queued: usize) -> usize {
        let buffers = self.options.send_buffer() + peer.options.receive_buffer();
        match queued > FRUGAL / 2 && pager::is_tight(0) {
            true => buffers.min(FRUGAL),
            false => buffers,
        }
    }

    /// As on Linux, it counts as writable while a third of its room is free.
    #[inline]
    pub(super) fn has_room_at(&self, peer: &Self) -> bool {
        let queued = peer.queued.load(SeqCst);
        queued <= self.capacity(peer, queued) / 3 * 2
    }

    /// Sends what there is room for.
    #[inline]
    pub(super) fn send_to(&self, peer: &Self, source: &mut Source) -> Result<usize> {
        let mut theirs = peer.state.lock();
        if theirs.has_fin && theirs.is_open_to(self) {
            return Err(Errno::EPIPE);
        }
        if !theirs.is_open_to(self) || theirs.shutdown.receive && theirs.shutdown.send {
            // The bytes are lost, and a reset comes back.
            drop(theirs);
            peer.take_local_reset(self);
            self.take_local_reset(peer);
            let len = source.len().min(PIECE);
            source.skip(len);
            return Ok(len);
        }
        let queued = theirs.inbox.len();
        let len = self.capacity(peer, queued).saturating_sub(queued);
        let len = len.min(source.len()).min(PIECE);
        let pushed = match len {
            0 => Err(Errno::EAGAIN),
            _ => theirs.inbox.push(source, len),
        };
        match pushed {
            Ok(()) => peer.queued.store(queued + len, SeqCst),
            Err(Errno::EAGAIN | Errno::ENOBUFS) if queued > 0 => {
                self.is_starved.store(true, SeqCst);
                return Err(Errno::EAGAIN);
            }
            Err(error) => return Err(error),
        }
        drop(theirs);
        peer.queue.notify(PollEvents::READABLE.bits());
        Ok(len)
    }

    /// Notes that its inbox has shrunk, and returns its peer if that is now to be told of room.
    #[inline]
    pub(super) fn note_read(&self, state: &State) -> Option<Arc<Self>> {
        self.queued.store(state.inbox.len(), SeqCst);
        let Way::Local(peer) = &state.way else {
            return None;
        };
        let is_due = peer.is_starved.load(SeqCst) && peer.has_room_at(self);
        (is_due && peer.is_starved.swap(false, SeqCst)).then(|| peer.clone())
    }

    pub(super) fn announce_room(&self) {
        self.queue.notify(PollEvents::WRITABLE.bits());
    }

    pub(super) fn take_local_fin(&self, sender: &Self) {
        let is_over = self.update(|state| {
            let is_news = state.is_open_to(sender) && !state.has_fin;
            if is_news {
                state.take_fin();
            }
            (is_news && state.shutdown.send).then(|| state.end(None))
        });
        if is_over.is_some() {
            sender.update(|state| {
                state.is_open_to(self).then(|| {
                    state.has_fin = true;
                    state.end(None);
                })
            });
        }
    }

    pub(super) fn take_local_reset(&self, sender: &Self) {
        self.update(|state| state.is_open_to(sender).then(|| state.take_reset()));
    }
}
