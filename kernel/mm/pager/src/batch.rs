//! Freeing many blocks at once. Neighbours that go back whole are unbound by one host call.

use core::ops::Range;

use hypercall::layout::BLOCK_SIZE;
use platform::memory;

use crate::FrameSet;
use crate::block::Block;

/// Frees sets. Their frames may stay bound until it is dropped.
#[derive(Default)]
pub struct Batch {
    /// Blocks that it holds, and that are on the books as unbound.
    pending: Range<usize>,
}

impl Batch {
    /// Frees `set`.
    pub fn free(&mut self, set: FrameSet) {
        if let Some(block) = set.write_off() {
            self.add(block);
        }
    }

    fn add(&mut self, block: &Block) {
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
            Block::containing(start).lock().finish_write_off();
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.flush();
    }
}

/// Unbinds blocks that have been written off, in whatever order they come.
pub(crate) struct Sweep {
    len: usize,
    numbers: [u32; 96],
}

impl Default for Sweep {
    fn default() -> Self {
        Self {
            len: 0,
            numbers: [0; _],
        }
    }
}

impl Sweep {
    pub fn add(&mut self, block: &Block) {
        if self.len == self.numbers.len() {
            self.flush();
        }
        self.numbers[self.len] = block.number() as u32;
        self.len += 1;
    }

    fn flush(&mut self) {
        let (numbers, mut batch) = (
            &mut self.numbers[..core::mem::take(&mut self.len)],
            Batch::default(),
        );
        numbers.sort_unstable();
        numbers
            .iter()
            .for_each(|&number| batch.add(Block::at(number as usize)));
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        self.flush();
    }
}
