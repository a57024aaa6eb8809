//! The mounts that join volumes into one tree.
//!
//! A bind mount shows the same dentries in another place, so what covers a dentry depends on the
//! mount that it is seen through: each mount lists those on it. Every [`Location`] counts as a use.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use linux_abi::fs::MountFlags;
use platform::Lock;

use super::inode::Origin;
use super::location::Place;
use super::tree::{Dentry, Standing, Tree, TreeCell};
use crate::striped::{Hold, Holds, Striped};
use crate::{Inode, Location};

/// Dentries whose children have to be let go. Parents and children refer to each other, and the
/// last user of a volume may be dropped where the tree can't be locked.
static ABANDONED: Lock<Vec<Arc<Dentry>>> = Lock::new(Vec::new());

/// None is on a mount that has been detached. They are released before a mount's uses are counted.
pub(super) static HOLDS: Holds<Mount> = Holds::new();

/// A volume's place in the tree.
pub(crate) struct Mount {
    pub id: u32,
    pub root: Arc<Dentry>,
    pub(super) flags: AtomicU32,
    /// The flags that a user namespace found on it, and can't take off; and [`Mount::INHERITED`] and
    /// [`Mount::FIXED`].
    pub(super) locks: AtomicU32,
    /// How many files are open for writing through it.
    pub writers: Striped<AtomicU32>,
    /// It has left its tree, so it must go with its last user.
    pub(super) is_detached: AtomicBool,
    pub(super) top: Arc<Top>,
    links: TreeCell<Links>,
}

#[derive(Default)]
struct Links {
    /// What it covers. The first mount covers nothing, nor do those of pipes and the like.
    point: Option<Location>,
    /// The mounts on it, each with the dentry that it covers.
    children: Vec<(Arc<Dentry>, Arc<Mount>)>,
}

/// The top of a volume's dentries, which all its bind mounts share.
pub(super) struct Top {
    dentry: Arc<Dentry>,
    /// What `mount` was given as the device.
    pub source: Box<[u8]>,
}

impl Drop for Top {
    fn drop(&mut self) {
        let mut abandoned = ABANDONED.lock();
        if abandoned.try_reserve(1).is_ok() {
            abandoned.push(self.dentry.clone());
        }
    }
}

impl Mount {
    /// Its volume belongs to a more privileged namespace.
    pub(super) const INHERITED: u32 = 1 << 30;
    /// It can't be taken off its place, which would show what it hides.
    pub(super) const FIXED: u32 = 1 << 31;

    pub(super) fn has_lock(&self, lock: u32) -> bool {
        self.locks.load(Relaxed) & lock != 0
    }

    /// A mount of a volume's top, which is nowhere yet.
    pub fn new(root: Arc<Inode>, source: &[u8], flags: MountFlags) -> Arc<Self> {
        let (dentry, source) = (Dentry::root(root), source.into());
        let top = Arc::new(Top { dentry, source });
        Self::showing(top.dentry.clone(), top, flags.bits())
    }

    /// Another mount of the same volume with the same flags, which shows `root`.
    pub(super) fn bound(&self, root: &Arc<Dentry>) -> Arc<Self> {
        let copy = Self::showing(root.clone(), self.top.clone(), self.flags.load(Relaxed));
        copy.locks.store(self.locks.load(Relaxed), Relaxed);
        copy
    }

    fn showing(root: Arc<Dentry>, top: Arc<Top>, flags: u32) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            root,
            flags: AtomicU32::new(flags),
            locks: AtomicU32::new(0),
            writers: Striped::default(),
            is_detached: AtomicBool::new(false),
            top,
            links: TreeCell::new(Links::default()),
        })
    }

    /// Starts a tree.
    pub fn first(root: Arc<Inode>) -> Location {
        let source = root.volume().name();
        let mount = Self::new(root, source.as_bytes(), MountFlags::empty());
        mount.place().to_location()
    }

    #[inline]
    pub fn place(self: &Arc<Self>) -> Place<'_> {
        Place {
            mount: self,
            dentry: &self.root,
        }
    }

    /// If it can be detached, the caller holds the tree's lock.
    #[inline]
    pub fn hold(self: &Arc<Self>) -> Hold<Self> {
        match self.is_detached.load(Relaxed) {
            true => Hold::apart(self.clone()),
            false => HOLDS.take(self),
        }
    }

    pub(super) fn has_writers(&self) -> bool {
        self.writers.iter().any(|count| count.load(Relaxed) != 0)
    }

    /// Whether it shows only a part of its volume.
    pub(super) fn is_partial(&self) -> bool {
        !Arc::ptr_eq(&self.root, &self.top.dentry)
    }
}

impl Tree {
    pub(super) fn point<'a>(&'a self, mount: &'a Mount) -> Option<&'a Location> {
        self.key.ro(&mount.links).point.as_ref()
    }

    pub(super) fn submounts<'a>(&'a self, mount: &'a Mount) -> &'a [(Arc<Dentry>, Arc<Mount>)] {
        &self.key.ro(&mount.links).children
    }

    /// The mount that is directly on a place.
    #[inline]
    pub(super) fn covering<'a>(&'a self, place: Place<'a>) -> Option<&'a Arc<Mount>> {
        if !self.is_covered(place.dentry) {
            return None;
        }
        let mut mounts = self.submounts(place.mount).iter();
        Some(&mounts.find(|it| Arc::ptr_eq(&it.0, place.dentry))?.1)
    }

    /// A mount, and then those that it is on, down to the first.
    pub(super) fn lineage<'a>(
        &'a self,
        mount: &'a Arc<Mount>,
    ) -> impl Iterator<Item = &'a Arc<Mount>> {
        core::iter::successors(Some(mount), |mount| Some(&*self.point(mount)?.mount))
    }

    pub(super) fn first_mount<'a>(&'a self, mount: &'a Arc<Mount>) -> &'a Arc<Mount> {
        self.lineage(mount).last().unwrap_or(mount)
    }

    /// A mount and all that are on it, each after the one that it is on.
    pub(super) fn family(&self, mount: &Arc<Mount>) -> Vec<Arc<Mount>> {
        let (mut family, mut done) = (alloc::vec![mount.clone()], 0);
        while let Some(parent) = family.get(done).cloned() {
            family.extend(self.submounts(&parent).iter().map(|it| it.1.clone()));
            done += 1;
        }
        family
    }

    /// Puts a mount that is nowhere on a place that is bare.
    pub(super) fn cover(&mut self, mut point: Location, mount: Arc<Mount>) {
        // Each of the mounts on one counts as one use of it.
        point.mount = Hold::apart(Arc::clone(&point.mount));
        self.key.rw(&point.dentry.links).covers += 1;
        self.mount_points
            .insert(addresses(&point, &mount), Arc::downgrade(&mount));
        let children = &mut self.key.rw(&point.mount.links).children;
        children.push((point.dentry.clone(), mount.clone()));
        self.key.rw(&mount.links).point = Some(point);
    }

    /// Takes a mount off its place, and returns that.
    pub(super) fn uncover(&mut self, mount: &Arc<Mount>) -> Option<Location> {
        let point = self.key.rw(&mount.links).point.take()?;
        self.key.rw(&point.dentry.links).covers -= 1;
        self.mount_points.remove(&addresses(&point, mount));
        let children = &mut self.key.rw(&point.mount.links).children;
        children.retain(|it| !Arc::ptr_eq(&it.1, mount));
        Some(point)
    }

    /// Each lookup in a node that is asked makes a new dentry. This has the tree hold one for the
    /// same name instead, so that a walk finds what is mounted on it.
    pub(super) fn pin(&mut self, at: &Location) -> Location {
        let (mut loose, mut held) = (Vec::new(), at.dentry.clone());
        while self.standing(&held) == Standing::Loose
            && !Arc::ptr_eq(&held, &at.mount.root)
            && let Some(parent) = self.parent(&held).cloned()
        {
            loose.push(core::mem::replace(&mut held, parent));
        }
        for dentry in loose.into_iter().rev() {
            let name = self.name(&dentry).to_vec();
            held = self.child(&held, &name).cloned().unwrap_or_else(|| {
                self.attach(&held, &name, Standing::Pinned, &dentry);
                dentry
            });
        }
        at.beside(held)
    }

    /// Undoes [`pin`](Self::pin), as far as no other mount needs it.
    pub(super) fn unpin(&mut self, mut dentry: Arc<Dentry>) {
        while dentry.inode.origin() == Origin::Asked
            && !self.is_covered(&dentry)
            && self.is_childless(&dentry)
            && let Some(parent) = self.parent(&dentry).cloned()
        {
            self.detach(&dentry);
            self.key.rw(&dentry.links).set_standing(Standing::Loose);
            dentry = parent;
        }
    }

    /// Frees the volumes that are no longer used.
    pub(super) fn sweep(&mut self) {
        self.dismantle_abandoned();
        self.part_unused();
        let mut pending = core::mem::take(&mut *ABANDONED.lock());
        while let Some(directory) = pending.pop() {
            let directory = self.key.rw(&directory.links).directory.take();
            for (_, child) in directory
                .into_iter()
                .flat_map(|it| it.into_children().by_name)
            {
                if !self.is_childless(&child) && pending.try_reserve(1).is_ok() {
                    pending.push(child);
                }
            }
        }
    }
}

fn addresses(point: &Location, mount: &Arc<Mount>) -> (usize, usize) {
    (Arc::as_ptr(&point.dentry).addr(), Arc::as_ptr(mount).addr())
}

/// Frees what the tree can do without. Memory may run short under its lock, so this doesn't wait.
pub(crate) fn reclaim() {
    if let Some(mut tree) = Tree::try_write() {
        tree.sweep();
        tree.shrink();
    }
}
