//! Filesystems, and the mounts that join them into one tree.
//!
//! Only the kernel mounts, as it boots, and nothing is unmounted. So both kinds of object live for
//! ever, and a path crosses them without counting references.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_abi::fs::{MountFlags, NAME_MAX, Statfs, device_number};
use linux_abi::{Errno, Result};
use platform::Lock;

use super::tree::{Dentry, Tree};
use crate::turn::Turn;
use crate::{Inode, Location};

const BLOCK_SIZE: u64 = 4096;
/// `statfs` reports `ST_VALID` and `ST_RELATIME` for every mount.
const STATFS_FLAGS: u64 = 0x1020;

/// The mounts that are part of the tree, oldest first.
static MOUNTS: Lock<Vec<&'static Mount>> = Lock::new(Vec::new());

/// One filesystem.
pub struct Volume {
    name: &'static str,
    magic: u32,
    device: u64,
    next_number: AtomicU64,
    /// Its names exist only as dentries, so a name without one doesn't exist.
    pub(crate) resident: bool,
    /// Held while one of its names changes. Lookups don't wait for it.
    pub(crate) changing: Turn,
}

impl Volume {
    /// A filesystem whose [`Node`](crate::Node)s are asked about each name.
    pub fn new(name: &'static str, magic: u32) -> Arc<Self> {
        Self::with_residence(name, magic, false)
    }

    pub(crate) fn with_residence(name: &'static str, magic: u32, resident: bool) -> Arc<Self> {
        static NEXT_MINOR: AtomicU32 = AtomicU32::new(1);
        Arc::new(Self {
            name,
            magic,
            device: device_number(0, NEXT_MINOR.fetch_add(1, Relaxed)),
            next_number: AtomicU64::new(1),
            resident,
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
        self.next_number.fetch_add(1, Relaxed)
    }
}

/// A volume's place in the tree.
pub(crate) struct Mount {
    pub id: u32,
    pub root: Arc<Dentry>,
    /// What it covers. The first mount covers nothing, nor do those of pipes and the like.
    pub point: Option<Location>,
    pub flags: MountFlags,
}

impl Mount {
    pub fn new(root: Arc<Inode>, point: Option<Location>, flags: MountFlags) -> &'static Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Box::leak(Box::new(Self {
            id,
            root: Dentry::root(root),
            point,
            flags,
        }))
    }

    pub fn location(&'static self) -> Location {
        Location {
            mount: self,
            dentry: self.root.clone(),
        }
    }

    /// Starts a tree.
    pub fn first(root: Arc<Inode>) -> Location {
        let mount = Self::new(root, None, MountFlags::empty());
        MOUNTS.lock().push(mount);
        mount.location()
    }
}

/// Covers a directory with a directory, or a file with a file.
pub fn mount(at: &Location, root: Arc<Inode>, flags: MountFlags) -> Result<()> {
    if at.inode().is_directory() != root.is_directory() {
        return Err(Errno::ENOTDIR);
    }
    let mount = Mount::new(root, Some(at.clone()), flags);
    Tree::write().cover(&at.dentry, mount);
    MOUNTS.lock().push(mount);
    Ok(())
}

/// The root of each mount, oldest first.
pub fn mounts() -> Vec<Location> {
    MOUNTS.lock().iter().map(|mount| mount.location()).collect()
}

impl Location {
    /// What `statfs` reports. A resident volume can take whatever memory the cell has left.
    pub fn statfs(&self) -> Statfs {
        let volume = self.inode().volume();
        let (blocks, free) = if volume.resident {
            (
                pager::usage().limit / BLOCK_SIZE,
                pager::room_for_files() as u64,
            )
        } else {
            (0, 0)
        };
        Statfs {
            magic: volume.magic.into(),
            bsize: BLOCK_SIZE,
            frsize: BLOCK_SIZE,
            blocks,
            bfree: free,
            bavail: free,
            files: blocks,
            ffree: free,
            fsid: volume.device,
            namelen: NAME_MAX as u64,
            flags: STATFS_FLAGS | u64::from(self.mount.flags.bits()),
            ..Statfs::default()
        }
    }
}
