//! Host files that the monitor has attached to the cell.

use hypercall::process::HostCall;
use linux_abi::Result;

use super::call;

/// An attached file.
#[derive(Debug)]
pub struct HostFile(pub(super) u32);

impl HostFile {
    /// The file that the monitor calls `handle`.
    pub const fn attached(handle: u32) -> Self {
        Self(handle)
    }

    /// Reads from `offset`, and returns how much it read.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let args = [
            self.0 as usize,
            buffer.as_mut_ptr() as usize,
            buffer.len(),
            offset as usize,
        ];
        // SAFETY: it writes only the buffer.
        unsafe { call::host(HostCall::Pread64, args) }
    }
}
