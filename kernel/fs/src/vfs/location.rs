//! Places in the tree.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, FileType, MountFlags, PATH_MAX, Stat};
use linux_abi::{Errno, Result};

use super::cache::gone_if_stale;
use super::inode::Origin;
use super::mount::Mount;
use super::tree::{Dentry, Tree};
use super::volume::Protection;
use crate::striped::Hold;
use crate::{Caller, Credentials, Inode, Link};

/// What a path resolves to: a file, by one of its names, on a mount.
#[derive(Clone)]
pub struct Location {
    pub(crate) mount: Hold<Mount>,
    pub(crate) dentry: Arc<Dentry>,
}

/// A [`Location`] that is borrowed from the tree.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub mount: &'a Arc<Mount>,
    pub dentry: &'a Arc<Dentry>,
}

impl PartialEq for Place<'_> {
    /// In a node that is asked each lookup makes a new dentry, but a directory has only one name.
    fn eq(&self, other: &Self) -> bool {
        let (mine, theirs) = (&self.dentry.inode, &other.dentry.inode);
        Arc::ptr_eq(self.mount, other.mount)
            && (Arc::ptr_eq(self.dentry, other.dentry)
                || mine.origin() == Origin::Asked
                    && mine.is_directory()
                    && mine.number() == theirs.number())
    }
}

impl<'a> Place<'a> {
    #[inline]
    pub fn to_location(self) -> Location {
        Location {
            mount: self.mount.hold(),
            dentry: self.dentry.clone(),
        }
    }

    #[inline]
    pub fn is_mount_root(self) -> bool {
        Arc::ptr_eq(self.dentry, &self.mount.root)
    }

    /// What is seen here: the root of the topmost mount, if there is one.
    #[inline]
    pub fn topmost(mut self, tree: &'a Tree) -> Self {
        while let Some(mount) = tree.covering(self) {
            self = mount.place();
        }
        self
    }

    /// The place that gives this one its name, and that name's directory. There is none at `root`,
    /// nor at the top of the tree.
    fn naming(mut self, tree: &'a Tree, root: Place) -> Option<(&'a Dentry, Self)> {
        while self != root {
            if !self.is_mount_root() {
                let dentry = tree.parent(self.dentry)?;
                return Some((self.dentry, Self { dentry, ..self }));
            }
            self = tree.point(self.mount)?.place();
        }
        None
    }

    /// Where `..` leads. It leads nowhere from a directory that was moved out of a bind mount.
    pub fn above(self, tree: &'a Tree, root: Place) -> Result<Self> {
        let Some((_, above)) = self.naming(tree, root) else {
            return Ok(self);
        };
        if above.mount.is_partial() && !tree.is_within(above.dentry, &above.mount.root) {
            return Err(Errno::ENOENT);
        }
        Ok(above.topmost(tree))
    }

    /// Whether it is `root`, or is reached from there.
    pub fn lies_in(mut self, tree: &'a Tree, root: Place) -> bool {
        while let Some((_, above)) = self.naming(tree, root) {
            self = above;
        }
        self.is_at(tree, root)
    }

    /// Whether it is `root`, or the root of a mount that is stacked on it.
    fn is_at(mut self, tree: &'a Tree, root: Place) -> bool {
        while self != root {
            match tree.point(self.mount) {
                Some(point) if self.is_mount_root() => self = point.place(),
                _ => return false,
            }
        }
        true
    }

    /// A dentry's path from the top of its volume, cut short as a [`path`](Self::path) is.
    pub fn path_in_volume(tree: &Tree, dentry: &Arc<Dentry>) -> Vec<u8> {
        let lineage = core::iter::successors(Some(dentry), |dentry| tree.parent(dentry));
        let named = lineage.filter(|dentry| tree.parent(dentry).is_some());
        spell(named.map(|dentry| tree.name(dentry)))
    }

    /// The path from `root`, and whether it does start there. One that is too long for an
    /// application to use is cut short, to a little over [`PATH_MAX`].
    pub(super) fn path(mut self, tree: &'a Tree, root: Place) -> (Vec<u8>, bool) {
        let path = spell(core::iter::from_fn(|| {
            let named;
            (named, self) = self.naming(tree, root)?;
            Some(tree.name(named))
        }));
        (path, self.is_at(tree, root))
    }
}

/// The absolute path of these names, which come last first.
fn spell<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut path = Vec::new();
    while path.len() < PATH_MAX
        && let Some(name) = names.next()
    {
        path.extend(name.iter().rev().chain(b"/"));
    }
    path.reverse();
    if path.is_empty() {
        path.push(b'/');
    }
    path
}

impl Location {
    #[inline]
    pub(crate) fn place(&self) -> Place<'_> {
        Place {
            mount: &self.mount,
            dentry: &self.dentry,
        }
    }

    /// The file.
    #[inline]
    pub fn inode(&self) -> &Arc<Inode> {
        &self.dentry.inode
    }

    /// Another dentry on the same mount.
    #[inline]
    pub(crate) fn beside(&self, dentry: Arc<Dentry>) -> Self {
        let mount = self.mount.clone();
        Self { mount, dentry }
    }

    /// What `stat` reports. Unless a walk has just led here, [`revalidate`](Self::revalidate) first.
    #[inline(always)]
    pub fn stat(&self) -> Result<Stat> {
        if let Some(stored) = self.inode().live().filter(|stored| stored.has_drifted()) {
            self.fetch(stored)?;
        }
        Ok(self.inode().stat())
    }

    /// The restrictions of its mount, and of its volume.
    #[inline]
    pub fn mount_flags(&self) -> MountFlags {
        let flags = MountFlags::from_bits_retain(self.mount.flags.load(Relaxed));
        match self.inode().volume().has(Protection::None) {
            true => flags,
            false => flags | MountFlags::RDONLY,
        }
    }

    /// A number that tells its mount from the others.
    pub fn mount_id(&self) -> u32 {
        self.mount.id
    }

    /// Whether both are one name in one mount.
    pub fn is(&self, other: &Self) -> bool {
        self.place() == other.place()
    }

    /// Whether it is the root of its mount.
    pub fn is_mount_root(&self) -> bool {
        self.place().is_mount_root()
    }

    /// The last component of its path.
    pub fn name(&self) -> Vec<u8> {
        let tree = Tree::read();
        let top = tree.first_mount(&self.mount).place();
        let named = self.place().naming(&tree, top);
        tree.name(named.map_or(&self.dentry, |it| it.0)).to_vec()
    }

    /// Its path from `root`, as procfs shows it.
    pub fn path(&self, root: &Location) -> Vec<u8> {
        self.describe(&Tree::read(), root.place())
    }

    /// Its path from the top of the tree.
    pub(crate) fn full_path(&self) -> Vec<u8> {
        let tree = Tree::read();
        self.describe(&tree, tree.first_mount(&self.mount).place())
    }

    fn describe(&self, tree: &Tree, root: Place) -> Vec<u8> {
        if !self.is_mount_root() && tree.parent(&self.dentry).is_none() {
            // A pipe or the like, whose name is its description.
            return tree.name(&self.dentry).to_vec();
        }
        let (mut path, _) = self.place().path(tree, root);
        if tree.is_removed(&self.dentry) {
            path.extend(b" (deleted)");
        }
        path
    }

    /// Reads a symbolic link.
    pub fn read_link(&self, caller: &dyn Caller) -> Result<Vec<u8>> {
        let text = match gone_if_stale(self.persist(|| self.inode().node.link(caller)))? {
            Link::Text(text) => text,
            Link::Jump(target) => target.path(&caller.context().root()),
        };
        self.note_access();
        if text.len() >= PATH_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        Ok(text)
    }

    /// Notes a read in the inode, unless the mount says not to.
    #[inline]
    pub(crate) fn note_access(&self) {
        let mut exempting = MountFlags::RDONLY | MountFlags::NOATIME;
        exempting.set(MountFlags::NODIRATIME, self.inode().is_directory());
        if !self.mount_flags().intersects(exempting) {
            self.inode().note_access();
        }
    }

    /// Fails with `EROFS` on a read-only mount.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.mount_flags().contains(MountFlags::RDONLY) {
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
        if runs && self.mount_flags().contains(MountFlags::NOEXEC) {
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
