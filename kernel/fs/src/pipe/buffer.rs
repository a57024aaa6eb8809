//! The bytes in a pipe.
//!
//! They are kept as Linux keeps them, in a queue of partly filled frames, because programs can
//! tell: it decides how much fits, and which writes are atomic. An empty pipe keeps one frame, so
//! that a conversation over it never allocates.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use pager::Frame;

pub(super) const FRAME: usize = 4096;
/// How many frames a new pipe holds.
const DEFAULT_SLOTS: usize = 16;

struct Slot {
    frame: Frame,
    start: usize,
    end: usize,
    /// It was written with `O_DIRECT`: nothing is added to it, and one read takes it all.
    is_packet: bool,
}

pub(super) struct Buffer {
    slots: VecDeque<Slot>,
    max_slots: usize,
    spare: Option<Frame>,
}

/// Frames for bytes that are yet to be read from somewhere, and can't be put back there.
pub(super) struct Reserve(Vec<Frame>);

impl Reserve {
    pub fn new(bytes: usize) -> Result<Self> {
        let frames = (0..bytes.div_ceil(FRAME)).map(|_| Frame::new().ok_or(Errno::ENOMEM));
        frames.collect::<Result<_>>().map(Self)
    }
}

impl Buffer {
    pub const fn new() -> Self {
        Self {
            slots: VecDeque::new(),
            max_slots: DEFAULT_SLOTS,
            spare: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.slots.len() >= self.max_slots
    }

    pub fn len(&self) -> usize {
        self.slots.iter().map(|slot| slot.end - slot.start).sum()
    }

    pub fn capacity(&self) -> usize {
        self.max_slots * FRAME
    }

    pub fn room(&self) -> usize {
        self.max_slots.saturating_sub(self.slots.len()) * FRAME
    }

    pub fn set_capacity(&mut self, bytes: usize) -> Result<()> {
        if bytes / FRAME < self.slots.len() {
            return Err(Errno::EBUSY);
        }
        self.max_slots = bytes / FRAME;
        Ok(())
    }

    /// Takes what fits, which may be nothing, and adds its length to `done`.
    #[inline]
    pub fn write(&mut self, source: &mut Source, is_packet: bool, done: &mut usize) -> Result<()> {
        // The odd part joins the last frame if all of it fits. The rest is then whole frames.
        let odd = source.len() % FRAME;
        if let Some(last) = self.slots.back_mut()
            && odd > 0
            && !last.is_packet
            && let Some(room) = last.frame.get_mut(last.end..last.end + odd)
        {
            let copied = source.copy_to(room)?;
            last.end += copied;
            *done += copied;
        }
        while !source.is_empty() && !self.is_full() {
            self.slots.try_reserve(1).or(Err(Errno::ENOMEM))?;
            let mut frame = self.spare.take().or_else(Frame::new).ok_or(Errno::ENOMEM)?;
            let end = source.copy_to(&mut frame[..])?;
            self.slots.push_back(Slot {
                frame,
                start: 0,
                end,
                is_packet,
            });
            *done += end;
        }
        Ok(())
    }

    /// Gives what there is, or one packet.
    #[inline]
    pub fn read(&mut self, sink: &mut Sink) -> Result<usize> {
        let mut done = 0;
        while !sink.is_empty()
            && let Some(first) = self.slots.front_mut()
        {
            let copied = match sink.copy_from(&first.frame[first.start..first.end]) {
                Ok(copied) => copied,
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            };
            done += copied;
            first.start += copied;
            let is_packet = first.is_packet;
            if is_packet || first.start == first.end {
                self.spare = self.slots.pop_front().map(|slot| slot.frame);
            }
            if is_packet {
                break;
            }
        }
        Ok(done)
    }

    /// Adds bytes for which there is a reserve, whether or not they fit.
    pub fn append(&mut self, reserve: Reserve, bytes: &[u8]) {
        for (mut frame, part) in reserve.0.into_iter().zip(bytes.chunks(FRAME)) {
            frame[..part.len()].copy_from_slice(part);
            self.slots.push_back(Slot {
                frame,
                start: 0,
                end: part.len(),
                is_packet: false,
            });
        }
    }

    /// Copies the first bytes, or the first packet, and returns how many.
    pub fn peek(&self, out: &mut [u8]) -> usize {
        let mut done = 0;
        for slot in &self.slots {
            let len = (slot.end - slot.start).min(out.len() - done);
            out[done..][..len].copy_from_slice(&slot.frame[slot.start..][..len]);
            done += len;
            if slot.is_packet || done == out.len() {
                break;
            }
        }
        done
    }

    /// Drops the first `count` bytes.
    pub fn discard(&mut self, mut count: usize) {
        while let Some(first) = self.slots.front_mut() {
            if count < first.end - first.start {
                first.start += count;
                return;
            }
            count -= first.end - first.start;
            self.spare = self.slots.pop_front().map(|slot| slot.frame);
        }
    }
}
