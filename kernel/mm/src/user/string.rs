//! Strings in the calling task's memory. They are read a page at a time, since the page after the
//! NUL may not be there.

use core::mem::MaybeUninit;

use gate::access;
use linux_abi::general::PATH_MAX;
use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};

use super::{check, retry};
use crate::fault::Access;

/// An application's pointer to a string that ends in NUL.
#[derive(Clone, Copy, Debug)]
pub struct UserStr(usize);

impl UserStr {
    /// The string at this address.
    #[inline]
    pub const fn new(address: usize) -> Self {
        Self(address)
    }

    /// Its address.
    #[inline]
    pub const fn addr(self) -> usize {
        self.0
    }

    /// Whether its address is 0.
    #[inline]
    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    /// Initialises as many bytes as it returns: the string's, up to `len`.
    ///
    /// # Safety
    /// `buffer` has room for `len` bytes.
    #[inline]
    unsafe fn copy(self, buffer: *mut u8, len: usize) -> Result<usize> {
        let mut done = 0;
        while done < len {
            let from = self.0.wrapping_add(done);
            let piece = (PAGE_SIZE - from % PAGE_SIZE).min(len - done);
            check(from, piece)?;
            // SAFETY: the piece has been checked, and fits in what is left of the buffer.
            let attempt =
                || unsafe { access::copy_string(buffer.add(done), from as *const u8, piece) };
            let copied = retry(from, Access::Read, attempt)?;
            done += copied;
            if copied < piece {
                break;
            }
        }
        Ok(done)
    }

    /// Reads as much as fits, and returns its length without the NUL.
    pub fn read_into(self, buffer: &mut [u8]) -> Result<usize> {
        // SAFETY: the length is the buffer's.
        let len = unsafe { self.copy(buffer.as_mut_ptr(), buffer.len()) }?;
        buffer[len..].iter_mut().take(16).for_each(|byte| *byte = 0);
        Ok(len)
    }

    /// Lends the string to `action`; `ENAMETOOLONG` if it is longer than a path may be.
    #[inline]
    pub fn with_path<R>(self, action: impl FnOnce(&[u8]) -> Result<R>) -> Result<R> {
        let mut buffer = MaybeUninit::<[u8; PATH_MAX as usize]>::uninit();
        // SAFETY: the length is the buffer's.
        let len = unsafe { self.copy(buffer.as_mut_ptr().cast(), PATH_MAX as usize) }?;
        if len == PATH_MAX as usize {
            return Err(Errno::ENAMETOOLONG);
        }
        // SAFETY: that many bytes have been initialised.
        action(unsafe { core::slice::from_raw_parts(buffer.as_ptr().cast(), len) })
    }
}
