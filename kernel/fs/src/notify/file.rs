//! An inotify file: the watches that it adds, and the events that it reads.

use alloc::sync::Arc;
use core::fmt;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use linux_abi::fs::{Access, Events, OpenFlags, PollEvents, device_parts};
use linux_abi::{Errno, Result};
use mm::Sink;
use platform::{Lock, WaitQueue, Wakeups};

use super::queue::Queue;
use super::watches;
use crate::{Credentials, File, FileOps, Io, Location, Seek};

/// Where watches send their events.
pub(super) struct Inbox {
    /// Whose limits it counts against.
    pub user: u32,
    queue: Lock<Queue>,
    readers: WaitQueue,
    /// The last watch descriptor that it gave out.
    last: AtomicI32,
}

impl Inbox {
    /// Lets `add` queue an event, and tells the readers.
    pub fn post(&self, wakeups: &mut Wakeups, add: impl FnOnce(&mut Queue)) {
        add(&mut self.queue.lock());
        self.readers
            .notify_with(PollEvents::READABLE.bits(), wakeups);
    }

    /// The next descriptor that isn't taken. They count up, so that a late event isn't taken for
    /// a new watch's.
    pub fn unused(&self, is_taken: impl Fn(i32) -> bool) -> i32 {
        loop {
            let wd = self.last.load(Relaxed) % i32::MAX + 1;
            self.last.store(wd, Relaxed);
            if !is_taken(wd) {
                return wd;
            }
        }
    }
}

/// An inotify file.
pub struct Inotify(Arc<Inbox>);

impl Inotify {
    /// `inotify_init1`.
    pub fn create(who: &Credentials, flags: OpenFlags) -> Result<Arc<File>> {
        let inbox = Arc::new(Inbox {
            user: who.user.effective,
            queue: Lock::new(Queue::default()),
            readers: WaitQueue::new(),
            last: AtomicI32::new(0),
        });
        watches::admit(&inbox)?;
        Ok(File::anonymous("inotify", Self(inbox), flags))
    }

    /// `inotify_add_watch`.
    pub fn watch(&self, who: &Credentials, at: &Location, mask: Events) -> Result<i32> {
        let inode = at.inode();
        if mask.contains(Events::ONLYDIR) && !inode.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        inode.check(who, Access::READ)?;
        inode.node.watch()?;
        watches::add(&self.0, inode, mask)
    }

    /// `inotify_rm_watch`.
    pub fn unwatch(&self, wd: i32) -> Result<()> {
        watches::remove(&self.0, wd)
            .then_some(())
            .ok_or(Errno::EINVAL)
    }
}

impl Drop for Inotify {
    fn drop(&mut self) {
        watches::dismiss(&self.0);
    }
}

impl FileOps for Inotify {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        crate::share::catch_up_watches();
        // A close can post under an address space's lock, so no copy is made under the queue's.
        let take = |room| self.0.queue.lock().take(room);
        let first = io.block(&self.0.readers, || take(sink.len()))?;
        let mut done = first.copy_to(sink)?;
        while let Ok(event) = take(sink.len()) {
            done += event.copy_to(sink)?;
        }
        Ok(done)
    }

    fn seek(&self, _: &File, _: u64, _: Seek) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self) -> PollEvents {
        match self.0.queue.lock().bytes() {
            0 => PollEvents::empty(),
            _ => PollEvents::READABLE,
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.readers)
    }

    fn available(&self, _: &File) -> Result<u64> {
        crate::share::catch_up_watches();
        Ok(self.0.queue.lock().bytes() as u64)
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        watches::each(&self.0, |wd, inode, mask| {
            let (major, minor) = device_parts(inode.volume().device());
            let (number, device) = (inode.number(), major << 20 | minor);
            writeln!(
                out,
                "inotify wd:{wd:x} ino:{number:x} sdev:{device:x} mask:{:x} ignored_mask:0",
                mask.bits()
            )
        })
    }
}
