//! Host calls. Every one that the kernel makes is a [`HostCall`], and the filter allows no other.

use core::arch::asm;
use core::sync::atomic::AtomicU32;

use hypercall::process::HostCall;
use linux_abi::general::{FUTEX_WAIT, FUTEX_WAKE};
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};

/// Makes a host call by its number. Missing arguments are 0.
///
/// # Safety
/// The call must not disturb memory that the kernel uses, except as the caller allows.
#[inline]
pub(super) unsafe fn raw<const N: usize>(number: usize, args: [usize; N]) -> Result<usize> {
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    let result: usize;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("syscall", inout("rax") number => result, in("rdi") arg(0), in("rsi") arg(1),
            in("rdx") arg(2), in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
            out("rcx") _, out("r11") _, options(nostack));
    }
    decode(result)
}

#[inline]
pub(crate) fn decode(result: usize) -> Result<usize> {
    match result.wrapping_neg() {
        errno @ 1..4096 => Err(Errno::from_number(errno as u16)),
        _ => Ok(result),
    }
}

/// Makes a host call, again if a kick interrupts it.
///
/// # Safety
/// As for [`raw`].
#[inline]
pub(super) unsafe fn host<const N: usize>(call: HostCall, args: [usize; N]) -> Result<usize> {
    loop {
        // SAFETY: the caller's promise.
        match unsafe { raw(call as usize, args) } {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

/// Sleeps while `word` holds `value`, for `timeout` nanoseconds at most. It may return early.
pub fn futex_wait(word: &AtomicU32, value: u32, timeout: Option<u64>) {
    let timeout = timeout.map(Timespec::from_nanos);
    let timeout = timeout
        .as_ref()
        .map_or(0, |timeout| core::ptr::from_ref(timeout) as usize);
    let args = [
        word.as_ptr() as usize,
        FUTEX_WAIT as usize,
        value as usize,
        timeout,
    ];
    // SAFETY: it only reads the word and the timeout.
    let _ = unsafe { raw(HostCall::Futex as usize, args) };
}

/// Wakes up to `count` who sleep on `word`.
#[inline(never)]
pub fn futex_wake(word: &AtomicU32, count: u32) {
    let args = [word.as_ptr() as usize, FUTEX_WAKE as usize, count as usize];
    // SAFETY: it touches no memory.
    let _ = unsafe { host(HostCall::Futex, args) };
}

/// One of the host's clocks, in nanoseconds.
pub fn clock(id: u32) -> u64 {
    let mut time = Timespec::default();
    // SAFETY: it writes only `time`.
    let _ = unsafe {
        host(
            HostCall::ClockGettime,
            [id as usize, &raw mut time as usize],
        )
    };
    time.to_nanos().unwrap_or(0)
}

/// Lets the host run something else.
pub fn yield_now() {
    // SAFETY: it touches no memory.
    let _ = unsafe { host(HostCall::SchedYield, []) };
}
