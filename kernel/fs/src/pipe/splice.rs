//! What `splice` and its kin need of a pipe, so that no byte is lost or repeated when the other
//! file takes or gives less than it is asked to.
//!
//! The other file may make the task wait, so the pipe isn't locked while that is read or written.

use alloc::sync::Arc;

use linux_abi::fs::PollEvents;
use linux_abi::task::Signal;
use linux_abi::{Errno, Result};

use super::buffer::Reserve;
use super::{Pipe, PipeEnd};
use crate::Io;

impl PipeEnd {
    /// Whether both are ends of one pipe.
    pub fn is_same_pipe(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipe, &other.pipe)
    }

    /// Waits until something would fit, and says how much surely would.
    pub fn wait_for_room(&self, io: &Io) -> Result<usize> {
        let room = io.block(&self.pipe.queue, || {
            let state = self.pipe.state.lock();
            match state.buffer.room() {
                _ if state.readers.open == 0 => Err(Errno::EPIPE),
                0 => Err(Errno::EAGAIN),
                room => Ok(room),
            }
        });
        if room == Err(Errno::EPIPE) {
            io.caller.raise(Signal::SIGPIPE);
        }
        room
    }

    /// Adds the bytes that `give` puts in `scratch`, for which there was room. It is over its
    /// capacity for a while if another writer has taken that room since.
    pub fn fill(
        &self,
        scratch: &mut [u8],
        give: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let reserve = Reserve::new(scratch.len())?;
        let len = give(scratch)?;
        if len > 0 {
            let Pipe { state, queue } = &*self.pipe;
            state.lock().buffer.append(reserve, &scratch[..len]);
            queue.notify(PollEvents::READABLE.bits());
        }
        Ok(len)
    }

    /// Waits for bytes, and shows `take` as many as fit in `scratch`. It returns how many it took,
    /// and those go if the pipe is to be `consumed`. Other readers wait meanwhile.
    pub fn lend(
        &self,
        io: &Io,
        scratch: &mut [u8],
        consumed: bool,
        take: impl FnOnce(&[u8]) -> Result<usize>,
    ) -> Result<usize> {
        let Pipe { state, queue } = &*self.pipe;
        let len = io.block(queue, || {
            let mut state = state.lock();
            state.check_readable()?;
            let len = state.buffer.peek(scratch);
            state.is_lent = len > 0;
            Ok(len)
        })?;
        if len == 0 {
            return Ok(0);
        }
        let taken = take(&scratch[..len]);
        let (mut state, mut events) = (state.lock(), PollEvents::empty());
        let was_full = state.buffer.is_full();
        if consumed {
            state.buffer.discard(taken.unwrap_or(0));
        }
        state.is_lent = false;
        events.set(PollEvents::READABLE, !state.buffer.is_empty());
        events.set(PollEvents::WRITABLE, was_full && !state.buffer.is_full());
        drop(state);
        queue.notify(events.bits());
        taken
    }
}
