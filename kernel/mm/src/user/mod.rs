//! The kernel's access to the calling task's memory.
//!
//! The kernel uses an application's pointers directly, so the range check here is the only guard.
//! An access is simply tried. If it faults, the page is faulted in as it would be for the
//! application, and the access is tried again.

#![allow(unsafe_code, reason = "this is the layer that touches user memory")]

mod buffer;
mod host;
mod pointer;
mod string;

pub use buffer::{IoVec, Sink, Source};
pub use pointer::UserPtr;
pub use string::UserStr;

use gate::access::{self, Fault};
use hypercall::layout::USER;
use linux_abi::{Errno, Result};

use crate::fault::Access;
use crate::{AddressSpace, page_floor};

/// `EFAULT` unless the range lies below the kernel.
#[inline(always)]
fn check(address: usize, len: usize) -> Result<()> {
    if len <= USER.end && address <= USER.end - len {
        Ok(())
    } else {
        Err(Errno::EFAULT)
    }
}

/// Faults in the page at `address`, of `len` bytes that the kernel is about to use.
#[cold]
fn fault_in(address: usize, len: usize, access: Access) -> Result<()> {
    AddressSpace::current()
        .ok_or(Errno::EFAULT)?
        .fault_for_kernel(address, len, access)
}

/// Runs `attempt`, an access within one page at `address`, until it works or can't.
#[inline(always)]
fn retry<T>(
    address: usize,
    access: Access,
    mut attempt: impl FnMut() -> core::result::Result<T, Fault>,
) -> Result<T> {
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Fault::Unmapped(_)) => fault_in(address, 1, access)?,
            Err(Fault::Unbacked) => return Err(Errno::EFAULT),
        }
    }
}

/// A copy between the application's memory and the kernel's.
#[derive(Clone, Copy)]
struct Transfer {
    user: usize,
    kernel: *mut u8,
    len: usize,
    /// What it does to the application's side.
    access: Access,
}

/// What a copy does about a page that isn't mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Faults {
    Resolve,
    /// Stop there, since the caller holds a lock that a fault may need.
    Stop,
}

impl Transfer {
    /// Returns how many bytes it copied before the first that it couldn't.
    ///
    /// # Safety
    /// The user range has been checked, and the kernel's is valid for the copy.
    #[inline(always)]
    unsafe fn run(self, faults: Faults) -> usize {
        // SAFETY: the caller's promise.
        unsafe {
            self.part(0, self.len)
                .map_or_else(|fault| self.recover(fault, faults), |()| self.len)
        }
    }

    #[inline(always)]
    unsafe fn part(self, start: usize, end: usize) -> core::result::Result<(), Fault> {
        let (user, kernel) = (
            (self.user + start) as *mut u8,
            self.kernel.wrapping_add(start),
        );
        let (to, from) = if self.access == Access::Write {
            (user, kernel)
        } else {
            (kernel, user)
        };
        // SAFETY: the promise made to `run`.
        unsafe { access::copy(to, from, end - start) }
    }

    #[cold]
    unsafe fn recover(self, mut fault: Fault, faults: Faults) -> usize {
        let mut done = 0;
        while let Fault::Unmapped(address) = fault {
            let stop = page_floor(address)
                .saturating_sub(self.user)
                .clamp(done, self.len);
            // SAFETY: the promise made to `run`.
            if let Err(earlier) = unsafe { self.part(done, stop) } {
                fault = earlier;
                continue;
            }
            done = stop;
            if faults == Faults::Stop
                || fault_in(self.user + done, self.len - done, self.access).is_err()
            {
                break;
            }
            // SAFETY: as above.
            match unsafe { self.part(done, self.len) } {
                Ok(()) => return self.len,
                Err(next) => fault = next,
            }
        }
        done
    }
}

/// Copies all of `bytes` from or to the application's `address`, or fails.
///
/// # Safety
/// `bytes` is valid for the copy.
#[inline(always)]
unsafe fn copy_all(address: usize, bytes: *mut [u8], access: Access) -> Result<()> {
    let len = bytes.len();
    check(address, len)?;
    // SAFETY: the caller's promise, and the check.
    let done = unsafe {
        Transfer {
            user: address,
            kernel: bytes.cast(),
            len,
            access,
        }
        .run(Faults::Resolve)
    };
    if done == len {
        Ok(())
    } else {
        Err(Errno::EFAULT)
    }
}
