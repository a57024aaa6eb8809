//! What is known of a store's directory, beyond the children that the tree holds.
//!
//! A name is missing if a lookup said so, if the layer hides it, or if neither the directory's
//! listing nor the tree has it. That last rule lets a listing answer misses after names have been
//! added, so a directory's cached children are only ever evicted together with its listing.

use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashTable;
use linux_abi::{Errno, Result};

use super::{Listing, Weight, holds};
use crate::vfs::inode::Origin;
use crate::vfs::tree::{Dentry, Name, Standing, Tree};

/// What the tree says of a name.
pub(crate) enum Found<'a> {
    Child(&'a Arc<Dentry>),
    Missing,
    /// The directory's node or store has to be asked.
    Unknown,
}

/// Names, each with its hash and a value.
#[derive(Default)]
struct Names<T>(HashTable<(u64, Name, T)>);

impl<T> Names<T> {
    fn get(&self, hash: u64, name: &[u8]) -> Option<&T> {
        Some(&self.0.find(hash, |it| *it.1 == *name)?.2)
    }

    fn reserve(&mut self) -> Result<()> {
        self.0.try_reserve(1, |it| it.0).or(Err(Errno::ENOSPC))
    }

    fn insert(&mut self, hash: u64, name: &[u8], value: T) {
        self.remove(hash, name);
        let entry = (hash, Name::from_slice(name), value);
        self.0.insert_unique(hash, entry, |it| it.0);
    }

    fn remove(&mut self, hash: u64, name: &[u8]) {
        if let Ok(entry) = self.0.find_entry(hash, |it| *it.1 == *name) {
            entry.remove();
        }
    }
}

#[derive(Default)]
pub(crate) struct Known {
    /// The store's names that the layer has removed or replaced.
    hidden: Names<()>,
    pub(super) cached: Cached,
    /// It has answered something since eviction last looked at it.
    pub(super) used: AtomicBool,
    /// Eviction will look at it.
    pub(super) queued: bool,
}

/// The part of [`Known`] that can be fetched again.
#[derive(Default)]
pub(super) struct Cached {
    /// Each with its expiry.
    missing: Names<(u64, Weight)>,
    /// A whole one.
    pub listing: Option<Arc<Listing>>,
    /// Names have come or gone since, so the listing only serves to answer misses.
    pub amended: bool,
    /// How many lookups have gone to the store.
    pub lookups: u64,
    /// How many of its files' attributes have timed out and been fetched one by one.
    pub renewals: u64,
}

impl Known {
    #[inline]
    fn note_use(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    fn lacks(&self, hash: u64, name: &[u8]) -> bool {
        let Cached {
            missing, listing, ..
        } = &self.cached;
        let unlisted = |it: &Arc<Listing>| holds(it.expires) && !it.contains(hash, name);
        missing.get(hash, name).is_some_and(|it| holds(it.0))
            || self.hidden.get(hash, name).is_some()
            || listing.as_ref().is_some_and(unlisted)
    }

    pub(super) fn hides_any(&self) -> bool {
        !self.hidden.0.is_empty()
    }
}

impl Tree {
    #[inline]
    pub(super) fn known<'a>(&'a self, directory: &'a Dentry) -> Option<&'a Known> {
        self.links(directory).directory.as_ref()?.known.as_deref()
    }

    /// What is known of a store's directory, for adding to.
    pub(super) fn learn<'a>(&'a mut self, directory: &'a Arc<Dentry>) -> &'a mut Known {
        if !self.known(directory).is_some_and(|known| known.queued) {
            self.clock.add(directory);
            self.introduce(directory);
        }
        let known = self.directory_mut(directory).known.get_or_insert_default();
        (known.queued, *known.used.get_mut()) = (true, true);
        known
    }

    /// Looks a name up without asking anyone.
    #[inline(always)]
    pub fn find<'a>(&'a self, directory: &'a Dentry, name: &[u8]) -> Found<'a> {
        let Some(child) = self.child(directory, name) else {
            return match self.lacks(directory, name) {
                true => Found::Missing,
                false => Found::Unknown,
            };
        };
        if let Standing::Cached(expires) = self.standing(child) {
            self.known(directory).inspect(|known| known.note_use());
            if !holds(expires) {
                return Found::Unknown;
            }
        }
        Found::Child(child)
    }

    /// Whether a name that the tree doesn't hold is known to be missing.
    #[inline(never)]
    fn lacks(&self, directory: &Dentry, name: &[u8]) -> bool {
        let known = self.known(directory).inspect(|known| known.note_use());
        directory.inode.origin() == Origin::Memory
            || known.is_some_and(|known| known.lacks(self.hasher.hash(name), name))
            || self.is_removed(directory) && directory.inode.origin() == Origin::Layered
    }

    /// The listing that is cached, if it is still exact.
    pub(super) fn listing(&self, directory: &Dentry) -> Option<Arc<Listing>> {
        let known = self.known(directory)?;
        known.note_use();
        let listing = known.cached.listing.as_ref()?;
        (!known.cached.amended && holds(listing.expires)).then(|| listing.clone())
    }

    /// Caches a miss, if there is room.
    pub(super) fn note_missing(&mut self, directory: &Arc<Dentry>, name: &[u8], expires: u64) {
        let hash = self.hasher.hash(name);
        let missing = &mut self.learn(directory).cached.missing;
        if expires != 0 && missing.reserve().is_ok() {
            missing.insert(hash, name, (expires, Weight::new(128 + name.len())));
        }
    }

    /// Stops taking a name for missing.
    pub(super) fn forget_miss(&mut self, directory: &Arc<Dentry>, name: &[u8]) {
        let hash = self.hasher.hash(name);
        self.learn(directory).cached.missing.remove(hash, name);
    }

    /// Whether the layer has removed or replaced this name of its store's.
    pub fn hides(&self, directory: &Dentry, name: &[u8]) -> bool {
        let known = self.known(directory).filter(|known| known.hides_any());
        known.is_some_and(|known| known.hidden.get(self.hasher.hash(name), name).is_some())
    }

    /// Hides a name of a layered directory's store, for good. A child that has it is pinned.
    pub fn hide(&mut self, directory: &Arc<Dentry>, name: &[u8]) -> Result<()> {
        let hash = self.hasher.hash(name);
        let hidden = &mut self.learn(directory).hidden;
        hidden.reserve()?;
        hidden.insert(hash, name, ());
        if let Some(child) = self.child(directory, name).cloned()
            && let Standing::Cached(_) = self.standing(&child)
        {
            self.key.rw(&child.links).set_standing(Standing::Pinned);
        }
        Ok(())
    }

    /// Makes a name that is about to be removed or replaced the layer's own, if it is a copy.
    pub fn take_over(&mut self, directory: &Arc<Dentry>, name: &[u8]) -> Result<()> {
        match self.child(directory, name).map(|it| self.standing(it)) {
            Some(Standing::Cached(_)) => self.hide(directory, name),
            _ => Ok(()),
        }
    }
}
