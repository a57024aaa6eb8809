//! What the `stat` calls report of a place.

use linux_abi::Result;
use linux_abi::fs::Stat;
use linux_abi::time::Timespec;

use super::location::Place;
use super::walk::visit;
use crate::{Caller, Follow, Location, Path};

/// A file's status, and where it was seen.
pub struct Sight {
    /// What `stat` reports.
    pub stat: Stat,
    /// When it was made, if that is known.
    pub birth: Option<Timespec>,
    /// As [`Location::mount_id`].
    pub mount_id: u32,
    /// As [`Location::is_mount_root`].
    pub is_mount_root: bool,
}

impl Sight {
    #[inline(always)]
    fn new(at: Place, stat: Stat) -> Self {
        Self {
            stat,
            birth: at.dentry.inode.birth(),
            mount_id: at.mount.id,
            is_mount_root: at.is_mount_root(),
        }
    }

    /// That of a location which is up to date.
    #[inline]
    pub fn of(location: &Location) -> Result<Self> {
        Ok(Self::new(location.place(), location.stat()?))
    }

    /// That of what a path names. It mostly counts no reference, which every task on the mount would contend for.
    #[inline]
    pub fn at(caller: &dyn Caller, path: Path, follow: Follow) -> Result<Self> {
        let look = |at: Place| {
            let inode = &at.dentry.inode;
            inode.live().is_none().then(|| Self::new(at, inode.stat()))
        };
        visit(caller, path, follow, look, Self::of)
    }
}
