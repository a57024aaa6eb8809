//! Making and removing names.
//!
//! Each change takes its volume's turn, checks everything in the order that Linux does, and only
//! then takes the tree's write lock, to move the pointers.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, FileType};
use linux_abi::general::{S_ISGID, S_ISVTX, S_IXGRP};
use linux_abi::{Capabilities, Errno, Result};

use super::inode::may_set_group_id;
use super::tree::{Dentry, Tree};
use super::walk::Slot;
use crate::turn::TurnGuard;
use crate::{Attributes, Caller, Credentials, Inode, Location, NewFile, Path};

/// The link count of a file without a name that may still be given one. It is reported as zero.
pub(super) const LINKABLE: u32 = 1 << 31;

impl Slot<'_> {
    pub(super) fn take_turn(&self) -> Result<TurnGuard<'_>> {
        self.directory.inode().volume().changing.take()
    }

    /// Checks that `who` may add a name to the directory.
    pub(super) fn check_addable(&self, who: &Credentials) -> Result<()> {
        if Tree::read().is_removed(&self.directory.dentry) {
            return Err(Errno::ENOENT);
        }
        // In `/proc`, Linux gives up at the lookup.
        if !self.directory.inode().volume().resident {
            return Err(Errno::ENOENT);
        }
        self.check_changeable(who)
    }

    /// Checks that `who` may remove the name of `victim`, which should or shouldn't be a directory.
    pub(super) fn check_removable(
        &self,
        who: &Credentials,
        victim: &Inode,
        directory: bool,
    ) -> Result<()> {
        self.check_changeable(who)?;
        let parent = self.directory.inode();
        if parent.mode() & S_ISVTX != 0 && parent.uid() != who.user.fs && !victim.is_owned_by(who) {
            return Err(Errno::EPERM);
        }
        match (directory, victim.is_directory()) {
            (true, false) => Err(Errno::ENOTDIR),
            (false, true) => Err(Errno::EISDIR),
            _ => Ok(()),
        }
    }

    fn check_changeable(&self, who: &Credentials) -> Result<()> {
        self.directory.check(who, Access::WRITE | Access::EXECUTE)?;
        if !self.directory.inode().volume().resident {
            return Err(Errno::EPERM);
        }
        Ok(())
    }

    /// Takes the turn, and checks that the name is free for a file of this type.
    fn claim(&self, caller: &dyn Caller, kind: FileType) -> Result<TurnGuard<'_>> {
        let turn = self.take_turn()?;
        if !self.is_ordinary() || self.occupant(caller)?.is_some() {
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
        self.add(new_inode(caller, self.directory.inode(), new, mode)?)
    }

    fn add(&self, inode: Arc<Inode>) -> Result<Location> {
        let Location {
            mount,
            dentry: directory,
        } = &self.directory;
        let dentry = Dentry::root(inode);
        let mut tree = Tree::write();
        let position = tree.reserve(directory)?;
        tree.attach(directory, self.name, position, &dentry);
        drop(tree);
        if dentry.inode.is_directory() {
            directory.inode.links.fetch_add(1, Relaxed);
        }
        directory.inode.note_modification();
        Ok(Location { mount, dentry })
    }
}

/// Has a directory's node make a file, with the owner and mode that the caller gives it there.
pub(super) fn new_inode(
    caller: &dyn Caller,
    directory: &Inode,
    new: NewFile,
    mode: u32,
) -> Result<Arc<Inode>> {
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
    let attributes = Attributes {
        number: volume.new_number(),
        kind,
        mode,
        uid: who.user.fs,
        gid,
    };
    directory.node.create(volume, attributes, new)
}

/// Makes a file: `mkdir`, `mknod` and `symlink`.
pub fn create(caller: &dyn Caller, path: Path, new: NewFile, mode: u32) -> Result<Location> {
    let slot = Slot::find(caller, path)?;
    let _turn = slot.claim(caller, new.kind())?;
    slot.fill(caller, new, mode)
}

/// Gives a file another name.
pub fn link(caller: &dyn Caller, old: &Location, new: Path) -> Result<()> {
    let slot = Slot::find(caller, new)?;
    let _turn = slot.claim(caller, FileType::Regular)?;
    if !core::ptr::eq(old.mount, slot.directory.mount) {
        return Err(Errno::EXDEV);
    }
    slot.check_addable(caller.credentials())?;
    let inode = old.inode();
    if inode.is_directory() {
        return Err(Errno::EPERM);
    }
    let links = match inode.links.load(Relaxed) {
        0 => return Err(Errno::ENOENT),
        LINKABLE => 1,
        full if full == LINKABLE - 1 => return Err(Errno::EMLINK),
        links => links + 1,
    };
    crate::tmpfs::check_room()?;
    slot.add(inode.clone())?;
    inode.links.store(links, Relaxed);
    inode.note_change();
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
    let turn = slot.take_turn()?;
    let victim = slot.occupant(caller)?.ok_or(Errno::ENOENT)?;
    if slot.slash && !directory {
        return Err(if victim.inode().is_directory() {
            Errno::EISDIR
        } else {
            Errno::ENOTDIR
        });
    }
    slot.check_removable(caller.credentials(), victim.inode(), directory)?;
    let mut tree = Tree::write();
    if tree.covering(&victim.dentry).is_some() {
        return Err(Errno::EBUSY);
    }
    if !tree.is_empty(&victim.dentry) {
        return Err(Errno::ENOTEMPTY);
    }
    tree.detach(&slot.directory.dentry, &victim.dentry);
    drop(tree);
    note_removal(slot.directory.inode(), victim.inode());
    // Freeing a large file takes long, and needn't hold up others.
    drop(turn);
    Ok(())
}

/// Counts a name's removal from a directory.
pub(super) fn note_removal(directory: &Inode, victim: &Inode) {
    if victim.is_directory() {
        victim.links.store(0, Relaxed);
        directory.links.fetch_sub(1, Relaxed);
    } else {
        victim.links.fetch_sub(1, Relaxed);
    }
    victim.note_change();
    directory.note_modification();
}
