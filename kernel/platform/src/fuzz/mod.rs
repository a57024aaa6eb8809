//! What a fuzzing build adds to each carrier: [coverage], a check of its [locks], and [faults] on
//! demand. It runs only on the `process` platform.

use alloc::vec::Vec;
use core::ops::Range;

use hypercall::layout::{DIRECT_MAP, GATE_AREA_SIZE, STACK_SIZE, STACKS};

use crate::carrier::Carrier;
use crate::slots;

pub mod coverage;
pub mod faults;
pub(crate) mod locks;
mod order;

/// The innermost calls that led somewhere.
#[derive(Clone, Copy, Default)]
pub struct Trace([u32; 12]);

impl Trace {
    /// Those that led to the caller.
    #[inline(always)]
    pub fn here() -> Self {
        let mut this = Self::default();
        (this.0.iter_mut().zip(crate::panic::callers())).for_each(|(slot, site)| *slot = site);
        this
    }
}

/// Adds backtraces to the report of the panic that is about to happen.
pub fn cite(traces: impl IntoIterator<Item = Trace>) {
    for (index, trace) in (1..).zip(traces) {
        crate::panic::leave_trace(index, trace.0.into_iter());
    }
}

/// A carrier's part of it all. All zeros is a probe that does nothing.
#[derive(Default)]
pub(crate) struct Probe {
    tracer: coverage::Tracer,
    locks: locks::Held,
    faults: faults::Plan,
}

/// The calling carrier's probe, unless it is on its signal stack. GS may not be set yet, so the
/// stack says which.
#[inline(always)]
fn probe() -> Option<&'static Probe> {
    let stack: usize;
    // SAFETY: it only reads a register.
    unsafe { core::arch::asm!("mov {}, rsp", out(reg) stack, options(nomem, nostack)) };
    let offset = stack.wrapping_sub(DIRECT_MAP + STACKS.start);
    // SAFETY: whoever runs on a slot's stack has a carrier at its top.
    (offset < STACKS.len())
        .then(|| unsafe { &(*(slots::stack_top(offset / STACK_SIZE) as *const Carrier)).probe })
}

/// Runs a syscall, with the coverage and the faults that its task has asked for.
pub fn observe<R>(syscall: impl FnOnce() -> R) -> R {
    let probe = probe().expect("a task has a carrier");
    probe.tracer.begin();
    probe.faults.arm(true);
    let result = syscall();
    probe.faults.arm(false);
    probe.tracer.end();
    locks::assert_none_held();
    result
}

/// Forgets what the calling carrier's task has asked for.
pub fn reset() {
    coverage::disable();
    faults::fail_nth(0);
    faults::fail_all(false);
}

/// All the memory outside the heap that can point into it: the image's data, and each carrier's
/// stack and gate area.
pub fn roots() -> Vec<Range<usize>> {
    unsafe extern "C" {
        static _end: u8;
    }
    let data = crate::boot::text().end.next_multiple_of(8)..&raw const _end as usize;
    let slots = slots::all().into_iter().flat_map(|carrier| {
        let stack = DIRECT_MAP + STACKS.start + carrier.slot * STACK_SIZE;
        let area = slots::gate_area(carrier.slot);
        [stack..stack + STACK_SIZE, area..area + GATE_AREA_SIZE]
    });
    slots.chain([data]).collect()
}

/// The frames that the carriers' slots count for.
pub fn slot_frames() -> usize {
    slots::all().len() * slots::USUAL_FRAMES
}
