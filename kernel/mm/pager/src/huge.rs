//! Huge binds, and what they have cost lately.
//!
//! A huge page is usually far cheaper than 512 small ones. But a virtual machine may give its free
//! huge pages back to the hypervisor, and then each part of a new one faults there, while small
//! pages still come from fragments that it has kept.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use platform::{clock, memory};

/// A huge bind that takes this many nanoseconds has cost more than small ones would have.
const SLOW: u64 = 1_500_000;
/// For how many requests to remember that.
const MEMORY: u32 = 31;

static AVOID: AtomicU32 = AtomicU32::new(0);

/// Binds the wholly unbound block at `start`, and returns whether it could.
pub(crate) fn bind(start: usize) -> bool {
    let began = clock::monotonic();
    let bound = memory::bind_huge(start).is_ok();
    AVOID.store(
        if clock::monotonic() - began > SLOW {
            MEMORY
        } else {
            0
        },
        Relaxed,
    );
    bound
}

/// Whether a caller who has the choice should ask for a whole new block.
pub fn prefers_huge() -> bool {
    memory::has_huge_binds()
        && AVOID
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            .is_err()
}
