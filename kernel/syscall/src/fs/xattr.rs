//! The calls of extended attributes. Each of the four comes in three forms, which differ only in how
//! they name the file: [`Followed`], [`Unfollowed`] and [`Fd`]. The `*at` calls can do all three.

use alloc::string::String;
use alloc::vec::Vec;

use fs::Location;
use linux_abi::fs::{AtFlags, Fd, XATTR_NAME_MAX, XATTR_SIZE_MAX, XattrFlags};
use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};
use task::Task;

use super::path::{LOCATING, itself};
use super::{locate, only};
use crate::args::{Arg, flags_arg};
use crate::task::read_extensible;

flags_arg!(XattrFlags => "XATTR_");

/// An argument that names a file.
pub(super) trait Target {
    fn locate(self, task: &Task) -> Result<Location>;
}

/// A path, and whether a symbolic link at its end is followed.
pub(super) struct ByPath<const FOLLOW: bool>(UserStr);
type Followed = ByPath<true>;
type Unfollowed = ByPath<false>;

impl<const FOLLOW: bool> Arg for ByPath<FOLLOW> {
    fn decode(raw: u64) -> Result<Self> {
        UserStr::decode(raw).map(Self)
    }

    fn show(raw: u64, out: &mut String) {
        UserStr::show(raw, out);
    }
}

impl<const FOLLOW: bool> Target for ByPath<FOLLOW> {
    fn locate(self, task: &Task) -> Result<Location> {
        let mut flags = AtFlags::empty();
        flags.set(AtFlags::SYMLINK_NOFOLLOW, !FOLLOW);
        locate(task, Fd::CWD, self.0, flags)
    }
}

impl Target for Fd {
    fn locate(self, task: &Task) -> Result<Location> {
        Ok(task.file(self)?.location().clone())
    }
}

/// The arguments of an `*at` call. A null path is an empty one.
impl Target for (Fd, UserStr, AtFlags) {
    fn locate(self, task: &Task) -> Result<Location> {
        let (directory, path, flags) = self;
        match only(flags, LOCATING)?.contains(AtFlags::EMPTY_PATH) && path.is_null() {
            true => itself(task, directory),
            false => locate(task, directory, path, flags),
        }
    }
}

/// Defines the three forms of a call.
macro_rules! forms {
    ($generic:ident($($arg:ty),*) -> $result:ty: $path:ident $link:ident $fd:ident) => {
        forms!(@one $path $generic Followed ($($arg),*) $result);
        forms!(@one $link $generic Unfollowed ($($arg),*) $result);
        forms!(@one $fd $generic Fd ($($arg),*) $result);
    };
    (@one $name:ident $generic:ident $target:ident ($($arg:ty),*) $result:ty) => {
        pub(super) const $name: fn(&mut Task, $target, $($arg),*) -> Result<$result> = $generic;
    };
}

forms!(get(UserStr, UserPtr<u8>, usize) -> usize: GET LGET FGET);
forms!(list(UserPtr<u8>, usize) -> usize: LIST LLIST FLIST);
forms!(set(UserStr, UserPtr<u8>, usize, XattrFlags) -> (): SET LSET FSET);
forms!(remove(UserStr) -> (): REMOVE LREMOVE FREMOVE);

fn read_name(name: UserStr) -> Result<Vec<u8>> {
    let mut buffer = [0; XATTR_NAME_MAX + 1];
    match name.read_into(&mut buffer)? {
        len @ 1..=XATTR_NAME_MAX => Ok(buffer[..len].into()),
        _ => Err(Errno::ERANGE),
    }
}

/// Copies out a value or a list. A `size` of 0 asks only for its length.
fn give(bytes: &[u8], out: UserPtr<u8>, size: usize) -> Result<usize> {
    match size {
        0 => {}
        _ if bytes.len() <= size.min(XATTR_SIZE_MAX) => out.write_slice(bytes)?,
        XATTR_SIZE_MAX.. => return Err(Errno::E2BIG),
        _ => return Err(Errno::ERANGE),
    }
    Ok(bytes.len())
}

fn get(
    task: &mut Task,
    target: impl Target,
    name: UserStr,
    out: UserPtr<u8>,
    size: usize,
) -> Result<usize> {
    let name = read_name(name)?;
    let value = target.locate(task)?.get_xattr(task.credentials(), &name)?;
    give(&value, out, size)
}

fn list(task: &mut Task, target: impl Target, out: UserPtr<u8>, size: usize) -> Result<usize> {
    let names = target.locate(task)?.list_xattrs(task.credentials())?;
    give(&names, out, size)
}

fn set(
    task: &mut Task,
    target: impl Target,
    name: UserStr,
    bytes: UserPtr<u8>,
    size: usize,
    flags: XattrFlags,
) -> Result<()> {
    only(flags, XattrFlags::all())?;
    let name = read_name(name)?;
    if size > XATTR_SIZE_MAX {
        return Err(Errno::E2BIG);
    }
    let mut value = Vec::new();
    value.try_reserve_exact(size).or(Err(Errno::ENOMEM))?;
    value.resize(size, 0);
    if size > 0 {
        bytes.read_slice(&mut value)?;
    }
    let at = target.locate(task)?;
    at.set_xattr(task.credentials(), &name, &value, flags)
}

fn remove(task: &mut Task, target: impl Target, name: UserStr) -> Result<()> {
    let name = read_name(name)?;
    target.locate(task)?.remove_xattr(task.credentials(), &name)
}

/// `struct xattr_args`: a value, its size and flags.
fn read_arguments(
    from: UserPtr<[u64; 2]>,
    size: usize,
) -> Result<(UserPtr<u8>, usize, XattrFlags)> {
    if size < size_of::<[u64; 2]>() {
        return Err(Errno::EINVAL);
    }
    let [value, both] = read_extensible(from, size)?;
    Ok((
        UserPtr::new(value as usize),
        both as u32 as usize,
        XattrFlags::from_bits_retain((both >> 32) as u32),
    ))
}

pub(super) fn getxattrat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    at: AtFlags,
    name: UserStr,
    arguments: UserPtr<[u64; 2]>,
    size: usize,
) -> Result<usize> {
    let (out, size, flags) = read_arguments(arguments, size)?;
    only(flags, XattrFlags::empty())?;
    get(task, (directory, path, at), name, out, size)
}

pub(super) fn setxattrat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    at: AtFlags,
    name: UserStr,
    arguments: UserPtr<[u64; 2]>,
    size: usize,
) -> Result<()> {
    let (value, size, flags) = read_arguments(arguments, size)?;
    set(task, (directory, path, at), name, value, size, flags)
}

pub(super) fn listxattrat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    at: AtFlags,
    out: UserPtr<u8>,
    size: usize,
) -> Result<usize> {
    list(task, (directory, path, at), out, size)
}

pub(super) fn removexattrat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    at: AtFlags,
    name: UserStr,
) -> Result<()> {
    remove(task, (directory, path, at), name)
}
