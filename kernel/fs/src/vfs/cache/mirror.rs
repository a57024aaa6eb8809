//! A store's inodes: one for each file, however many names it has.
//!
//! No lock is held during a request, so its answer may be out of date by the time that it is
//! cached. Each change therefore stamps the file that it concerns, and an answer to a request that
//! started before the stamp is used once and not trusted again.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use hashbrown::HashTable;
use linux_abi::fs::FileType;
use linux_abi::{Errno, Result};
use platform::Lock;

use super::fetch::Appetite;
use super::{Entry, FileId, Status, Store, Stored};
use crate::vfs::Tree;
use crate::{Inode, Volume};

/// Files share this many stamps.
const STAMPS: usize = 64;
/// The layer's own inode numbers are small. Each store's are moved up by a multiple of this.
const NUMBER_STEP: u64 = 1 << 44;

/// The cache of one [`Store`].
pub struct Mirror {
    pub(super) store: Arc<dyn Store>,
    pub(super) volume: Arc<Volume>,
    pub(super) layered: bool,
    number_offset: u64,
    pub(super) inodes: Lock<HashTable<(FileId, Weak<Inode>)>>,
    changes: AtomicU64,
    stamps: [AtomicU64; STAMPS],
    pub(super) appetite: Lock<Appetite>,
    /// The same for directories whose names are looked up without a listing, as in `git status`.
    pub(super) sweep: Lock<Appetite>,
}

/// When a request started, in changes to its mirror.
#[derive(Clone, Copy)]
pub(super) struct Since(u64);

/// The monitor chooses ids, so they need no seed.
fn hash(id: FileId) -> u64 {
    id.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Mirror {
    /// An empty cache, whose inodes will be on `volume`. If it is `layered`, the store is constant
    /// and changes stay in the cell.
    pub fn new(volume: &Arc<Volume>, layered: bool, store: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            volume: volume.clone(),
            layered,
            number_offset: if layered {
                volume.new_number() * NUMBER_STEP
            } else {
                0
            },
            inodes: Lock::default(),
            changes: AtomicU64::new(0),
            stamps: [const { AtomicU64::new(0) }; STAMPS],
            appetite: Lock::default(),
            sweep: Lock::default(),
        })
    }

    /// The inode of the store's top, which is never forgotten.
    pub fn root(self: &Arc<Self>, id: FileId) -> Result<Arc<Inode>> {
        let since = self.now();
        self.intern(id, &self.store.status(id)?, since, 0)
    }

    /// A file's inode, if it has one.
    pub fn inode(&self, id: FileId) -> Option<Arc<Inode>> {
        let inodes = self.inodes.lock();
        inodes.find(hash(id), |it| it.0 == id)?.1.upgrade()
    }

    /// The file that has a name, as far as the cache knows.
    pub fn child(&self, directory: FileId, name: &[u8]) -> Option<FileId> {
        let tree = Tree::read();
        let directory = self.inode(directory)?.stored()?.dentry(&tree)?;
        Some(tree.child(&directory, name)?.inode.stored()?.id)
    }

    /// The volume that its inodes are on.
    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    /// The number that applications see for one of the store's.
    pub(super) fn number(&self, number: u64) -> u64 {
        number.wrapping_add(self.number_offset)
    }

    pub(super) fn now(&self) -> Since {
        Since(self.changes.load(SeqCst))
    }

    /// Notes that a file's attributes or a directory's names have changed.
    pub(super) fn stamp(&self, id: FileId) {
        let now = self.changes.fetch_add(1, SeqCst) + 1;
        self.stamps[id as usize % STAMPS].fetch_max(now, SeqCst);
    }

    pub(super) fn stamp_all(&self) {
        (0..STAMPS as u64).for_each(|id| self.stamp(id));
    }

    pub(super) fn is_unchanged(&self, id: FileId, since: Since) -> bool {
        self.stamps[id as usize % STAMPS].load(SeqCst) <= since.0
    }

    /// The inode for an entry, which takes over its reference.
    pub(super) fn obtain(self: &Arc<Self>, entry: &Entry, since: Since) -> Result<Arc<Inode>> {
        self.intern(entry.id, &entry.status, since, 1)
            .inspect_err(|_| self.store.forget(entry.id, 1))
    }

    fn intern(
        self: &Arc<Self>,
        id: FileId,
        status: &Status,
        since: Since,
        references: u64,
    ) -> Result<Arc<Inode>> {
        let kind = FileType::from_mode(status.stat.mode).ok_or(Errno::EIO)?;
        // An inode's drop takes the lock, so this one has to outlive the guard.
        let old;
        let mut inodes = self.inodes.lock();
        inodes
            .try_reserve(1, |it| hash(it.0))
            .or(Err(Errno::ENOMEM))?;
        let slot = inodes.entry(hash(id), |it| it.0 == id, |it| hash(it.0));
        let slot = &mut slot
            .or_insert((id, Weak::<Inode<Stored>>::new()))
            .into_mut()
            .1;
        old = slot.upgrade();
        let known = old.as_ref().filter(|inode| inode.could_be(kind, status));
        let inode = match known {
            Some(inode) => inode.clone(),
            None => Stored::inode(self, id, kind, status),
        };
        *slot = Arc::downgrade(&inode);
        drop(inodes);
        // It may have been the same file after all, and still have a name.
        if let Some(replaced) = old
            .as_ref()
            .filter(|_| known.is_none())
            .and_then(|it| it.live())
        {
            replaced.expire(false);
        }
        if let Some(stored) = inode.stored() {
            stored.references.fetch_add(references, Relaxed);
            if !self.layered {
                stored.assign(&inode, status, since, None);
            }
        }
        Ok(inode)
    }

    /// Forgets a file whose inode is being dropped.
    pub(super) fn release(&self, id: FileId, references: u64) {
        let is_dead = |it: &(FileId, Weak<Inode>)| it.0 == id && it.1.strong_count() == 0;
        if let Ok(entry) = self.inodes.lock().find_entry(hash(id), is_dead) {
            entry.remove();
        }
        if references > 0 {
            self.store.forget(id, references);
        }
    }
}
