//! Host files that the monitor has attached to the cell.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::process::{ATTACHMENTS_FD, HostCall};
use linux_abi::{Errno, Result};

use super::call;

/// An attached file. Dropping it closes it.
#[derive(Debug)]
pub struct HostFile {
    handle: u32,
    /// Unlike the handle, it is never used again.
    pub(super) serial: u64,
    /// About how often it has been read since it last earned a window.
    pub(super) reads: AtomicU64,
}

impl HostFile {
    /// The file that the monitor calls `handle`.
    pub fn attached(handle: u32) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let (serial, reads) = (SERIAL.fetch_add(1, Relaxed), AtomicU64::new(0));
        Self {
            handle,
            serial,
            reads,
        }
    }

    /// Takes the next file that the monitor has attached. `ENFILE` means that the cell has no room
    /// for it, and that it is lost.
    pub fn receive() -> Result<Self> {
        const MSG_DONTWAIT: usize = 0x40;
        // A `cmsghdr` and its descriptor, and a `msghdr` that asks for nothing else.
        let mut control = [0u32; 6];
        let (address, len) = (&raw mut control as usize, size_of_val(&control));
        let mut message = [0, 0, 0, 0, address, len, 0];
        let args = [
            ATTACHMENTS_FD as usize,
            &raw mut message as usize,
            MSG_DONTWAIT,
        ];
        // SAFETY: it writes only those two.
        unsafe { call::host(HostCall::Recvmsg, args) }?;
        match control {
            [.., 0, _] => Err(Errno::ENFILE),
            [.., handle, _] => Ok(Self::attached(handle)),
        }
    }

    /// What the monitor calls it.
    pub const fn handle(&self) -> u32 {
        self.handle
    }

    /// Whether it has something to read. When the host can't tell, it may have.
    pub fn is_readable(&self) -> bool {
        const POLLIN: u32 = 1;
        let mut entry = [self.handle, POLLIN];
        // SAFETY: it writes only the entry, which is a `pollfd`.
        unsafe { call::host(HostCall::Poll, [&raw mut entry as usize, 1, 0]) != Ok(0) }
    }

    /// Finds an offset, by `SEEK_END`, `SEEK_DATA` or `SEEK_HOLE`.
    pub fn seek(&self, offset: u64, whence: u32) -> Result<u64> {
        let args = [self.handle as usize, offset as usize, whence as usize];
        // SAFETY: it touches no memory.
        unsafe { call::host(HostCall::Lseek, args) }.map(|offset| offset as u64)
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
        let args = [self.handle as usize, address, len, offset as usize];
        // SAFETY: it writes only the range.
        unsafe { call::host(HostCall::Pread64, args) }
    }

    /// Writes from memory that may not be mapped, likewise.
    ///
    /// # Safety
    /// The range is the application's, or the caller may read it.
    #[inline]
    pub unsafe fn write_from(&self, address: usize, len: usize, offset: u64) -> Result<usize> {
        let args = [self.handle as usize, address, len, offset as usize];
        // SAFETY: it only reads the range.
        unsafe { call::host(HostCall::Pwrite64, args) }
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        // SAFETY: it touches no memory. The descriptor is gone even if the call is interrupted, so
        // it isn't repeated.
        let _ = unsafe { call::raw(HostCall::Close as usize, [self.handle as usize]) };
    }
}
