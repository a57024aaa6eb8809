//! Guest-physical memory: one sparse host file, which every space maps whole.
//!
//! To bind is to populate part of the file, and to unbind is to punch a hole in it.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use hypercall::boot::BootInfo;
use hypercall::layout::{BLOCK_SIZE, BOOT_INFO, DIRECT_MAP, FRAME_SIZE, MEMORY_SIZE, USER};
use hypercall::process::{HostCall, MEMORY_FD};
use linux_abi::general as host;
use linux_abi::{Errno, Result};

use super::call;
use crate::{Lock, Once, boot_info, counters, shard};

static BASE: AtomicUsize = AtomicUsize::new(0);
static FILE: AtomicU32 = AtomicU32::new(MEMORY_FD);

pub(super) const READ_WRITE: usize = (host::PROT_READ | host::PROT_WRITE) as usize;

pub(super) fn adopt_cell() {
    BASE.store(DIRECT_MAP, Release);
}

/// In a unit test there is no monitor, so the first use of memory does its part.
#[cold]
fn simulate_cell() -> usize {
    static SIMULATED: Once<usize> = Once::new();
    // SAFETY: the calls make a new file and a new mapping, into which the boot information goes.
    let simulate = || unsafe {
        let file = call::raw(
            host::__NR_memfd_create as usize,
            [c"guest".as_ptr() as usize],
        )?;
        call::raw(host::__NR_ftruncate as usize, [file, MEMORY_SIZE])?;
        let args = [
            0,
            MEMORY_SIZE + BLOCK_SIZE,
            READ_WRITE,
            host::MAP_SHARED as usize,
            file,
        ];
        let base = call::host(HostCall::Mmap, args)?.next_multiple_of(BLOCK_SIZE);
        let fixed = (host::MAP_SHARED | host::MAP_FIXED) as usize;
        call::host(HostCall::Mmap, [base, MEMORY_SIZE, READ_WRITE, fixed, file])?;
        let info = BootInfo {
            cpus: 2,
            memory_limit: 4 << 30,
            ..BootInfo::default()
        };
        ((base + BOOT_INFO) as *mut BootInfo).write(info);
        FILE.store(file as u32, Relaxed);
        BASE.store(base, Release);
        Ok::<_, Errno>(base)
    };
    *SIMULATED.get_or_init(|| simulate().expect("no memory for a simulated cell"))
}

#[inline]
fn base() -> usize {
    match BASE.load(Acquire) {
        0 => simulate_cell(),
        base => base,
    }
}

/// The kernel's pointer to a guest-physical address.
#[inline]
pub fn direct(physical: usize) -> *mut u8 {
    (base() + physical) as *mut u8
}

/// The guest-physical address of any kernel memory.
#[inline]
pub fn physical(pointer: *const u8) -> usize {
    pointer as usize - base()
}

fn file() -> usize {
    FILE.load(Relaxed) as usize
}

/// Gives advice that changes no memory's contents.
pub(super) fn advise(address: usize, len: usize, advice: u32) -> Result<()> {
    // SAFETY: the callers only populate, or say how the host is to treat the range.
    unsafe { call::host(HostCall::Madvise, [address, len, advice as usize]) }.map(drop)
}

/// Has the host back `range`. Frames that weren't bound read as zero.
pub fn bind(range: Range<usize>) -> Result<()> {
    counters().bind_calls.fetch_add(1, Relaxed);
    let address = direct(range.start) as usize;
    advise(address, range.len(), host::MADV_POPULATE_WRITE).map_err(|_| Errno::ENOMEM)
}

/// Whether [`bind_huge`] is any better than [`bind`].
pub fn has_huge_binds() -> bool {
    boot_info().flags & BootInfo::HUGE_FLAG != 0
}

/// Binds the wholly unbound block at `start`, as one huge page if the host has one.
///
/// The advice goes to a passing mapping above the user range. If it stayed on any mapping, the host
/// would fill in the holes that the Pager punches later.
pub fn bind_huge(start: usize) -> Result<()> {
    static WINDOWS: [Lock<()>; 16] = [const { Lock::new(()) }; 16];
    if !has_huge_binds() {
        return bind(start..start + BLOCK_SIZE);
    }
    counters().bind_calls.fetch_add(1, Relaxed);
    let index = shard() % WINDOWS.len();
    let (_held, window) = (WINDOWS[index].lock(), USER.end + (index + 1) * BLOCK_SIZE);
    let flags = (host::MAP_SHARED | host::MAP_FIXED) as usize;
    // SAFETY: nothing else uses the window while we hold its lock.
    let mapped = unsafe {
        call::host(
            HostCall::Mmap,
            [window, BLOCK_SIZE, READ_WRITE, flags, file(), start],
        )
    };
    if mapped.is_err() {
        return bind(start..start + BLOCK_SIZE);
    }
    let _ = advise(window, BLOCK_SIZE, host::MADV_HUGEPAGE);
    let bound = advise(window, BLOCK_SIZE, host::MADV_POPULATE_WRITE);
    // SAFETY: as above.
    let _ = unsafe { call::host(HostCall::Munmap, [window, BLOCK_SIZE]) };
    bound.map_err(|_| Errno::ENOMEM)
}

/// Fills in the calling space's page tables for bound frames, ahead of a bulk copy. That is much
/// cheaper than a host fault for each.
pub fn warm(range: Range<usize>) {
    let _ = advise(
        direct(range.start) as usize,
        range.len(),
        host::MADV_POPULATE_READ,
    );
}

/// Gives `range` back to the host. It reads as zero afterwards. Part of a huge page may stay bound.
///
/// # Safety
/// Nothing uses the memory.
pub unsafe fn unbind(range: Range<usize>) {
    counters().unbind_calls.fetch_add(1, Relaxed);
    let mode = (host::FALLOC_FL_PUNCH_HOLE | host::FALLOC_FL_KEEP_SIZE) as usize;
    // SAFETY: the caller's promise.
    let punched = unsafe {
        call::host(
            HostCall::Fallocate,
            [file(), mode, range.start, range.len()],
        )
    };
    punched.expect("the host refused to unbind memory");
}

fn seek(from: usize, whence: u32) -> Option<usize> {
    // SAFETY: it touches no memory, and nothing uses the file's position.
    unsafe { call::host(HostCall::Lseek, [file(), from, whence as usize]) }.ok()
}

/// Whether the host holds the frame at `physical`.
pub fn is_bound(physical: usize) -> bool {
    seek(physical, host::SEEK_DATA) == Some(physical)
}

/// The runs of `range` that the host holds.
pub fn bound_runs(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let mut at = range.start;
    core::iter::from_fn(move || {
        let start = (at < range.end).then(|| seek(at, host::SEEK_DATA))??;
        if start >= range.end {
            return None;
        }
        at = seek(start, host::SEEK_HOLE)
            .unwrap_or(range.end)
            .clamp(start + FRAME_SIZE, range.end);
        Some(start..at)
    })
}
