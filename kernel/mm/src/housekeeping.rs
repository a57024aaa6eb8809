//! What the service task does for memory: it gives back what an idle cell doesn't need, and finds
//! out what open blocks really hold before the limit is reached.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::USER;
use platform::clock;

use crate::{pages_of, registry};

/// The cell counts as idle once no frame has been freed or reused for this long, in nanoseconds.
const IDLE: u64 = 50_000_000;

fn reconcile_all() {
    registry::all().for_each(|space| space.state.lock().reconcile(pages_of(&USER)));
}

/// Shrinks the caches of the layers above.
static SHRINK: platform::Once<fn()> = platform::Once::new();

/// Has [`reclaim`] call `shrink`. Locks of its layer may be held, so it mustn't wait for one.
pub fn on_reclaim(shrink: fn()) {
    SHRINK.get_or_init(|| shrink);
}

/// Frees all that can be freed without loss. The caller holds no address space.
pub fn reclaim() {
    SHRINK.get().inspect(|shrink| shrink());
    reconcile_all();
    pager::drain();
}

/// Does what is due, and returns when more will be.
pub fn housekeep() -> Option<u64> {
    static ACTIVITY: AtomicU64 = AtomicU64::new(0);
    static DUE: AtomicU64 = AtomicU64::new(0);

    if pager::wants_reconciling() {
        reconcile_all();
    }
    let (now, leaving) = (clock::monotonic(), platform::sweep_carriers());
    if now >= DUE.load(Relaxed) {
        let activity = pager::activity();
        if ACTIVITY.swap(activity, Relaxed) == activity {
            pager::drain();
        }
        DUE.store(now + IDLE, Relaxed);
        pager::publish_counters();
    }
    if pager::restock() {
        return Some(now);
    }
    (pager::holds_spare() || leaving).then(|| DUE.load(Relaxed))
}

/// Brings the cell's counters up to date.
pub fn publish_counters() {
    if platform::boot_info().flags & hypercall::boot::BootInfo::STATS_FLAG != 0 {
        reconcile_all();
    }
    pager::publish_counters();
    platform::publish_counters();
}
