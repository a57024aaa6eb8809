//! signalfd. What it gives depends on who reads it, so all of them share one wait queue.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use fs::{FileOps, Io};
use linux_abi::fs::PollEvents;
use linux_abi::task::{SigSet, SignalfdInfo};
use linux_abi::{Errno, Result};
use mm::Sink;
use platform::WaitQueue;
use zerocopy::IntoBytes;

use crate::Thread;

static READERS: WaitQueue = WaitQueue::new();

#[inline]
pub(super) fn notify_readers() {
    READERS.notify(PollEvents::IN.bits());
}

/// A file from which a thread reads its pending signals.
#[derive(Default)]
pub struct SignalFile(AtomicU64);

impl SignalFile {
    /// Chooses the signals that it gives.
    pub fn set_mask(&self, mask: SigSet) {
        self.0.store((mask & !SigSet::UNBLOCKABLE).0, Relaxed);
        notify_readers();
    }

    fn mask(&self) -> SigSet {
        SigSet(self.0.load(Relaxed))
    }
}

impl FileOps for SignalFile {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        const SIZE: usize = size_of::<SignalfdInfo>();
        let thread = Thread::current()
            .filter(|_| sink.len() >= SIZE)
            .ok_or(Errno::EINVAL)?;
        let take = || thread.take_signal(self.mask());
        let mut next = Some(io.block(&READERS, || take().ok_or(Errno::EAGAIN))?);
        let mut done = 0;
        while let Some(info) = next {
            if sink.copy_from(SignalfdInfo::from(info).as_bytes()) != Ok(SIZE) {
                return if done == 0 {
                    Err(Errno::EFAULT)
                } else {
                    Ok(done)
                };
            }
            done += SIZE;
            next = (sink.len() >= SIZE).then(take).flatten();
        }
        Ok(done)
    }

    fn poll(&self) -> PollEvents {
        match Thread::current().is_some_and(|thread| !(thread.pending() & self.mask()).is_empty()) {
            true => PollEvents::IN,
            false => PollEvents::empty(),
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&READERS)
    }
}
