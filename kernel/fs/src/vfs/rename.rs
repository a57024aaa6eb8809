//! Moving a name. The dentry itself moves, so open files and working directories follow it.

use alloc::sync::Arc;

use linux_abi::fs::{Access, RenameFlags};
use linux_abi::{Errno, Result};

use super::names::{check_empty, note_arrival, note_departure, note_removal};
use super::slot::Slot;
use super::tree::Tree;
use crate::{Caller, Credentials, Inode, Location, Path, notify};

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
    if !Arc::ptr_eq(&from.directory.mount, &to.directory.mount) {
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

    let is_elsewhere = !Arc::ptr_eq(from.directory.inode(), to.directory.inode());
    let first = from.take_wide_turn()?;
    let second = is_elsewhere.then(|| to.directory.take_own_turn());
    let turns = (second.transpose()?, first);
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
    step.apply(flags)?;
    step.announce();
    // Freeing a large target takes long, and needn't hold up others.
    drop(turns);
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
        let is_directory = self.source.inode().is_directory();
        self.from.check_removable(who, &self.source, is_directory)?;
        match &self.target {
            None => self.to.check_addable(who)?,
            Some(target) if self.exchange => {
                self.to
                    .check_removable(who, target, target.inode().is_directory())?;
                self.check_movable(who, target)?;
            }
            Some(target) => self.to.check_removable(who, target, is_directory)?,
        }
        self.check_movable(who, &self.source)
    }

    /// A directory that gets a new parent has its `..` written.
    fn check_movable(&self, who: &Credentials, moved: &Location) -> Result<()> {
        if moved.inode().is_directory() && self.changes_directory() {
            moved.refresh()?;
            moved.inode().check(who, Access::WRITE)?;
        }
        Ok(())
    }

    /// Returns whether either name is a mount point in another namespace.
    fn check_uncovered(&self, tree: &Tree) -> Result<bool> {
        let mut both = self.target.iter().chain([&self.source]);
        both.try_fold(false, |any, it| {
            Ok(any | tree.check_bare(&it.mount, &it.dentry)?)
        })
    }

    fn apply(&self, flags: RenameFlags) -> Result<()> {
        let (from, to) = (&self.from.directory.dentry, &self.to.directory.dentry);
        let source = &self.source.dentry;
        let target = self.target.as_ref().map(|target| &target.dentry);
        let replaced = target.filter(|_| !self.exchange);
        let swapped = target.filter(|_| self.exchange);
        let is_covered_elsewhere = self.check_uncovered(&Tree::read())?;
        if let Some((from, to)) = self.from.live().zip(self.to.live()) {
            from.rename(to, source, target, flags)?;
            if let Some(replaced) = replaced.filter(|_| is_covered_elsewhere) {
                Tree::write().evict_mounts(replaced);
            }
            return Ok(());
        }
        let doomed = self.target.as_ref().filter(|_| !self.exchange);
        let _targets_turn = doomed.map(Location::take_own_turn).transpose()?;
        replaced.map(check_empty).transpose()?;

        let mut tree = Tree::write();
        self.check_uncovered(&tree)?;
        let fresh = tree.reserve(to)?;
        if self.exchange {
            tree.reserve(from)?;
        }
        tree.take_over(from, self.from.name)?;
        tree.take_over(to, self.to.name)?;
        // A name that stays keeps its position, so that a listing in progress doesn't miss it.
        let standing = target.map_or(fresh, |target| tree.detach(target));
        let vacated = tree.detach(source);
        tree.attach(to, self.to.name, standing, source);
        if let Some(swapped) = swapped {
            tree.attach(from, self.from.name, vacated, swapped);
        }
        replaced.inspect(|replaced| tree.evict_mounts(replaced));
        tree.tidy(from);
        drop(tree);

        note_move(&source.inode, &from.inode, &to.inode);
        swapped.inspect(|it| note_move(&it.inode, &to.inode, &from.inode));
        replaced.inspect(|it| note_removal(&to.inode, &it.inode));
        Ok(())
    }

    fn announce(&self) {
        let [from, to] = [self.from, self.to].map(|slot| (&**slot.directory.inode(), slot.name));
        let target = self.target.as_ref().map(|target| &**target.inode());
        let replaced = target.filter(|_| !self.exchange);
        notify::moved(from, to, self.source.inode(), replaced);
        if let Some(target) = target.filter(|_| self.exchange) {
            notify::moved(to, from, target, None);
        }
    }
}

fn note_move(inode: &Arc<Inode>, from: &Arc<Inode>, to: &Arc<Inode>) {
    inode.keep();
    inode.note_change();
    note_arrival(to, inode);
    note_departure(from, inode);
}
