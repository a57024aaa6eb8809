//! A queue of bytes, packed into frames.
//!
//! An empty queue keeps one frame, so that a conversation over it never allocates. Only so many
//! queues may, so that idle sockets by the thousand hold none.

use alloc::collections::VecDeque;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use pager::Frame;

/// How many more queues may keep a frame.
static PERMITS: AtomicUsize = AtomicUsize::new(128);

#[derive(Default)]
pub(crate) struct ByteQueue {
    frames: VecDeque<Frame>,
    /// Where the bytes start in the first frame.
    start: usize,
    len: usize,
    has_permit: bool,
}

impl ByteQueue {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Adds `count` bytes, which `source` has, or else none.
    #[inline]
    pub fn push(&mut self, source: &mut Source, count: usize) -> Result<()> {
        let before = self.len;
        self.extend(source, before + count).inspect_err(|_| {
            self.len = before;
            self.release();
        })
    }

    #[inline]
    fn extend(&mut self, source: &mut Source, len: usize) -> Result<()> {
        while self.len < len {
            let end = self.start + self.len;
            if end / PAGE_SIZE == self.frames.len() {
                self.frames.push_back(Frame::new().ok_or(Errno::ENOBUFS)?);
            }
            let room = &mut self.frames[end / PAGE_SIZE][end % PAGE_SIZE..];
            let wanted = room.len().min(len - self.len);
            self.len += source.copy_to(&mut room[..wanted])?;
        }
        Ok(())
    }

    /// Copies out `count` bytes from `offset` on. They are there, and `sink` has room for them.
    #[inline]
    pub fn copy(&self, offset: usize, count: usize, sink: &mut Sink) -> Result<()> {
        let mut at = self.start + offset;
        let end = at + count;
        while at < end {
            let bytes = &self.frames[at / PAGE_SIZE][at % PAGE_SIZE..];
            at += sink.copy_from(&bytes[..bytes.len().min(end - at)])?;
        }
        Ok(())
    }

    /// Drops the first `count` bytes.
    #[inline]
    pub fn discard(&mut self, count: usize) {
        self.len -= count;
        self.start += count;
        if self.len == 0 {
            return self.release();
        }
        self.frames.drain(..self.start / PAGE_SIZE);
        self.start %= PAGE_SIZE;
    }

    /// Frees the frames after the last byte.
    #[inline]
    fn release(&mut self) {
        if self.len > 0 {
            let used = (self.start + self.len).div_ceil(PAGE_SIZE);
            return self.frames.truncate(used);
        }
        let take = |left: usize| left.checked_sub(1);
        self.has_permit = self.has_permit || PERMITS.fetch_update(Relaxed, Relaxed, take).is_ok();
        self.start = 0;
        self.frames.truncate(self.has_permit.into());
    }
}

impl Drop for ByteQueue {
    fn drop(&mut self) {
        if self.has_permit {
            PERMITS.fetch_add(1, Relaxed);
        }
    }
}
