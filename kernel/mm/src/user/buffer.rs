//! The two ends of reads and writes: bytes to take, and room to fill. Each is one buffer or several,
//! an application's or the kernel's own, and moves on as it is used.

use core::marker::PhantomData;

use linux_abi::fs::MAX_RW_COUNT;
use linux_abi::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Faults, Transfer, UserPtr, check, fault_in};
use crate::fault::Access;

/// `struct iovec`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct IoVec {
    /// The buffer's address.
    pub base: usize,
    /// Its length.
    pub len: usize,
}

/// A position in buffers that have been checked, or that are borrowed from the kernel.
#[derive(Clone)]
pub(super) struct Cursor<'a> {
    current: IoVec,
    rest: &'a [IoVec],
    len: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    fn single(base: usize, len: usize) -> Self {
        Self {
            current: IoVec { base, len },
            rest: &[],
            len,
        }
    }

    #[inline]
    fn user(base: usize, len: usize) -> Result<Self> {
        check(base, len)?;
        Ok(Self::single(base, len.min(MAX_RW_COUNT)))
    }

    fn vectored(buffers: &'a [IoVec]) -> Result<Self> {
        if buffers
            .iter()
            .any(|buffer| buffer.len > isize::MAX as usize)
        {
            return Err(Errno::EINVAL);
        }
        let len = buffers.iter().try_fold(0, |len, buffer| {
            check(buffer.base, buffer.len).map(|()| MAX_RW_COUNT.min(len + buffer.len))
        })?;
        Ok(Self {
            current: IoVec::default(),
            rest: buffers,
            len,
        })
    }

    /// The next stretch, of at most `max` bytes.
    #[inline(always)]
    pub fn peek(&mut self, max: usize) -> IoVec {
        while self.current.len == 0
            && let [next, rest @ ..] = self.rest
        {
            (self.current, self.rest) = (*next, rest);
        }
        IoVec {
            len: self.current.len.min(self.len).min(max),
            ..self.current
        }
    }

    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.current.base += count;
        self.current.len -= count;
        self.len -= count;
    }

    fn skip(&mut self, count: usize) {
        let target = self.len.saturating_sub(count);
        while self.len > target {
            let stretch = self.peek(self.len - target);
            self.advance(stretch.len);
        }
    }

    /// # Safety
    /// `kernel` is valid for the copy, and the buffers may be accessed in this way.
    #[inline(always)]
    pub unsafe fn transfer(&mut self, kernel: *mut [u8], access: Access, faults: Faults) -> usize {
        let (wanted, mut done) = (kernel.len().min(self.len), 0);
        while done < wanted {
            let IoVec { base, len } = self.peek(wanted - done);
            let kernel = kernel.cast::<u8>().wrapping_add(done);
            // SAFETY: the caller's promise, and the cursor's.
            let copied = unsafe {
                Transfer {
                    user: base,
                    kernel,
                    len,
                    access,
                }
                .run(faults)
            };
            self.advance(copied);
            done += copied;
            if copied < len {
                break;
            }
        }
        done
    }

    #[inline(always)]
    fn outcome(&self, done: usize, room: usize) -> Result<usize> {
        if done == 0 && room != 0 && self.len != 0 {
            Err(Errno::EFAULT)
        } else {
            Ok(done)
        }
    }

    fn fault_in(&mut self, max: usize, access: Access) -> Result<()> {
        let IoVec { base, len } = self.peek(max);
        fault_in(base, len, access)?;
        // A page can be mapped and still have nothing behind it.
        UserPtr::<u8>::new(base).read().map(drop)
    }
}

macro_rules! buffer {
    ($(#[$doc:meta])* $name:ident, $borrow:ty, $access:expr) => {
        $(#[$doc])*
        pub struct $name<'a>(pub(super) Cursor<'a>, PhantomData<$borrow>);

        impl<'a> $name<'a> {
            /// One of the application's buffers.
            #[inline]
            pub fn user(address: usize, len: usize) -> Result<Self> {
                Ok(Self(Cursor::user(address, len)?, PhantomData))
            }

            /// Several of them.
            pub fn vectored(buffers: &'a [IoVec]) -> Result<Self> {
                Ok(Self(Cursor::vectored(buffers)?, PhantomData))
            }

            /// One of the kernel's.
            #[inline]
            pub fn kernel(bytes: $borrow) -> Self {
                let len = bytes.len();
                Self(Cursor::single(core::ptr::NonNull::from(bytes).expose_provenance().get(), len), PhantomData)
            }

            /// How many bytes are left.
            #[inline]
            pub fn len(&self) -> usize {
                self.0.len
            }

            /// Whether none are.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0.len == 0
            }

            /// Leaves at most `max`.
            #[inline]
            pub fn limit(&mut self, max: usize) {
                self.0.len = self.0.len.min(max);
            }

            /// Passes over `count` bytes.
            pub fn skip(&mut self, count: usize) {
                self.0.skip(count);
            }

            /// Faults in the page at which a copy of at most `max` bytes has stopped.
            pub(crate) fn fault_in(&mut self, max: usize) -> Result<()> {
                self.0.fault_in(max, $access)
            }
        }
    };
}

buffer!(
    /// The bytes of a write.
    Source, &'a [u8], Access::Read
);
buffer!(
    /// The room for a read.
    Sink, &'a mut [u8], Access::Write
);

impl Source<'_> {
    /// The same bytes, to look at without taking them.
    pub(super) fn fork(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }

    /// Takes as many bytes as fit, and returns how many. It stops short at a bad address, and gives
    /// `EFAULT` if that is the first.
    #[inline]
    pub fn copy_to(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let done = self.take(buffer, Faults::Resolve);
        self.0.outcome(done, buffer.len())
    }

    #[inline]
    pub(crate) fn take(&mut self, buffer: &mut [u8], faults: Faults) -> usize {
        // SAFETY: the buffer is ours to write, and a source may be read.
        unsafe { self.0.transfer(buffer, Access::Read, faults) }
    }
}

impl Sink<'_> {
    /// Gives as many of `bytes` as fit, and returns how many. It stops as [`Source::copy_to`] does.
    #[inline]
    pub fn copy_from(&mut self, bytes: &[u8]) -> Result<usize> {
        let done = self.give(bytes, Faults::Resolve);
        self.0.outcome(done, bytes.len())
    }

    /// Gives up to `count` zeros, likewise.
    pub fn fill_zero(&mut self, count: usize) -> Result<usize> {
        let done = self.give_zeros(count, Faults::Resolve);
        self.0.outcome(done, count)
    }

    #[inline]
    pub(crate) fn give(&mut self, bytes: &[u8], faults: Faults) -> usize {
        // SAFETY: the bytes are only read, and a sink may be written.
        unsafe {
            self.0
                .transfer(core::ptr::from_ref(bytes).cast_mut(), Access::Write, faults)
        }
    }

    pub(crate) fn give_zeros(&mut self, count: usize, faults: Faults) -> usize {
        static ZEROS: [u8; 4096] = [0; 4096];
        let mut done = 0;
        loop {
            let given = self.give(&ZEROS[..ZEROS.len().min(count - done)], faults);
            done += given;
            if given < ZEROS.len() {
                return done;
            }
        }
    }
}
