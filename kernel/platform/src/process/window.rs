//! Windows: each carrier may map one host file that it reads often, and then needs no host call.
//!
//! Mapping a page costs about what a read saves, so a file earns a window by reads in proportion to
//! its size. The windows lie above the direct map.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use hypercall::layout::{FRAME_SIZE, MAILBOX_MAP};
use hypercall::process::HostCall;
use linux_abi::general::{MAP_FIXED, MAP_SHARED, PROT_READ, SEEK_HOLE};

use super::call;
use crate::carrier::Carrier;
use crate::{HostFile, boot};

const SIZE: usize = 1 << 30;
/// A carrier whose slot is beyond these has none.
pub(super) const WINDOWS: Range<usize> = MAILBOX_MAP.end..MAILBOX_MAP.end + 490 * SIZE;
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

impl Window {
    /// Notes that nothing is mapped.
    pub fn forget(&self) {
        self.file.store(0, Relaxed);
    }
}

impl Carrier {
    fn window_start(&self) -> usize {
        WINDOWS.start + self.slot * SIZE
    }

    /// Unmaps the calling carrier's window.
    pub(super) fn close_window(&self) {
        if self.process.window.file.swap(0, Relaxed) != 0 {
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
            self.process.window.len.store(len as usize, Relaxed);
            self.process.window.file.store(file.serial, Relaxed);
        }
    }
}

#[inline]
pub fn find(file: &HostFile, len: u64) -> Option<Range<usize>> {
    let carrier = boot::in_cell().then(Carrier::current)?;
    if carrier.process.window.file.load(Relaxed) == file.serial {
        let start = carrier.window_start();
        return Some(start..start + carrier.process.window.len.load(Relaxed));
    }
    let reads = file.reads.load(Relaxed) + 1;
    let is_hot = reads > READS + len / BYTES_FOR_A_READ;
    file.reads.store(if is_hot { 0 } else { reads }, Relaxed);
    if is_hot {
        carrier.open_window(file, len);
    }
    None
}

pub fn close(file: Option<&HostFile>) {
    let shows =
        |file: &HostFile| Carrier::current().process.window.file.load(Relaxed) == file.serial;
    if boot::in_cell() && file.is_none_or(shows) {
        Carrier::current().close_window();
    }
}
