//! A whole tree of mounts, which is what a mount namespace holds.

use alloc::collections::LinkedList;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use platform::Lock;

use super::mount::Mount;
use super::tree::Tree;
use crate::{FsContext, Location};

/// Those that nothing uses. Mounts refer to each other, and the last user of a tree may be dropped
/// where the lock can't be had.
static ABANDONED: Lock<LinkedList<Arc<FsContext>>> = Lock::new(LinkedList::new());

/// It is known by a context that stays at its top, which `pivot_root` moves like any other.
pub struct MountTree(Arc<FsContext>);

impl MountTree {
    /// The tree whose first mount is at `top`.
    pub fn new(top: Location) -> Self {
        Self(FsContext::new(top))
    }

    /// That context.
    pub fn anchor(&self) -> &FsContext {
        &self.0
    }

    /// The root of a task that enters it.
    pub fn root(&self) -> Location {
        let top = self.0.root();
        top.place().topmost(&Tree::read()).to_location()
    }

    /// A copy, into which it moves `context`. One that is for a less privileged user namespace keeps
    /// its restrictions for good.
    pub fn copy(&self, context: &FsContext, is_less_privileged: bool) -> Self {
        let mut tree = Tree::write();
        tree.sweep();
        let top = tree
            .first_mount(&tree.key.ro(&self.0.root).mount)
            .place()
            .to_location();
        let (copies, points) = tree.copy(&top, true);
        for (copy, original) in &copies {
            if is_less_privileged {
                copy.locks.fetch_or(
                    copy.flags.load(Relaxed) | Mount::INHERITED | Mount::FIXED,
                    Relaxed,
                );
            }
            for cell in [&context.root, &context.cwd] {
                let place = tree.key.rw(cell);
                if Arc::ptr_eq(&place.mount, original) {
                    place.mount = copy.hold();
                }
            }
        }
        let new = Self::new(copies[0].0.place().to_location());
        for (point, (copy, _)) in points.into_iter().zip(copies.into_iter().skip(1)) {
            tree.cover(point, copy);
        }
        new
    }
}

impl Drop for MountTree {
    fn drop(&mut self) {
        ABANDONED.lock().push_back(self.0.clone());
        if let Some(mut tree) = Tree::try_write() {
            tree.sweep();
        }
    }
}

impl Tree {
    pub(super) fn dismantle_abandoned(&mut self) {
        let abandoned = core::mem::take(&mut *ABANDONED.lock());
        for anchor in abandoned {
            let top = self.first_mount(&self.key.ro(&anchor.root).mount).clone();
            drop(anchor);
            self.detach_family(top);
        }
    }
}
