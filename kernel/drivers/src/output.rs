//! A stream to the monitor.
//!
//! Each write is copied once and becomes one request straight away, so that the monitor can deliver
//! it even if the cell is then killed. The monitor interrupts only after a writer has found the
//! stream full: a cell that prints steadily wakes nothing but the monitor's own thread.

use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::device::Stream;
use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use platform::{Listener, Lock, Parker, WaitQueue};

use crate::channel::{self, Channel};

/// `PIPE_BUF`: a write of at most this much is never split.
const ATOMIC: usize = 4096;
/// The most writes that the monitor may have.
const QUEUE_SIZE: usize = 128;
const WRITABLE: PollEvents = PollEvents::OUT.union(PollEvents::WRNORM);

static IS_MERGED: AtomicBool = AtomicBool::new(false);

/// Says whether standard error goes by way of standard output, so that the two keep their order.
pub fn merge_output(is_merged: bool) {
    IS_MERGED.store(is_merged, Relaxed);
}

/// A stream that the cell writes.
pub struct Output {
    stream: Stream,
    frames: usize,
    state: Lock<State>,
    waiters: WaitQueue,
}

struct State {
    channel: Option<Channel<QUEUE_SIZE>>,
    /// Someone found the stream full, and hasn't been told otherwise.
    awaited: bool,
    is_closed: bool,
}

impl State {
    /// Finds room. If there is none, an interrupt will come.
    fn room(&mut self, least: usize) -> Option<Range<usize>> {
        let channel = self.channel.as_mut()?;
        while channel.reclaim().is_some() {}
        channel.room(least).or_else(|| {
            self.awaited = true;
            channel.want_interrupts(true);
            while channel.reclaim().is_some() {}
            channel.room(least)
        })
    }
}

impl Output {
    pub(crate) const fn new(stream: Stream, frames: usize) -> Self {
        Self {
            stream,
            frames,
            state: Lock::new(State {
                channel: None,
                awaited: false,
                is_closed: false,
            }),
            waiters: WaitQueue::new(),
        }
    }

    /// Whether it is `stream`, and the two standard ones are merged.
    fn is_merged(&self, stream: Stream) -> bool {
        self.stream == stream && IS_MERGED.load(Relaxed)
    }

    /// Offers room for up to `len` bytes to `fill`, which says how many it put there. The room is
    /// never less than `len` or 4096, whichever is smaller.
    pub fn write(
        &self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        if len == 0 {
            return Ok(0);
        } else if self.is_merged(Stream::Stderr) {
            return crate::STDOUT.write(len, fill);
        }
        channel::check(self.stream)?;
        let mut state = self.state.lock();
        self.open(&mut state)?;
        let room = state.room(len.min(ATOMIC)).ok_or(Errno::EAGAIN)?;
        // Half at most, so that the cell fills one half while the monitor empties the other.
        let len = len.min(room.len()).min(self.frames.div_ceil(2) * ATOMIC);
        let channel = self.open(&mut state)?;
        let filled = fill(channel.bytes(room.start..room.start + len))?.min(len);
        if filled > 0 {
            channel.lend(room.start..room.start + filled);
            drop(state);
            channel::notify(self.stream);
        }
        Ok(filled)
    }

    /// Writes the kernel's own text. It waits for room, whatever signal comes, and gives up
    /// silently if the stream has failed.
    pub fn write_all(&self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let copy = |room: &mut [u8]| {
                room.copy_from_slice(&bytes[..room.len()]);
                Ok(room.len())
            };
            match self.write(bytes.len(), copy) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::EAGAIN) => self.await_room(),
                Err(_) => return,
            }
        }
    }

    fn await_room(&self) {
        let listener: Arc<dyn Listener> = Parker::current();
        self.waiters.subscribe(listener.clone());
        // The caller may be the service task, which would have to deliver the wake-up itself.
        let deadline = platform::clock::monotonic() + 10_000_000;
        if self.poll() == 0 {
            _ = platform::park_uninterruptible(Some(deadline));
        }
        self.waiters.unsubscribe(&listener);
    }

    /// Its `POLL*` bits.
    pub fn poll(&self) -> u32 {
        if self.is_merged(Stream::Stderr) {
            return crate::STDOUT.poll();
        } else if channel::check(self.stream).is_err() {
            return (WRITABLE | PollEvents::ERR).bits();
        }
        let mut state = self.state.lock();
        match state.channel.is_none() || state.room(ATOMIC).is_some() {
            true => WRITABLE.bits(),
            false => 0,
        }
    }

    /// Notified when a full stream has room again, or fails.
    pub fn waiters(&self) -> &WaitQueue {
        &self.waiters
    }

    /// Lets the monitor close its end, after all that has been written, unless errors go there too.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        if !self.is_merged(Stream::Stdout) {
            channel::close(self.stream);
        }
    }

    /// Drops what is the old monitor's to deliver.
    pub(crate) fn restart(&self) {
        let mut state = self.state.lock();
        (state.channel, state.awaited) = (None, false);
        let is_closed = state.is_closed;
        drop(state);
        if is_closed {
            self.close();
        }
        self.notify(WRITABLE);
    }

    fn notify(&self, events: PollEvents) {
        self.waiters.notify(events.bits());
        if self.is_merged(Stream::Stdout) {
            crate::STDERR.notify(events);
        }
    }

    /// Allocates now what the first write would.
    pub(crate) fn reserve(&self) -> Result<()> {
        self.open(&mut self.state.lock()).map(drop)
    }

    fn open<'a>(&self, state: &'a mut State) -> Result<&'a mut Channel<QUEUE_SIZE>> {
        let fresh = state.channel.is_none();
        let channel = Channel::open(&mut state.channel, self.stream, self.frames)?;
        if fresh {
            channel.want_interrupts(false);
        }
        Ok(channel)
    }

    pub(crate) fn handle_interrupt(&self) {
        if channel::check(self.stream).is_err() {
            return self.notify(WRITABLE | PollEvents::ERR);
        }
        let mut state = self.state.lock();
        if state.awaited && state.room(ATOMIC).is_some() {
            state.awaited = false;
            if let Some(channel) = &mut state.channel {
                channel.want_interrupts(false);
            }
            drop(state);
            self.notify(WRITABLE);
        }
    }
}
