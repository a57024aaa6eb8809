//! Host files that the monitor has attached to the cell.

use hypercall::process::HostCall;
use linux_abi::Result;

use super::call;

/// An attached file. Dropping it closes it.
#[derive(Debug)]
pub struct HostFile(pub(super) u32);

impl HostFile {
    /// The file that the monitor calls `handle`.
    pub const fn attached(handle: u32) -> Self {
        Self(handle)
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
        let args = [self.0 as usize, address, len, offset as usize];
        // SAFETY: it writes only the range.
        unsafe { call::host(HostCall::Pread64, args) }
    }

    /// Writes from memory that may not be mapped, likewise.
    ///
    /// # Safety
    /// The range is the application's, or the caller may read it.
    #[inline]
    pub unsafe fn write_from(&self, address: usize, len: usize, offset: u64) -> Result<usize> {
        let args = [self.0 as usize, address, len, offset as usize];
        // SAFETY: it only reads the range.
        unsafe { call::host(HostCall::Pwrite64, args) }
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        // SAFETY: it touches no memory. The descriptor is gone even if the call is interrupted, so
        // it isn't repeated.
        let _ = unsafe { call::raw(HostCall::Close as usize, [self.0 as usize]) };
    }
}
