//! The node of a file that is in a store.
//!
//! Its attributes go out of date in two ways. They *expire* when someone else may have changed
//! them, and are then fetched before any use. They *drift* when the cell's own change has moved the
//! times or the sizes, which only `stat` minds.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use linux_abi::fs::{FileType, OpenFlags};
use linux_abi::{Errno, Result};
use mm::PageCache;
use platform::{Lock, Once};

use super::mirror::Since;
use super::{FOREVER, FileId, Mirror, Status, Store, holds};
use crate::vfs::inode::{Origin, Timestamp};
use crate::vfs::tree::{Dentry, Tree, TreeCell};
use crate::{Attributes, Caller, Contents, FileOps, Inode, Link, Node, tmpfs};

/// A file in a [`Store`].
pub struct Stored {
    pub(super) mirror: Arc<Mirror>,
    pub(super) id: FileId,
    pub(super) references: AtomicU64,
    /// The length, until there are [`Contents`] to hold it.
    size: AtomicU64,
    blocks: AtomicU64,
    expires: AtomicU64,
    drifted: AtomicBool,
    /// The inode itself, once the layer has changed it. The lock also orders changes of attributes.
    kept: Lock<Option<Arc<Inode>>>,
    body: Body,
}

enum Body {
    Directory(TreeCell<Weak<Dentry>>),
    Regular(Once<Contents>),
    Symlink(Once<Box<[u8]>>),
    /// A pipe, a socket or a device is the cell's own, never the host's.
    Special(Box<dyn Node>),
}

impl Stored {
    pub(super) fn inode(
        mirror: &Arc<Mirror>,
        id: FileId,
        kind: FileType,
        status: &Status,
    ) -> Arc<Inode> {
        let stat = &status.stat;
        let (origin, expires) = match mirror.layered {
            true => (Origin::Layered, FOREVER),
            false => (Origin::Live, 0),
        };
        let node = Self {
            mirror: mirror.clone(),
            id,
            references: AtomicU64::new(0),
            size: AtomicU64::new(stat.size),
            blocks: AtomicU64::new(stat.blocks),
            expires: AtomicU64::new(expires),
            drifted: AtomicBool::new(false),
            kept: Lock::new(None),
            body: match kind {
                FileType::Directory => Body::Directory(TreeCell::new(Weak::new())),
                FileType::Regular => Body::Regular(Once::new()),
                FileType::Symlink => Body::Symlink(Once::new()),
                _ => Body::Special(tmpfs::special(kind, stat.rdev)),
            },
        };
        let attributes = Attributes {
            number: mirror.number(stat.ino),
            kind,
            mode: 0,
            uid: 0,
            gid: 0,
        };
        let born = Timestamp::clamp(stat.ctime);
        let inode = Inode::with_origin(&mirror.volume, attributes, origin, born, node);
        inode.assign(stat);
        inode
    }

    /// Where it is.
    pub fn store(&self) -> &dyn Store {
        &*self.mirror.store
    }

    /// What it is called there.
    pub fn id(&self) -> FileId {
        self.id
    }

    /// Whether changes to it stay in the cell.
    pub fn is_layered(&self) -> bool {
        self.mirror.layered
    }

    fn cache(&self) -> Option<&Arc<PageCache>> {
        match &self.body {
            Body::Regular(contents) => contents.get().map(Contents::cache),
            _ => None,
        }
    }

    /// How many blocks of 512 bytes it takes.
    pub(crate) fn blocks(&self) -> u64 {
        match self.cache().filter(|cache| !cache.is_host()) {
            Some(copy) => copy.resident_bytes().div_ceil(512),
            None => self.blocks.load(Relaxed),
        }
    }

    #[inline]
    pub(crate) fn has_expired(&self) -> bool {
        !holds(self.expires.load(Relaxed))
    }

    /// Whether attributes that [have expired](Self::has_expired) did so with time alone.
    pub(super) fn has_timed_out(&self) -> bool {
        self.expires.load(Relaxed) != 0
    }

    /// It takes no lock, since the tree's may be held.
    pub(super) fn expire(&self, bytes: bool) {
        self.mirror.stamp(self.id);
        self.expires.store(0, SeqCst);
        if let Some(cache) = self.cache().filter(|_| bytes) {
            cache.note_host_change();
        }
    }

    #[inline]
    pub(crate) fn drift(&self) {
        self.drifted.store(true, SeqCst);
    }

    /// Fetches the attributes. Until they come, another `stat` mustn't take them for exact.
    pub(super) fn fetch(&self, inode: &Inode) -> Result<()> {
        self.expires.store(0, SeqCst);
        self.drifted.store(false, SeqCst);
        let (since, len) = (self.mirror.now(), self.size());
        self.assign(inode, &self.store().status(self.id)?, since, Some(len));
        Ok(())
    }

    pub(crate) fn has_drifted(&self) -> bool {
        self.drifted.load(SeqCst)
    }

    /// Takes on attributes. A length that a write may have overtaken mustn't cut mappings short,
    /// so it is believed if there is no writer, or if the length is still `len_before`.
    pub(super) fn assign(
        &self,
        inode: &Inode,
        status: &Status,
        since: Since,
        len_before: Option<u64>,
    ) {
        let _kept = self.kept.lock();
        let (stat, len) = (&status.stat, self.size());
        let unchanged = self.mirror.is_unchanged(self.id, since);
        let settled = len_before == Some(len) || inode.writers.load(Relaxed) <= 0;
        let believed = stat.size >= len || unchanged && settled;
        let modified = inode.modified.nanos();
        inode.assign(stat);
        // Nothing else tells of a change to the bytes of a file that isn't watched.
        if let Some(cache) = self.cache().filter(|_| inode.modified.nanos() != modified) {
            cache.note_host_change();
        }
        self.blocks.store(stat.blocks, Relaxed);
        self.size.store(stat.size, Relaxed);
        match self.cache() {
            Some(cache) if stat.size > len => cache.note_host_growth(stat.size),
            Some(cache) if stat.size < len && believed => cache.note_host_len(stat.size),
            _ => {}
        }
        let trusted = unchanged && believed;
        let expires = if trusted { status.expires } else { 0 };
        self.expires.store(expires, SeqCst);
        // That may have undone an `expire`, which stamps first.
        if !self.mirror.is_unchanged(self.id, since) {
            self.expires.store(0, SeqCst);
        }
    }

    /// A directory's dentry.
    pub(super) fn dentry(&self, tree: &Tree) -> Option<Arc<Dentry>> {
        match &self.body {
            Body::Directory(dentry) => tree.key.ro(dentry).upgrade(),
            _ => None,
        }
    }
}

impl Tree {
    /// Lets a stored directory find its dentry.
    pub(super) fn introduce(&mut self, dentry: &Arc<Dentry>) {
        if let Some(Body::Directory(known)) = dentry.inode.stored().map(|stored| &stored.body) {
            *self.key.rw(known) = Arc::downgrade(dentry);
        }
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.mirror.release(self.id, *self.references.get_mut());
    }
}

impl Node for Stored {
    fn stored(&self) -> Option<&Stored> {
        Some(self)
    }

    fn size(&self) -> u64 {
        self.cache()
            .map_or_else(|| self.size.load(Relaxed), |cache| cache.len())
    }

    fn device(&self) -> u64 {
        match &self.body {
            Body::Special(node) => node.device(),
            _ => 0,
        }
    }

    fn contents(&self) -> Option<&Contents> {
        let Body::Regular(contents) = &self.body else {
            return None;
        };
        contents.get().or_else(|| {
            let _kept = self.kept.lock();
            let cache = || PageCache::host(self.size.load(Relaxed), self.is_layered());
            Some(contents.get_or_init(|| Contents::attached(cache())))
        })
    }

    fn open(&self, caller: &dyn Caller, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        match &self.body {
            Body::Special(node) => node.open(caller, flags),
            _ => Err(Errno::ENXIO),
        }
    }

    fn watch(&self) -> Result<()> {
        self.store().watch(self.id)
    }

    fn target(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Symlink(target) => target.get().map(|target| &**target),
            _ => None,
        }
    }

    fn link(&self, _: &dyn Caller) -> Result<Link> {
        let Body::Symlink(target) = &self.body else {
            return Err(Errno::EINVAL);
        };
        let text = match target.get() {
            Some(text) => text.to_vec(),
            None => self.store().read_link(self.id)?,
        };
        target.get_or_init(|| text.as_slice().into());
        Ok(Link::Text(text))
    }
}

impl Inode {
    /// Whether it is still the file that these attributes describe. The host reuses numbers, and a
    /// link's target is read only once.
    pub(super) fn could_be(&self, kind: FileType, status: &Status) -> bool {
        let is_relinked = || {
            let then = (self.modified.nanos(), self.size());
            self.origin() == Origin::Live
                && self.node.target().is_some()
                && then != (Timestamp::clamp(status.stat.mtime), status.stat.size)
        };
        self.kind() == kind && !is_relinked()
    }

    /// Readies it for a change in the cell. If it is beneath the layer, it is never evicted again
    /// while it has a name.
    #[inline]
    pub fn keep(self: &Arc<Self>) {
        if let Some(stored) = self.layered() {
            let mut kept = stored.kept.lock();
            let named = self.links.load(Relaxed) != 0;
            *kept = named.then(|| self.clone());
        }
    }

    /// Readies it for a change to its bytes, of which the first `len` matter. The caller has it
    /// open, unless that is none.
    #[inline]
    pub(crate) fn copy_up(self: &Arc<Self>, len: u64) -> Result<()> {
        let contents = self.layered().and_then(Node::contents);
        match contents.map(Contents::cache) {
            Some(cache) if cache.is_host() => {
                self.keep();
                cache.copy_up(len)
            }
            _ => Ok(()),
        }
    }
}
