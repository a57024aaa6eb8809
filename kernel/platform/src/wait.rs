//! Wait queues: who wants to hear when something changes.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, fence};

use smallvec::SmallVec;

use crate::{Lock, Parker, WaitError, Wakeups, park};

/// One who hears a [`WaitQueue`].
pub trait Listener: Send + Sync {
    /// Something has changed. This runs under the queue's lock.
    fn notify(self: Arc<Self>, events: u32, wakeups: &mut Wakeups);
}

/// The listeners to one thing.
///
/// Whoever changes the thing does so under the lock that its waiters check it under, or with a
/// `SeqCst` write, and then calls [`notify`](Self::notify).
#[derive(Default)]
pub struct WaitQueue {
    occupied: AtomicBool,
    listeners: Lock<SmallVec<[Arc<dyn Listener>; 1]>>,
}

impl WaitQueue {
    /// A queue with no listeners.
    pub const fn new() -> Self {
        Self {
            occupied: AtomicBool::new(false),
            listeners: Lock::new(SmallVec::new_const()),
        }
    }

    /// Tells every listener.
    #[inline]
    pub fn notify(&self, events: u32) {
        if self.occupied.load(SeqCst) {
            self.notify_with(events, &mut Wakeups::default());
        }
    }

    /// The same, for a caller that holds a lock: sleepers wake when `wakeups` is dropped.
    #[inline(never)]
    pub fn notify_with(&self, events: u32, wakeups: &mut Wakeups) {
        for listener in self.listeners.lock().iter() {
            listener.clone().notify(events, wakeups);
        }
    }

    /// As [`subscribe`](Self::subscribe), where an application decides how many listen. It keeps
    /// room for as many again, so that the tasks that come to wait find some.
    pub fn try_subscribe(&self, listener: Arc<dyn Listener>) -> linux_abi::Result<()> {
        let mut listeners = self.listeners.lock();
        let room = listeners.len() + 1;
        listeners
            .try_reserve(room)
            .or(Err(linux_abi::Errno::ENOMEM))?;
        drop(listeners);
        self.subscribe(listener);
        Ok(())
    }

    /// Adds a listener.
    pub fn subscribe(&self, listener: Arc<dyn Listener>) {
        let mut listeners = self.listeners.lock();
        listeners.push(listener);
        self.occupied.store(true, Relaxed);
        drop(listeners);
        fence(SeqCst);
    }

    /// Removes a listener, once.
    pub fn unsubscribe(&self, listener: &Arc<dyn Listener>) {
        self.remove(Arc::as_ptr(listener).cast());
    }

    fn remove(&self, address: *const ()) -> Option<Arc<dyn Listener>> {
        let mut listeners = self.listeners.lock();
        let index = listeners
            .iter()
            .rposition(|other| Arc::as_ptr(other).cast() == address)?;
        self.occupied.store(listeners.len() > 1, Relaxed);
        Some(listeners.swap_remove(index))
    }

    /// Parks until `ready` gives a value.
    #[inline]
    pub fn wait_until<T>(
        &self,
        deadline: Option<u64>,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, WaitError> {
        if let Some(value) = ready() {
            return Ok(value);
        }
        let parker = Parker::current();
        let address = Arc::as_ptr(&parker).cast();
        self.subscribe(parker);
        let outcome = loop {
            if let Some(value) = ready() {
                break Ok(value);
            }
            if let Err(error) = park(deadline) {
                break Err(error);
            }
        };
        self.remove(address);
        outcome
    }
}
