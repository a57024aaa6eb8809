//! What a fuzzing build adds to the Pager: poison in all that is free, a [heap](CheckedHeap) that
//! checks its users, and an [audit] of the accounts.

use hypercall::layout::FRAME_SIZE;
use platform::fuzz::coverage::untraced;

use crate::Mask;

mod accounts;
mod heap;
mod leaks;

pub use heap::CheckedHeap;

/// Fills what is free. Eight of them are no address.
pub(crate) const POISON: u8 = 0xdd;

/// Whether each of `len` bytes is `byte`.
///
/// # Safety
/// They are readable, and there is at least one.
unsafe fn is_all(start: *const u8, len: usize, byte: u8) -> bool {
    // SAFETY: the caller's promise.
    let bytes = unsafe { core::slice::from_raw_parts(start, len) };
    // That is `memcmp`, which has no callbacks to slow it.
    bytes[0] == byte && bytes[1..] == bytes[..len - 1]
}

/// Poisons `frames` of the block at `start`, which have just become spare.
pub(crate) fn poison(start: usize, frames: Mask) {
    for run in frames.runs() {
        let first = platform::direct(start + run.start * FRAME_SIZE);
        // SAFETY: nothing owns them, and the caller has locked their block.
        unsafe { first.write_bytes(POISON, run.len() * FRAME_SIZE) };
    }
}

/// Panics if any of these spare frames has been written. One that has had no owner holds zeros.
pub(crate) fn check_poison(start: usize, frames: Mask) {
    untraced(|| {
        for index in frames.runs().flatten() {
            let frame = platform::direct(start + index * FRAME_SIZE);
            // SAFETY: as above.
            let is_clean = |byte| unsafe { is_all(frame, FRAME_SIZE, byte) };
            assert!(is_clean(POISON) || is_clean(0), "a free frame was written");
        }
    });
}

/// What an idle kernel holds.
pub struct Audit {
    /// Objects in the heap.
    pub objects: usize,
    /// Their bytes.
    pub heap_bytes: usize,
}

/// Panics if the accounts are wrong, or if the heap has an object that nothing can reach. Other
/// tasks should be idle. It looks again after each `pause`, and believes only what lasts.
pub fn audit(pause: impl Fn()) -> Audit {
    const LOOKS: usize = 10;
    heap::empty_quarantine();
    let looks = (0..LOOKS).map(|_| (pause(), accounts::check()).1);
    if let Err(flaw) = looks.reduce(Result::or).expect("it looks") {
        panic!("the Pager's accounts are wrong: {flaw}");
    }
    leaks::search(LOOKS, pause)
}

/// Learns what the accounts have that isn't in any block. It is for the start of a cell.
pub fn start() {
    accounts::start();
    platform::fuzz::coverage::start();
}
