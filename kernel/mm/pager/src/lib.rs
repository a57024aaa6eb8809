//! The Pager: the frame allocator, which tells the host what it is doing.
//!
//! It *binds* frames in batches before they are used and *unbinds* them when they are free, so the
//! host holds little more than what the cell uses. Memory is cut into blocks of 512 frames, and is
//! handed out in two ways:
//!
//! - A [`FrameSet`] has a block to itself, and takes from it the frames at the offsets that it
//!   wants. Neighbouring pages are then neighbouring frames, and one host mapping covers them all.
//! - [`Frame`]s, [`Page`]s, [`Run`]s and the [`Heap`] share blocks, through a buddy allocator.
//!
//! Lock order: the heap, a per-CPU list, the buddy allocator, the table's entries, one block, then the
//! spare list or the table.

#![cfg_attr(not(test), no_std)]

#[cfg(feature = "fuzz")]
extern crate alloc;

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

mod account;
mod batch;
mod block;
mod buddy;
mod frame;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod heap;
mod huge;
mod mask;
mod page;
mod set;
mod snapshot;
mod spare;
mod sparse;
mod stock;
mod table;
#[cfg(test)]
mod tests;

pub use account::{
    Charge, Usage, allow, is_tight, overdrawn, publish_counters, room_for_files, usage,
    wants_reconciling,
};
pub use batch::Batch;
pub use frame::{Frame, Run};
pub use heap::Heap;
pub use huge::prefers_huge;
pub use mask::Mask;
pub use page::{Page, kept_pages};
pub use set::{FrameSet, Width};
pub use snapshot::{Place, adopt_snapshot, list_pieces, warm_kernel};
pub use sparse::{Backing, Sparse};
pub use stock::restock;
pub use table::{Blocks, blocks, trim as trim_table};

/// The frames in a block.
pub const BLOCK_FRAMES: usize = hypercall::layout::BLOCK_SIZE / hypercall::layout::FRAME_SIZE;

/// Whether frames may be bound before they are used, and stay bound when they are free.
#[inline]
pub fn batches() -> bool {
    platform::boot_info().flags & hypercall::boot::BootInfo::SINGLE_FLAG == 0
}

/// The service task has been told that there is something to give back, and hasn't seen it all go.
static WATCHED: AtomicBool = AtomicBool::new(false);

fn want_housekeeping() {
    if !WATCHED.swap(true, SeqCst) {
        platform::raise_interrupt();
    }
}

/// For the service task: whether [`drain`] or [`trim_table`] has anything to do. If not, an
/// interrupt says when it has.
pub fn holds_spare() -> bool {
    WATCHED.store(false, SeqCst);
    let any = spare::has_any() || blocks().has_shrunk();
    WATCHED.fetch_or(any, SeqCst);
    any
}

/// Unbinds all the frames that are bound but free. It is for when the cell is idle or short of memory.
pub fn drain() {
    page::drain_kept();
    frame::drain_lists();
    spare::drain();
}

/// Unbinds the spare frames that have lain unused since the last call.
pub fn expire() {
    spare::expire();
}

/// A number that changes whenever frames are freed, by which to tell that the cell is idle.
pub fn activity() -> u64 {
    spare::activity()
}
