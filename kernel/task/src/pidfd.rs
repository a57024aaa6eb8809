//! Descriptors that stand for processes. One is readable once its process has ended.

use alloc::sync::Arc;
use core::fmt;

use fs::{File, FileOps};
use linux_abi::fs::{OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use platform::WaitQueue;

use crate::{Process, Thread, find_process};

struct ProcessFile(Arc<Process>);

impl ProcessFile {
    fn unreaped(&self) -> Option<Arc<Process>> {
        find_process(self.0.pid).filter(|found| Arc::ptr_eq(found, &self.0))
    }
}

impl FileOps for ProcessFile {
    fn poll(&self) -> PollEvents {
        if self.0.is_zombie() {
            PollEvents::READABLE
        } else {
            PollEvents::empty()
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.ended)
    }

    fn describe(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        let pids = Thread::current()
            .map(|it| it.process.pids.clone())
            .unwrap_or_default();
        let pid = self
            .unreaped()
            .map_or(-1, |process| pids.show(process.pid) as i32);
        writeln!(out, "Pid:\t{pid}\nNSpid:\t{pid}")
    }
}

/// A file that stands for `process`.
pub fn open(process: Arc<Process>, flags: OpenFlags) -> Arc<File> {
    File::anonymous("[pidfd]", ProcessFile(process), flags | OpenFlags::RDWR)
}

/// The process that `file` stands for, unless it has been reaped.
pub fn process(file: &File) -> Result<Arc<Process>> {
    let file: &ProcessFile = file.downcast().ok_or(Errno::EBADF)?;
    file.unreaped().ok_or(Errno::ESRCH)
}
