//! The private pages of 2 MiB of an address space.
//!
//! A page's frame has the same index in its block as the page has in its chunk. Usually one block
//! serves. After a fork, a frame of it may be another process's, so a chunk is a few *layers*, each
//! in its own block, and each page is in at most one.

use core::ops::Range;

use linux_abi::mm::PAGE_SIZE;
use pager::{BLOCK_FRAMES, Charge, FrameSet, Mask};
use smallvec::SmallVec;

/// From this many frames on, a copy readies the kernel's mappings first.
const BULK: usize = 48;

#[derive(Default)]
pub struct Chunk {
    layers: SmallVec<[FrameSet; 1]>,
    /// How many of its frames are open.
    open: u16,
    /// How many times a page has been copied on write or thawed since the last fork.
    pub copies: u8,
    /// Its holes have been read while it was open, which had the host bind them for nothing.
    pub has_read_holes: bool,
}

/// Frames that a chunk has given up. Drop them once they aren't mapped.
pub type Retired = SmallVec<[FrameSet; 2]>;

impl Chunk {
    pub fn is_empty(&self) -> bool {
        self.layers.iter().all(|layer| layer.frames().is_empty())
    }

    /// The pages that have frames, open ones included.
    pub fn present(&self) -> Mask {
        self.layers
            .iter()
            .fold(Mask::EMPTY, |all, layer| all | *layer.frames())
    }

    /// How many pages are known to take memory.
    pub fn resident(&self) -> usize {
        self.present().count() - usize::from(self.open)
    }

    pub fn is_open(&self) -> bool {
        self.open != 0
    }

    pub fn layers(&self) -> &[FrameSet] {
        &self.layers
    }

    pub fn layer(&self, index: usize) -> Option<&FrameSet> {
        self.layers.iter().find(|layer| layer.frames().has(index))
    }

    /// The pages whose frames others own too.
    pub fn shared(&self) -> Mask {
        self.layers
            .iter()
            .fold(Mask::EMPTY, |all, layer| all | layer.shared())
    }

    /// The bytes of `run`, which lies in one layer and isn't shared.
    pub fn bytes_mut(&mut self, run: Range<usize>) -> Option<&mut [u8]> {
        let layer = self
            .layers
            .iter_mut()
            .find(|layer| layer.frames().has(run.start))?;
        Some(layer.bytes_mut(run))
    }

    pub fn add(&mut self, set: FrameSet) {
        if !set.frames().is_empty() {
            self.layers.retain(|layer| !layer.frames().is_empty());
            let apart = self
                .layers
                .iter_mut()
                .try_fold(set, |set, layer| layer.absorb(set));
            self.layers.extend(apart);
        }
    }

    /// Adds those of `set`'s frames that one mapping within `allowed` can show together with the one
    /// at `index`, and returns the run to map. Other pages may still be mapped as zeros.
    pub fn add_run(&mut self, mut set: FrameSet, index: usize, allowed: Mask) -> Range<usize> {
        let is_its = |layer: &&FrameSet| layer.physical(0) == set.physical(0);
        let own = self.layers.iter().find(is_its);
        let own = own.map_or(Mask::EMPTY, FrameSet::writable);
        let reach = ((own | *set.frames()) & allowed).run_around(index);
        set.release(!Mask::span(reach.clone()));
        let new = *set.frames();
        // A huge page that is mapped whole takes one TLB entry.
        let run = match reach.len() == BLOCK_FRAMES && set.is_huge() {
            true => reach,
            false => new.next(0).unwrap_or(index)..new.runs().last().map_or(index, |run| run.end),
        };
        self.add(set);
        run
    }

    /// An empty set whose block has the frame at `index` free, unless another process is quicker.
    pub fn vacancy(&mut self, index: usize, whole: bool) -> Option<FrameSet> {
        match self
            .layers
            .iter_mut()
            .find(|layer| !whole && layer.vacancies().0.has(index))
        {
            Some(layer) => Some(layer.split_off(Mask::EMPTY)),
            None if whole => FrameSet::new(),
            None => FrameSet::warm_at(index),
        }
    }

    /// New frames for the page at `index`, and for as many others of `wanted` as the same block has
    /// free. They aren't the chunk's yet. They hold zeros, unless the caller will `overwrite` them.
    pub fn obtain(
        &mut self,
        index: usize,
        wanted: Mask,
        overwrite: bool,
        charge: Charge,
    ) -> Option<FrameSet> {
        loop {
            let mut set = self.vacancy(index, wanted == Mask::FULL)?;
            let overwritten = if overwrite { wanted } else { Mask::EMPTY };
            if set.claim(wanted, overwritten, charge)?.has(index) {
                return Some(set);
            }
        }
    }

    /// New frames that the caller will fill: for `wanted`, or if memory is short just for `index`.
    pub fn obtain_for_copy(
        &mut self,
        index: usize,
        wanted: Mask,
        charge: Charge,
    ) -> Option<FrameSet> {
        self.obtain(index, wanted, true, charge)
            .or_else(|| self.obtain(index, Mask::one(index), true, charge))
    }

    /// Copies those of its pages that `target` has frames for.
    pub fn copy_into(&self, target: &mut FrameSet) {
        for layer in &self.layers {
            for run in (*layer.frames() & *target.frames()).runs() {
                if run.len() >= BULK {
                    layer.warm(run.clone());
                    target.warm(run.clone());
                }
                let mut room = target.bytes_mut(run.clone());
                while !room.is_empty() {
                    let bytes = layer.bytes(run.end - room.len() / PAGE_SIZE..run.end);
                    let (part, rest) = room.split_at_mut(bytes.len());
                    part.copy_from_slice(bytes);
                    room = rest;
                }
            }
        }
    }

    /// Puts `set`'s frames in place of those that its pages have now.
    pub fn replace(&mut self, set: FrameSet) -> Retired {
        let retired = self.take(*set.frames());
        self.add(set);
        retired
    }

    /// Gives up the frames of `pages`.
    pub fn take(&mut self, pages: Mask) -> Retired {
        let mut retired = Retired::new();
        for mut layer in core::mem::take(&mut self.layers) {
            if (*layer.frames() - pages).is_empty() {
                retired.push(layer);
                continue;
            }
            if !(*layer.frames() & pages).is_empty() {
                retired.push(layer.split_off(pages));
            }
            self.layers.push(layer);
        }
        if self.is_open() {
            self.count_open();
        }
        retired
    }

    /// Gives every page of `wanted` that has no frame an open one, if one block has them all free.
    pub fn open(&mut self, index: usize, wanted: Mask) -> Option<()> {
        let absent = wanted - self.present();
        let mut set = self.vacancy(index, self.layers.is_empty())?;
        (absent - set.vacancies().0)
            .is_empty()
            .then(|| set.claim_open(absent))?;
        self.add(set);
        self.count_open();
        Some(())
    }

    fn count_open(&mut self) {
        self.open = self
            .layers
            .iter()
            .map(|layer| layer.open_frames().count() as u16)
            .sum();
    }

    /// Counts the open frames that have been written to, and returns how many more were only read.
    pub fn survey(&mut self) -> usize {
        let blank = self.layers.iter_mut().map(FrameSet::survey).sum();
        self.count_open();
        self.has_read_holes |= blank != 0;
        blank
    }

    /// Gives up the open frames that hold only zeros. They must not be mapped.
    pub fn reconcile(&mut self) {
        self.layers.iter_mut().for_each(FrameSet::reconcile);
        self.layers.retain(|layer| !layer.frames().is_empty());
        self.open = 0;
    }
}
