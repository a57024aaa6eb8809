//! The first touch of private anonymous memory: how much to bind, and how.
//!
//! The pages that are already there are the evidence. A write next to a run extends it by a window
//! that grows with the run, up to a whole huge block. Writes that keep landing far from any run
//! *open* their chunks, so that the host binds the rest on touch. A read binds nothing.

use core::ops::Range;

use linux_abi::mm::{PAGE_SIZE, Prot};
use pager::{BLOCK_FRAMES, Mask};
use platform::Extent;
use smallvec::SmallVec;

use crate::area::Flags;
use crate::chunk::Chunk;
use crate::fault::{Failure, Fault, Outcome};
use crate::space::State;
use crate::{chunk_of, overlap, window_of};

/// In an area of at most this many pages, a read is taken as a write that is yet to come.
const SMALL_AREA: usize = 64;
/// So is one in a gap of at most this many, in an area of at most a chunk.
const SMALL_GAP: usize = 16;
/// The most frames that a fault takes only because they are bound already.
const WARM: usize = 32;
/// A run this long earns a huge block.
const DENSE: usize = BLOCK_FRAMES / 2;
/// After this many more isolated writes than others, an area opens its chunks.
const SCATTERED: u8 = 16;
/// Such an area opens this many chunks at a time.
const GROUP: usize = 16;
/// A chunk with this many runs is opened to save host mappings.
pub const RAGGED: usize = 12;

/// How many pages to bind at the end of a run of `behind`.
pub fn window(behind: usize) -> usize {
    if behind >= DENSE {
        BLOCK_FRAMES
    } else {
        (behind * 8).clamp(1, behind.max(32))
    }
}

impl State {
    /// The length of the run of private pages that `page` is in, within its chunk.
    fn run_len(&self, page: usize) -> usize {
        let (number, index) = chunk_of(page);
        let chunk = self.pages.get(number).filter(|chunk| !chunk.is_open());
        let present = chunk
            .map(|chunk| chunk.present())
            .filter(|present| present.has(index));
        present.map_or(0, |present| present.run_around(index).len())
    }

    pub fn fault_anonymous(&mut self, fault: &Fault) -> Outcome {
        let &Fault {
            page, prot, charge, ..
        } = fault;
        let (number, index) = chunk_of(page);
        let present = self.pages.present(number);
        let allowed = window_of(number, &fault.bounds);
        let gap = (allowed - present).run_around(index);
        let is_small = fault.bounds.len()
            <= if gap.len() <= SMALL_GAP {
                BLOCK_FRAMES
            } else {
                SMALL_AREA
            };
        if !(fault.write || is_small && prot.contains(Prot::WRITE)) {
            let pages = self.pages.gap_around(page, fault.bounds.clone());
            let prot = (prot - Prot::WRITE) | Prot::READ;
            return self
                .host
                .map(pages.clone(), prot, Extent::Zeros, false)
                .map(|()| pages);
        }

        let neighbour = |page| {
            if fault.bounds.contains(&page) {
                self.run_len(page)
            } else {
                0
            }
        };
        let (behind, ahead) = (neighbour(page - 1), neighbour(page + 1));
        let at_edge = page == fault.bounds.start || page + 1 == fault.bounds.end;
        let isolated = behind + ahead == 0 && !at_edge && fault.wanted <= 2;
        let area = self
            .areas
            .find_mut(page * PAGE_SIZE)
            .ok_or(Failure::Unmapped)?;
        area.scatter = if isolated {
            area.scatter.saturating_add(1).min(4 * SCATTERED)
        } else {
            area.scatter.saturating_sub(2)
        };
        let scattered = isolated && area.scatter >= SCATTERED && fault.bounds.len() >= BLOCK_FRAMES;
        let most = if area.flags.contains(Flags::NO_HUGE) {
            DENSE
        } else {
            BLOCK_FRAMES
        };
        let downwards = behind == 0 && (ahead != 0 || area.flags.contains(Flags::GROWS_DOWN));

        let tight = pager::is_tight(BLOCK_FRAMES);
        if scattered && let Some(outcome) = self.open_group(fault) {
            return outcome;
        }
        if !tight && (scattered || present.runs().nth(RAGGED).is_some()) && self.open(fault) {
            return self.map_private(fault, false);
        }
        let guess = window(behind.max(ahead)).min(if tight { WARM } else { most });
        let start = if downwards {
            (index + 1).saturating_sub(guess)
        } else {
            index
        };
        let end = index
            + fault
                .wanted
                .min(most)
                .max(if downwards { 1 } else { guess });
        let mut wanted = Mask::span(overlap(&(start..end), &gap));

        self.pages
            .change(number, |chunk| {
                let mut set = chunk.vacancy(index, wanted == Mask::FULL)?;
                let spare = set.vacancies().1;
                if spare.has(index)
                    && !tight
                    && (!isolated || fault.bounds.len() <= SMALL_AREA || downwards)
                {
                    let near = overlap(&(index.saturating_sub(WARM)..index + WARM), &gap);
                    wanted |= Mask::span(overlap(&spare.run_around(index), &near));
                }
                if !set
                    .claim(wanted, Mask::EMPTY, charge)
                    .is_some_and(|claimed| claimed.has(index))
                {
                    drop(set);
                    set = chunk.obtain(index, Mask::one(index), false, charge)?;
                }
                // Pages apart from this one's run may still be mapped as zeros.
                set.release(!Mask::span(set.frames().run_around(index)));
                wanted = *set.frames();
                chunk.add(set);
                Some(())
            })
            .ok_or(Failure::OutOfMemory)?;
        self.map_fresh(number, wanted.run_around(index), prot)
    }

    /// Opens the empty chunks in the faulting page's group, if its own is one of them. Their blocks
    /// tend to be neighbours, so that few host mappings do.
    fn open_group(&mut self, fault: &Fault) -> Option<Outcome> {
        let own = fault.page / BLOCK_FRAMES;
        let whole = fault.bounds.start.div_ceil(BLOCK_FRAMES)..fault.bounds.end / BLOCK_FRAMES;
        let group = overlap(&(own - own % GROUP..own - own % GROUP + GROUP), &whole);
        if !group.contains(&own)
            || self.pages.get(own).is_some()
            || pager::is_tight(GROUP * BLOCK_FRAMES)
        {
            return None;
        }
        let mut extents = SmallVec::<[(Range<usize>, usize); 4]>::new();
        for number in group {
            let open = |chunk: &mut Chunk| {
                chunk.is_empty().then(|| chunk.open(0, Mask::FULL))??;
                Some(chunk.layer(0)?.physical(0))
            };
            let Some(physical) = self.pages.change(number, open) else {
                continue;
            };
            let first = number * BLOCK_FRAMES;
            match extents.last_mut() {
                Some((pages, start))
                    if (pages.end, *start + pages.len() * PAGE_SIZE) == (first, physical) =>
                {
                    pages.end += BLOCK_FRAMES
                }
                _ => extents.push((first..first + BLOCK_FRAMES, physical)),
            }
        }
        let map = |(pages, start)| {
            self.host
                .map(pages, fault.prot, Extent::Frames(start), false)
        };
        let mapped = extents.into_iter().try_for_each(map);
        self.pages
            .has(fault.page)
            .then(|| mapped.map(|()| fault.page..fault.page + 1))
    }

    /// Opens the faulting page's chunk, as far as it is in the area. Returns whether the page has
    /// a frame now.
    pub fn open(&mut self, fault: &Fault) -> bool {
        let (number, index) = chunk_of(fault.page);
        let allowed = window_of(number, &fault.bounds);
        let absent = allowed - self.pages.present(number);
        let Some(first) = absent.next(index).or(absent.next(0)) else {
            return false;
        };
        let opened = self.pages.change(number, |chunk| {
            (chunk.layers().len() <= 1 && chunk.shared().is_empty())
                .then(|| chunk.open(first, allowed))?
        });
        opened.is_some() && self.pages.has(fault.page)
    }
}
