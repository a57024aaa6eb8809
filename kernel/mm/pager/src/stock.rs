//! The stock: huge blocks that the service task binds ahead, on another CPU, for a heap that is
//! growing fast.
//!
//! They are spare, so the budget and an idle cell's drain apply to them as to any others.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use platform::{clock, memory};

use crate::{BLOCK_FRAMES, FrameSet, spare};

/// How many blocks to have ready.
const BLOCKS: usize = 3;
/// Requests make a streak while no more than this many nanoseconds lie between them.
const PAUSE: u64 = 20_000_000;
/// A streak of this many is likely to go on.
const STREAK: u32 = 2;

static LAST_REQUEST: AtomicU64 = AtomicU64::new(0);
static REQUESTS: AtomicU32 = AtomicU32::new(0);

/// Notes that a whole block is wanted.
pub(crate) fn note_request() {
    if platform::cpus() == 1 || !memory::has_huge_binds() {
        return;
    }
    let now = clock::monotonic();
    if now.saturating_sub(LAST_REQUEST.swap(now, Relaxed)) > PAUSE {
        REQUESTS.store(0, Relaxed);
    }
    if REQUESTS.fetch_add(1, Relaxed) + 1 >= STREAK {
        platform::raise_interrupt();
    }
}

/// For the service task: binds one more block if one is wanted, and returns whether it did.
pub fn restock() -> bool {
    REQUESTS.load(Relaxed) >= STREAK
        && platform::cpu_is_free()
        && clock::monotonic().saturating_sub(LAST_REQUEST.load(Relaxed)) <= PAUSE
        && spare::stocked() < BLOCKS
        && !crate::is_tight((BLOCKS + 1) * BLOCK_FRAMES)
        && FrameSet::bound_ahead().is_some_and(FrameSet::stock)
}
