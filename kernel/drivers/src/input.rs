//! A stream from the monitor.
//!
//! One buffer at most is lent, and only when someone wants input. So a program that never reads
//! takes nothing from the host's standard input, and a slow reader holds back the host's writer.
//! While input comes in bulk, the monitor fills one half of the memory as the cell reads the other.

use core::ops::Range;

use hypercall::device::Stream;
use hypercall::layout::FRAME_SIZE;
use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use platform::{Lock, WaitQueue};

use crate::channel::{self, Channel};

/// So much at once suggests that more is waiting.
const BULK: usize = 16 << 10;

/// A stream that the cell reads.
pub struct Input {
    stream: Stream,
    frames: usize,
    state: Lock<State>,
    waiters: WaitQueue,
}

struct State {
    channel: Option<Channel<1>>,
    /// Where the buffer that is lent, or was last, starts.
    lent: usize,
    unread: Range<usize>,
    /// The last buffer came back with [`BULK`].
    flowing: bool,
    /// Someone waits for edges, and so may stop at a short read and not ask again.
    edges: bool,
    /// The monitor found end-of-file, and no read has returned that yet. As on a terminal, a later
    /// read may find more.
    ended: bool,
    is_closed: bool,
}

impl State {
    /// Takes the buffer back if the monitor has filled it and the one before has been read.
    /// Returns whether there is anything for a reader.
    fn collect(&mut self) -> bool {
        if !self.unread.is_empty() || self.ended {
            return true;
        }
        let Some(len) = self.channel.as_mut().and_then(Channel::reclaim) else {
            return false;
        };
        self.unread = self.lent..self.lent + len;
        self.flowing = len >= BULK;
        self.ended = len == 0;
        true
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
                lent: 0,
                unread: 0..0,
                flowing: false,
                edges: false,
                ended: false,
                is_closed: false,
            }),
            waiters: WaitQueue::new(),
        }
    }

    /// Offers what has arrived to `take`, which says how much it took. Returns 0 at end-of-file.
    pub fn read(&self, take: impl FnOnce(&[u8]) -> Result<usize>) -> Result<usize> {
        let state = &mut *self.state.lock();
        if !state.collect() && state.flowing {
            platform::poll_briefly(|| state.collect());
        }
        if state.flowing {
            self.request(state)?;
        }
        if let Some(channel) = &mut state.channel
            && !state.unread.is_empty()
        {
            let taken = take(channel.bytes(state.unread.clone()))?;
            state.unread.start += taken;
            channel::consume(self.stream, taken);
            if state.edges && state.unread.is_empty() {
                self.request(state)?;
            }
            // The next buffer's interrupt may have come and gone while this one was being read.
            if state.unread.is_empty() && state.collect() {
                self.waiters.notify(state.events(self.stream).bits());
            }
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

    /// Its `POLL*` bits. Asking whether it is readable counts as wanting input.
    pub fn poll(&self, wanted: PollEvents) -> u32 {
        let state = &mut *self.state.lock();
        let wants_input = wanted.intersects(PollEvents::IN | PollEvents::RDNORM);
        state.edges |= wants_input && wanted.contains(PollEvents::ET);
        state.collect();
        let events = state.events(self.stream);
        if wants_input && events.is_empty() && self.request(state).is_err() {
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
        self.state.lock().is_closed = true;
        channel::close(self.stream);
    }

    /// Drops what the old monitor has sent, and has those who wait ask the new one.
    pub(crate) fn restart(&self) {
        let mut state = self.state.lock();
        let is_wanted = state.channel.take().is_some();
        (state.unread, state.flowing, state.ended) = (0..0, false, false);
        if state.is_closed {
            channel::close(self.stream);
        } else if is_wanted {
            drop(state);
            self.waiters.notify(PollEvents::IN.bits());
        }
    }

    fn request(&self, state: &mut State) -> Result<()> {
        let channel = Channel::open(&mut state.channel, self.stream, self.frames)?;
        if channel.is_idle() {
            let half = self.frames * FRAME_SIZE / 2;
            state.lent = half - state.lent;
            channel.lend(state.lent..state.lent + half);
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
