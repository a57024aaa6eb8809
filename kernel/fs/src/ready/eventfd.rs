//! eventfd: a counter to wait on.

use alloc::sync::Arc;

use linux_abi::fs::{OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::{Lock, WaitQueue};

use crate::{File, FileOps, Io, Seek};

const MAX_COUNT: u64 = u64::MAX - 1;

/// An eventfd.
pub struct EventFd {
    count: Lock<u64>,
    /// A read takes one, not all.
    is_semaphore: bool,
    queue: WaitQueue,
}

impl EventFd {
    /// `eventfd2`.
    pub fn create(count: u64, is_semaphore: bool, flags: OpenFlags) -> Arc<File> {
        let ops = Self {
            count: Lock::new(count),
            is_semaphore,
            queue: WaitQueue::new(),
        };
        File::anonymous("[eventfd]", ops, flags | OpenFlags::RDWR)
    }

    /// Adds one without waiting, even if that overflows it.
    pub fn signal(&self) {
        let mut count = self.count.lock();
        *count = count.saturating_add(1);
        drop(count);
        self.queue.notify(PollEvents::READABLE.bits());
    }
}

/// Reads as a counter does: waits until `take` gives a number, and copies that out.
pub(super) fn read_count(
    io: &Io,
    queue: &WaitQueue,
    sink: &mut Sink,
    mut take: impl FnMut() -> u64,
) -> Result<usize> {
    if sink.len() < size_of::<u64>() {
        return Err(Errno::EINVAL);
    }
    let count = io.block(queue, || {
        Some(take()).filter(|&count| count > 0).ok_or(Errno::EAGAIN)
    })?;
    match sink.copy_from(&count.to_ne_bytes())? {
        8 => Ok(8),
        _ => Err(Errno::EFAULT),
    }
}

impl FileOps for EventFd {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        read_count(io, &self.queue, sink, || {
            let mut count = self.count.lock();
            let taken = if self.is_semaphore {
                (*count).min(1)
            } else {
                *count
            };
            *count -= taken;
            drop(count);
            if taken > 0 {
                self.queue.notify(PollEvents::WRITABLE.bits());
            }
            taken
        })
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        let mut bytes = [0; size_of::<u64>()];
        if source.len() != bytes.len() {
            return Err(Errno::EINVAL);
        }
        if source.copy_to(&mut bytes)? < bytes.len() {
            return Err(Errno::EFAULT);
        }
        let added = u64::from_ne_bytes(bytes);
        let most = MAX_COUNT.checked_sub(added).ok_or(Errno::EINVAL)?;
        io.block(&self.queue, || {
            let mut count = self.count.lock();
            (*count <= most)
                .then(|| *count += added)
                .ok_or(Errno::EAGAIN)
        })?;
        self.queue.notify(PollEvents::READABLE.bits());
        Ok(bytes.len())
    }

    fn seek(&self, _: &File, _: u64, _: Seek) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self) -> PollEvents {
        let count = *self.count.lock();
        let mut events = PollEvents::empty();
        events.set(PollEvents::IN, count > 0);
        events.set(PollEvents::ERR, count > MAX_COUNT);
        events.set(PollEvents::OUT, count < MAX_COUNT);
        events
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}
