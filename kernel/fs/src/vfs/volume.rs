//! Filesystems: what the inodes of one have in common.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_abi::Result;
use linux_abi::fs::{MountFlags, NAME_MAX, Statfs, device_number};

use super::inode::Origin;
use crate::Location;
use crate::striped::{Hold, Holds, Stripe, Striped};
use crate::tmpfs::Quota;
use crate::turn::Turn;

const BLOCK_SIZE: u64 = 4096;
/// The flags that `statfs` adds to a mount's own.
const ST_VALID: u64 = 0x20;
const ST_RELATIME: u64 = 0x1000;
/// A minor device number has 20 bits.
const MINORS: u32 = (1 << 20) - 1;
/// A stripe takes so many inode numbers at a time.
const NUMBERS: u64 = 256;

/// One stripe's part of a volume's inodes.
#[derive(Default)]
struct Inodes {
    count: AtomicU64,
    last_number: AtomicU64,
}

/// Whether a volume can change, whatever its mounts say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protection {
    None,
    /// It is read-only until it is remounted.
    Remounted,
    /// It is read-only for the cell's life.
    Sealed,
}

/// One filesystem.
pub struct Volume {
    name: &'static str,
    magic: u32,
    device: u64,
    /// How many inode numbers the stripes have taken.
    numbers_taken: AtomicU64,
    inodes: Striped<Inodes>,
    /// That of the inodes that aren't a store's.
    pub(crate) origin: Origin,
    protection: AtomicU32,
    pub(crate) quota: Quota,
    /// Held to move a name or remove a directory, and to change a directory that has no turn of its own.
    /// Lookups don't wait for it.
    pub(crate) changing: Turn,
}

impl Volume {
    /// A filesystem whose [`Node`](crate::Node)s are asked about each name, or which is a store's.
    pub fn new(name: &'static str, magic: u32) -> Arc<Self> {
        Self::with_origin(name, magic, Origin::Asked)
    }

    pub(crate) fn with_origin(name: &'static str, magic: u32, origin: Origin) -> Arc<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        Arc::new(Self {
            name,
            magic,
            device: device_number(0, 1 + MADE.fetch_add(1, Relaxed) % MINORS),
            numbers_taken: AtomicU64::new(0),
            inodes: Striped::default(),
            origin,
            protection: AtomicU32::new(Protection::None as u32),
            quota: Quota::default(),
            changing: Turn::new(),
        })
    }

    /// Its type, such as `tmpfs`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its device number.
    pub fn device(&self) -> u64 {
        self.device
    }

    /// An inode number that it hasn't given out before.
    pub fn new_number(&self) -> u64 {
        let last = &self.inodes[Stripe::own()].last_number;
        let next = |last| (last % NUMBERS != 0).then_some(last + 1);
        if let Ok(last) = last.fetch_update(Relaxed, Relaxed, next) {
            return last + 1;
        }
        let first = self.numbers_taken.fetch_add(NUMBERS, Relaxed) + 1;
        last.store(first, Relaxed);
        first
    }

    /// Counts an inode, until it [leaves](Self::leave).
    pub(super) fn join(self: &Arc<Self>, stripe: Stripe) -> Hold<Self> {
        static HOLDS: Holds<Volume> = Holds::new();
        self.inodes[stripe].count.fetch_add(1, Relaxed);
        HOLDS.take(self)
    }

    pub(super) fn leave(&self, stripe: Stripe) {
        self.inodes[stripe].count.fetch_sub(1, Relaxed);
    }

    /// How many inodes it has.
    pub(crate) fn count_files(&self) -> u64 {
        self.inodes.iter().map(|it| it.count.load(Relaxed)).sum()
    }

    #[inline]
    pub(crate) fn has(&self, protection: Protection) -> bool {
        self.protection.load(Relaxed) == protection as u32
    }

    pub(crate) fn protect(&self, protection: Protection) {
        self.protection.store(protection as u32, Relaxed);
    }
}

impl Location {
    /// What `statfs` reports.
    pub fn statfs(&self) -> Result<Statfs> {
        let volume = self.inode().volume();
        let mut space = Statfs {
            bsize: BLOCK_SIZE,
            frsize: BLOCK_SIZE,
            namelen: NAME_MAX as u64,
            ..Statfs::default()
        };
        if let Some(stored) = self.inode().live() {
            space = stored.store().statfs()?;
        } else if volume.origin == Origin::Memory {
            (space.blocks, space.bfree) = volume.quota.pages();
            (space.files, space.ffree) = volume.quota.files(volume);
            space.bavail = space.bfree;
        }
        let flags = self.mount_flags();
        let atime = if flags.contains(MountFlags::NOATIME) {
            0
        } else {
            ST_RELATIME
        };
        Ok(Statfs {
            magic: volume.magic.into(),
            fsid: volume.device,
            flags: ST_VALID | atime | u64::from(flags.bits()),
            ..space
        })
    }

    /// `syncfs`. What is in the cell's memory has nowhere to go.
    pub fn sync_volume(&self) -> Result<()> {
        match self.inode().live() {
            Some(stored) if !self.inode().volume().has(Protection::Sealed) => {
                stored.store().sync_all()
            }
            _ => Ok(()),
        }
    }
}
