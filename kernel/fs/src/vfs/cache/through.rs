//! Changes to a live store. Each is made there first, and then in the cache. A lookup may have
//! cached the result in between, so nothing here assumes that the tree is as it was.

use alloc::sync::Arc;

use linux_abi::fs::RenameFlags;
use linux_abi::{Errno, Result};

use super::{Change, Entry, FOREVER, Listing, Stored, gone_if_stale};
use crate::vfs::tree::{Dentry, Standing, Tree};
use crate::{Attributes, Inode, Location, NewFile};

/// A name, its directory, and that directory's node.
#[derive(Clone, Copy)]
pub(crate) struct LiveName<'a> {
    pub stored: &'a Stored,
    pub directory: &'a Arc<Dentry>,
    pub name: &'a [u8],
}

impl LiveName<'_> {
    fn key(&self) -> (u64, &[u8]) {
        (self.stored.id, self.name)
    }

    /// Notes that the cell has changed the name.
    fn amend(self, tree: &mut Tree) {
        self.stored.mirror.stamp(self.stored.id);
        self.stored.drift();
        tree.learn(self.directory).cached.amended = true;
    }

    /// An error that shows the cache to be wrong about the name has it looked up again.
    fn checked<T>(self, result: Result<T>) -> Result<T> {
        if let Err(Errno::EEXIST | Errno::ENOENT | Errno::EISDIR | Errno::ENOTDIR) = result {
            Tree::write().doubt(self.directory, self.name);
        }
        gone_if_stale(result)
    }

    pub fn create(self, new: NewFile, attributes: Attributes) -> Result<Arc<Dentry>> {
        self.add(|| self.stored.store().create(self.key(), new, attributes))
    }

    pub fn link(self, old: &Location) -> Result<Arc<Dentry>> {
        let id = old.inode().live().ok_or(Errno::EXDEV)?.id;
        self.add(|| old.persist(|| self.stored.store().link(id, self.key())))
    }

    fn add(self, request: impl FnOnce() -> Result<Entry>) -> Result<Arc<Dentry>> {
        let mirror = &self.stored.mirror;
        let since = mirror.now();
        let entry = self.checked(request())?;
        let inode = mirror.obtain(&entry, since);
        let mut tree = Tree::write();
        let fresh = mirror.is_unchanged(self.stored.id, since);
        self.amend(&mut tree);
        let added = inode.and_then(|inode| {
            Stored::doubt_unless(fresh, &inode);
            tree.remember(self.directory, self.name, inode, entry.expires, fresh)
        });
        let Ok(Some(dentry)) = added else {
            tree.doubt(self.directory, self.name);
            return Err(added.err().unwrap_or(Errno::ENOENT));
        };
        if dentry.inode.is_directory() && mirror.is_unchanged(entry.id, since) {
            let mut empty = Listing::new(0);
            empty.expires = entry.expires.min(entry.status.expires);
            tree.learn(&dentry).cached.listing = Some(Arc::new(empty));
        }
        tree.trim();
        Ok(dentry)
    }

    pub fn remove(self, victim: &Arc<Dentry>) -> Result<()> {
        let (store, since) = (self.stored.store(), self.stored.mirror.now());
        keep_if_used(victim);
        self.checked(store.remove(self.key(), victim.inode.is_directory()))?;
        let mut tree = Tree::write();
        let fresh = self.stored.mirror.is_unchanged(self.stored.id, since);
        self.vacate(&mut tree, fresh);
        tree.tidy(self.directory);
        tree.trim();
        victim.inode.lose_link();
        Ok(())
    }

    /// Notes that the name has gone, and returns how long its directory's names are trusted.
    fn vacate(self, tree: &mut Tree, fresh: bool) -> u64 {
        let child = tree.child(self.directory, self.name).cloned();
        let expires = match child.map(|child| tree.detach(&child)) {
            Some(Standing::Cached(expires)) if fresh => expires,
            _ => 0,
        };
        self.amend(tree);
        match expires {
            0 => drop(tree.doubt(self.directory, self.name)),
            _ => tree.note_missing(self.directory, self.name, expires),
        }
        expires
    }

    /// Gives the name, which has been vacated, to a dentry.
    fn occupy(self, tree: &mut Tree, dentry: &Arc<Dentry>, expires: u64) {
        tree.unlist(dentry);
        if tree.is_within(self.directory, dentry) || tree.reserve(self.directory).is_err() {
            tree.doubt(self.directory, self.name);
        } else {
            tree.forget_miss(self.directory, self.name);
            tree.attach(self.directory, self.name, Standing::Cached(expires), dentry);
        }
        dentry.inode.note_change();
    }

    pub fn rename(
        self,
        to: Self,
        source: &Arc<Dentry>,
        target: Option<&Arc<Dentry>>,
        flags: RenameFlags,
    ) -> Result<()> {
        let (mirror, store) = (&self.stored.mirror, self.stored.store());
        let since = mirror.now();
        if let Some(target) = target.filter(|_| !flags.contains(RenameFlags::EXCHANGE)) {
            keep_if_used(target);
        }
        self.checked(to.checked(store.rename(self.key(), to.key(), flags)))?;
        let mut tree = Tree::write();
        let fresh = [self, to].map(|it| mirror.is_unchanged(it.stored.id, since)) == [true; 2];
        let left = self.vacate(&mut tree, fresh);
        // A new name holds for as long as its directory's other answers do.
        let arrives = match target {
            Some(_) => to.vacate(&mut tree, fresh),
            None if Arc::ptr_eq(self.directory, to.directory) => left,
            None if fresh && !to.stored.has_expired() && left == FOREVER => FOREVER,
            None => 0,
        };
        if let Some(raced) = tree.child(to.directory, to.name).cloned() {
            tree.detach(&raced);
        }
        to.amend(&mut tree);
        to.occupy(&mut tree, source, arrives);
        match target {
            Some(target) if flags == RenameFlags::EXCHANGE => self.occupy(&mut tree, target, left),
            Some(target) => target.inode.lose_link(),
            None => {}
        }
        tree.trim();
        Ok(())
    }
}

impl Stored {
    /// Makes a file with no name on this directory's filesystem.
    pub(crate) fn create_unnamed(&self, with: Attributes, linkable: bool) -> Result<Arc<Inode>> {
        let since = self.mirror.now();
        let entry = gone_if_stale(self.store().create_unnamed(self.id, with, linkable))?;
        self.mirror.obtain(&entry, since)
    }
}

impl Location {
    /// Changes the attributes of a live file, whose node is `stored`.
    pub(crate) fn change(&self, stored: &Stored, change: &Change) -> Result<()> {
        let len = self.inode().size();
        let since = stored.mirror.now();
        let status = gone_if_stale(self.persist(|| stored.store().change(stored.id, change)))?;
        if let Some((len, contents)) = change.len.zip(self.inode().node.contents()) {
            contents.cache().note_host_len(len);
            contents.cache().note_host_change();
        }
        stored.assign(
            self.inode(),
            &status,
            since,
            Some(change.len.unwrap_or(len)),
        );
        stored.mirror.stamp(stored.id);
        Ok(())
    }
}

/// A name that is being removed is held by its directory and by the caller. Any other holder is a
/// descriptor, a mapping or a working directory.
fn keep_if_used(victim: &Arc<Dentry>) {
    if let Some(stored) = victim
        .inode
        .live()
        .filter(|_| Arc::strong_count(victim) > 2)
    {
        stored.store().keep(stored.id());
    }
}
