//! The lookout: one task that, while it is parked, takes the network's interrupts in the service
//! task's place. If a frame is for that task, as it mostly is, it then costs one wake-up, not two.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::Once;
use crate::bells;

static HANDLER: Once<fn()> = Once::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Says what a lookout does about an interrupt. It holds no lock then, and mustn't park.
pub fn set_lookouts_task(handler: fn()) {
    HANDLER.get_or_init(|| handler);
}

/// The post, while the calling task has it.
pub(crate) struct Lookout(fn());

impl Lookout {
    pub fn take() -> Option<Self> {
        let handler = *HANDLER.get()?;
        (!IS_TAKEN.swap(true, Acquire)).then(|| Self(handler))
    }

    /// Sleeps until the monitor or [`wake`](Self::wake) rings, or until `deadline`, or less.
    pub fn watch(&self, deadline: Option<u64>) {
        if bells::wait_as_lookout(deadline) {
            (self.0)();
            // A ring since then is from the handler, or else shows in the task's own state.
            bells::silence_lookout();
        }
    }

    pub fn wake() {
        bells::ring_lookout();
    }
}

impl Drop for Lookout {
    fn drop(&mut self) {
        IS_TAKEN.store(false, Release);
    }
}
