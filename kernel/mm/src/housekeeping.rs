//! What the service task does for memory: it gives back what the cell no longer needs, and finds
//! out what open blocks really hold before the limit is reached.

use alloc::sync::Arc;

use hypercall::layout::USER;
use platform::{Lock, clock};

use crate::{pages_of, registry, survey};

/// Spare frames that lie unused for a whole period go back, and if no frame at all has been freed
/// or reused the cell counts as idle. It is in nanoseconds.
const PERIOD: u64 = 20_000_000;
/// Between two trims of the tables lies this long, and this much more for each space.
const TRIM_PERIOD: u64 = 1_000_000_000;
const TRIM_PAUSE: u64 = 10_000_000;
/// How much of a period a trim takes.
const SLICE: u64 = 2_000_000;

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
    settle();
}

/// Leaves no frame open, and none bound that isn't in use.
pub fn settle() {
    platform::sweep_carriers();
    reconcile_all();
    pager::drain();
}

/// What the service task remembers between its visits.
struct Chores {
    /// When the next period ends, and the Pager's activity as the last one did.
    due: u64,
    activity: u64,
    /// When tables may next be given back, and the most carriers since they last were.
    trim_due: u64,
    carriers: usize,
    /// The address of the next address space that is to give its tables back.
    unshed: Option<usize>,
}

impl Chores {
    /// Whether the cell has shrunk by enough to repay a visit to each space. The slots of eight
    /// carriers share one page table.
    fn has_shrunk(&mut self) -> bool {
        let (blocks, carriers) = (pager::blocks(), platform::carriers());
        self.carriers = self.carriers.max(carriers);
        blocks.has_shrunk() || (self.carriers - carriers) / 8 >= 16 + carriers / 8
    }

    /// Gives back the Pager's table and the host's, as far as they describe what has been freed.
    fn trim(&mut self, now: u64) {
        pager::trim_table();
        platform::shed_tables();
        (self.trim_due, self.carriers) = (now + TRIM_PERIOD, platform::carriers());
        self.unshed = Some(0);
    }

    /// Goes on through the spaces for a moment, so that timers and devices don't wait for them all.
    fn shed_some(&mut self) {
        let deadline = clock::monotonic() + SLICE;
        for space in self.unshed.take().into_iter().flat_map(registry::all_from) {
            if clock::monotonic() >= deadline {
                self.unshed = Some(Arc::as_ptr(&space) as usize);
                return;
            }
            space.state.lock().host.shed_tables();
            self.trim_due += TRIM_PAUSE;
        }
    }
}

/// Does what is due, and returns when more will be. It calls `on_idle` when the cell has gone idle.
pub fn housekeep(on_idle: fn()) -> Option<u64> {
    static CHORES: Lock<Chores> = Lock::new(Chores {
        due: 0,
        activity: 0,
        trim_due: 0,
        carriers: 0,
        unshed: None,
    });

    if pager::wants_reconciling() {
        reconcile_all();
    }
    let mut chores = CHORES.lock();
    chores.carriers = chores.carriers.max(platform::carriers());
    let now = clock::monotonic();
    if now >= chores.due {
        platform::sweep_carriers();
        let activity = pager::activity();
        if core::mem::replace(&mut chores.activity, activity) == activity {
            pager::drain();
            on_idle();
        } else {
            pager::expire();
        }
        if now >= chores.trim_due && chores.has_shrunk() {
            chores.trim(now);
        }
        chores.shed_some();
        chores.due = now + PERIOD;
        pager::publish_counters();
    }
    if pager::restock() {
        return Some(now);
    }
    let has_more = pager::holds_spare()
        || platform::has_leavers()
        || chores.has_shrunk()
        || chores.unshed.is_some();
    let deadlines = [has_more.then_some(chores.due), survey::proceed(now)];
    deadlines.into_iter().flatten().min()
}

/// Drops every mapping that can be faulted back, and with them the host's page tables.
pub fn shed() {
    platform::shed_tables();
    for space in registry::all() {
        let state = space.state.lock();
        state.host.unmap(USER);
        state.host.shed_tables();
    }
}

/// Brings the cell's counters up to date.
pub fn publish_counters() {
    if platform::boot_info().flags & hypercall::boot::BootInfo::STATS_FLAG != 0 {
        reconcile_all();
    }
    pager::publish_counters();
    platform::publish_counters();
}
