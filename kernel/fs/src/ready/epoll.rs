//! epoll, as epoll(7) describes it.
//!
//! The ready list holds the interests that *may* have something to report, and a scan asks each
//! one's file. A level-triggered interest that reports goes to the back of the list, to be asked
//! again. So waiting costs in proportion to what is ready, not to what is watched.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_abi::fs::{EpollEvent, Fd, OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use platform::{Lock, WaitError, WaitQueue, Wakeups};

use super::interest::{Core, Interest, Key, ReadyList};
use crate::{File, FileOps, Seek};

/// The longest chain of epolls that watch each other. It bounds the recursion of a notification,
/// of a scan and of closing.
const MAX_CHAIN: usize = 5;
/// What may go with `EPOLLEXCLUSIVE`.
const WITH_EXCLUSIVE: PollEvents = PollEvents::EXCLUSIVE
    .union(PollEvents::IN)
    .union(PollEvents::OUT)
    .union(PollEvents::ALWAYS)
    .union(PollEvents::WAKEUP)
    .union(PollEvents::ET);

struct Nesting;
struct Scanning;

/// Held to make one epoll watch another.
static NESTING: Lock<Nesting> = Lock::new(Nesting);

/// An epoll.
pub struct Epoll {
    core: Arc<Core>,
    /// Held to scan the ready list or to change an interest. Closing a file never takes it.
    scanning: Lock<Scanning>,
}

fn key(fd: Fd, file: &Arc<File>) -> Key {
    (Arc::as_ptr(file).addr(), fd)
}

impl Epoll {
    /// `epoll_create`.
    pub fn create() -> Arc<File> {
        let core = Core {
            interests: Lock::new(BTreeMap::new()),
            ready: Lock::new(ReadyList::default()),
            watchers: Lock::new(BTreeMap::new()),
            queue: WaitQueue::new(),
        };
        let epoll = Self {
            core: Arc::new(core),
            scanning: Lock::new(Scanning),
        };
        File::anonymous("[eventpoll]", epoll, OpenFlags::RDWR)
    }

    fn find(&self, fd: Fd, file: &Arc<File>) -> Result<Arc<Interest>> {
        self.core
            .interests
            .lock()
            .get(&key(fd, file))
            .cloned()
            .ok_or(Errno::ENOENT)
    }

    /// The address of one of the files that were added under this descriptor, for `kcmp`.
    pub fn watched_as(&self, fd: Fd, nth: usize) -> Option<usize> {
        let interests = self.core.interests.lock();
        Some(interests.keys().filter(|key| key.1 == fd).nth(nth)?.0)
    }

    /// `EPOLL_CTL_ADD`.
    pub fn add(&self, fd: Fd, file: &Arc<File>, event: EpollEvent) -> Result<()> {
        let queue = file.ops().queue().ok_or(Errno::EPERM)?;
        let (events, inner) = (
            PollEvents::from_bits_retain(event.events),
            file.downcast::<Self>(),
        );
        if events.contains(PollEvents::EXCLUSIVE)
            && (inner.is_some() || !WITH_EXCLUSIVE.contains(events))
        {
            return Err(Errno::EINVAL);
        }
        let wakeups = &mut Wakeups::default();
        let _nesting = inner.map(|_| NESTING.lock());
        if let Some(inner) = inner {
            check_nesting(&self.core, &inner.core)?;
        }
        let _scanning = self.scanning.lock();
        if self.find(fd, file).is_ok() {
            return Err(Errno::EEXIST);
        }
        let inner = inner.map(|inner| inner.core.clone());
        Interest::add(&self.core, key(fd, file), file, queue, inner)?.arm(file, event, wakeups);
        Ok(())
    }

    /// `EPOLL_CTL_MOD`.
    pub fn modify(&self, fd: Fd, file: &Arc<File>, event: EpollEvent) -> Result<()> {
        let wakeups = &mut Wakeups::default();
        let _scanning = self.scanning.lock();
        let interest = self.find(fd, file)?;
        if (interest.events().bits() | event.events) & PollEvents::EXCLUSIVE.bits() != 0 {
            return Err(Errno::EINVAL);
        }
        interest.arm(file, event, wakeups);
        Ok(())
    }

    /// `EPOLL_CTL_DEL`.
    pub fn remove(&self, fd: Fd, file: &Arc<File>) -> Result<()> {
        let _scanning = self.scanning.lock();
        self.find(fd, file)?.remove();
        Ok(())
    }

    /// `epoll_wait`: passes up to `max` events to `report`, each with its index.
    pub fn wait(
        &self,
        deadline: Option<u64>,
        max: usize,
        mut report: impl FnMut(usize, EpollEvent) -> Result<()>,
    ) -> Result<usize> {
        let mut attempt = || Some(self.collect(max, &mut report)).filter(|count| *count != Ok(0));
        if let Some(result) = attempt() {
            return result;
        }
        if deadline == Some(0) {
            return Ok(0);
        }
        match self.core.queue.wait_until(deadline, attempt) {
            Ok(result) => result,
            Err(WaitError::TimedOut) => Ok(0),
            Err(WaitError::Interrupted) => Err(Errno::EINTR),
        }
    }

    fn collect(
        &self,
        max: usize,
        report: &mut dyn FnMut(usize, EpollEvent) -> Result<()>,
    ) -> Result<usize> {
        let _scanning = self.scanning.lock();
        let (ready, mut count) = (&self.core.ready, 0);
        let last = ready.lock().last_ticket;
        while count < max
            && let Some((ticket, interest, events)) = self.next_ready(last)
        {
            let event = EpollEvent {
                events: events.bits(),
                data: interest.data(),
            };
            if let Err(error) = report(count, event) {
                ready.lock().put_back(ticket, interest);
                return if count == 0 { Err(error) } else { Ok(count) };
            }
            count += 1;
            if interest.events().contains(PollEvents::ONESHOT) {
                interest.disarm();
            } else if !interest.events().contains(PollEvents::ET) {
                ready.lock().push(interest);
            }
        }
        Ok(count)
    }

    /// Takes interests off the ready list, up to the ticket `last`, until one has events.
    fn next_ready(&self, last: u64) -> Option<(u64, Arc<Interest>, PollEvents)> {
        loop {
            let (ticket, interest) = self.core.ready.lock().pop(last)?;
            let ready = interest
                .file
                .upgrade()
                .map(|file| file.poll(interest.events()) & interest.events());
            if let Some(events) = ready.filter(|events| !events.is_empty()) {
                return Some((ticket, interest, events));
            }
        }
    }
}

/// Fails with `ELOOP` if `outer` watching `inner` would make a cycle, or too long a chain.
fn check_nesting(outer: &Arc<Core>, inner: &Arc<Core>) -> Result<()> {
    // Each level is a set, so an epoll that is reached by many routes is looked at once.
    type Level = BTreeMap<*const Core, Arc<Core>>;
    let level = |core: &Arc<Core>| Level::from([(Arc::as_ptr(core), core.clone())]);
    let mut chain = 0;
    for (mut cores, downwards) in [(level(inner), true), (level(outer), false)] {
        while !cores.is_empty() {
            chain += 1;
            if chain > MAX_CHAIN || downwards && cores.contains_key(&Arc::as_ptr(outer)) {
                return Err(Errno::ELOOP);
            }
            let mut next = Level::new();
            let mut visit = |core: &Arc<Core>| drop(next.insert(Arc::as_ptr(core), core.clone()));
            for core in cores.values() {
                if downwards {
                    core.interests
                        .lock()
                        .values()
                        .filter_map(|it| it.inner.as_ref())
                        .for_each(&mut visit);
                } else {
                    core.watchers
                        .lock()
                        .values()
                        .for_each(|it| visit(&it.epoll));
                }
            }
            cores = next;
        }
    }
    Ok(())
}

impl FileOps for Epoll {
    fn seek(&self, _: &File, _: u64, _: Seek) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self) -> PollEvents {
        let _scanning = self.scanning.lock();
        let last = self.core.ready.lock().last_ticket;
        let Some((ticket, interest, _)) = self.next_ready(last) else {
            return PollEvents::empty();
        };
        self.core.ready.lock().put_back(ticket, interest);
        PollEvents::READABLE
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.core.queue)
    }
}

impl Drop for Epoll {
    fn drop(&mut self) {
        let interests = core::mem::take(&mut *self.core.interests.lock());
        interests.values().rev().for_each(Interest::remove);
    }
}
