//! The Pager's part in a snapshot.
//!
//! The pages of memory and of files stay in the snapshot's file, where all its copies share them. In a copy
//! their frames are *frozen*: they keep their owners and count as in use, but aren't bound. A frozen frame is
//! read and mapped from the file, and before a write it is *thawed* in place, which no limit can refuse.

use core::ops::Range;

use hypercall::layout::FRAME_SIZE;
use hypercall::snapshot::Kind;
use platform::{Extent, memory};

use crate::block::Block;
use crate::{Mask, table};

/// Where the bytes of some frames are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In those frames, from this guest-physical address on.
    Frames(usize),
    /// Among the snapshot's shared frames, from this offset on. They can only be read.
    Snapshot(usize),
}

impl Place {
    /// What a mapping of them shows.
    pub fn extent(self) -> Extent<'static> {
        match self {
            Self::Frames(physical) => Extent::Frames(physical),
            Self::Snapshot(offset) => platform::snapshot::extent(offset),
        }
    }

    /// The place so many frames further on.
    pub fn after(self, frames: usize) -> Self {
        match self {
            Self::Frames(start) => Self::Frames(start + frames * FRAME_SIZE),
            Self::Snapshot(start) => Self::Snapshot(start + frames * FRAME_SIZE),
        }
    }

    #[inline]
    pub(crate) fn pointer(self) -> *const u8 {
        match self {
            Self::Frames(physical) => platform::direct(physical),
            Self::Snapshot(offset) => platform::snapshot::pointer(offset),
        }
    }
}

/// A block's frames in the snapshot. All zeros is none.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Frozen {
    /// Those that are still frozen.
    pub frames: Mask,
    /// Those that were, which lie one after another from `start` on.
    stored: Mask,
    start: usize,
}

impl Frozen {
    pub fn offset(&self, index: usize) -> usize {
        self.start + (self.stored & Mask::span(0..index)).count() * FRAME_SIZE
    }
}

fn taken() -> impl Iterator<Item = &'static Block> {
    table::all().filter(|it| it.1).map(|it| Block::at(it.0))
}

fn span(block: &Block, run: Range<usize>) -> Range<usize> {
    block.start() + run.start * FRAME_SIZE..block.start() + run.end * FRAME_SIZE
}

/// Lists the table and the frames in use. None may be open, and nothing else may be running.
pub fn list_pieces(mut found: impl FnMut(Kind, Range<usize>)) {
    found(Kind::Copied, table::entries());
    for block in taken() {
        let held = block.lock();
        let (shared, frozen) = (held.freezable(), held.frozen());
        for run in (held.owned() - shared).runs() {
            found(Kind::Copied, span(block, run));
        }
        let mut at = 0;
        while let Some(first) = shared.next(at) {
            if frozen.frames.has(first) {
                at = frozen.frames.run_end(first);
                let start = frozen.offset(first);
                found(Kind::Inherited, start..start + (at - first) * FRAME_SIZE);
            } else {
                at = (shared - frozen.frames).run_end(first);
                found(Kind::Shared, span(block, first..at));
            }
        }
    }
}

/// A copy's first step, before anything is allocated or freed: it freezes what [`list_pieces`] had shared.
pub fn adopt_snapshot() {
    let mut start = 0;
    for held in taken().map(Block::lock) {
        let frames = held.freezable();
        held.freeze(Frozen {
            frames,
            stored: frames,
            start,
        });
        start += frames.count() * FRAME_SIZE;
    }
}

/// Fills in the caller's page tables for the kernel's image and table, and up to so many of its frames.
pub fn warm_kernel(mut frames: usize) {
    platform::snapshot::warm_image();
    let _entries = table::keep_entries();
    for block in taken() {
        let held = block.lock();
        for run in (held.owned() - held.freezable()).runs() {
            let Some(left) = frames.checked_sub(run.len()) else {
                return;
            };
            frames = left;
            memory::warm(span(block, run));
        }
    }
}
