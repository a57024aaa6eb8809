//! From a path to an open [`File`].

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, FileType, MountFlags, OpenFlags};
use linux_abi::{Errno, Result};

use super::cache::gone_if_stale;
use super::inode::Origin;
use super::names::{LINKABLE, new_attributes};
use super::slot::Slot;
use super::tree::{Dentry, Standing, Tree};
use super::walk::{MAX_LINKS, retrying};
use crate::file::{Claim, Directory, PathOnly, Regular};
use crate::{Caller, File, FileOps, Follow, Link, Location, NewFile, Path, resolve, tmpfs};

/// The flags that mean something beside `O_PATH`.
const PATH_FLAGS: OpenFlags = OpenFlags::PATH
    .union(OpenFlags::DIRECTORY)
    .union(OpenFlags::NOFOLLOW);
/// The flags that an open file doesn't remember.
const TRANSIENT: OpenFlags = OpenFlags::CREAT
    .union(OpenFlags::EXCL)
    .union(OpenFlags::NOCTTY)
    .union(OpenFlags::TRUNC)
    .union(OpenFlags::CLOEXEC);

/// `open`.
pub fn open(caller: &dyn Caller, path: Path, flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
    let flags = match flags.contains(OpenFlags::PATH) {
        true => flags & PATH_FLAGS,
        false => flags & OpenFlags::all() | OpenFlags::LARGEFILE,
    };
    retrying(|| {
        if flags.intersects(OpenFlags::CREAT | OpenFlags::TMPFILE) {
            return open_new(caller, path, flags, mode);
        }
        open_existing(caller, resolve(caller, path, following(flags))?, flags)
    })
}

/// Opens a program. Nothing can write it for as long as the result lives.
pub fn open_executable(caller: &dyn Caller, location: &Location) -> Result<Arc<File>> {
    match location.inode().kind() {
        FileType::Symlink => return Err(Errno::ELOOP),
        FileType::Regular if location.inode().node.contents().is_some() => {}
        _ => return Err(Errno::EACCES),
    }
    location.check(caller.credentials(), Access::EXECUTE)?;
    let (flags, ops) = (OpenFlags::LARGEFILE, Box::new(Regular));
    gone_if_stale(File::opening(location.clone(), flags, ops, Claim::Execute))
}

fn following(flags: OpenFlags) -> Follow {
    match flags.contains(OpenFlags::NOFOLLOW) {
        true => Follow::No,
        false => Follow::Yes,
    }
}

fn open_existing(caller: &dyn Caller, location: Location, flags: OpenFlags) -> Result<Arc<File>> {
    let (who, inode) = (caller.credentials(), location.inode());
    if flags.contains(OpenFlags::DIRECTORY) && !inode.is_directory() {
        return Err(Errno::ENOTDIR);
    }
    if flags.contains(OpenFlags::PATH) {
        return Ok(File::new(location, flags, Box::new(PathOnly)));
    }
    let mut access = Access::empty();
    access.set(
        Access::READ,
        flags & OpenFlags::ACCMODE != OpenFlags::WRONLY,
    );
    access.set(
        Access::WRITE,
        flags.intersects(OpenFlags::ACCMODE | OpenFlags::TRUNC),
    );
    match inode.kind() {
        FileType::Symlink => return Err(Errno::ELOOP),
        FileType::Directory
            if access.contains(Access::WRITE) || flags.contains(OpenFlags::CREAT) =>
        {
            return Err(Errno::EISDIR);
        }
        FileType::CharDevice | FileType::BlockDevice
            if location.mount_flags().contains(MountFlags::NODEV) =>
        {
            return Err(Errno::EACCES);
        }
        _ => {}
    }
    location.check(who, access)?;
    if flags.contains(OpenFlags::NOATIME) && !inode.is_owned_by(who) {
        return Err(Errno::EPERM);
    }
    let file = open_checked(caller, location, flags)?;
    if flags.contains(OpenFlags::TRUNC) && file.cache().is_some() {
        file.location().set_len(caller, 0)?;
    }
    Ok(file)
}

/// Opens a file that the caller has the right to.
fn open_checked(caller: &dyn Caller, location: Location, flags: OpenFlags) -> Result<Arc<File>> {
    let inode = location.inode();
    let mut claim = Claim::None;
    let ops: Box<dyn FileOps> = if inode.node.contents().is_some() {
        if flags.writes() {
            claim = Claim::Write;
        }
        Box::new(Regular)
    } else if inode.is_directory() {
        Box::new(Directory::new())
    } else {
        inode.node.open(caller, flags)?
    };
    File::opening(location, flags - TRANSIENT, ops, claim)
}

#[inline(never)]
fn open_new(caller: &dyn Caller, path: Path, flags: OpenFlags, mode: u32) -> Result<Arc<File>> {
    let is_temporary = flags.contains(OpenFlags::TMPFILE | OpenFlags::DIRECTORY);
    if is_temporary && flags.intersects(OpenFlags::ACCMODE) && !flags.contains(OpenFlags::CREAT) {
        return open_temporary(caller, path, flags, mode);
    }
    if flags.intersects(OpenFlags::TMPFILE | OpenFlags::DIRECTORY) {
        return Err(Errno::EINVAL);
    }
    // A link may lead to a name that has yet to be made, so each is followed here.
    let mut link: Option<(Location, alloc::vec::Vec<u8>)> = None;
    for _ in 0..=MAX_LINKS {
        let path = link.as_ref().map_or(path, |(from, text)| Path {
            from: Some(from),
            text,
        });
        let slot = Slot::find(caller, path)?;
        let found = if !slot.is_ordinary() {
            resolve(caller, path, Follow::Yes)?
        } else if slot.slash {
            return Err(Errno::EISDIR);
        } else {
            match find_or_make(caller, &slot, flags, mode)? {
                (made, true) => return open_checked(caller, made, flags),
                (found, false) => found.place().topmost(&Tree::read()).to_location(),
            }
        };
        let confined = caller.confinement();
        confined.map_or(Ok(()), |confined| confined.check_mount(&found.mount))?;
        if flags.contains(OpenFlags::EXCL) {
            return Err(Errno::EEXIST);
        }
        match Arc::ptr_eq(&found.mount, &slot.directory.mount) {
            true => found.refresh()?,
            false => found.revalidate()?,
        }
        if found.inode().kind() != FileType::Symlink || following(flags) == Follow::No {
            return open_existing(caller, found, flags);
        }
        confined.map_or(Ok(()), |confined| confined.check_link())?;
        match found.persist(|| found.inode().node.link(caller))? {
            Link::Jump(target) => {
                confined.map_or(Ok(()), |confined| confined.check_jump(&target))?;
                target.revalidate()?;
                return open_existing(caller, target, flags);
            }
            Link::Text(text) => link = Some((slot.directory, text)),
        }
    }
    Err(Errno::ELOOP)
}

/// What has a name, and whether it has just been made.
fn find_or_make(
    caller: &dyn Caller,
    slot: &Slot,
    flags: OpenFlags,
    mode: u32,
) -> Result<(Location, bool)> {
    let _turn = slot.take_turn()?;
    if let Some(found) = slot.obstacle(caller)? {
        return Ok((found, false));
    }
    match slot.fill(caller, NewFile::Regular, mode) {
        Err(Errno::EEXIST) if !flags.contains(OpenFlags::EXCL) => {
            Ok((slot.occupant(caller)?.ok_or(Errno::ESTALE)?, false))
        }
        made => Ok((made?, true)),
    }
}

/// `O_TMPFILE`.
fn open_temporary(
    caller: &dyn Caller,
    path: Path,
    flags: OpenFlags,
    mode: u32,
) -> Result<Arc<File>> {
    let directory = resolve(caller, path, following(flags))?;
    directory.check_searchable(caller.credentials())?;
    directory.check(caller.credentials(), Access::WRITE)?;
    let (parent, linkable) = (directory.inode(), !flags.contains(OpenFlags::EXCL));
    let attributes = new_attributes(caller, parent, NewFile::Regular, mode);
    let inode = if let Some(stored) = parent.live() {
        stored.create_unnamed(attributes, linkable)?
    } else if parent.volume().origin == Origin::Memory {
        let inode = tmpfs::make(parent.volume(), attributes, NewFile::Regular)?;
        let links = if linkable { LINKABLE } else { 0 };
        inode.links.store(links, Relaxed);
        inode
    } else {
        return Err(Errno::EOPNOTSUPP);
    };
    let name = format!("#{}", inode.number());
    let dentry = Dentry::new(
        inode,
        Some(&directory.dentry),
        name.as_bytes(),
        Standing::Removed,
    );
    open_checked(
        caller,
        Location {
            dentry,
            ..directory
        },
        flags,
    )
}
