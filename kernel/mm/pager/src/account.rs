//! How much memory the cell uses, and whether it may use more.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use hypercall::layout::FRAME_SIZE;
use platform::{counters, gauges};

/// How an allocation is held against the cell's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charge {
    /// It fails if it would pass the limit.
    Within,
    /// It goes through regardless, and the OOM killer makes up for it.
    Overdraw,
}

/// The cell's memory, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The most that it may use.
    pub limit: u64,
    /// What is in use. Open frames count once they have been reconciled.
    pub used: u64,
    /// What the host holds, likewise.
    pub bound: u64,
}

static ALLOWED: AtomicU64 = AtomicU64::new(u64::MAX);

/// Holds the cell to so many bytes, or to what it booted with if that is less.
pub fn allow(bytes: u64) {
    ALLOWED.store(bytes, Relaxed);
}

fn limit_bytes() -> u64 {
    ALLOWED
        .load(Relaxed)
        .min(platform::boot_info().memory_limit)
}

fn limit() -> usize {
    limit_bytes() as usize / FRAME_SIZE
}

fn bytes(frames: &AtomicUsize) -> u64 {
    (frames.load(Relaxed) * FRAME_SIZE) as u64
}

/// The frames that count against the limit.
fn committed() -> usize {
    gauges().used.load(Relaxed) + gauges().open.load(Relaxed)
}

/// The cell's memory now.
pub fn usage() -> Usage {
    Usage {
        limit: limit_bytes(),
        used: bytes(&gauges().used),
        bound: bytes(&gauges().bound),
    }
}

/// Whether the cell has gone past its limit.
#[inline]
pub fn overdrawn() -> bool {
    gauges().used.load(Relaxed) > limit()
}

/// Whether `frames` more would bring the cell so near its limit that it shouldn't take any on a guess.
pub fn is_tight(frames: usize) -> bool {
    committed() + frames > limit() / 4 * 3
}

/// How many more frames files may take. They leave a little, so that a program that has filled the
/// cell lives to see `ENOSPC`, and another can start and remove them.
pub fn room_for_files() -> usize {
    const MOST_LEFT: usize = (4 << 20) / FRAME_SIZE;
    (limit() - MOST_LEFT.min(limit() / 16)).saturating_sub(committed())
}

/// Whether open frames will soon be in the way. An interrupt tells the service task when they are.
pub fn wants_reconciling() -> bool {
    gauges().open.load(Relaxed) != 0 && committed() > limit() / 8 * 7
}

/// Counts `frames` as used, unless that isn't allowed.
pub(crate) fn charge(frames: usize, charge: Charge) -> Option<()> {
    gauges().used.fetch_add(frames, Relaxed);
    if wants_reconciling() {
        platform::raise_interrupt();
    }
    if charge == Charge::Within && (committed() > limit() || platform::is_refused()) {
        refund(frames);
        return None;
    }
    raise(&counters().peak_used_bytes, bytes(&gauges().used));
    Some(())
}

pub(crate) fn refund(frames: usize) {
    gauges().used.fetch_sub(frames, Relaxed);
}

pub(crate) fn note_bound(frames: usize) {
    gauges().bound.fetch_add(frames, Relaxed);
    raise(&counters().peak_bound_bytes, bytes(&gauges().bound));
}

pub(crate) fn note_unbound(frames: usize) {
    gauges().bound.fetch_sub(frames, Relaxed);
}

fn raise(peak: &AtomicU64, value: u64) {
    if value > peak.load(Relaxed) {
        peak.fetch_max(value, Relaxed);
    }
}

/// Puts the present amounts in the cell's counters.
pub fn publish_counters() {
    let (Usage { used, bound, .. }, counters) = (usage(), counters());
    counters.used_bytes.store(used, Relaxed);
    counters.bound_bytes.store(bound, Relaxed);
    raise(&counters.peak_used_bytes, used);
    raise(&counters.peak_bound_bytes, bound);
}
