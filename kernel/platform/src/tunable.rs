//! A limit that the cell's root can change, through `/proc/sys`.

use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result};

/// A number, and the values that it may take.
pub struct Tunable {
    value: AtomicU64,
    range: RangeInclusive<u64>,
}

impl Tunable {
    /// One that starts as `value`.
    pub const fn new(value: u64, range: RangeInclusive<u64>) -> Self {
        let value = AtomicU64::new(value);
        Self { value, range }
    }

    /// Its value now.
    #[inline]
    pub fn get(&self) -> u64 {
        self.value.load(Relaxed)
    }

    /// Changes it, or fails with `EINVAL`.
    pub fn set(&self, value: u64) -> Result<()> {
        let allowed = self.range.contains(&value);
        allowed
            .then(|| self.value.store(value, Relaxed))
            .ok_or(Errno::EINVAL)
    }
}
