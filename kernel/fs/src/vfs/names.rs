//! Making and removing names.
//!
//! Each change takes its directory's turn, checks everything in the order that Linux does, and only
//! then locks the tree, to move the pointers. One that needs several directories' turns takes its
//! volume's first. In a live store's directory the store makes the change, and has the last word on
//! whether a name is free or a directory empty.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, FileType};
use linux_abi::general::{S_ISGID, S_ISVTX, S_IXGRP};
use linux_abi::{Capabilities, Errno, Result};

use super::cache::Found;
use super::inode::{Origin, may_set_group_id};
use super::slot::Slot;
use super::tree::{Dentry, Tree};
use crate::turn::{Turn, TurnGuard};
use crate::{Attributes, Caller, Credentials, Inode, Location, NewFile, Path, notify, tmpfs};

/// The link count of a file without a name that may still be given one. It is reported as zero.
pub(super) const LINKABLE: u32 = 1 << 31;

impl Location {
    /// Takes its turn if it has one, for a caller that has its volume's.
    pub(super) fn take_own_turn(&self) -> Result<Option<TurnGuard<'_>>> {
        self.inode().node.turn().map(Turn::take).transpose()
    }
}

impl Slot<'_> {
    pub(super) fn take_turn(&self) -> Result<TurnGuard<'_>> {
        let directory = self.directory.inode();
        let own = directory.node.turn();
        own.unwrap_or(&directory.volume().changing).take()
    }

    /// The turn for a change that involves other directories too, whose turns can then be had in any order.
    pub(super) fn take_wide_turn(&self) -> Result<(Option<TurnGuard<'_>>, TurnGuard<'_>)> {
        let volume = self.directory.inode().volume().changing.take()?;
        Ok((self.directory.take_own_turn()?, volume))
    }

    /// Checks that `who` may add a name to the directory.
    pub(super) fn check_addable(&self, who: &Credentials) -> Result<()> {
        if Tree::read().is_removed(&self.directory.dentry) {
            return Err(Errno::ENOENT);
        }
        // In `/proc`, Linux gives up at the lookup.
        if self.directory.inode().origin() == Origin::Asked {
            return Err(Errno::ENOENT);
        }
        self.check_changeable(who)
    }

    /// Checks that `who` may remove the name of `victim`, which should or shouldn't be a directory.
    pub(super) fn check_removable(
        &self,
        who: &Credentials,
        victim: &Location,
        directory: bool,
    ) -> Result<()> {
        self.check_changeable(who)?;
        let parent = self.directory.inode();
        if parent.mode() & S_ISVTX != 0 && parent.uid() != who.user.fs {
            victim.refresh()?;
            if !victim.inode().is_owned_by(who) {
                return Err(Errno::EPERM);
            }
        }
        match (directory, victim.inode().is_directory()) {
            (true, false) => Err(Errno::ENOTDIR),
            (false, true) => Err(Errno::EISDIR),
            _ => Ok(()),
        }
    }

    fn check_changeable(&self, who: &Credentials) -> Result<()> {
        self.directory.check(who, Access::WRITE | Access::EXECUTE)?;
        if self.directory.inode().origin() == Origin::Asked {
            return Err(Errno::EPERM);
        }
        Ok(())
    }

    /// What has the name, for a caller that wants to add it. A live store isn't asked, since it
    /// will refuse a name that is taken.
    pub(super) fn obstacle(&self, caller: &dyn Caller) -> Result<Option<Location>> {
        let may_try = || self.check_addable(caller.credentials()).is_ok();
        self.occupant_unless(caller, || self.live().is_some() && !self.slash && may_try())
    }

    /// Takes the turn, and checks that the name is free for a file of this type.
    fn claim(&self, caller: &dyn Caller, kind: FileType) -> Result<TurnGuard<'_>> {
        let turn = self.take_turn()?;
        if !self.is_ordinary() || self.obstacle(caller)?.is_some() {
            return Err(Errno::EEXIST);
        }
        if self.slash && kind != FileType::Directory {
            return Err(Errno::ENOENT);
        }
        self.directory.check_writable()?;
        Ok(turn)
    }

    /// Makes a file under the name, which is free. The caller has the turn.
    pub(super) fn fill(&self, caller: &dyn Caller, new: NewFile, mode: u32) -> Result<Location> {
        self.check_addable(caller.credentials())?;
        let is_device = matches!(new, NewFile::CharDevice(1..) | NewFile::BlockDevice(_));
        if is_device && !caller.credentials().can(Capabilities::MKNOD) {
            return Err(Errno::EPERM);
        }
        let directory = self.directory.inode();
        let attributes = new_attributes(caller, directory, new, mode);
        let dentry = match self.live() {
            Some(live) => live.create(new, attributes)?,
            None => self.add(tmpfs::make(directory.volume(), attributes, new)?)?,
        };
        notify::created(directory, self.name, &dentry.inode);
        Ok(self.directory.beside(dentry))
    }

    fn add(&self, inode: Arc<Inode>) -> Result<Arc<Dentry>> {
        let directory = &self.directory.dentry;
        let dentry = Tree::add(directory, self.name, inode)?;
        note_arrival(&directory.inode, &dentry.inode);
        Ok(dentry)
    }
}

/// The owner and mode that the caller gives a new file in a directory.
pub(super) fn new_attributes(
    caller: &dyn Caller,
    directory: &Inode,
    new: NewFile,
    mode: u32,
) -> Attributes {
    let (who, kind, volume) = (caller.credentials(), new.kind(), directory.volume());
    let inherits = directory.mode() & S_ISGID != 0;
    let gid = if inherits {
        directory.gid()
    } else {
        who.group.fs
    };
    let allowed = !caller.context().umask();
    let mode = match kind {
        FileType::Symlink => 0o777,
        FileType::Directory => mode & 0o1777 & allowed | directory.mode() & S_ISGID,
        _ if mode & S_IXGRP != 0 && !may_set_group_id(who, gid) => mode & 0o5777 & allowed,
        _ => mode & 0o7777 & allowed,
    };
    Attributes {
        number: volume.new_number(),
        kind,
        mode,
        uid: who.user.fs,
        gid,
    }
}

/// Makes a file: `mkdir`, `mknod` and `symlink`.
pub fn create(caller: &dyn Caller, path: Path, new: NewFile, mode: u32) -> Result<Location> {
    let slot = Slot::find(caller, path)?;
    let _turn = slot.claim(caller, new.kind())?;
    slot.fill(caller, new, mode)
}

/// Gives a file of the root's volume a name as the cell boots, in place of any file or link that
/// has it. The store beneath isn't asked.
pub(crate) fn graft(caller: &dyn Caller, path: Path, inode: Arc<Inode>) -> Result<()> {
    let slot = Slot::find(caller, path)?;
    let directory = &slot.directory.dentry;
    let mut tree = Tree::write();
    let old = match tree.find(directory, slot.name) {
        Found::Child(old) => Some(old.clone()),
        _ => None,
    };
    if !slot.is_ordinary() || old.as_ref().is_some_and(|old| old.inode.is_directory()) {
        return Err(Errno::EISDIR);
    }
    match directory.inode.origin() {
        Origin::Layered => tree.hide(directory, slot.name)?,
        Origin::Memory => {}
        Origin::Asked | Origin::Live => return Err(Errno::EROFS),
    }
    if let Some(old) = old {
        tree.detach(&old);
    }
    drop(tree);
    slot.add(inode).map(drop)
}

/// Gives a file another name.
pub fn link(caller: &dyn Caller, old: &Location, new: Path) -> Result<()> {
    let slot = Slot::find(caller, new)?;
    let _turn = slot.claim(caller, FileType::Regular)?;
    let inode = old.inode();
    let is_foreign = !Arc::ptr_eq(&old.mount, &slot.directory.mount);
    // That the name is taken comes first, and a live store may not have been asked yet.
    if (is_foreign || inode.is_directory()) && slot.occupant(caller)?.is_some() {
        return Err(Errno::EEXIST);
    }
    if is_foreign {
        return Err(Errno::EXDEV);
    }
    slot.check_addable(caller.credentials())?;
    if inode.is_directory() {
        return Err(Errno::EPERM);
    }
    if let Some(live) = slot.live() {
        live.link(old)?;
    } else {
        // Its other names may be going meanwhile, so the new one is counted first.
        let undo = inode.gain_link()?;
        let added = tmpfs::check_room().and_then(|()| slot.add(inode.clone()));
        added.inspect_err(|_| undo())?;
        inode.keep();
        inode.note_change();
    }
    notify::linked(slot.directory.inode(), slot.name, inode);
    Ok(())
}

/// Removes a name that isn't a directory's.
pub fn unlink(caller: &dyn Caller, path: Path) -> Result<()> {
    let slot = Slot::find(caller, path)?;
    if !slot.is_ordinary() {
        return Err(Errno::EISDIR);
    }
    remove(caller, &slot, false)
}

/// Removes an empty directory.
pub fn remove_directory(caller: &dyn Caller, path: Path) -> Result<()> {
    let slot = Slot::find(caller, path)?;
    match slot.name {
        b"" => Err(Errno::EBUSY),
        b"." => Err(Errno::EINVAL),
        b".." => Err(Errno::ENOTEMPTY),
        _ => remove(caller, &slot, true),
    }
}

fn remove(caller: &dyn Caller, slot: &Slot, directory: bool) -> Result<()> {
    slot.directory.check_writable()?;
    let turn = match directory {
        true => slot.take_wide_turn()?,
        false => (None, slot.take_turn()?),
    };
    let victim = slot.occupant(caller)?.ok_or(Errno::ENOENT)?;
    if slot.slash && !directory {
        return Err(if victim.inode().is_directory() {
            Errno::EISDIR
        } else {
            Errno::ENOTDIR
        });
    }
    slot.check_removable(caller.credentials(), &victim, directory)?;
    let (parent, dentry) = (&slot.directory.dentry, &victim.dentry);
    let is_covered_elsewhere = Tree::read().check_bare(&victim.mount, dentry)?;
    if let Some(live) = slot.live() {
        live.remove(dentry)?;
        if is_covered_elsewhere {
            Tree::write().evict_mounts(dentry);
        }
    } else {
        let _victims_turn = victim.take_own_turn()?;
        check_empty(dentry)?;
        if !Tree::try_remove(parent, dentry) {
            let mut tree = Tree::write();
            tree.check_bare(&victim.mount, dentry)?;
            tree.take_over(parent, slot.name)?;
            tree.detach(dentry);
            tree.evict_mounts(dentry);
            tree.tidy(parent);
        }
        note_removal(&parent.inode, &dentry.inode);
    }
    // Freeing a large file takes long, and needn't hold up others.
    drop(turn);
    notify::removed(&parent.inode, slot.name, victim);
    Ok(())
}

/// Fails if it is a directory that has names, of its own or beneath the layer.
pub(super) fn check_empty(dentry: &Arc<Dentry>) -> Result<()> {
    if !dentry.inode.is_directory() {
        return Ok(());
    }
    let mut is_empty = Tree::read().is_childless(dentry);
    let mut previous = None;
    while let Some(stored) = dentry.inode.layered().filter(|_| is_empty) {
        let part = stored.listing(dentry, previous.as_deref())?;
        let tree = Tree::read();
        is_empty = part.items(0).all(|(_, item)| tree.hides(dentry, item.name));
        if part.is_last() {
            break;
        }
        previous = Some(part);
    }
    is_empty.then_some(()).ok_or(Errno::ENOTEMPTY)
}

/// Counts a name that a directory has gained. Some stores give every directory one link.
pub(super) fn note_arrival(directory: &Arc<Inode>, inode: &Inode) {
    directory.keep();
    if inode.is_directory() && directory.links.load(Relaxed) >= 2 {
        directory.links.fetch_add(1, Relaxed);
    }
    directory.note_modification();
}

/// Counts a name that a directory has lost.
pub(super) fn note_departure(directory: &Arc<Inode>, inode: &Inode) {
    directory.keep();
    if inode.is_directory() && directory.links.load(Relaxed) > 2 {
        directory.links.fetch_sub(1, Relaxed);
    }
    directory.note_modification();
}

/// Counts a name's removal from a directory.
pub(super) fn note_removal(directory: &Arc<Inode>, victim: &Arc<Inode>) {
    victim.lose_link();
    note_departure(directory, victim);
}

impl Inode {
    /// Counts one more name, and gives the way to take that back.
    fn gain_link(self: &Arc<Self>) -> Result<impl FnOnce()> {
        let more = |links| match links {
            LINKABLE => Some(1),
            _ => Some(links + 1).filter(|&more| links != 0 && more != LINKABLE),
        };
        let before = self.links.fetch_update(Relaxed, Relaxed, more);
        let before = before.map_err(|links| match links {
            0 => Errno::ENOENT,
            _ => Errno::EMLINK,
        })?;
        Ok(move || {
            let fewer = |links: u32| match (before, links) {
                (LINKABLE, 1) => Some(LINKABLE),
                _ => links.checked_sub(1),
            };
            _ = self.links.fetch_update(Relaxed, Relaxed, fewer);
            self.keep();
        })
    }

    /// Counts the loss of one of its names.
    pub(super) fn lose_link(self: &Arc<Self>) {
        let fewer = |links: u32| match self.is_directory() {
            true => Some(0),
            false => links.checked_sub(1),
        };
        _ = self.links.fetch_update(Relaxed, Relaxed, fewer);
        self.keep();
        self.note_change();
    }
}
