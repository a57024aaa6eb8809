//! The limits of a tmpfs that is mounted with `size=` or `nr_inodes=`.
//!
//! A file's pages are counted after each change to it. So pages that are first touched through a
//! mapping count from the next write or truncation, and racing writers can each take the last room.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_abi::{Errno, Result};
use mm::PageCache;

use crate::Volume;

pub(super) const PAGE: u64 = 4096;

/// A limit of zero is none.
#[derive(Default)]
pub(crate) struct Quota {
    pub(super) max_pages: AtomicU64,
    pub(super) max_files: AtomicU64,
    pub(super) used_pages: AtomicU64,
}

/// The pages of the cell's memory, and how many of them files may yet take.
fn memory() -> (u64, u64) {
    (pager::usage().limit / PAGE, pager::room_for_files() as u64)
}

/// A total and what is free of it.
fn space(limit: &AtomicU64, used: u64) -> (u64, u64) {
    let (total, free) = memory();
    match limit.load(Relaxed) {
        0 => (total, free),
        limit => (limit, limit.saturating_sub(used).min(free)),
    }
}

impl Quota {
    /// How many pages it has, and how many are free.
    pub fn pages(&self) -> (u64, u64) {
        space(&self.max_pages, self.used_pages.load(Relaxed))
    }

    /// The same for files.
    pub fn files(&self, volume: &Volume) -> (u64, u64) {
        space(&self.max_files, volume.count_files())
    }

    /// Fails if the file that has just been made is one too many. So those who race can't all take the last.
    pub(super) fn check_files(&self, volume: &Volume) -> Result<()> {
        match self.max_files.load(Relaxed) {
            limit @ 1.. if volume.count_files() > limit => Err(Errno::ENOSPC),
            _ => Ok(()),
        }
    }

    /// Its limits as mount options, each after a comma.
    pub fn options(&self) -> String {
        let (pages, files) = (self.max_pages.load(Relaxed), self.max_files.load(Relaxed));
        let size = (pages != 0).then(|| format!(",size={}k", pages * (PAGE / 1024)));
        let inodes = (files != 0).then(|| format!(",nr_inodes={files}"));
        size.into_iter().chain(inodes).collect()
    }
}

/// The pages that one file has been counted for.
pub(crate) struct Allotment {
    volume: Weak<Volume>,
    pages: AtomicU64,
}

impl Allotment {
    /// None, if the volume has no size.
    pub fn of(volume: &Arc<Volume>) -> Option<Box<Self>> {
        (volume.quota.max_pages.load(Relaxed) != 0).then(|| {
            let (volume, pages) = (Arc::downgrade(volume), AtomicU64::new(0));
            Box::new(Self { volume, pages })
        })
    }

    fn set(&self, pages: u64) {
        let change = pages.wrapping_sub(self.pages.swap(pages, Relaxed));
        if let Some(volume) = self.volume.upgrade() {
            volume.quota.used_pages.fetch_add(change, Relaxed);
        }
    }

    /// Counts the file's pages.
    pub fn settle(&self, cache: &PageCache) {
        self.set(cache.resident_bytes() / PAGE);
    }

    /// How many of `len` bytes at `offset` there is room for, or `ENOSPC` if none.
    pub fn admit(&self, cache: &PageCache, offset: u64, len: u64) -> Result<u64> {
        let volume = self.volume.upgrade().ok_or(Errno::ENOSPC)?;
        let quota = &volume.quota;
        let mut room = match quota.max_pages.load(Relaxed) {
            0 => return Ok(len),
            limit => limit.saturating_sub(quota.used_pages.load(Relaxed)),
        };
        let (mut page, end) = (offset / PAGE, (offset + len).div_ceil(PAGE));
        if end - page <= room {
            return Ok(len);
        }
        while page < end {
            let hole = cache.absent_pages(page);
            let wanted = hole.end.min(end).saturating_sub(hole.start);
            if wanted > room {
                let fits = ((hole.start + room) * PAGE).saturating_sub(offset);
                return Some(fits).filter(|&fits| fits > 0).ok_or(Errno::ENOSPC);
            }
            (page, room) = (hole.end, room - wanted);
        }
        Ok(len)
    }
}

impl Drop for Allotment {
    fn drop(&mut self) {
        self.set(0);
    }
}
