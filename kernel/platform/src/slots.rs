//! Each carrier has a slot: a gate area, and a kernel stack with the [`Carrier`] at its top.
//!
//! A slot's frames bind as they are touched. A carrier can't unbind the stack that it stands on, so
//! the service task does that after it has gone.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::{
    CARRIER_BYTES, DIRECT_MAP, FRAME_SIZE, GATE_AREA_SIZE, GATE_AREAS, MAX_CARRIERS, STACK_SIZE,
    STACKS,
};

use crate::backend::backend;
use crate::carrier::Carrier;
use crate::memory;
use crate::{Lock, gauges};

/// What a slot usually has bound.
pub const USUAL_FRAMES: usize = CARRIER_BYTES as usize / FRAME_SIZE;

const _: () = assert!(GATE_AREA_SIZE == gate::Area::SIZE);

struct Slots {
    /// The carrier in each slot that has ever been used.
    carriers: Vec<Option<&'static Carrier>>,
    free: Vec<usize>,
    /// Carriers that have exited or are about to.
    leaving: Vec<&'static Carrier>,
}

static SLOTS: Lock<Slots> = Lock::new(Slots {
    carriers: Vec::new(),
    free: Vec::new(),
    leaving: Vec::new(),
});

/// The address of a slot's [`Carrier`], below which its stack grows.
pub const fn stack_top(slot: usize) -> usize {
    let end = DIRECT_MAP + STACKS.start + (slot + 1) * STACK_SIZE;
    end - size_of::<Carrier>().next_multiple_of(64)
}

/// The address of a slot's gate area.
pub const fn gate_area(slot: usize) -> usize {
    DIRECT_MAP + GATE_AREAS.start + slot * GATE_AREA_SIZE
}

impl Slots {
    fn take_departed(&mut self) -> Option<usize> {
        let index = self
            .leaving
            .iter()
            .rposition(|carrier| carrier.has_exited())?;
        let slot = self.leaving.swap_remove(index).slot;
        self.carriers[slot] = None;
        gauges().remove_fixed(USUAL_FRAMES);
        Some(slot)
    }
}

/// Puts a new carrier in a free slot. Slot 0 is the first carrier's, which never runs applications.
pub fn allocate() -> Option<&'static Carrier> {
    let mut slots = SLOTS.lock();
    let unused = slots.carriers.len().max(1);
    let slot = slots
        .take_departed()
        .or_else(|| slots.free.pop())
        .unwrap_or(unused);
    if slot == unused {
        let (area, stack) = (
            GATE_AREAS.start + slot * GATE_AREA_SIZE,
            STACKS.start + slot * STACK_SIZE,
        );
        let is_usable = || {
            memory::reach(area..area + GATE_AREA_SIZE) && memory::reach(stack..stack + STACK_SIZE)
        };
        (slot < MAX_CARRIERS && is_usable()).then(|| slots.carriers.resize(slot + 1, None))?;
    }
    // SAFETY: the slot's last carrier has gone, and nothing refers to it any more.
    let carrier = unsafe { Carrier::create(slot) };
    slots.carriers[slot] = Some(carrier);
    gauges().add_fixed(USUAL_FRAMES);
    Some(carrier)
}

/// Notes that a carrier will soon have exited.
pub fn vacate(carrier: &'static Carrier) {
    carrier.publish();
    let mut slots = SLOTS.lock();
    carrier.is_leaving.store(true, Relaxed);
    slots.leaving.push(carrier);
    let is_first = slots.leaving.len() == 1;
    drop(slots);
    if is_first {
        crate::raise_interrupt();
    }
}

/// Unbinds the slots of carriers that have gone, and neighbours together.
pub fn sweep_carriers() {
    let mut departed: Vec<_> = core::iter::from_fn(|| SLOTS.lock().take_departed()).collect();
    departed.sort_unstable();
    backend().sweep();
    for run in departed.chunk_by(|a, b| a + 1 == *b) {
        for (start, size) in [
            (GATE_AREAS.start, GATE_AREA_SIZE),
            (STACKS.start, STACK_SIZE),
        ] {
            // SAFETY: the carriers have gone, and nothing refers to them any more.
            unsafe { memory::unbind(start + run[0] * size..start + (run[0] + run.len()) * size) };
        }
    }
    SLOTS.lock().free.extend(departed.into_iter().rev());
}

/// Whether [`sweep_carriers`] has anything to do, or soon will.
pub fn has_leavers() -> bool {
    !SLOTS.lock().leaving.is_empty()
}

/// How many slots are bound, besides the first.
pub fn carriers() -> usize {
    let slots = SLOTS.lock();
    slots.carriers.len().saturating_sub(1) - slots.free.len()
}

/// Brings the totals up to date with what each carrier has counted.
pub fn publish_counters() {
    for_each(Carrier::publish);
}

/// Visits every carrier but the first. None is added meanwhile, and none begins to leave.
pub(crate) fn for_each(visit: impl FnMut(&'static Carrier)) {
    let slots = SLOTS.lock();
    slots.carriers.iter().flatten().copied().for_each(visit);
}

/// Every carrier that has a slot, the first included.
#[cfg(feature = "fuzz")]
pub(crate) fn all() -> Vec<&'static Carrier> {
    // SAFETY: the first carrier lasts as long as the cell.
    let first = unsafe { &*(stack_top(0) as *const Carrier) };
    let others = SLOTS.lock().carriers.clone().into_iter().flatten();
    others.chain([first]).collect()
}
