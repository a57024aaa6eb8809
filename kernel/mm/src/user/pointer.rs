//! Typed pointers into the calling task's memory.

use core::fmt;
use core::marker::PhantomData;

use gate::access;
use linux_abi::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{check, copy_all, retry};
use crate::fault::Access;

/// An application's pointer to a `T`. It may point anywhere, and a bad one gives `EFAULT`.
pub struct UserPtr<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for UserPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for UserPtr<T> {}

impl<T> Default for UserPtr<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

impl<T> fmt::Debug for UserPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl<T> UserPtr<T> {
    /// The pointer with this address.
    #[inline]
    pub const fn new(address: usize) -> Self {
        Self(address, PhantomData)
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

    /// The same address, as another type.
    #[inline]
    pub const fn cast<U>(self) -> UserPtr<U> {
        UserPtr::new(self.0)
    }

    /// The pointer `count` elements on.
    #[inline]
    #[must_use]
    pub const fn add(self, count: usize) -> Self {
        Self::new(self.0.saturating_add(count.saturating_mul(size_of::<T>())))
    }
}

impl<T: FromBytes> UserPtr<T> {
    /// Reads the value.
    #[inline]
    pub fn read(self) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_slice(core::slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Reads the value, unless the pointer is null.
    #[inline]
    pub fn read_optional(self) -> Result<Option<T>> {
        (!self.is_null()).then(|| self.read()).transpose()
    }

    /// Reads as many values as `values` holds.
    #[inline]
    pub fn read_slice(self, values: &mut [T]) -> Result<()> {
        let bytes =
            core::ptr::slice_from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values));
        // SAFETY: the slice is ours, and any bytes are a `T`.
        unsafe { copy_all(self.0, bytes, Access::Read) }
    }
}

impl<T: IntoBytes + Immutable> UserPtr<T> {
    /// Writes a value.
    #[inline]
    pub fn write(self, value: &T) -> Result<()> {
        self.write_slice(core::slice::from_ref(value))
    }

    /// Writes a value, unless the pointer is null.
    #[inline]
    pub fn write_optional(self, value: &T) -> Result<()> {
        if self.is_null() {
            Ok(())
        } else {
            self.write(value)
        }
    }

    /// Writes values, one after another.
    #[inline]
    pub fn write_slice(self, values: &[T]) -> Result<()> {
        // SAFETY: the bytes are only read.
        unsafe {
            copy_all(
                self.0,
                core::ptr::from_ref(values.as_bytes()).cast_mut(),
                Access::Write,
            )
        }
    }
}

impl UserPtr<u32> {
    #[inline]
    fn word(self) -> Result<*mut u32> {
        check(self.0, 4)?;
        Some(self.0 as *mut u32)
            .filter(|word| word.is_aligned())
            .ok_or(Errno::EFAULT)
    }

    /// Reads an aligned word atomically.
    #[inline]
    pub fn load(self) -> Result<u32> {
        let word = self.word()?;
        // SAFETY: the word has been checked.
        retry(self.0, Access::Read, || unsafe { access::load(word) })
    }

    /// Atomically replaces `old` with `new` in an aligned word, and returns what was there.
    #[inline]
    pub fn compare_exchange(self, old: u32, new: u32) -> Result<u32> {
        let word = self.word()?;
        // SAFETY: the word has been checked.
        retry(self.0, Access::Write, || unsafe {
            access::compare_exchange(word, old, new)
        })
    }
}
