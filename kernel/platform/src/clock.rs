//! Time, in nanoseconds: from the TSC and the monitor's scale, or else from the host.

use core::arch::x86_64::{_mm_lfence, _rdtsc};

use linux_abi::general::{CLOCK_MONOTONIC, CLOCK_REALTIME};

use crate::backend::backend;
use crate::boot;

#[inline]
pub(crate) fn read(ordered: bool) -> Option<(u64, u64)> {
    // SAFETY: every x86-64 CPU has both instructions.
    boot::clock()?.read(|| unsafe {
        if ordered {
            _mm_lfence();
        }
        _rdtsc()
    })
}

/// `CLOCK_MONOTONIC`.
#[inline]
pub fn monotonic() -> u64 {
    read(true).map_or_else(
        || (backend().clock(CLOCK_MONOTONIC)).wrapping_add(boot::boot_info().clock_offset),
        |(monotonic, _)| monotonic,
    )
}

/// `CLOCK_REALTIME`.
#[inline]
pub fn realtime() -> u64 {
    read(true).map_or_else(|| backend().clock(CLOCK_REALTIME), |(_, real)| real)
}

/// `CLOCK_REALTIME`, perhaps a few nanoseconds early. It is cheaper, and does for a file's times.
#[inline]
pub fn timestamp() -> u64 {
    read(false).map_or_else(|| backend().clock(CLOCK_REALTIME), |(_, real)| real)
}
