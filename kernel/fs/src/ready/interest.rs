//! The tie between an epoll and a file that it watches.
//!
//! An interest listens on its file's queue, and puts itself on its epoll's ready list when
//! something may have happened. It keeps neither of the two open: whichever closes first undoes it.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_abi::fs::{EpollEvent, Fd, PollEvents};
use linux_abi::{Errno, Result};
use platform::{Listener, Lock, WaitQueue, Wakeups};

use crate::{File, FileOps};

/// The ticket of an interest that isn't on the ready list.
const IDLE: u64 = 0;
/// The ticket of one that has been removed, and never will be.
const RETIRED: u64 = u64::MAX;

/// An epoll knows an interest by its file's address and the descriptor that was named.
pub(super) type Key = (usize, Fd);

/// The part of an epoll that its interests reach.
pub(super) struct Core {
    pub interests: Lock<BTreeMap<Key, Arc<Interest>>>,
    pub ready: Lock<ReadyList>,
    /// Other epolls' interests in it, by address.
    pub watchers: Lock<BTreeMap<usize, Arc<Interest>>>,
    pub queue: WaitQueue,
}

/// The interests that may have something to report, by ticket: first come, first served.
#[derive(Default)]
pub(super) struct ReadyList {
    queued: BTreeMap<u64, Arc<Interest>>,
    pub last_ticket: u64,
}

impl ReadyList {
    pub fn push(&mut self, interest: Arc<Interest>) {
        if interest.ticket.load(Relaxed) == IDLE {
            self.last_ticket += 1;
            interest.ticket.store(self.last_ticket, Relaxed);
            self.queued.insert(self.last_ticket, interest);
        }
    }

    /// Takes the first, unless its ticket is above `last`.
    pub fn pop(&mut self, last: u64) -> Option<(u64, Arc<Interest>)> {
        let first = self
            .queued
            .first_entry()
            .filter(|first| *first.key() <= last)?;
        first.get().ticket.store(IDLE, Relaxed);
        Some(first.remove_entry())
    }

    /// Undoes a `pop`.
    pub fn put_back(&mut self, ticket: u64, interest: Arc<Interest>) {
        if interest.ticket.load(Relaxed) == IDLE {
            interest.ticket.store(ticket, Relaxed);
            self.queued.insert(ticket, interest);
        }
    }
}

pub(super) struct Interest {
    key: Key,
    pub epoll: Arc<Core>,
    pub file: Weak<File>,
    /// The file's core, if it is an epoll.
    pub inner: Option<Arc<Core>>,
    /// What to report, and how. Empty once a one-shot has fired.
    events: AtomicU32,
    data: AtomicU64,
    /// Its place in the ready list, whose lock guards it.
    ticket: AtomicU64,
}

impl Interest {
    /// A new interest, known to its file and its epoll, that as yet wants nothing.
    pub fn add(
        epoll: &Arc<Core>,
        key: Key,
        file: &Arc<File>,
        queue: &WaitQueue,
        inner: Option<Arc<Core>>,
    ) -> Result<Arc<Self>> {
        let interest = Arc::new(Self {
            key,
            epoll: epoll.clone(),
            file: Arc::downgrade(file),
            inner,
            events: AtomicU32::new(0),
            data: AtomicU64::new(0),
            ticket: AtomicU64::new(IDLE),
        });
        let mut watchers = file.watchers.0.lock();
        watchers.try_reserve(1).or(Err(Errno::ENOMEM))?;
        watchers.push(interest.clone());
        drop(watchers);
        if let Some(inner) = &interest.inner {
            inner
                .watchers
                .lock()
                .insert(Arc::as_ptr(&interest).addr(), interest.clone());
        }
        epoll.interests.lock().insert(key, interest.clone());
        queue
            .try_subscribe(interest.clone())
            .inspect_err(|_| interest.remove())?;
        Ok(interest)
    }

    pub fn events(&self) -> PollEvents {
        PollEvents::from_bits_retain(self.events.load(Relaxed))
    }

    pub fn data(&self) -> u64 {
        self.data.load(Relaxed)
    }

    /// Changes what it wants, and queues it if the file has that already.
    pub fn arm(self: Arc<Self>, file: &File, event: EpollEvent, wakeups: &mut Wakeups) {
        self.data.store(event.data, Relaxed);
        // The lock orders this before the look at the file, and after or before any notification.
        let ready = self.epoll.ready.lock();
        self.events
            .store(event.events | PollEvents::ALWAYS.bits(), Relaxed);
        drop(ready);
        let events = file.poll(self.events());
        self.notify(events.bits(), wakeups);
    }

    pub fn disarm(&self) {
        self.events.store(0, Relaxed);
    }

    /// Undoes [`add`](Self::add).
    pub fn remove(self: &Arc<Self>) {
        match self.file.upgrade() {
            Some(file) => {
                let mut watchers = file.watchers.0.lock();
                if let Some(index) = watchers.iter().rposition(|other| Arc::ptr_eq(other, self)) {
                    watchers.swap_remove(index);
                }
                drop(watchers);
                self.retire(file.ops().queue());
            }
            // The file is closing, and unsubscribes it.
            None => self.retire(None),
        }
    }

    fn retire(self: &Arc<Self>, queue: Option<&WaitQueue>) {
        if let Some(queue) = queue {
            queue.unsubscribe(&(self.clone() as Arc<dyn Listener>));
        }
        if let Some(inner) = &self.inner {
            inner.watchers.lock().remove(&Arc::as_ptr(self).addr());
        }
        self.epoll.interests.lock().remove(&self.key);
        let mut ready = self.epoll.ready.lock();
        ready.queued.remove(&self.ticket.swap(RETIRED, Relaxed));
    }
}

impl Listener for Interest {
    fn notify(self: Arc<Self>, events: u32, wakeups: &mut Wakeups) {
        let mut ready = self.epoll.ready.lock();
        if self.events.load(Relaxed) & events != 0 {
            ready.push(self.clone());
            drop(ready);
            self.epoll
                .queue
                .notify_with(PollEvents::READABLE.bits(), wakeups);
        }
    }
}

/// The interests in one file.
pub(crate) struct Watchers(Lock<Vec<Arc<Interest>>>);

impl Watchers {
    #[inline]
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    /// Undoes them all, as the file closes.
    #[inline]
    pub fn detach(&mut self, ops: &dyn FileOps) {
        while let Some(interest) = self.0.get_mut().pop() {
            interest.retire(ops.queue());
        }
    }
}
