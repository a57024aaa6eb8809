//! Places in the tree, and the two that each task starts its paths from.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_abi::fs::{Access, FileType, MountFlags, PATH_MAX, Stat};
use linux_abi::{Errno, Result};

use super::tree::{Dentry, Tree, TreeCell};
use super::volume::Mount;
use crate::{Caller, Credentials, Inode, Link};

/// What a path resolves to: a file, by one of its names, on a mount.
#[derive(Clone)]
pub struct Location {
    pub(crate) mount: &'static Mount,
    pub(crate) dentry: Arc<Dentry>,
}

/// A [`Location`] that is borrowed from the tree.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub mount: &'static Mount,
    pub dentry: &'a Arc<Dentry>,
}

impl PartialEq for Place<'_> {
    /// Outside resident volumes each lookup makes a new dentry, but a directory has only one name.
    fn eq(&self, other: &Self) -> bool {
        let (mine, theirs) = (&self.dentry.inode, &other.dentry.inode);
        ptr::eq(self.mount, other.mount)
            && (Arc::ptr_eq(self.dentry, other.dentry)
                || mine.is_directory() && mine.number() == theirs.number())
    }
}

impl<'a> Place<'a> {
    #[inline]
    pub fn to_location(self) -> Location {
        Location {
            mount: self.mount,
            dentry: self.dentry.clone(),
        }
    }

    /// What is seen here: the root of the topmost mount, if there is one.
    #[inline]
    pub fn topmost(mut self, tree: &Tree) -> Self {
        while let Some(mount) = tree.covering(self.dentry) {
            self = Self {
                mount,
                dentry: &mount.root,
            };
        }
        self
    }

    /// The dentry that gives this place its name, and that dentry's directory. There is none at
    /// `root`, nor at the top of the tree.
    fn naming(mut self, tree: &'a Tree, root: Place) -> Option<(&'a Dentry, Self)> {
        while self != root {
            match tree.parent(self.dentry) {
                Some(dentry) => return Some((self.dentry, Self { dentry, ..self })),
                None => self = self.mount.point.as_ref()?.place(),
            }
        }
        None
    }

    /// Where `..` leads.
    pub fn above(self, tree: &'a Tree, root: Place) -> Self {
        self.naming(tree, root)
            .map_or(self, |(_, directory)| directory.topmost(tree))
    }

    /// The path from `root`, and whether it does start there. One that is too long for an
    /// application to use is cut short, to a little over [`PATH_MAX`].
    fn path(mut self, tree: &'a Tree, root: Place) -> (Vec<u8>, bool) {
        let mut path = Vec::new();
        while let Some((named, directory)) = self.naming(tree, root)
            && path.len() < PATH_MAX
        {
            path.extend(tree.name(named).iter().rev().chain(b"/"));
            self = directory;
        }
        path.reverse();
        if path.is_empty() {
            path.push(b'/');
        }
        (path, self == root)
    }
}

impl Location {
    #[inline]
    pub(crate) fn place(&self) -> Place<'_> {
        Place {
            mount: self.mount,
            dentry: &self.dentry,
        }
    }

    /// The file.
    #[inline]
    pub fn inode(&self) -> &Arc<Inode> {
        &self.dentry.inode
    }

    /// What `stat` reports.
    #[inline]
    pub fn stat(&self) -> Stat {
        self.inode().stat()
    }

    /// The restrictions of its mount.
    #[inline]
    pub fn mount_flags(&self) -> MountFlags {
        self.mount.flags
    }

    /// A number that tells its mount from the others.
    pub fn mount_id(&self) -> u32 {
        self.mount.id
    }

    /// Whether it is the root of its mount.
    pub fn is_mount_root(&self) -> bool {
        Arc::ptr_eq(&self.dentry, &self.mount.root)
    }

    /// The last component of its path.
    pub fn name(&self) -> Vec<u8> {
        match &self.mount.point {
            Some(point) if self.is_mount_root() => point.name(),
            _ => Tree::read().name(&self.dentry).to_vec(),
        }
    }

    /// Its path from `root`, as procfs shows it.
    pub fn path(&self, root: &Location) -> Vec<u8> {
        self.describe(root.place())
    }

    /// Its path from the top of the tree.
    pub(crate) fn full_path(&self) -> Vec<u8> {
        let mut top = self.mount;
        while let Some(point) = &top.point {
            top = point.mount;
        }
        self.describe(Place {
            mount: top,
            dentry: &top.root,
        })
    }

    fn describe(&self, root: Place) -> Vec<u8> {
        let tree = Tree::read();
        if !self.is_mount_root() && tree.parent(&self.dentry).is_none() {
            // A pipe or the like, whose name is its description.
            return tree.name(&self.dentry).to_vec();
        }
        let (mut path, _) = self.place().path(&tree, root);
        if tree.is_removed(&self.dentry) {
            path.extend(b" (deleted)");
        }
        path
    }

    /// Reads a symbolic link.
    pub fn read_link(&self, caller: &dyn Caller) -> Result<Vec<u8>> {
        let text = match self.inode().node.link(caller)? {
            Link::Text(text) => text,
            Link::Jump(target) => target.path(&caller.context().root()),
        };
        self.inode().note_access();
        if text.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        Ok(text)
    }

    /// Fails with `EROFS` on a read-only mount.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.mount.flags.contains(MountFlags::RDONLY) {
            return Err(Errno::EROFS);
        }
        Ok(())
    }

    /// Fails unless both the mount and the file allow `access`.
    #[inline]
    pub fn check(&self, who: &Credentials, access: Access) -> Result<()> {
        let kind = self.inode().kind();
        let stored = matches!(
            kind,
            FileType::Regular | FileType::Directory | FileType::Symlink
        );
        if access.contains(Access::WRITE) && stored {
            self.check_writable()?;
        }
        let runs = access.contains(Access::EXECUTE) && kind == FileType::Regular;
        if runs && self.mount.flags.contains(MountFlags::NOEXEC) {
            return Err(Errno::EACCES);
        }
        self.inode().check(who, access)
    }

    /// Fails unless it is a directory that `who` may search.
    pub fn check_searchable(&self, who: &Credentials) -> Result<()> {
        if !self.inode().is_directory() {
            return Err(Errno::ENOTDIR);
        }
        self.inode().check(who, Access::EXECUTE)
    }
}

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
