//! Filling the cache: lookups, listings and attributes.
//!
//! A round trip costs as much as a dozen entries of a detailed listing. So a directory is listed in
//! detail once its lookups have cost a fair part of what that would: `git status` then needs a few
//! requests for each directory, and the loader doesn't pay for thousands of libraries to use five.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::{Errno, Result};

use super::evict::bound;
use super::known::Cached;
use super::mirror::Since;
use super::{DENTRY_WEIGHT, Found, Item, Listing, Lookup, Stored};
use crate::vfs::tree::{Dentry, Standing, Tree};
use crate::{Inode, Location};

/// The size of a directory whose details cost little, should they not be needed after all.
const SMALL_DIRECTORY: u64 = 4096;

/// Whether listings have lately been followed by lookups of their names, as in `cp -r`. The longer
/// that goes on, the more are fetched in detail straight away, between plain ones that check.
#[derive(Default)]
pub(super) struct Appetite {
    /// How many of the next listings to fetch in detail.
    credit: u8,
    streak: u8,
    /// The last plain listing hasn't been followed by lookups.
    unconfirmed: bool,
}

impl Appetite {
    fn wants_details(&mut self) -> bool {
        if self.credit > 0 {
            self.credit -= 1;
            return true;
        }
        if core::mem::replace(&mut self.unconfirmed, true) {
            self.streak /= 2;
        }
        false
    }

    fn confirm(&mut self) {
        (self.credit, self.unconfirmed) = (self.streak, false);
        self.streak = (2 * self.streak + 1).min(63);
    }
}

impl Tree {
    /// Caches a name that a store has given, and returns its dentry. What the tree has learnt
    /// meanwhile takes precedence. `fresh` says that the directory hasn't changed since the request.
    pub(super) fn remember(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        inode: Arc<Inode>,
        expires: u64,
        fresh: bool,
    ) -> Result<Option<Arc<Dentry>>> {
        let live = directory.inode.live().is_some();
        match self.find(directory, name) {
            Found::Child(child) if !(live && fresh) => return Ok(Some(child.clone())),
            Found::Missing if !live => return Ok(None),
            _ => {}
        }
        let standing = Standing::Cached(if fresh { expires } else { 0 });
        if let Some(old) = self.child(directory, name).cloned() {
            // A mount stays, whatever the host does to its mount point.
            if Arc::ptr_eq(&old.inode, &inode) || self.is_covered(&old) {
                self.key.rw(&old.links).set_standing(standing);
                return Ok(Some(old));
            }
            // Nothing may take its place after all, and the name mustn't then pass for missing.
            self.unlist(&old);
        }
        // A directory that the host has moved takes its children and working directories along.
        let dentry = match inode.live().and_then(|stored| stored.dentry(self)) {
            Some(moved) if self.is_within(directory, &moved) => return Err(Errno::ELOOP),
            Some(moved) if !fresh && !self.is_removed(&moved) => return Ok(Some(moved)),
            Some(moved) if self.parent(&moved).is_some() => moved,
            _ => Dentry::root(inode),
        };
        self.reserve(directory).or(Err(Errno::ENOMEM))?;
        self.unlist(&dentry);
        self.forget_miss(directory, name);
        self.attach(directory, name, standing, &dentry);
        self.introduce(&dentry);
        Ok(Some(dentry))
    }

    /// Takes a dentry from a directory that can then no longer say that the name is missing.
    pub(super) fn unlist(&mut self, dentry: &Arc<Dentry>) {
        if let Standing::Cached(_) = self.detach(dentry)
            && let Some(directory) = self.parent(dentry).cloned()
        {
            self.learn(&directory).cached.listing = None;
        }
    }

    /// Caches a miss that a store has reported, and returns a dentry that overrides it.
    fn remember_miss(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        expires: u64,
        fresh: bool,
    ) -> Option<Arc<Dentry>> {
        if let Some(old) = self.child(directory, name).cloned() {
            let overtaken = directory.inode.live().is_none() || !fresh;
            if self.is_covered(&old)
                || overtaken && matches!(self.find(directory, name), Found::Child(_))
            {
                return Some(old);
            }
            if fresh {
                self.detach(&old);
            }
        }
        if fresh {
            self.note_missing(directory, name, expires);
        }
        None
    }
}

impl Stored {
    /// Asks the store for a name in this directory.
    pub(crate) fn look_up(
        &self,
        directory: &Arc<Dentry>,
        name: &[u8],
    ) -> Result<Option<Arc<Dentry>>> {
        // A listing that fails, say of a directory that can only be searched, is no loss.
        if self.deserves_details(directory, |cached| &mut cached.lookups)
            && self.prefetch(directory).is_ok()
        {
            match Tree::read().find(directory, name) {
                Found::Child(child) => return Ok(Some(child.clone())),
                Found::Missing => return Ok(None),
                Found::Unknown => {}
            }
        }
        self.look_up_alone(directory, name)
    }

    fn look_up_alone(&self, directory: &Arc<Dentry>, name: &[u8]) -> Result<Option<Arc<Dentry>>> {
        let since = self.mirror.now();
        let (inode, expires) = match self.store().lookup((self.id, name)) {
            Ok(Lookup::Found(entry)) => (Some(self.mirror.obtain(&entry, since)?), entry.expires),
            Ok(Lookup::Missing(expires)) => (None, expires),
            Err(Errno::ENOENT | Errno::ESTALE) => (None, 0),
            Err(error) => return Err(error),
        };
        let mut tree = Tree::write();
        let fresh = self.mirror.is_unchanged(self.id, since);
        let found = match inode {
            Some(inode) => {
                Self::doubt_unless(fresh, &inode);
                tree.remember(directory, name, inode, expires, fresh)?
            }
            None => tree.remember_miss(directory, name, expires, fresh),
        };
        tree.trim();
        Ok(found)
    }

    /// Changes to a file are reported by name, so they are missed while the name isn't cached.
    pub(super) fn doubt_unless(fresh: bool, inode: &Inode) {
        if let Some(stored) = inode.live().filter(|_| !fresh) {
            stored.expire(false);
        }
    }

    /// Counts a request, and says whether it is the one that makes a detailed listing worth while.
    fn deserves_details(
        &self,
        directory: &Arc<Dentry>,
        counter: fn(&mut Cached) -> &mut u64,
    ) -> bool {
        let mut tree = Tree::write();
        let cached = &mut tree.learn(directory).cached;
        *counter(cached) += 1;
        let count = *counter(cached);
        let listed = cached.listing.as_ref().filter(|_| !cached.amended);
        let deserves = match listed {
            Some(listing) => count == 2 + listing.len() as u64 / 16,
            None => self.deserves_unlisted(directory.inode.size(), count),
        };
        if deserves && listed.is_some() {
            self.mirror.appetite.lock().confirm();
        }
        deserves
    }

    /// The same for a directory that has no listing, and takes `size` bytes on its filesystem.
    fn deserves_unlisted(&self, size: u64, count: u64) -> bool {
        // Most filesystems take 20 to 40 bytes for a name.
        let enough = (size / 1024).max(3);
        if self.is_layered() || size > SMALL_DIRECTORY {
            return count == enough;
        }
        let mut sweep = self.mirror.sweep.lock();
        if count == enough {
            sweep.confirm();
        }
        count == enough || count == 1 && sweep.wants_details()
    }

    /// Caches as many of this directory's entries as one listing takes.
    pub(crate) fn prefetch(&self, directory: &Arc<Dentry>) -> Result<()> {
        self.fetch_listing(directory, None, true).map(drop)
    }

    /// The first part of this directory's listing, or the one after `previous`.
    pub(crate) fn listing(
        &self,
        directory: &Arc<Dentry>,
        previous: Option<&Listing>,
    ) -> Result<Arc<Listing>> {
        if previous.is_none()
            && let Some(listing) = Tree::read().listing(directory)
        {
            return Ok(listing);
        }
        let detailed = self.mirror.appetite.lock().wants_details();
        self.fetch_listing(directory, previous, detailed)
    }

    fn fetch_listing(
        &self,
        directory: &Arc<Dentry>,
        previous: Option<&Listing>,
        detailed: bool,
    ) -> Result<Arc<Listing>> {
        let (since, room) = (self.mirror.now(), bound() / 4);
        let mut listing = Listing::new(previous.map_or(0, Listing::end));
        listing.next = previous.map_or(Some(0), |previous| previous.next);
        while let Some(from) = listing.next.filter(|_| listing.bytes() < room) {
            let detailed = detailed && listing.len() * DENTRY_WEIGHT < room;
            self.fetch_batch(directory, &mut listing, from, detailed, since)?;
        }
        if previous.is_some() || !listing.is_last() || listing.expires == 0 {
            return Ok(Arc::new(listing));
        }
        let hasher = Tree::read().hasher.clone();
        listing.index(&hasher)?;
        let (listing, mut tree) = (Arc::new(listing), Tree::write());
        if self.mirror.is_unchanged(self.id, since) {
            let cached = &mut tree.learn(directory).cached;
            (cached.listing, cached.amended) = (Some(listing.clone()), false);
            tree.trim();
        }
        Ok(listing)
    }

    fn fetch_batch(
        &self,
        directory: &Arc<Dentry>,
        listing: &mut Listing,
        from: u64,
        detailed: bool,
        since: Since,
    ) -> Result<()> {
        let (mut found, mut outcome) = (Vec::new(), Ok(()));
        let batch = self.store().list(self.id, from, detailed, &mut |item| {
            let inode = item
                .entry
                .and_then(|entry| Some((self.mirror.obtain(&entry, since).ok()?, entry.expires)));
            let (at, number) = (listing.len(), self.mirror.number(item.number));
            outcome = outcome.and_then(|()| listing.push(&Item { number, ..item }));
            if outcome.is_ok() && found.try_reserve(1).is_ok() {
                found.extend(inode.map(|(inode, expires)| (at, inode, expires)));
            }
        })?;
        (listing.next, listing.expires) = (batch.next, batch.expires.min(listing.expires));
        if !found.is_empty() {
            let mut tree = Tree::write();
            let fresh = self.mirror.is_unchanged(self.id, since);
            for (at, inode, expires) in found {
                Self::doubt_unless(fresh, &inode);
                // A name that can't be cached is looked up when it is needed.
                let _ = tree.remember(directory, listing.name(at), inode, expires, fresh);
            }
            tree.trim();
        }
        outcome
    }
}

impl Location {
    /// Applies what others have changed, if it is on a volume that they can, and refreshes its
    /// attributes. A walk does that by itself.
    #[inline]
    pub fn revalidate(&self) -> Result<()> {
        self.catch_up();
        self.refresh()
    }

    #[inline]
    pub(crate) fn catch_up(&self) {
        if let Some(stored) = self.inode().live() {
            stored.store().catch_up();
        }
    }

    /// Fetches its attributes if they have expired.
    #[inline]
    pub(crate) fn refresh(&self) -> Result<()> {
        match self.inode().live() {
            Some(stored) if stored.has_expired() => self.renew(stored),
            _ => Ok(()),
        }
    }

    /// Files time out together, so their directory may deserve to be listed again.
    fn renew(&self, stored: &Stored) -> Result<()> {
        let directory = Tree::read().parent(&self.dentry).cloned();
        if stored.has_timed_out()
            && let Some(directory) = directory
            && let Some(parent) = directory.inode.live()
            && parent.deserves_details(&directory, |cached| &mut cached.renewals)
        {
            Tree::write().learn(&directory).cached.renewals = 0;
            if parent.prefetch(&directory).is_ok() && !stored.has_expired() {
                return Ok(());
            }
        }
        self.fetch(stored)
    }

    /// A file that the store has lost keeps the attributes that it had.
    pub(crate) fn fetch(&self, stored: &Stored) -> Result<()> {
        match self.persist(|| stored.fetch(self.inode())) {
            Err(Errno::ENOENT | Errno::ESTALE) => Ok(()),
            result => result,
        }
    }

    /// Makes a request about this file. If the store knew it by a name that has gone, reminds it of
    /// this one and tries again.
    pub(crate) fn persist<T>(&self, request: impl Fn() -> Result<T>) -> Result<T> {
        let result = request();
        if !matches!(result, Err(Errno::ESTALE)) {
            return result;
        }
        let tree = Tree::read();
        let directory = tree.parent(&self.dentry).cloned().ok_or(Errno::ENOENT)?;
        let name = tree.name(&self.dentry).to_vec();
        drop(tree);
        if let Some(stored) = directory.inode.stored() {
            stored.look_up_alone(&directory, &name)?;
        }
        request()
    }
}
