//! Forking an address space.
//!
//! Copying a page costs a few percent of a fault. So a small process is copied outright, from its
//! stack down, and the parent's mappings stay as they are. What is past that budget is shared.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::USER;
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};
use pager::{BLOCK_FRAMES, Charge, FrameSet, Mask};

use crate::area::{Area, Flags};
use crate::chunk::Chunk;
use crate::space::State;
use crate::{AddressSpace, addresses_of, pages_of, window_of};

/// The most pages that a fork copies, in all and from one chunk.
const BUDGET: usize = 192;
const CHUNK_BUDGET: usize = 96;

/// A copy of `pages`, or `None` if memory is short.
fn copy(chunk: &Chunk, pages: Mask) -> Option<FrameSet> {
    let mut set = FrameSet::warm_for(pages)?;
    set.claim(pages, pages, Charge::Within)?;
    chunk.copy_into(&mut set);
    Some(set)
}

impl State {
    /// The pages of a chunk that are in areas for which `test` holds.
    fn pages_where(&self, number: usize, test: impl Fn(&Area) -> bool) -> Mask {
        let range = addresses_of(&(number * BLOCK_FRAMES..(number + 1) * BLOCK_FRAMES));
        let areas = self.areas.within(range).filter(|area| test(area));
        areas.fold(Mask::EMPTY, |all, area| {
            all | window_of(number, &area.pages())
        })
    }
}

impl AddressSpace {
    /// A copy for a new process.
    pub fn fork(&self) -> Result<Arc<Self>> {
        if pager::overdrawn() {
            return Err(Errno::ENOMEM);
        }
        let parent = &mut *self.state.lock();
        parent.reconcile(pages_of(&USER));
        let mut child = State::empty(parent.layout.clone());
        (child.areas, child.images) = (parent.areas.clone(), parent.images.clone());
        child.layout.lock_future = false;
        child.areas.forget_touches();
        for area in parent.areas.from(0) {
            if area.flags.contains(Flags::DONT_FORK) {
                child.areas.remove(area.range.clone());
            } else if area.flags.contains(Flags::LOCKED) {
                let _ = child
                    .areas
                    .change(area.range.clone(), |area| area.flags -= Flags::LOCKED);
            }
        }

        // A copy is a snapshot only if no other thread is writing.
        let mut budget = if parent.host.is_alone() && !pager::is_tight(BUDGET) {
            BUDGET
        } else {
            0
        };
        // Pages that become shared, and must lose their writable mappings. Neighbours go together.
        let mut protected = 0..0;
        for (number, chunk, _) in parent.pages.within(pages_of(&USER)).rev() {
            let dropped = parent.pages_where(number, |area| {
                area.flags
                    .intersects(Flags::DONT_FORK | Flags::WIPE_ON_FORK)
            });
            let inherited = chunk.present() - dropped;
            let exposed = (parent.pages_where(number, |area| area.prot.contains(Prot::WRITE))
                & inherited)
                - chunk.shared();
            let count = exposed.count();
            let copied = (1..=budget.min(CHUNK_BUDGET))
                .contains(&count)
                .then(|| copy(chunk, exposed))
                .flatten();
            let shared = copied
                .as_ref()
                .map_or(inherited, |copied| inherited - *copied.frames());
            if copied.is_some() {
                budget -= count;
            } else if let Some((first, last)) = exposed.next(0).zip(exposed.runs().last()) {
                let base = number * BLOCK_FRAMES;
                if protected.start != base + last.end {
                    parent.host.unmap(addresses_of(&protected));
                    protected.end = base + last.end;
                }
                protected.start = base + first;
            }
            let layers = chunk
                .layers()
                .iter()
                .filter(|layer| !(*layer.frames() & shared).is_empty());
            let sets = layers.map(|layer| layer.share(shared)).chain(copied);
            child
                .pages
                .change(number, |own| sets.for_each(|set| own.add(set)));
        }
        parent.host.unmap(addresses_of(&protected));
        parent.pages.forget_copies();
        Ok(Self::with(child, self.text_version.load(Relaxed)))
    }
}
