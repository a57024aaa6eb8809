//! The frames of a file that lives in memory.
//!
//! A small file has a few single frames. Otherwise each 2 MiB has a block, so that a run of pages
//! can be copied or mapped at once.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec::Vec;
use core::ops::Range;

use linux_abi::mm::PAGE_SIZE;
use pager::{BLOCK_FRAMES, Charge, FrameSet, Mask, Page, Place};

use crate::census::FilePages;
use crate::{chunk_of, window_of};

/// How many of a file's first pages may be single frames.
const HEAD_PAGES: usize = 8;
/// The most that is bound ahead of a file that grows.
const MAX_AHEAD: usize = 64;
/// How many frozen pages a write thaws at a time.
const THAWED: usize = 8;

/// Pages by their number in the file. None is both in the head and in a chunk.
#[derive(Default)]
pub struct Resident {
    head: Vec<Option<Page>>,
    chunks: BTreeMap<usize, FrameSet>,
    /// Those of the chunks.
    pages: FilePages,
    /// Frames that have left the file, and that some space may still map.
    leaving: Leaving,
}

/// Frames that can be dropped once nothing maps them.
#[derive(Default)]
pub struct Leaving {
    head: Vec<Page>,
    chunks: BTreeMap<usize, FrameSet>,
}

impl Resident {
    pub fn pages(&self) -> usize {
        self.head.iter().flatten().count() + self.pages.get()
    }

    #[inline]
    fn head(&self, page: usize) -> Option<&Page> {
        self.head.get(page)?.as_ref()
    }

    /// The bytes from `page` on that lie together, if it is resident.
    #[inline]
    pub fn bytes(&self, page: usize) -> Option<&[u8]> {
        if let Some(frame) = self.head(page) {
            return Some(frame.bytes());
        }
        let (chunk, index) = chunk_of(page);
        let set = self
            .chunks
            .get(&chunk)
            .filter(|set| set.frames().has(index))?;
        Some(set.bytes(index..set.frames().run_end(index)))
    }

    #[inline]
    pub fn bytes_mut(&mut self, page: usize) -> Option<&mut [u8]> {
        if let Some(Some(frame)) = self.head.get_mut(page) {
            return Some(frame.bytes_mut());
        }
        let (chunk, index) = chunk_of(page);
        let set = self
            .chunks
            .get_mut(&chunk)
            .filter(|set| set.frames().has(index))?;
        let mut end = set.frames().run_end(index);
        if platform::snapshot::era() != 0 {
            end = end.min(
                set.frozen()
                    .next(index)
                    .map_or(end, |first| match first == index {
                        true => index + THAWED,
                        false => first,
                    }),
            );
        }
        Some(set.bytes_mut(index..end))
    }

    /// Thaws `page` and a few after it, if they are frozen.
    pub fn thaw(&mut self, page: usize) {
        self.bytes_mut(page);
    }

    /// The pages around `page` whose bytes lie together, and the first one's place.
    pub fn extent(&self, page: usize) -> Option<(Range<usize>, Place)> {
        if let Some(frame) = self.head(page) {
            return Some((page..page + 1, frame.place()));
        }
        let (chunk, index) = chunk_of(page);
        let set = self
            .chunks
            .get(&chunk)
            .filter(|set| set.frames().has(index))?;
        let ((run, place), base) = (set.place(index, *set.frames()), page - index);
        Some((base + run.start..base + run.end, place))
    }

    /// The resident pages of a chunk.
    pub fn resident(&self, chunk: usize) -> Mask {
        let head = (0..self.head.len()).filter(|&page| chunk == 0 && self.head(page).is_some());
        let set = self
            .chunks
            .get(&chunk)
            .map_or(Mask::EMPTY, |set| *set.frames());
        head.fold(set, |all, page| all | Mask::one(page))
    }

    /// The first resident page from `page` on.
    pub fn next_resident(&self, page: usize) -> Option<usize> {
        let (first, index) = chunk_of(page);
        let later = self.chunks.range(first + 1..).map(|(&chunk, _)| (chunk, 0));
        [(first, index)]
            .into_iter()
            .chain(later)
            .find_map(|(chunk, from)| Some(chunk * BLOCK_FRAMES + self.resident(chunk).next(from)?))
    }

    /// The first page from `page` on that isn't resident.
    pub fn next_absent(&self, page: usize) -> usize {
        let (mut chunk, mut index) = chunk_of(page);
        loop {
            match self.resident(chunk).run_end(index) {
                BLOCK_FRAMES => (chunk, index) = (chunk + 1, 0),
                end => return chunk * BLOCK_FRAMES + end,
            }
        }
    }

    /// Readies at least the first of `pages`, which is absent, for a write.
    pub fn fill_for_write(&mut self, pages: Range<usize>) -> Option<()> {
        let pages = pages.start..pages.end.min(pages.start + pager::room_for_files());
        if pages.is_empty() {
            return None;
        }
        let (chunk, index) = chunk_of(pages.start);
        if pages.end <= HEAD_PAGES && !self.chunks.contains_key(&0) {
            let frame = Page::zeroed()?;
            self.head
                .resize_with(self.head.len().max(index + 1), || None);
            self.head[index] = Some(frame);
            return Some(());
        }
        if let Some(set) = self.chunks.get(&chunk)
            && set.frames().has(index.saturating_sub(1))
            && pages.len() < MAX_AHEAD
            && pager::batches()
            && !pager::is_tight(MAX_AHEAD)
        {
            set.bind_ahead(index, self.pages().min(MAX_AHEAD));
        }
        self.fill(pages.clone(), Charge::Within)
            .or_else(|| self.fill(pages.start..pages.start + 1, Charge::Within))
    }

    /// Makes `pages` resident, as far as the first one's chunk goes.
    pub fn fill(&mut self, pages: Range<usize>, charge: Charge) -> Option<()> {
        let (chunk, index) = chunk_of(pages.start);
        let wanted = window_of(chunk, &pages) - self.resident(chunk);
        let set = match self.chunks.entry(chunk) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if wanted == Mask::FULL => entry.insert(FrameSet::new()?),
            Entry::Vacant(entry) => entry.insert(FrameSet::warm_at(index)?),
        };
        // A frame that is on its way out can't be claimed, so it comes back. Whoever still maps it
        // maps this same page.
        if let Some(leaving) = self.leaving.chunks.get_mut(&chunk)
            && leaving.physical(0) == set.physical(0)
        {
            let mut back = leaving.split_off(wanted);
            back.frames()
                .runs()
                .for_each(|run| back.bytes_mut(run).fill(0));
            self.pages.add(back.frames().count());
            set.absorb(back);
        }
        let claimed = set.claim(wanted, Mask::EMPTY, charge);
        if set.frames().is_empty() {
            self.chunks.remove(&chunk);
        }
        self.pages.add(claimed?.count());
        Some(())
    }

    /// Clears the bytes of `range`, which lies within one page.
    pub fn clear(&mut self, range: Range<u64>) {
        let start = range.start as usize % PAGE_SIZE;
        if !range.is_empty()
            && let Some(bytes) = self.bytes_mut(range.start as usize / PAGE_SIZE)
        {
            bytes[start..start + (range.end - range.start) as usize].fill(0);
        }
    }

    /// Takes `pages` out of the file. [`Self::finish_removal`] must follow before the next removal.
    pub fn start_removal(&mut self, pages: Range<usize>) {
        let head = self.head.iter_mut().take(pages.end).skip(pages.start);
        self.leaving.head.extend(head.filter_map(Option::take));
        let chunks = pages.start / BLOCK_FRAMES..pages.end.div_ceil(BLOCK_FRAMES);
        let emptied = self.chunks.extract_if(chunks, |&chunk, set| {
            let part = set.split_off(window_of(chunk, &pages));
            self.pages.remove(part.frames().count());
            self.leaving.chunks.insert(chunk, part);
            set.frames().is_empty()
        });
        emptied.for_each(drop);
    }

    /// The removed frames, which nothing maps any more.
    pub fn finish_removal(&mut self) -> Leaving {
        core::mem::take(&mut self.leaving)
    }
}
