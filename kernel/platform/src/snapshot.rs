//! The snapshot that a copy was restored from, whose shared frames it reads in place.

use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::boot::BootInfo;
use hypercall::layout::{DIRECT_MAP, FRAME_SIZE, IMAGE, SNAPSHOT_MAP};
use hypercall::process::SNAPSHOT_FD;
use linux_abi::mm::Prot;

use crate::{Extent, HostFile, boot, boot_info, counters, memory, random};

static ERA: AtomicU32 = AtomicU32::new(0);
static FILE: HostFile = HostFile::new(SNAPSHOT_FD, u64::MAX, 0);

/// How many restorations lie behind the cell. Whatever the host gave it in an earlier *era* is gone.
#[inline]
pub fn era() -> u32 {
    ERA.load(Relaxed)
}

pub(crate) fn begin_era() {
    ERA.fetch_add(1, Relaxed);
    random::reseed();
    counters().reset();
}

/// The frames of the kernel's image that can change.
pub fn variables() -> Range<usize> {
    unsafe extern "C" {
        static _end: u8;
    }
    let frame = |address: usize| (address - DIRECT_MAP).next_multiple_of(FRAME_SIZE);
    frame(boot::text().end)..frame(&raw const _end as usize)
}

/// Fills in the caller's page tables for the kernel's image.
pub fn warm_image() {
    memory::warm(IMAGE.start..variables().end);
}

/// Whether shared frames can be mapped with these rights.
pub fn can_show(prot: Prot) -> bool {
    !prot.contains(Prot::EXEC) || boot_info().flags & BootInfo::NOEXEC_FLAG == 0
}

/// The shared frames from this offset among them on. They can only be read.
pub fn extent(offset: usize) -> Extent<'static> {
    Extent::File(&FILE, boot_info().shared_offset + offset as u64)
}

/// The kernel's pointer to the same.
#[inline]
pub fn pointer(offset: usize) -> *const u8 {
    (SNAPSHOT_MAP.start + offset) as *const u8
}

/// Fills `frames`, which are bound, from there.
///
/// # Safety
/// Nothing else uses them.
pub unsafe fn load(offset: usize, frames: Range<usize>) {
    let (start, mut done) = (boot_info().shared_offset + offset as u64, 0);
    while done < frames.len() {
        let address = memory::direct(frames.start + done) as usize;
        // SAFETY: the caller's promise.
        match unsafe { FILE.read_into(address, frames.len() - done, start + done as u64) } {
            Ok(read @ 1..) => done += read,
            _ => panic!("the snapshot's file can no longer be read"),
        }
    }
}
