//! A lock whose holder may park, and call into the layers above.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use linux_abi::{Errno, Result};
use platform::{Listener, Parker, WaitQueue};

/// The right to do something that tasks must do one at a time.
pub struct Turn {
    taken: AtomicBool,
    queue: WaitQueue,
}

/// Ends a turn when it is dropped.
pub(crate) struct TurnGuard<'a>(&'a Turn);

impl Turn {
    pub(crate) const fn new() -> Self {
        Self {
            taken: AtomicBool::new(false),
            queue: WaitQueue::new(),
        }
    }

    /// Waits for the turn. A signal restarts the whole syscall, so take it before any effect.
    #[inline]
    pub(crate) fn take(&self) -> Result<TurnGuard<'_>> {
        let attempt = || (!self.taken.swap(true, SeqCst)).then(|| TurnGuard(self));
        match attempt() {
            Some(guard) => Ok(guard),
            None => self
                .queue
                .wait_until(None, attempt)
                .or(Err(Errno::ERESTARTNOINTR)),
        }
    }

    /// Waits for the turn, whatever signals come. Its holders must only wait for the host.
    pub(crate) fn take_uninterruptibly(&self) -> TurnGuard<'_> {
        if self.taken.swap(true, SeqCst) {
            let parker: Arc<dyn Listener> = Parker::current();
            self.queue.subscribe(parker.clone());
            while self.taken.swap(true, SeqCst) {
                _ = platform::park_uninterruptible(None);
            }
            self.queue.unsubscribe(&parker);
        }
        TurnGuard(self)
    }
}

impl Drop for TurnGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.taken.store(false, SeqCst);
        self.0.queue.notify(u32::MAX);
    }
}
