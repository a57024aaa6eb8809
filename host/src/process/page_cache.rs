//! How much of the host's file cache a cell has a stake in: the resident pages of the files that
//! it holds, which are those that it has open or mapped, or has lately read from its root.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::ptr;
use std::time::{Duration, Instant};

use hypercall::layout::FRAME_SIZE;
use hypercall::process::FIRST_DYNAMIC_FD;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

/// A file is examined in windows of this many bytes. Of a longer one, this many are a sample.
const WINDOW: u64 = 16 << 20;
const WINDOWS: u64 = 256;
/// Files that aren't reached in this time are left out.
const PATIENCE: Duration = Duration::from_millis(300);

/// A host file, and how much of it is in memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resident {
    pub device: u64,
    pub inode: u64,
    pub bytes: u64,
}

/// The files that a carrier has descriptors of, and the executable that has the kernel in it.
pub fn files_of(carrier: Pid) -> Vec<Resident> {
    let deadline = Instant::now() + PATIENCE;
    let entries = fs::read_dir(super::accounts::folder(carrier) + "/fd")
        .into_iter()
        .flatten()
        .flatten();
    let attached = entries.filter(|entry| {
        let number = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<u32>().ok());
        number.is_some_and(|number| number >= FIRST_DYNAMIC_FD)
    });
    let paths = [PathBuf::from("/proc/self/exe")]
        .into_iter()
        .chain(attached.map(|it| it.path()));
    let mut seen = HashSet::new();
    let examine = |path: PathBuf| {
        // Whatever has taken the number since is still one of the cell's own descriptors.
        fs::metadata(&path)
            .ok()
            .filter(|it| it.is_file() && it.len() > 0)?;
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&path)
            .ok()?;
        let status = file.metadata().ok()?;
        let (device, inode) = (status.dev(), status.ino());
        let bytes = seen
            .insert((device, inode))
            .then(|| resident_bytes(&file, status.len()))??;
        // The host calls every page resident if the caller may not write the file.
        let stored = (status.blocks() * 512).next_multiple_of(FRAME_SIZE as u64);
        Some(Resident {
            device,
            inode,
            bytes: bytes.min(stored),
        })
    };
    paths
        .take_while(|_| Instant::now() < deadline)
        .filter_map(examine)
        .collect()
}

fn resident_bytes(file: &File, len: u64) -> Option<u64> {
    let stride = len.div_ceil(WINDOW).div_ceil(WINDOWS).max(1);
    let mut pages = 0;
    for offset in (0..len).step_by((stride * WINDOW) as usize) {
        pages += resident_pages(file, offset, WINDOW.min(len - offset) as usize)?;
    }
    Some(pages * stride * FRAME_SIZE as u64)
}

fn resident_pages(file: &File, offset: u64, len: usize) -> Option<u64> {
    let mut flags = [0; WINDOW as usize / FRAME_SIZE];
    // SAFETY: the mapping is new and is never read, and `flags` has a byte for each of its pages.
    unsafe {
        let start = mmap(
            ptr::null_mut(),
            len,
            ProtFlags::empty(),
            MapFlags::SHARED,
            file,
            offset,
        )
        .ok()?;
        libc::mincore(start, len, flags.as_mut_ptr());
        _ = munmap(start, len);
    }
    Some(flags.iter().map(|flag| u64::from(flag & 1)).sum())
}
