//! Attached files as descriptors in the cell's own table.

use core::ops::Range;

use hypercall::process::{ATTACHMENTS_FD, HostCall};
use linux_abi::{Errno, Result};

use super::call;
use crate::HostFile;

pub fn receive() -> Result<u32> {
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
        [.., handle, _] => Ok(handle),
    }
}

pub fn is_readable(file: &HostFile) -> bool {
    const POLLIN: u32 = 1;
    let mut entry = [file.handle(), POLLIN];
    // SAFETY: it writes only the entry, which is a `pollfd`.
    unsafe { call::host(HostCall::Poll, [&raw mut entry as usize, 1, 0]) != Ok(0) }
}

pub fn seek(file: &HostFile, offset: u64, whence: u32) -> Result<u64> {
    let args = [file.handle() as usize, offset as usize, whence as usize];
    // SAFETY: it touches no memory.
    unsafe { call::host(HostCall::Lseek, args) }.map(|offset| offset as u64)
}

/// Reads or writes.
///
/// # Safety
/// The caller may have the range written or read.
#[inline]
pub unsafe fn transfer(
    call: HostCall,
    file: &HostFile,
    range: Range<usize>,
    offset: u64,
) -> Result<usize> {
    // SAFETY: it touches only the range.
    unsafe {
        call::host(
            call,
            [
                file.handle() as usize,
                range.start,
                range.len(),
                offset as usize,
            ],
        )
    }
}

pub fn close(file: &HostFile) {
    // SAFETY: it touches no memory. The descriptor is gone even if the call is interrupted, so
    // it isn't repeated.
    let _ = unsafe { call::raw(HostCall::Close as usize, [file.handle() as usize]) };
}
