//! Windows: each carrier may map one host file that it reads often, and then needs no host call.
//!
//! Mapping a page costs about what a read saves, so a file earns a window by reads in proportion to
//! its size. The windows lie above the direct map.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use hypercall::layout::{DIRECT_MAP, FRAME_SIZE, MEMORY_SIZE};
use hypercall::process::HostCall;
use linux_abi::general::{MAP_FIXED, MAP_SHARED, PROT_READ, SEEK_HOLE};

use super::carrier::Carrier;
use super::{boot, call};
use crate::HostFile;

const SIZE: usize = 1 << 30;
/// A carrier whose slot is beyond these has none.
pub(super) const WINDOWS: Range<usize> =
    DIRECT_MAP + MEMORY_SIZE..DIRECT_MAP + MEMORY_SIZE + 1000 * SIZE;
/// A file earns a window with this many reads, and one more for each few of its pages.
const READS: u64 = 256;
const BYTES_FOR_A_READ: u64 = 4 * FRAME_SIZE as u64;

/// What a carrier has mapped. Only that carrier uses it.
#[derive(Default)]
pub(super) struct Window {
    /// The file's serial number, or 0.
    file: AtomicU64,
    len: AtomicUsize,
}

impl Carrier {
    fn window_start(&self) -> usize {
        WINDOWS.start + self.slot * SIZE
    }

    /// Unmaps the calling carrier's window.
    pub(super) fn close_window(&self) {
        if self.window.file.swap(0, Relaxed) != 0 {
            // SAFETY: the window is this carrier's, and nothing borrows it between reads.
            let _ = unsafe { call::host(HostCall::Munmap, [self.window_start(), SIZE]) };
        }
    }

    #[cold]
    fn open_window(&self, file: &HostFile, len: u64) {
        let start = self.window_start();
        // Reading a hole through a mapping would fill it, on a tmpfs.
        if len > SIZE as u64 || start >= WINDOWS.end || file.seek(0, SEEK_HOLE) != Ok(len) {
            return;
        }
        self.close_window();
        let (prot, flags) = (PROT_READ as usize, (MAP_SHARED | MAP_FIXED) as usize);
        let args = [start, len as usize, prot, flags, file.handle() as usize];
        // SAFETY: as above.
        if unsafe { call::host(HostCall::Mmap, args) }.is_ok() {
            self.window.len.store(len as usize, Relaxed);
            self.window.file.store(file.serial, Relaxed);
        }
    }
}

impl HostFile {
    /// Counts a short read of this file of `len` bytes, and says where the caller has it mapped, if
    /// it does. That lasts until its next use of a window, and faults where the host has cut it off.
    #[inline]
    pub fn window(&self, len: u64) -> Option<Range<usize>> {
        let carrier = boot::in_cell().then(Carrier::current)?;
        if carrier.window.file.load(Relaxed) == self.serial {
            let start = carrier.window_start();
            return Some(start..start + carrier.window.len.load(Relaxed));
        }
        let reads = self.reads.load(Relaxed) + 1;
        let is_hot = reads > READS + len / BYTES_FOR_A_READ;
        self.reads.store(if is_hot { 0 } else { reads }, Relaxed);
        if is_hot {
            carrier.open_window(self, len);
        }
        None
    }

    /// Unmaps the caller's window, if it shows this file.
    pub fn close_window(&self) {
        if boot::in_cell() && Carrier::current().window.file.load(Relaxed) == self.serial {
            Carrier::current().close_window();
        }
    }
}
