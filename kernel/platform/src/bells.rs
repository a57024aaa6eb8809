//! Doorbells and interrupts: how the kernel and the monitor's devices wake each other.

use hypercall::layout::BELLS;
use hypercall::shared::{Bell, Bells};

use crate::backend::backend;
use crate::{boot, spin};

pub(crate) fn bells() -> &'static Bells {
    boot::shared(BELLS)
}

pub(crate) fn ring(bell: &Bell) {
    if bell.ring() {
        backend().wake(&bell.0, 1);
    }
}

/// Tells the monitor that a queue has new buffers.
pub fn ring_doorbell(index: usize) {
    if bells().doorbells[index].ring() {
        backend().ring(index);
    }
}

/// Lends this CPU to the monitor's file server, until it has served or set aside every request.
pub fn yield_to_monitor() {
    backend().yield_to_monitor();
}

/// Wakes the service task from inside the cell.
pub fn raise_interrupt() {
    ring(&bells().interrupt);
}

/// For the service task: sleeps until an interrupt or the monotonic `deadline`, or less.
pub fn wait_interrupt(deadline: Option<u64>) {
    let bell = &bells().interrupt;
    if bell.prepare_sleep() {
        spin::sleep(&bell.0, Bell::ASLEEP, deadline);
    }
    bell.take();
}

pub(crate) fn ring_lookout() {
    ring(&bells().lookout);
}

/// As [`wait_interrupt`], for the lookout. Returns whether its bell has rung.
pub(crate) fn wait_as_lookout(deadline: Option<u64>) -> bool {
    let bell = &bells().lookout;
    if bell.prepare_sleep() {
        spin::sleep(&bell.0, Bell::ASLEEP, deadline);
    }
    bell.silence()
}

pub(crate) fn silence_lookout() {
    bells().lookout.silence();
}
