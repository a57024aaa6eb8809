//! Changing the mounts, and listing them. All are private: nothing propagates.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::MountFlags;
use linux_abi::{Errno, Result};

use super::location::Place;
use super::mount::{HOLDS, Mount};
use super::tree::{Dentry, Tree};
use super::volume::Protection;
use crate::striped::Hold;
use crate::{FsContext, Inode, Location, notify};

/// The most mounts in the tree. A list of them all is an allocation that can't fail.
const MAX_MOUNTS: usize = 1024;

impl Tree {
    /// Fails unless a mount is in the tree that `root` is in.
    fn check_attached(&self, root: &Location, mount: &Arc<Mount>) -> Result<()> {
        match Arc::ptr_eq(self.first_mount(mount), self.first_mount(&root.mount)) {
            true => Ok(()),
            false => Err(Errno::EINVAL),
        }
    }

    /// Fails unless a place is the root of a mount in the tree that `root` is in.
    fn check_mount(&self, root: &Location, at: &Location) -> Result<()> {
        self.check_attached(root, &at.mount)?;
        at.is_mount_root().then_some(()).ok_or(Errno::EINVAL)
    }

    /// The bare place at `at` for a mount that shows `shown`, and that adds to the number of mounts.
    fn site(
        &mut self,
        root: &Location,
        at: &Location,
        shown: &Inode,
        added: usize,
    ) -> Result<Location> {
        let at = at.place().topmost(self).to_location();
        if self.is_removed(&at.dentry) {
            return Err(Errno::ENOENT);
        }
        self.check_attached(root, &at.mount)?;
        if at.inode().is_directory() != shown.is_directory() {
            return Err(Errno::ENOTDIR);
        }
        if self.family(self.first_mount(&at.mount)).len() + added > MAX_MOUNTS {
            return Err(Errno::ENOSPC);
        }
        let at = self.pin(&at);
        Ok(at.place().topmost(self).to_location())
    }
}

/// Covers a directory with a directory, or a file with a file, in the tree that `root` is in.
/// `source` is the device that listings show.
pub fn mount(
    root: &Location,
    at: &Location,
    shown: Arc<Inode>,
    source: &[u8],
    flags: MountFlags,
) -> Result<()> {
    let mut tree = Tree::write();
    tree.sweep();
    let site = tree.site(root, at, &shown, 1)?;
    tree.cover(site, Mount::new(shown, source, flags));
    Ok(())
}

/// Shows `source` at `at` too, with the mounts beneath it if `recursive`.
pub fn bind(root: &Location, source: &Location, at: &Location, recursive: bool) -> Result<()> {
    let mut tree = Tree::write();
    tree.check_attached(root, &source.mount)?;
    if tree.is_removed(&source.dentry) {
        return Err(Errno::ENOENT);
    }
    let hides = |it: &(Arc<Dentry>, Arc<Mount>)| {
        it.1.has_lock(Mount::FIXED) && tree.is_within(&it.0, &source.dentry)
    };
    if !recursive && tree.submounts(&source.mount).iter().any(hides) {
        return Err(Errno::EINVAL);
    }
    let (copies, points) = tree.copy(source, recursive);
    copies[0].0.locks.fetch_and(!Mount::FIXED, Relaxed);
    let site = tree.site(root, at, source.inode(), copies.len())?;
    for (point, (copy, _)) in [site].into_iter().chain(points).zip(copies) {
        tree.cover(point, copy);
    }
    Ok(())
}

/// A mount's copy, and the mount.
pub(super) type Copy = (Arc<Mount>, Arc<Mount>);

impl Tree {
    /// Copies of the mounts from `source` down, which are nowhere yet; and where all but the first belong.
    pub(super) fn copy(&self, source: &Location, recursive: bool) -> (Vec<Copy>, Vec<Location>) {
        let mut copies = alloc::vec![(
            source.mount.bound(&source.dentry),
            Arc::clone(&source.mount)
        )];
        let (mut points, mut done) = (Vec::new(), 0);
        while let Some((parent, original)) = copies.get(done).filter(|_| recursive).cloned() {
            for (dentry, mount) in self.submounts(&original) {
                if self.is_within(dentry, &parent.root) {
                    points.push(Location {
                        mount: Hold::apart(parent.clone()),
                        dentry: dentry.clone(),
                    });
                    copies.push((mount.bound(&mount.root), mount.clone()));
                }
            }
            done += 1;
        }
        (copies, points)
    }
}

/// Moves a mount, with those on it.
pub fn move_mount(root: &Location, source: &Location, at: &Location) -> Result<()> {
    let mut tree = Tree::write();
    tree.check_mount(root, source)?;
    if tree.point(&source.mount).is_none()
        || source.mount.has_lock(Mount::FIXED)
        || source.inode().is_directory() != at.inode().is_directory()
    {
        return Err(Errno::EINVAL);
    }
    // Only the site shows what is mounted on a name of a node that is asked.
    let site = tree.site(root, at, source.inode(), 0)?;
    if tree
        .lineage(&site.mount)
        .any(|it| Arc::ptr_eq(it, &source.mount))
    {
        tree.unpin(site.dentry);
        return Err(Errno::ELOOP);
    }
    let old = tree.uncover(&source.mount);
    tree.cover(site, Arc::clone(&source.mount));
    old.into_iter().for_each(|old| tree.unpin(old.dentry));
    Ok(())
}

/// Fails with `EINVAL` unless `at` is the root of a mount in the tree that `root` is in.
pub fn check_mount(root: &Location, at: &Location) -> Result<()> {
    Tree::read().check_mount(root, at)
}

/// Fails unless the volume at `at` can be changed from this namespace.
pub fn check_own_volume(at: &Location) -> Result<()> {
    (!at.mount.has_lock(Mount::INHERITED))
        .then_some(())
        .ok_or(Errno::EPERM)
}

/// Whether the tree that `root` is in has a mount of this type with nothing hidden for good. A cgroup's place
/// is empty.
pub fn shows_all_of(root: &Location, kind: &[u8]) -> bool {
    let tree = Tree::read();
    let name = |mount: &Mount| mount.root.inode.volume().name().as_bytes();
    let hides = |it: &(_, Arc<Mount>)| it.1.has_lock(Mount::FIXED) && name(&it.1) != b"cgroup2";
    let is_whole = |it: &Arc<Mount>| !it.is_partial() && !tree.submounts(it).iter().any(hides);
    let all = tree.family(tree.first_mount(&root.mount));
    all.iter().any(|it| name(it) == kind && is_whole(it))
}

/// Gives a mount new flags. With `volume_too`, `RDONLY` applies to all mounts of its volume.
pub fn remount(root: &Location, at: &Location, flags: MountFlags, volume_too: bool) -> Result<()> {
    let tree = Tree::write();
    tree.check_mount(root, at)?;
    let (volume, read_only) = (at.inode().volume(), flags.contains(MountFlags::RDONLY));
    let sealed = volume.has(Protection::Sealed);
    let locked = MountFlags::from_bits_truncate(at.mount.locks.load(Relaxed));
    if sealed && !read_only
        || !flags.contains(locked)
        || volume_too && at.mount.has_lock(Mount::INHERITED)
    {
        return Err(Errno::EPERM);
    }
    let is_affected = |mount: &&Arc<Mount>| match volume_too {
        true => Arc::ptr_eq(mount.root.inode.volume(), volume),
        false => Arc::ptr_eq(mount, &at.mount),
    };
    let all = tree.family(tree.first_mount(&at.mount));
    let mut affected = all.iter().filter(is_affected);
    if read_only && affected.any(|mount| mount.has_writers()) {
        return Err(Errno::EBUSY);
    }
    at.mount.flags.store(flags.bits(), Relaxed);
    if volume_too && !sealed {
        volume.protect(match read_only {
            true => Protection::Remounted,
            false => Protection::None,
        });
    }
    Ok(())
}

/// Takes a mount out of the tree. Unless that is done `lazily`, with those on it, nothing but `at`
/// may be using it.
pub fn unmount(root: &Location, at: Location, lazily: bool) -> Result<()> {
    let mut tree = Tree::write();
    let top = at.place().topmost(&tree).to_location();
    drop(at);
    tree.check_mount(root, &top)?;
    if top.mount.has_lock(Mount::FIXED) {
        return Err(Errno::EINVAL);
    }
    let mount = Arc::clone(&top.mount);
    drop(top);
    HOLDS.release();
    // The mount that it is on refers to it too, and so does each that is on it.
    if !lazily && Arc::strong_count(&mount) > 2 {
        return Err(Errno::EBUSY);
    }
    if tree.point(&mount).is_none() {
        return Err(Errno::EINVAL);
    }
    let gone = tree.detach_family(mount);
    tree.sweep();
    drop(tree);
    gone.iter().for_each(|volume| notify::unmounted(volume));
    Ok(())
}

/// `pivot_root`: the mount at `new` takes the place of `root`'s, which moves to `put_old`. The
/// caller then [replaces](FsContext::replace) `root` in every context.
pub fn pivot_root(root: &Location, new: &Location, put_old: &Location) -> Result<()> {
    let mut tree = Tree::write();
    let old = put_old.place().topmost(&tree).to_location();
    if tree.is_removed(&new.dentry) || tree.is_removed(&old.dentry) {
        return Err(Errno::ENOENT);
    }
    if Arc::ptr_eq(&new.mount, &root.mount) || Arc::ptr_eq(&old.mount, &root.mount) {
        return Err(Errno::EBUSY);
    }
    tree.check_mount(root, root)?;
    tree.check_mount(root, new)?;
    let lies_in = |inner: &Location, outer: &Location| {
        tree.lineage(&inner.mount)
            .any(|it| Arc::ptr_eq(it, &outer.mount))
    };
    if !lies_in(&old, new) || !lies_in(new, root) || new.mount.has_lock(Mount::FIXED) {
        return Err(Errno::EINVAL);
    }
    let site = tree.site(root, &old, root.inode(), 0)?;
    let was_fixed = root.mount.locks.fetch_and(!Mount::FIXED, Relaxed) & Mount::FIXED;
    new.mount.locks.fetch_or(was_fixed, Relaxed);
    tree.uncover(&new.mount);
    if let Some(point) = tree.uncover(&root.mount) {
        tree.cover(point, Arc::clone(&new.mount));
    }
    tree.cover(site, Arc::clone(&root.mount));
    Ok(())
}

impl FsContext {
    /// Moves the root and the working directory to `new`, if they are at `old`.
    pub fn replace(&self, old: &Location, new: &Location) {
        let mut tree = Tree::write();
        for cell in [&self.root, &self.cwd] {
            let place = tree.key.rw(cell);
            if place.place() == old.place() {
                *place = new.clone();
            }
        }
    }
}

/// `sync`, for the tree that `root` is in. It has no way to report an error.
pub fn sync_all(root: &Location) {
    let tree = Tree::read();
    let mut mounts = tree.family(tree.first_mount(&root.mount));
    drop(tree);
    mounts.sort_by_key(|mount| mount.root.inode.volume().device());
    mounts.dedup_by_key(|mount| mount.root.inode.volume().device());
    for mount in mounts {
        let (dentry, mount) = (mount.root.clone(), Hold::apart(mount));
        let _ = Location { mount, dentry }.sync_volume();
    }
}

/// A mount, as `/proc/self/mountinfo` shows it. Nothing is escaped.
pub struct MountInfo {
    /// Its id.
    pub id: u32,
    /// That of the mount that it is on, or else its own.
    pub parent: u32,
    /// Its top.
    pub top: Location,
    /// The path of what it shows, within its volume.
    pub root: Vec<u8>,
    /// Where it is.
    pub point: Vec<u8>,
    /// Its restrictions.
    pub flags: MountFlags,
    /// Its volume's type.
    pub kind: &'static str,
    /// The device that it was mounted from.
    pub source: Vec<u8>,
    /// Its volume's options, each after a comma.
    pub options: String,
}

/// The mounts that can be seen from `root`, oldest first. Each is described when it is taken.
pub fn mounts(root: &Location) -> impl Iterator<Item = MountInfo> {
    let mut mounts = Tree::read().family(&root.mount);
    mounts.sort_by_key(|mount| mount.id);
    mounts.into_iter().filter_map(move |mount| {
        let tree = Tree::read();
        let (point, true) = mount.place().path(&tree, root.place()) else {
            return None;
        };
        let volume = mount.root.inode.volume();
        Some(MountInfo {
            id: mount.id,
            parent: tree.point(&mount).map_or(mount.id, |point| point.mount.id),
            top: mount.place().to_location(),
            root: Place::path_in_volume(&tree, &mount.root),
            point,
            flags: mount.place().to_location().mount_flags(),
            kind: volume.name(),
            source: mount.top.source.to_vec(),
            options: volume.quota.options(),
        })
    })
}
