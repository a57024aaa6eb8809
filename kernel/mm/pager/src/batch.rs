//! Freeing many blocks at once. Neighbours that go back whole are unbound by one host call.

use core::ops::Range;

use hypercall::layout::BLOCK_SIZE;
use platform::memory;

use crate::block::Block;
use crate::{FrameSet, Mask};

/// Frees sets. Their frames may stay bound until it is dropped.
#[derive(Default)]
pub struct Batch {
    /// Blocks that it holds, and that are on the books as unbound.
    pending: Range<usize>,
}

impl Batch {
    /// Frees `set`.
    pub fn free(&mut self, set: FrameSet) {
        let Some(block) = set.write_off() else { return };
        let start = block.start();
        if start != self.pending.end {
            self.flush();
            self.pending = start..start;
        }
        self.pending.end += BLOCK_SIZE;
    }

    fn flush(&mut self) {
        if !self.pending.is_empty() {
            // SAFETY: nothing owns these frames, and nobody else holds their blocks.
            unsafe { memory::unbind(self.pending.clone()) };
        }
        for start in self.pending.clone().step_by(BLOCK_SIZE) {
            Block::containing(start).lock().let_go(Mask::EMPTY);
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.flush();
    }
}
