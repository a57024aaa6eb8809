//! Failures on demand, of those allocations that may fail. They count only within syscalls.

use core::cell::Cell;

use super::probe;

#[derive(Default)]
pub(super) struct Plan {
    is_armed: Cell<bool>,
    fails_all: Cell<bool>,
    /// Which one from now is to fail, counting from 1.
    countdown: Cell<u32>,
}

impl Plan {
    pub fn arm(&self, is_armed: bool) {
        self.is_armed.set(is_armed);
    }
}

/// Fails the calling task's `nth` allocation from now, or with 0 none.
pub fn fail_nth(nth: u32) {
    probe().inspect(|it| it.faults.countdown.set(nth));
}

/// How far off that one is. It is 0 once it has failed.
pub fn countdown() -> u32 {
    probe().map_or(0, |it| it.faults.countdown.get())
}

/// Fails all of the calling task's allocations, or no longer does.
pub fn fail_all(fails: bool) {
    probe().inspect(|it| it.faults.fails_all.set(fails));
}

/// Whether it has asked for that.
pub fn fails_all() -> bool {
    probe().is_some_and(|it| it.faults.fails_all.get())
}

pub(crate) fn is_due() -> bool {
    let plan = probe().map(|it| &it.faults).filter(|it| it.is_armed.get());
    plan.is_some_and(|plan| {
        let nth = (plan.countdown).replace(plan.countdown.get().saturating_sub(1));
        nth == 1 || plan.fails_all.get()
    })
}
