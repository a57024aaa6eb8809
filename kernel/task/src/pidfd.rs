//! Descriptors that stand for processes. One is readable once its process has ended.

use alloc::sync::Arc;

use fs::{File, FileOps};
use linux_abi::fs::{OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use platform::WaitQueue;

use crate::{Process, find_process};

struct ProcessFile(Arc<Process>);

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
}

/// A file that stands for `process`.
pub fn open(process: Arc<Process>, flags: OpenFlags) -> Arc<File> {
    File::anonymous("[pidfd]", ProcessFile(process), flags | OpenFlags::RDWR)
}

/// The process that `file` stands for, unless it has been reaped.
pub fn process(file: &File) -> Result<Arc<Process>> {
    let ProcessFile(process) = file.downcast().ok_or(Errno::EBADF)?;
    find_process(process.pid)
        .filter(|found| Arc::ptr_eq(found, process))
        .ok_or(Errno::ESRCH)
}
