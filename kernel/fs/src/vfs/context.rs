//! The two places that each task starts its paths from.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_abi::fs::PATH_MAX;
use linux_abi::{Errno, Result};

use super::tree::{Tree, TreeCell};
use crate::Location;

/// A root, a working directory and a umask: what `CLONE_FS` shares.
pub struct FsContext {
    pub(super) root: TreeCell<Location>,
    pub(super) cwd: TreeCell<Location>,
    umask: AtomicU32,
}

impl FsContext {
    /// A context that works in its root, with the usual umask.
    pub fn new(root: Location) -> Arc<Self> {
        Self::from_parts(root.clone(), root, 0o022)
    }

    /// A copy.
    pub fn fork(&self) -> Arc<Self> {
        Self::from_parts(self.root(), self.cwd(), self.umask())
    }

    fn from_parts(root: Location, cwd: Location, umask: u32) -> Arc<Self> {
        let (root, cwd) = (TreeCell::new(root), TreeCell::new(cwd));
        Arc::new(Self {
            root,
            cwd,
            umask: AtomicU32::new(umask),
        })
    }

    /// Where absolute paths start.
    pub fn root(&self) -> Location {
        Tree::read().key.ro(&self.root).clone()
    }

    /// Where relative paths start.
    pub fn cwd(&self) -> Location {
        Tree::read().key.ro(&self.cwd).clone()
    }

    /// Changes the root.
    pub fn set_root(&self, mut directory: Location) {
        core::mem::swap(Tree::write().key.rw(&self.root), &mut directory);
    }

    /// Changes the working directory.
    pub fn set_cwd(&self, mut directory: Location) {
        core::mem::swap(Tree::write().key.rw(&self.cwd), &mut directory);
    }

    /// What `getcwd` reports.
    pub fn cwd_path(&self) -> Result<Vec<u8>> {
        self.cwd().catch_up();
        let tree = Tree::read();
        let (root, cwd) = (tree.key.ro(&self.root), tree.key.ro(&self.cwd));
        if tree.is_removed(&cwd.dentry) {
            return Err(Errno::ENOENT);
        }
        match cwd.place().path(&tree, root.place()) {
            (path, _) if path.len() >= PATH_MAX => Err(Errno::ENAMETOOLONG),
            (path, true) => Ok(path),
            (path, false) => Ok([b"(unreachable)", &path[..]].concat()),
        }
    }

    /// The permission bits that new files don't get.
    pub fn umask(&self) -> u32 {
        self.umask.load(Relaxed)
    }

    /// Changes the umask, and returns the old one.
    pub fn set_umask(&self, umask: u32) -> u32 {
        self.umask.swap(umask & 0o777, Relaxed)
    }
}
