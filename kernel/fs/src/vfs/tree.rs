//! The tree of names.
//!
//! A dentry is one name of an inode. One reader-writer lock guards the shape of the whole tree:
//! every name, parent and child, and each task's root and working directory. They are kept in
//! cells that only the lock's [`Tree`] opens, so a reader borrows its way down a path with no
//! further lock and no reference count. Writers hold it only to move pointers.
//!
//! A directory's table of children is [`Biased`]. So a task that has a directory to itself adds and
//! removes files there while others go on reading, or do the same elsewhere.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, LinkedList};
use alloc::sync::{Arc, Weak};
use core::hash::{BuildHasher, Hasher};
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::fast::FixedState;
use linux_abi::Result;
use platform::{Biased, Once, ShardedLock, random};
use qcell::{TCell, TCellOwner};
use smallvec::SmallVec;

use super::cache::{Clock, DENTRY_WEIGHT, Known, Weight};
use super::children::Children;
use super::mount::Mount;
use crate::{Inode, notify};

/// A value that is guarded by the tree's lock.
pub(super) type TreeCell<T> = TCell<Tree, T>;
/// One component of a path.
pub(super) type Name = SmallVec<[u8; 24]>;

/// A name of an inode.
pub(crate) struct Dentry {
    pub inode: Arc<Inode>,
    pub(super) links: TreeCell<Links>,
}

/// How a dentry belongs to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// The parent doesn't hold it, though the name may well exist.
    Loose,
    /// The name has gone.
    Removed,
    /// It exists only here, and has this position in its parent's listing.
    Own(u64),
    /// It stays, and is listed where the parent's store or node lists the name.
    Pinned,
    /// It is a copy of a store's name until this expiry, and may be evicted.
    Cached(u64),
}

pub(super) struct Links {
    /// It stays when the name is removed, for `..` and for `/proc/self/fd`.
    parent: Option<Arc<Dentry>>,
    name: Name,
    standing: Standing,
    /// It is [`Standing::Removed`], by someone who didn't have the whole lock to say so.
    is_unlinked: AtomicBool,
    /// How many mounts cover it. Bind mounts show one dentry in many places.
    pub covers: u32,
    pub directory: Option<Box<Directory>>,
}

impl Links {
    #[inline]
    fn standing(&self) -> Standing {
        match self.standing {
            Standing::Own(_) if self.is_unlinked.load(Relaxed) => Standing::Removed,
            standing => standing,
        }
    }

    pub fn set_standing(&mut self, standing: Standing) -> Standing {
        if let Standing::Cached(_) = standing {
            Weight::add(DENTRY_WEIGHT);
        }
        if let Standing::Cached(_) = self.standing {
            Weight::remove(DENTRY_WEIGHT);
        }
        let old = self.standing();
        (self.standing, *self.is_unlinked.get_mut()) = (standing, false);
        old
    }
}

pub(super) struct Directory {
    children: Biased<Tree, Children>,
    /// What else is known of a store's directory.
    pub known: Option<Box<Known>>,
}

impl Directory {
    pub fn into_children(mut self) -> Children {
        core::mem::take(self.children.get_mut())
    }
}

impl Dentry {
    /// A dentry that has no name yet, or is the top of its volume.
    pub fn root(inode: Arc<Inode>) -> Arc<Self> {
        Self::new(inode, None, b"", Standing::Loose)
    }

    /// A name that its parent doesn't hold.
    pub fn new(
        inode: Arc<Inode>,
        parent: Option<&Arc<Self>>,
        name: &[u8],
        standing: Standing,
    ) -> Arc<Self> {
        let links = TreeCell::new(Links {
            parent: parent.cloned(),
            name: Name::from_slice(name),
            standing,
            is_unlinked: AtomicBool::new(false),
            covers: 0,
            directory: None,
        });
        Arc::new(Self { inode, links })
    }
}

impl Drop for Dentry {
    /// Removed directories can form a chain of any length, so this mustn't recurse.
    fn drop(&mut self) {
        if self.links.get_mut().set_standing(Standing::Loose) == Standing::Removed {
            notify::released(&self.inode);
        }
        let mut parent = self.links.get_mut().parent.take();
        while let Some(mut last) = parent.and_then(Arc::into_inner) {
            parent = last.links.get_mut().parent.take();
        }
    }
}

/// The key to every [`TreeCell`].
pub(crate) struct Tree {
    pub(super) key: TCellOwner<Tree>,
    pub(super) hasher: NameHasher,
    pub(super) clock: Clock,
    /// Each mount that covers something, by the addresses of that dentry and of itself.
    pub(super) mount_points: BTreeMap<(usize, usize), Weak<Mount>>,
    /// The tops of detached mounts that are still in use, and hide something.
    pub(super) kept_whole: LinkedList<Arc<Mount>>,
}

/// Hashes names, with a seed that applications don't know.
#[derive(Clone)]
pub(super) struct NameHasher(FixedState);

impl NameHasher {
    #[inline]
    pub fn hash(&self, name: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        hasher.write(name);
        hasher.finish()
    }
}

impl Tree {
    #[inline]
    fn lock() -> &'static ShardedLock<Self> {
        static TREE: Once<ShardedLock<Tree>> = Once::new();
        TREE.get_or_init(|| {
            ShardedLock::new(Self {
                key: TCellOwner::new(),
                hasher: NameHasher(FixedState::with_seed(random::u64())),
                clock: Clock::default(),
                mount_points: BTreeMap::new(),
                kept_whole: LinkedList::new(),
            })
        })
    }

    #[inline]
    pub fn read() -> impl Deref<Target = Self> {
        Self::lock().read()
    }

    pub fn write() -> impl DerefMut<Target = Self> {
        Self::lock().write()
    }

    pub fn try_write() -> Option<impl DerefMut<Target = Self>> {
        Self::lock().try_write()
    }

    #[inline]
    pub(super) fn links<'a>(&'a self, dentry: &'a Dentry) -> &'a Links {
        self.key.ro(&dentry.links)
    }

    pub(super) fn directory_mut<'a>(&'a mut self, dentry: &'a Dentry) -> &'a mut Directory {
        let links = self.key.rw(&dentry.links);
        links.directory.get_or_insert_with(|| {
            let children = Biased::new(Self::lock(), Children::default());
            Box::new(Directory {
                children,
                known: None,
            })
        })
    }

    pub(super) fn children_mut<'a>(&'a mut self, directory: &'a Dentry) -> &'a mut Children {
        self.directory_mut(directory).children.get_mut()
    }

    #[inline(always)]
    fn table<'a>(&'a self, directory: &'a Dentry) -> Option<&'a Children> {
        Some(self.links(directory).directory.as_ref()?.children.get(self))
    }

    pub fn name<'a>(&'a self, dentry: &'a Dentry) -> &'a [u8] {
        &self.links(dentry).name
    }

    pub fn parent<'a>(&'a self, dentry: &'a Dentry) -> Option<&'a Arc<Dentry>> {
        self.links(dentry).parent.as_ref()
    }

    #[inline]
    pub fn standing(&self, dentry: &Dentry) -> Standing {
        self.links(dentry).standing()
    }

    pub fn is_removed(&self, dentry: &Dentry) -> bool {
        self.standing(dentry) == Standing::Removed
    }

    /// Whether it is a mount point anywhere.
    #[inline]
    pub fn is_covered(&self, dentry: &Dentry) -> bool {
        self.links(dentry).covers != 0
    }

    #[inline(always)]
    pub fn child<'a>(&'a self, directory: &'a Dentry, name: &[u8]) -> Option<&'a Arc<Dentry>> {
        let children = self.table(directory)?;
        let is_it = |(_, child): &(u64, Arc<Dentry>)| self.name(child) == name;
        Some(&children.by_name.find(self.hasher.hash(name), is_it)?.1)
    }

    /// The children that a directory holds, in no order.
    pub fn children<'a>(&'a self, directory: &'a Dentry) -> impl Iterator<Item = &'a Arc<Dentry>> {
        let children = self.table(directory).into_iter();
        children.flat_map(|children| children.by_name.iter().map(|child| &child.1))
    }

    /// A directory's own children from a position on, each with its position.
    pub fn listed<'a>(
        &'a self,
        directory: &'a Dentry,
        from: u64,
    ) -> impl Iterator<Item = (&'a u64, &'a Arc<Dentry>)> {
        let children = self.table(directory).into_iter();
        children.flat_map(move |children| children.by_position.range(from..))
    }

    pub fn is_childless(&self, directory: &Dentry) -> bool {
        let children = self.table(directory);
        children.is_none_or(|children| children.by_name.is_empty())
    }

    /// Whether `dentry` is `ancestor`, or lies beneath it.
    pub fn is_within(&self, dentry: &Arc<Dentry>, ancestor: &Arc<Dentry>) -> bool {
        core::iter::successors(Some(dentry), |dentry| self.parent(dentry))
            .any(|dentry| Arc::ptr_eq(dentry, ancestor))
    }

    /// Makes room for one more child, so that [`attach`](Self::attach) can't fail, and chooses its
    /// position in case it needs one.
    pub fn reserve(&mut self, directory: &Dentry) -> Result<Standing> {
        self.children_mut(directory).reserve().map(Standing::Own)
    }

    /// Puts a dentry that no directory holds under a name that is free.
    pub fn attach(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        standing: Standing,
        child: &Arc<Dentry>,
    ) {
        let hash = self.hasher.hash(name);
        let links = self.key.rw(&child.links);
        links.parent = Some(directory.clone());
        links.name = Name::from_slice(name);
        links.set_standing(standing);
        self.children_mut(directory).insert(hash, standing, child);
    }

    /// Takes a dentry out of its directory, if it is in one, and returns how it stood there.
    pub fn detach(&mut self, child: &Arc<Dentry>) -> Standing {
        let hash = self.hasher.hash(self.name(child));
        let links = self.key.rw(&child.links);
        let standing = links.set_standing(Standing::Removed);
        let Some(directory) = links.parent.clone() else {
            return standing;
        };
        self.children_mut(&directory).remove(hash, standing, child);
        standing
    }

    /// Shrinks the table of a directory that has lost most of its names.
    pub fn tidy(&mut self, directory: &Dentry) {
        self.children_mut(directory).tidy();
    }

    /// Changes a directory's children without the whole lock, if nobody else reads them.
    fn try_change<R>(
        directory: &Dentry,
        change: impl FnOnce(&Self, &mut Children) -> Option<R>,
    ) -> Option<R> {
        Biased::try_change(
            Self::lock(),
            directory,
            |tree, it| Some(&tree.links(it).directory.as_ref()?.children),
            change,
        )?
    }

    /// Gives a file a name that is free, in a directory whose turn the caller has.
    pub fn add(directory: &Arc<Dentry>, name: &[u8], inode: Arc<Inode>) -> Result<Arc<Dentry>> {
        let add = |hash, children: &mut Children| {
            let standing = Standing::Own(children.reserve()?);
            let child = Dentry::new(inode.clone(), Some(directory), name, standing);
            children.insert(hash, standing, &child);
            Ok(child)
        };
        Self::try_change(directory, |tree, it| Some(add(tree.hasher.hash(name), it)))
            .unwrap_or_else(|| {
                let mut tree = Self::write();
                add(tree.hasher.hash(name), tree.children_mut(directory))
            })
    }

    /// Takes a dentry out of its `directory`, unless that takes the whole lock. Returns whether it has.
    pub fn try_remove(directory: &Dentry, child: &Arc<Dentry>) -> bool {
        let remove = |tree: &Self, children: &mut Children| {
            let links = tree.links(child);
            (matches!(links.standing, Standing::Own(_)) && links.covers == 0).then(|| {
                children.remove(tree.hasher.hash(&links.name), links.standing, child);
                children.tidy();
                links.is_unlinked.store(true, Relaxed);
            })
        };
        Self::try_change(directory, remove).is_some()
    }
}
