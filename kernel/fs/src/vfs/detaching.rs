//! Taking mounts out of their tree: by `umount`, or because the name that they cover has gone.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result};

use super::mount::{HOLDS, Mount};
use super::tree::{Dentry, Tree};
use super::volume::Volume;

impl Tree {
    /// The mounts that cover a dentry, in any namespace.
    fn mounts_on(&self, dentry: &Arc<Dentry>) -> impl Iterator<Item = Arc<Mount>> {
        let at = Arc::as_ptr(dentry).addr();
        let entries = self.mount_points.range((at, 0)..=(at, usize::MAX));
        entries.filter_map(|(_, mount)| mount.upgrade())
    }

    /// Fails with `EBUSY` if a dentry is a mount point in the tree that `through` is in. Returns whether it is
    /// one in any other.
    #[inline]
    pub(super) fn check_bare(&self, through: &Arc<Mount>, dentry: &Arc<Dentry>) -> Result<bool> {
        let is_near = |mount| Arc::ptr_eq(self.first_mount(&mount), self.first_mount(through));
        match self.is_covered(dentry) {
            true if self.mounts_on(dentry).any(is_near) => Err(Errno::EBUSY),
            is_covered => Ok(is_covered),
        }
    }

    /// Takes away what covers a name that has been removed.
    #[inline]
    pub(super) fn evict_mounts(&mut self, dentry: &Arc<Dentry>) {
        while self.is_covered(dentry) {
            let Some(mount) = self.mounts_on(dentry).next() else {
                break;
            };
            self.detach_family(mount);
        }
    }

    /// Takes a mount out of its tree, and parts it from those on it. If that would show its users what a fixed
    /// mount hides, it stays whole until they have gone. Returns the volumes that have lost their last mount.
    pub(super) fn detach_family(&mut self, top: Arc<Mount>) -> Vec<Arc<Volume>> {
        if let Some(point) = self.uncover(&top) {
            self.unpin(point.dentry);
        }
        let family = self.family(&top);
        drop(top);
        for mount in &family {
            mount.is_detached.store(true, Relaxed);
        }
        HOLDS.release();
        // It is in `family`, and in the mount that it is on and those that are on it.
        let is_used = |mount: &Arc<Mount>| {
            let links = usize::from(self.point(mount).is_some()) + self.submounts(mount).len();
            Arc::strong_count(mount) > 1 + links
        };
        if family[1..].iter().any(|it| it.has_lock(Mount::FIXED)) && family.iter().any(is_used) {
            self.kept_whole.push_back(family[0].clone());
            return Vec::new();
        }
        let mut gone = Vec::new();
        for mount in family.into_iter().rev() {
            if let Some(point) = self.uncover(&mount) {
                self.unpin(point.dentry);
            }
            if Arc::strong_count(&mount.top) == 1 {
                gone.push(mount.root.inode.volume().clone());
            }
        }
        gone
    }

    /// Parts the families that were kept whole, if they can be now.
    pub(super) fn part_unused(&mut self) {
        for top in core::mem::take(&mut self.kept_whole) {
            self.detach_family(top);
        }
    }
}
