//! The blocks that have spare frames: bound, but free.
//!
//! Reusing a spare frame costs a clearing, where unbinding and binding it costs ten times that. So
//! a few are kept, the oldest making way for the newest, until they have lain unused for a while.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use hypercall::layout::FRAME_SIZE;
use platform::Lock;

use crate::batch::Sweep;
use crate::block::{Block, Held};
use crate::{Mask, table};

/// The most spare frames, and the most blocks that may have some. A crowd gets several such budgets.
const BUDGET: usize = 3072;
const MAX_BLOCKS: usize = 96;
/// This many tasks are a crowd.
const CROWD: usize = 100;
/// The ends of the list. Block numbers in links are one more than they should be.
const NONE: u32 = 0;

/// A list through the blocks' `spare_links`, from the newest to the oldest.
struct List {
    ends: [u32; 2],
}

static LIST: Lock<List> = Lock::new(List { ends: [NONE; 2] });
static FRAMES: AtomicUsize = AtomicUsize::new(0);
static BLOCKS: AtomicUsize = AtomicUsize::new(0);
static ACTIVITY: AtomicU64 = AtomicU64::new(0);
/// How many times [`expire`] has been called.
static EPOCH: AtomicU32 = AtomicU32::new(0);

const NEWER: usize = 0;
const OLDER: usize = 1;

fn block(link: u32) -> Option<&'static Block> {
    link.checked_sub(1).map(|number| Block::at(number as usize))
}

impl List {
    /// Points `from`'s link on `side` at `to`. From `NONE`, that is the opposite end of the list.
    fn link(&mut self, from: u32, side: usize, to: u32) {
        match block(from) {
            Some(from) => from.spare_links[side].store(to, Relaxed),
            None => self.ends[1 - side] = to,
        }
    }

    fn join(&mut self, newer: u32, older: u32) {
        self.link(newer, OLDER, older);
        self.link(older, NEWER, newer);
    }

    fn remove(&mut self, block: &Block) {
        let [newer, older] = block.spare_links.each_ref().map(|link| link.load(Relaxed));
        self.join(newer, older);
    }

    fn push(&mut self, block: &Block) {
        let (link, newest) = (block.number() as u32 + 1, self.ends[NEWER]);
        block.spare_epoch.store(EPOCH.load(Relaxed), Relaxed);
        self.join(link, newest);
        self.join(NONE, link);
    }
}

/// Records that a locked block has gone from `before` spare frames to `now`.
pub(crate) fn update(block: &Block, before: usize, now: usize) {
    let mut list = LIST.lock();
    FRAMES.store(FRAMES.load(Relaxed) + now - before, Relaxed);
    let blocks = BLOCKS.load(Relaxed);
    BLOCKS.store(
        blocks + usize::from(now != 0) - usize::from(before != 0),
        Relaxed,
    );
    if before != 0 {
        list.remove(block);
    }
    if now != 0 {
        list.push(block);
    }
    ACTIVITY.store(ACTIVITY.load(Relaxed) + 1, Relaxed);
    drop(list);
    if blocks == 0 {
        // The service task will drain the list if the cell goes idle.
        crate::want_housekeeping();
    }
}

/// Whether to keep these frames of one block bound. A whole block isn't worth it: the host clears a
/// huge page about as fast as we do.
pub(crate) fn is_worth_keeping(spare: Mask) -> bool {
    spare != Mask::FULL && crate::batches()
}

pub(crate) fn has_any() -> bool {
    BLOCKS.load(Relaxed) != 0
}

pub(crate) fn activity() -> u64 {
    ACTIVITY.load(Relaxed)
}

/// Unbinds the oldest spare frames for as long as `is_due`. The caller holds no block.
fn unbind_while(is_due: impl Fn(&Block) -> bool) {
    let mut abandoned = Sweep::default();
    for _ in 0..BLOCKS.load(Relaxed) {
        // The block may go back to the table before we have locked it.
        let _entries = table::keep_entries();
        let Some(block) = block(LIST.lock().ends[OLDER]).filter(|block| is_due(block)) else {
            break;
        };
        let mut held = block.lock();
        if !held.has_spares() {
            continue;
        } else if held.write_off_abandoned() {
            drop(held);
            abandoned.add(block);
            continue;
        }
        held.unbind_spare();
        if held.has_spares() {
            // The host kept them, so the block goes to the back of the queue.
            let mut list = LIST.lock();
            list.remove(block);
            list.push(block);
        }
        held.finish();
    }
}

/// Unbinds the oldest spare frames while there are too many. The caller holds no block.
pub(crate) fn enforce_budget() {
    let is_over = |parts: usize, budgets: usize| {
        parts * FRAMES.load(Relaxed) > budgets * BUDGET
            || parts * BLOCKS.load(Relaxed) > budgets * MAX_BLOCKS
    };
    if !is_over(1, 1) {
        return;
    }
    // The host visits every space for each request, so with many it pays to unbind as many more at once.
    let tasks = platform::gauges().tasks.load(Relaxed);
    let affordable = crate::usage().limit as usize / 16 / (BUDGET * FRAME_SIZE);
    let budgets = 1 + (tasks / (2 * CROWD)).min(affordable);
    if is_over(1, budgets) {
        let parts = if tasks > CROWD { 8 } else { 1 };
        unbind_while(|_| is_over(parts, budgets));
    }
}

pub(crate) fn drain() {
    unbind_while(|_| true);
}

/// Unbinds the spare frames of the blocks in which none has been freed or reused since the last call.
pub(crate) fn expire() {
    let epoch = EPOCH.fetch_add(1, Relaxed);
    unbind_while(|block| epoch.wrapping_sub(block.spare_epoch.load(Relaxed)) as i32 > 0);
}

/// The blocks that have had spare frames most recently, each locked in turn. That is against the
/// lock order, so it leaves out those that are locked already.
fn recent(list: &List) -> impl Iterator<Item = (&'static Block, Held)> {
    const SEARCH: usize = 24;
    let older = |current: &&Block| block(current.spare_links[OLDER].load(Relaxed));
    core::iter::successors(block(list.ends[NEWER]), older)
        .take(SEARCH)
        .filter_map(|block| Some((block, block.try_lock()?)))
}

/// A recent block that `suits`.
pub(crate) fn find(suits: impl Fn(&Held) -> bool) -> Option<(&'static Block, Held)> {
    recent(&LIST.lock()).find(|(_, held)| suits(held))
}

/// How many blocks are in the stock.
pub(crate) fn stocked() -> usize {
    recent(&LIST.lock())
        .filter(|(_, held)| held.is_stocked())
        .count()
}
