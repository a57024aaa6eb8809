//! Host files that the monitor has attached to the cell.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::Result;

use crate::backend::backend;
use crate::snapshot;

/// An attached file. Dropping it closes it.
#[derive(Debug)]
pub struct HostFile {
    handle: u32,
    /// Unlike the handle, it is never used again.
    pub(crate) serial: u64,
    /// About how often it has been read since it last earned a window.
    pub(crate) reads: AtomicU64,
    /// The handle means nothing in a later one.
    era: u32,
}

impl HostFile {
    /// The file that the monitor calls `handle`.
    pub fn attached(handle: u32) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        Self::new(handle, SERIAL.fetch_add(1, Relaxed), snapshot::era())
    }

    pub(crate) const fn new(handle: u32, serial: u64, era: u32) -> Self {
        Self {
            handle,
            serial,
            reads: AtomicU64::new(0),
            era,
        }
    }

    /// Takes the next file that the monitor has attached. `ENFILE` means that the cell has no room
    /// for it, and that it is lost.
    pub fn receive() -> Result<Self> {
        backend().receive().map(Self::attached)
    }

    /// What the monitor calls it.
    pub const fn handle(&self) -> u32 {
        self.handle
    }

    /// Whether it has something to read. When the host can't tell, it may have.
    pub fn is_readable(&self) -> bool {
        backend().is_readable(self)
    }

    /// Finds an offset, by `SEEK_END`, `SEEK_DATA` or `SEEK_HOLE`.
    pub fn seek(&self, offset: u64, whence: u32) -> Result<u64> {
        backend().seek(self, offset, whence)
    }

    /// Reads from `offset`, and returns how much it read.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        // SAFETY: the buffer is ours to write.
        unsafe { self.read_into(buffer.as_mut_ptr() as usize, buffer.len(), offset) }
    }

    /// Writes at `offset`, and returns how much it wrote.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<usize> {
        // SAFETY: the bytes are ours to read.
        unsafe { self.write_from(bytes.as_ptr() as usize, bytes.len(), offset) }
    }

    /// Reads into memory that may not be mapped. It stops there, with `EFAULT` if that is the start.
    ///
    /// # Safety
    /// The range is the application's, or the caller may write it.
    #[inline]
    pub unsafe fn read_into(&self, address: usize, len: usize, offset: u64) -> Result<usize> {
        // SAFETY: the caller's promise.
        unsafe { backend().read(self, address..address + len, offset) }
    }

    /// Writes from memory that may not be mapped, likewise.
    ///
    /// # Safety
    /// The range is the application's, or the caller may read it.
    #[inline]
    pub unsafe fn write_from(&self, address: usize, len: usize, offset: u64) -> Result<usize> {
        // SAFETY: the caller's promise.
        unsafe { backend().write(self, address..address + len, offset) }
    }

    /// Counts a short read of this file of `len` bytes, and says where the caller has it mapped, if
    /// it does. That lasts until its next use of a window, and faults where the host has cut it off.
    #[inline]
    pub fn window(&self, len: u64) -> Option<Range<usize>> {
        backend().window(self, len)
    }

    /// Unmaps the caller's window, if it shows this file.
    pub fn close_window(&self) {
        backend().close_window(Some(self));
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        if self.era == snapshot::era() {
            backend().close(self);
        }
    }
}
