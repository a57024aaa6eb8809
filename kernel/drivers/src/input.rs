//! A stream from the monitor.
//!
//! It has one buffer, which is lent only when someone wants input. So a program that never reads
//! takes nothing from the host's standard input, and a slow reader holds back the host's writer.

use core::ops::Range;

use hypercall::device::Stream;
use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use platform::{Lock, WaitQueue};

use crate::channel::{self, Channel};

/// A stream that the cell reads.
pub struct Input {
    stream: Stream,
    frames: usize,
    state: Lock<State>,
    waiters: WaitQueue,
}

struct State {
    channel: Option<Channel<1>>,
    unread: Range<usize>,
    /// The monitor found end-of-file, and no read has returned that yet. As on a terminal, a later
    /// read may find more.
    ended: bool,
}

impl State {
    /// Takes the buffer back if the monitor has filled it.
    fn collect(&mut self) {
        if let Some(len) = self.channel.as_mut().and_then(Channel::reclaim) {
            self.unread = 0..len;
            self.ended = len == 0;
        }
    }

    fn events(&self, stream: Stream) -> PollEvents {
        if !self.unread.is_empty() {
            PollEvents::IN | PollEvents::RDNORM
        } else if channel::check(stream).is_err() {
            PollEvents::ERR
        } else if self.ended {
            PollEvents::IN | PollEvents::RDNORM | PollEvents::HUP
        } else {
            PollEvents::empty()
        }
    }
}

impl Input {
    pub(crate) const fn new(stream: Stream, frames: usize) -> Self {
        Self {
            stream,
            frames,
            state: Lock::new(State {
                channel: None,
                unread: 0..0,
                ended: false,
            }),
            waiters: WaitQueue::new(),
        }
    }

    /// Offers what has arrived to `take`, which says how much it took. Returns 0 at end-of-file.
    pub fn read(&self, take: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        let state = &mut *self.state.lock();
        state.collect();
        if let Some(channel) = &mut state.channel
            && !state.unread.is_empty()
        {
            let taken = take(channel.bytes(state.unread.clone()))?;
            state.unread.start += taken;
            return Ok(taken);
        }
        channel::check(self.stream)?;
        if core::mem::take(&mut state.ended) {
            // Other readers wait for an answer of their own, and must ask for it.
            self.waiters.notify(PollEvents::HUP.bits());
            return Ok(0);
        }
        self.request(state)?;
        Err(Errno::EAGAIN)
    }

    /// Its `POLL*` bits. Asking counts as wanting input.
    pub fn poll(&self) -> u32 {
        let state = &mut *self.state.lock();
        state.collect();
        let events = state.events(self.stream);
        if events.is_empty() && self.request(state).is_err() {
            return PollEvents::ERR.bits();
        }
        events.bits()
    }

    /// How many bytes have arrived.
    pub fn available(&self) -> usize {
        let mut state = self.state.lock();
        state.collect();
        state.unread.len()
    }

    /// Notified when [`poll`](Self::poll) has something to report.
    pub fn waiters(&self) -> &WaitQueue {
        &self.waiters
    }

    /// Lets the monitor close its end.
    pub fn close(&self) {
        channel::close(self.stream);
    }

    fn request(&self, state: &mut State) -> Result<()> {
        let channel = Channel::open(&mut state.channel, self.stream, self.frames)?;
        if let Some(buffer) = channel.room(1) {
            channel.lend(buffer);
            channel::notify(self.stream);
        }
        Ok(())
    }

    pub(crate) fn handle_interrupt(&self) {
        let events = {
            let mut state = self.state.lock();
            state.collect();
            state.events(self.stream)
        };
        if !events.is_empty() {
            self.waiters.notify(events.bits());
        }
    }
}
