//! Moving a name. The dentry itself moves, so open files and working directories follow it.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, RenameFlags};
use linux_abi::{Errno, Result};

use super::names::note_removal;
use super::tree::Tree;
use super::walk::Slot;
use crate::{Caller, Credentials, Inode, Location, Path};

/// A rename whose names have been looked up.
struct Move<'a> {
    from: &'a Slot<'a>,
    to: &'a Slot<'a>,
    source: Location,
    target: Option<Location>,
    exchange: bool,
}

/// `renameat2`. Whiteouts aren't supported.
pub fn rename(caller: &dyn Caller, old: Path, new: Path, flags: RenameFlags) -> Result<()> {
    let (exchange, no_replace) = match flags {
        RenameFlags::EXCHANGE => (true, false),
        RenameFlags::NOREPLACE => (false, true),
        _ if flags.is_empty() => (false, false),
        _ => return Err(Errno::EINVAL),
    };
    let (from, to) = (&Slot::find(caller, old)?, &Slot::find(caller, new)?);
    if !core::ptr::eq(from.directory.mount, to.directory.mount) {
        return Err(Errno::EXDEV);
    }
    if !from.is_ordinary() {
        return Err(Errno::EBUSY);
    }
    if !to.is_ordinary() {
        return Err(if no_replace {
            Errno::EEXIST
        } else {
            Errno::EBUSY
        });
    }
    from.directory.check_writable()?;

    let turn = from.take_turn()?;
    let source = from.occupant(caller)?.ok_or(Errno::ENOENT)?;
    let target = to.occupant(caller)?;
    match target {
        Some(_) if no_replace => return Err(Errno::EEXIST),
        None if exchange => return Err(Errno::ENOENT),
        _ => {}
    }
    let step = Move {
        from,
        to,
        source,
        target,
        exchange,
    };
    step.check_shape()?;
    if step
        .target
        .as_ref()
        .is_some_and(|it| Arc::ptr_eq(it.inode(), step.source.inode()))
    {
        return Ok(());
    }
    step.check_permissions(caller.credentials())?;
    step.apply()?;
    // Freeing a large target takes long, and needn't hold up others.
    drop(turn);
    Ok(())
}

impl Move<'_> {
    fn changes_directory(&self) -> bool {
        !Arc::ptr_eq(&self.from.directory.dentry, &self.to.directory.dentry)
    }

    /// Checks the slashes after the names, and that no directory would end up inside itself.
    fn check_shape(&self) -> Result<()> {
        let arrives = self
            .target
            .as_ref()
            .filter(|_| self.exchange)
            .unwrap_or(&self.source);
        if self.from.slash && !self.source.inode().is_directory()
            || self.to.slash && !arrives.inode().is_directory()
        {
            return Err(Errno::ENOTDIR);
        }
        let holds = |outer: &Location, slot: &Slot| {
            outer.inode().is_directory()
                && self.changes_directory()
                && Tree::read().is_within(&slot.directory.dentry, &outer.dentry)
        };
        if holds(&self.source, self.to) {
            return Err(Errno::EINVAL);
        }
        if self
            .target
            .as_ref()
            .is_some_and(|target| holds(target, self.from))
        {
            return Err(if self.exchange {
                Errno::EINVAL
            } else {
                Errno::ENOTEMPTY
            });
        }
        Ok(())
    }

    fn check_permissions(&self, who: &Credentials) -> Result<()> {
        let source = self.source.inode();
        self.from
            .check_removable(who, source, source.is_directory())?;
        match self.target.as_ref().map(Location::inode) {
            None => self.to.check_addable(who)?,
            Some(target) if self.exchange => {
                self.to
                    .check_removable(who, target, target.is_directory())?;
                self.check_movable(who, target)?;
            }
            Some(target) => self
                .to
                .check_removable(who, target, source.is_directory())?,
        }
        self.check_movable(who, source)
    }

    /// A directory that gets a new parent has its `..` written.
    fn check_movable(&self, who: &Credentials, inode: &Inode) -> Result<()> {
        if inode.is_directory() && self.changes_directory() {
            inode.check(who, Access::WRITE)?;
        }
        Ok(())
    }

    fn apply(&self) -> Result<()> {
        let (from, to) = (&self.from.directory.dentry, &self.to.directory.dentry);
        let source = &self.source.dentry;
        let target = self.target.as_ref().map(|target| &target.dentry);

        let mut tree = Tree::write();
        if target
            .into_iter()
            .chain([source])
            .any(|dentry| tree.covering(dentry).is_some())
        {
            return Err(Errno::EBUSY);
        }
        if !self.exchange && target.is_some_and(|target| !tree.is_empty(target)) {
            return Err(Errno::ENOTEMPTY);
        }
        let fresh = tree.reserve(to)?;
        if self.exchange {
            tree.reserve(from)?;
        }
        // A name that stays keeps its position, so that a listing in progress doesn't miss it.
        let position = target.map_or(fresh, |target| tree.detach(to, target));
        let vacated = tree.detach(from, source);
        tree.attach(to, self.to.name, position, source);
        if let Some(target) = target.filter(|_| self.exchange) {
            tree.attach(from, self.from.name, vacated, target);
        }
        drop(tree);

        note_move(&source.inode, &from.inode, &to.inode);
        match target {
            Some(target) if self.exchange => note_move(&target.inode, &to.inode, &from.inode),
            Some(target) => note_removal(&to.inode, &target.inode),
            None => {}
        }
        Ok(())
    }
}

fn note_move(inode: &Inode, from: &Inode, to: &Inode) {
    if inode.is_directory() {
        to.links.fetch_add(1, Relaxed);
        from.links.fetch_sub(1, Relaxed);
    }
    inode.note_change();
    from.note_modification();
    to.note_modification();
}
