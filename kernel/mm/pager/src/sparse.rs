//! Contiguous memory of which only the parts in use have frames.
//!
//! It is for buffers that must be one slice of a fixed length, and are mostly empty. Neighbours
//! share a block, so that they share the host's page tables too.

use core::ops::Range;

use hypercall::layout::FRAME_SIZE;
use platform::Lock;

use crate::{BLOCK_FRAMES, Charge, FrameSet, Mask};

/// The block that is being shared out, and its first frame that hasn't been.
static CURRENT: Lock<Option<(FrameSet, usize)>> = Lock::new(None);

/// A range of a block that nothing else will use.
pub struct Sparse {
    set: FrameSet,
    range: Range<usize>,
}

/// Says which parts of a [`Sparse`] are in use. The others hold anything, and forget what is
/// written to them.
pub struct Backing<'a> {
    set: &'a mut FrameSet,
    first: usize,
    frames: usize,
}

impl Sparse {
    /// Room for `len` bytes, which are whole frames and at most a block.
    pub fn new(len: usize) -> Option<Self> {
        let (frames, mut current) = (len / FRAME_SIZE, CURRENT.lock());
        assert!(len.is_multiple_of(FRAME_SIZE) && frames <= BLOCK_FRAMES);
        let (block, next) = match &mut *current {
            Some(open) if open.1 + frames <= BLOCK_FRAMES => open,
            spent => spent.insert((FrameSet::new()?.pinned(), 0)),
        };
        *next += frames;
        Some(Self {
            set: block.split_off(Mask::EMPTY),
            range: *next - frames..*next,
        })
    }

    /// Its length in bytes.
    pub fn size(&self) -> usize {
        self.range.len() * FRAME_SIZE
    }

    /// Its bytes, and the means to back them.
    pub fn split(&mut self) -> (&mut [u8], Backing<'_>) {
        let start = self.set.pointer(self.range.start);
        // SAFETY: the direct map covers the range, and no other set claims any of it. Bytes without
        // a frame may turn to zeros at any time, and `Backing` tells its user not to rely on them.
        let bytes = unsafe { core::slice::from_raw_parts_mut(start, self.size()) };
        let backing = Backing {
            first: self.range.start,
            frames: self.range.len(),
            set: &mut self.set,
        };
        (bytes, backing)
    }
}

impl Backing<'_> {
    fn frames_of(&self, bytes: Range<usize>) -> Mask {
        if bytes.is_empty() {
            return Mask::EMPTY;
        }
        let end = bytes.end.div_ceil(FRAME_SIZE).min(self.frames);
        Mask::span(self.first + bytes.start / FRAME_SIZE..self.first + end)
    }

    /// Where a part of the bytes is.
    pub fn place_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.set.pointer(self.first).addr();
        start..start + part.len()
    }

    /// Makes these bytes fit to be written, unless memory is short.
    #[inline]
    pub fn cover(&mut self, bytes: Range<usize>, charge: Charge) -> Option<()> {
        let missing = self.frames_of(bytes) - *self.set.frames();
        if !missing.is_empty() {
            self.set.claim(missing, missing, charge)?;
        }
        Some(())
    }

    /// Frees every frame that has none of these bytes.
    pub fn trim(&mut self, kept: impl Iterator<Item = Range<usize>>) {
        let kept = kept.fold(Mask::EMPTY, |all, bytes| all | self.frames_of(bytes));
        self.set.release(!kept);
    }
}
