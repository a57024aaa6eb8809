//! The private pages of one address space, by chunk.

use alloc::collections::BTreeMap;
use core::ops::Range;

use hypercall::layout::USER;
use pager::{BLOCK_FRAMES, Batch, Mask};

use crate::chunk::Chunk;
use crate::{chunk_of, pages_of, window_of};

#[derive(Default)]
pub struct Pages {
    chunks: BTreeMap<usize, Chunk>,
    /// The pages that are known to take memory, now and at most.
    pub resident: usize,
    pub peak: usize,
    /// How many chunks have open frames.
    pub open_chunks: usize,
}

fn chunks_of(pages: &Range<usize>) -> Range<usize> {
    let first = pages.start / BLOCK_FRAMES;
    first..pages.end.div_ceil(BLOCK_FRAMES).max(first)
}

impl Pages {
    pub fn get(&self, chunk: usize) -> Option<&Chunk> {
        self.chunks.get(&chunk)
    }

    pub fn present(&self, chunk: usize) -> Mask {
        self.get(chunk).map_or(Mask::EMPTY, Chunk::present)
    }

    pub fn has(&self, page: usize) -> bool {
        let (chunk, index) = chunk_of(page);
        self.get(chunk)
            .is_some_and(|chunk| chunk.layer(index).is_some())
    }

    /// The chunks that have a part of `pages`, each with its number and that part.
    pub fn within(
        &self,
        pages: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, &Chunk, Mask)> {
        let chunks = self.chunks.range(chunks_of(&pages));
        chunks.map(move |(&number, chunk)| (number, chunk, window_of(number, &pages)))
    }

    /// The number of the first of those chunks. It moves `pages` on past that.
    pub fn next_chunk(&self, pages: &mut Range<usize>) -> Option<usize> {
        let (number, ..) = self
            .within(pages.clone())
            .next()
            .filter(|_| pages.start < pages.end)?;
        pages.start = (number + 1) * BLOCK_FRAMES;
        Some(number)
    }

    /// The longest run within `bounds` that has `page`, and no private page.
    pub fn gap_around(&self, page: usize, bounds: Range<usize>) -> Range<usize> {
        let start = self
            .within(bounds.start..page)
            .rev()
            .find_map(|(number, chunk, part)| {
                Some(number * BLOCK_FRAMES + (chunk.present() & part).runs().last()?.end)
            });
        let end = self
            .within(page..bounds.end)
            .find_map(|(number, chunk, part)| {
                Some(number * BLOCK_FRAMES + (chunk.present() & part).next(0)?)
            });
        start.unwrap_or(bounds.start)..end.unwrap_or(bounds.end)
    }

    /// Changes a chunk, which is made or dropped as need be.
    pub fn change<R>(&mut self, number: usize, change: impl FnOnce(&mut Chunk) -> R) -> R {
        let chunk = self.chunks.entry(number).or_default();
        let (resident, open) = (chunk.resident(), chunk.is_open());
        let result = change(chunk);
        self.resident = self.resident + chunk.resident() - resident;
        self.peak = self.peak.max(self.resident);
        self.open_chunks = self.open_chunks + usize::from(chunk.is_open()) - usize::from(open);
        if chunk.is_empty() {
            self.chunks.remove(&number);
        }
        result
    }

    /// Starts each chunk's count of copies again.
    pub fn forget_copies(&mut self) {
        self.chunks.values_mut().for_each(|chunk| chunk.copies = 0);
    }

    /// Frees `pages`, which aren't mapped.
    pub fn free(&mut self, pages: Range<usize>) {
        let (mut left, mut batch) = (pages.clone(), Batch::default());
        while let Some(number) = self.next_chunk(&mut left) {
            let freed = self.change(number, |chunk| chunk.take(window_of(number, &pages)));
            freed.into_iter().for_each(|set| batch.free(set));
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.free(pages_of(&USER));
    }
}
