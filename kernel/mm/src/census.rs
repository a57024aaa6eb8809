//! Counts of memory, for `/proc`.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::mm::PAGE_SIZE;
use platform::gauges;

use crate::{AddressSpace, pages_of};

/// How many pages one file has in its chunks. They count towards [`file_bytes`] until this is dropped.
#[derive(Default)]
pub(crate) struct FilePages(usize);

impl FilePages {
    #[inline]
    pub fn get(&self) -> usize {
        self.0
    }

    pub fn add(&mut self, pages: usize) {
        self.0 += pages;
        gauges().files.fetch_add(pages, Relaxed);
    }

    pub fn remove(&mut self, pages: usize) {
        self.0 -= pages;
        gauges().files.fetch_sub(pages, Relaxed);
    }
}

impl Drop for FilePages {
    fn drop(&mut self) {
        if self.0 != 0 {
            self.remove(self.0);
        }
    }
}

/// The memory that the cell's files take, shared anonymous memory among them.
pub fn file_bytes() -> u64 {
    let counted = gauges().files.load(Relaxed);
    (counted.saturating_sub(pager::kept_pages()) * PAGE_SIZE) as u64
}

/// The private pages in a range of an address space, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// Those that take memory.
    pub resident: u64,
    /// Those of them that a fork has shared with another address space.
    pub shared: u64,
}

impl AddressSpace {
    /// What a page-aligned range takes.
    pub fn footprint(&self, range: Range<usize>) -> Footprint {
        let mut state = self.state.lock();
        state.reconcile(pages_of(&range));
        let mut sum = Footprint::default();
        for (_, chunk, part) in state.pages.within(pages_of(&range)) {
            sum.resident += ((chunk.present() & part).count() * PAGE_SIZE) as u64;
            sum.shared += ((chunk.shared() & part).count() * PAGE_SIZE) as u64;
        }
        sum
    }

    /// From the start of the heap to the program break.
    pub fn heap(&self) -> Range<usize> {
        self.state.lock().layout.heap.clone()
    }
}
