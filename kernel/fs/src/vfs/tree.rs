//! The tree of names.
//!
//! A dentry is one name of an inode. One reader-writer lock guards the shape of the whole tree:
//! every name, parent and child, and each task's root and working directory. They are kept in
//! cells that only the lock's [`Tree`] opens, so a reader borrows its way down a path with no
//! further lock and no reference count. Writers hold it only to move pointers.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::hash::{BuildHasher, Hasher};
use core::ops::{Deref, DerefMut};

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use linux_abi::{Errno, Result};
use platform::{Once, RwLock, random};
use qcell::{TCell, TCellOwner};
use smallvec::SmallVec;

use super::volume::Mount;
use crate::Inode;

/// The position of a directory's first child. Later ones count down, so that a listing gives the
/// newest first, and ends however many names are added meanwhile.
const FIRST_POSITION: u64 = 1 << 62;

/// A value that is guarded by the tree's lock.
pub(super) type TreeCell<T> = TCell<Tree, T>;
/// One component of a path.
pub(super) type Name = SmallVec<[u8; 24]>;

/// A name of an inode.
pub(crate) struct Dentry {
    pub inode: Arc<Inode>,
    links: TreeCell<Links>,
}

#[derive(Default)]
struct Links {
    /// It stays when the name is removed, for `..` and for `/proc/self/fd`.
    parent: Option<Arc<Dentry>>,
    name: Name,
    /// Its place in its parent's listing.
    position: u64,
    removed: bool,
    children: Option<Box<Children>>,
    covered_by: Option<&'static Mount>,
}

#[derive(Default)]
struct Children {
    by_name: HashTable<(u64, Arc<Dentry>)>,
    by_position: BTreeMap<u64, Arc<Dentry>>,
    ever_added: u64,
}

impl Dentry {
    /// The root of a mount.
    pub fn root(inode: Arc<Inode>) -> Arc<Self> {
        Self::new(inode, None, b"", false)
    }

    /// A name that its parent doesn't list.
    pub fn new(
        inode: Arc<Inode>,
        parent: Option<&Arc<Self>>,
        name: &[u8],
        removed: bool,
    ) -> Arc<Self> {
        let (parent, name) = (parent.cloned(), Name::from_slice(name));
        let links = TreeCell::new(Links {
            parent,
            name,
            removed,
            ..Links::default()
        });
        Arc::new(Self { inode, links })
    }
}

impl Drop for Dentry {
    /// Removed directories can form a chain of any length, so this mustn't recurse.
    fn drop(&mut self) {
        let mut parent = self.links.get_mut().parent.take();
        while let Some(mut last) = parent.and_then(Arc::into_inner) {
            parent = last.links.get_mut().parent.take();
        }
    }
}

/// The key to every [`TreeCell`].
pub(crate) struct Tree {
    pub(super) key: TCellOwner<Tree>,
    hasher: FixedState,
}

impl Tree {
    #[inline]
    fn lock() -> &'static RwLock<Self> {
        static TREE: Once<RwLock<Tree>> = Once::new();
        TREE.get_or_init(|| {
            let hasher = FixedState::with_seed(random::u64());
            RwLock::new(Self {
                key: TCellOwner::new(),
                hasher,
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

    #[inline]
    fn hash(&self, name: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        hasher.finish()
    }

    #[inline]
    fn links<'a>(&'a self, dentry: &'a Dentry) -> &'a Links {
        self.key.ro(&dentry.links)
    }

    pub fn name<'a>(&'a self, dentry: &'a Dentry) -> &'a [u8] {
        &self.links(dentry).name
    }

    pub fn parent<'a>(&'a self, dentry: &'a Dentry) -> Option<&'a Arc<Dentry>> {
        self.links(dentry).parent.as_ref()
    }

    pub fn is_removed(&self, dentry: &Dentry) -> bool {
        self.links(dentry).removed
    }

    #[inline]
    pub fn covering(&self, dentry: &Dentry) -> Option<&'static Mount> {
        self.links(dentry).covered_by
    }

    #[inline]
    pub fn child<'a>(&'a self, directory: &'a Dentry, name: &[u8]) -> Option<&'a Arc<Dentry>> {
        let children = self.links(directory).children.as_ref()?;
        let is_it = |(_, child): &(u64, Arc<Dentry>)| self.name(child) == name;
        Some(&children.by_name.find(self.hash(name), is_it)?.1)
    }

    /// A directory's children from a position on, each with its own.
    pub fn children<'a>(
        &'a self,
        directory: &'a Dentry,
        from: u64,
    ) -> impl Iterator<Item = (&'a u64, &'a Arc<Dentry>)> {
        let children = self.links(directory).children.iter();
        children.flat_map(move |children| children.by_position.range(from..))
    }

    pub fn is_empty(&self, directory: &Dentry) -> bool {
        self.children(directory, 0).next().is_none()
    }

    /// Whether `dentry` is `ancestor`, or lies beneath it.
    pub fn is_within(&self, dentry: &Arc<Dentry>, ancestor: &Arc<Dentry>) -> bool {
        core::iter::successors(Some(dentry), |dentry| self.parent(dentry))
            .any(|dentry| Arc::ptr_eq(dentry, ancestor))
    }

    pub fn cover(&mut self, dentry: &Dentry, mount: &'static Mount) {
        self.key.rw(&dentry.links).covered_by = Some(mount);
    }

    /// Makes room for one more child, so that [`attach`](Self::attach) can't fail, and chooses its
    /// position.
    pub fn reserve(&mut self, directory: &Dentry) -> Result<u64> {
        let children = self
            .key
            .rw(&directory.links)
            .children
            .get_or_insert_default();
        children
            .by_name
            .try_reserve(1, |child| child.0)
            .or(Err(Errno::ENOSPC))?;
        children.ever_added += 1;
        Ok(FIRST_POSITION - children.ever_added)
    }

    /// Lists a dentry in a directory.
    pub fn attach(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        position: u64,
        child: &Arc<Dentry>,
    ) {
        let hash = self.hash(name);
        let links = self.key.rw(&child.links);
        links.parent = Some(directory.clone());
        links.name = Name::from_slice(name);
        links.position = position;
        links.removed = false;
        let children = self
            .key
            .rw(&directory.links)
            .children
            .get_or_insert_default();
        children
            .by_name
            .insert_unique(hash, (hash, child.clone()), |child| child.0);
        children.by_position.insert(position, child.clone());
    }

    /// Takes a dentry out of its directory, and returns the position that it had.
    pub fn detach(&mut self, directory: &Dentry, child: &Arc<Dentry>) -> u64 {
        let hash = self.hash(self.name(child));
        let links = self.key.rw(&child.links);
        links.removed = true;
        let position = links.position;
        if let Some(children) = &mut self.key.rw(&directory.links).children {
            if let Ok(entry) = children
                .by_name
                .find_entry(hash, |it| Arc::ptr_eq(&it.1, child))
            {
                entry.remove();
            }
            children.by_position.remove(&position);
            if children.by_name.is_empty() {
                children.by_name = HashTable::new();
            }
        }
        position
    }
}
