//! Paths as arguments, and the calls that say where they start.

use fs::{Caller, File, Follow, Location, Path};
use linux_abi::fs::{AtFlags, Fd};
use linux_abi::{Capabilities, Errno, Result};
use mm::{UserPtr, UserStr};
use task::Task;

/// The flags that [`locate`] honours.
pub(super) const LOCATING: AtFlags = AtFlags::SYMLINK_NOFOLLOW.union(AtFlags::EMPTY_PATH);

/// Calls `action` with a path that, if it is relative, starts at `directory`.
#[inline]
pub(super) fn with_path<R>(
    task: &Task,
    directory: Fd,
    path: UserStr,
    action: impl FnOnce(Path) -> Result<R>,
) -> Result<R> {
    path.with_path(|text| {
        let start = match text {
            [] | [b'/', ..] => None,
            _ if directory == Fd::CWD => None,
            _ => Some(task.any_file(directory)?),
        };
        action(Path {
            from: start.as_deref().map(File::location),
            text,
        })
    })
}

/// The file that the arguments of an `*at` call name.
#[inline]
pub(crate) fn locate(
    task: &Task,
    directory: Fd,
    path: UserStr,
    flags: AtFlags,
) -> Result<Location> {
    locate_as(task, task, directory, path, flags)
}

/// The same, with the permissions of `caller`.
#[inline]
pub(super) fn locate_as(
    task: &Task,
    caller: &dyn Caller,
    directory: Fd,
    path: UserStr,
    flags: AtFlags,
) -> Result<Location> {
    with_path(task, directory, path, |path| {
        if path.text.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
            return itself(task, directory);
        }
        fs::resolve(caller, path, following(flags))
    })
}

#[inline]
pub(super) fn following(flags: AtFlags) -> Follow {
    match flags.contains(AtFlags::SYMLINK_NOFOLLOW) {
        true => Follow::No,
        false => Follow::Yes,
    }
}

/// What a descriptor, or `AT_FDCWD`, refers to.
pub(super) fn itself(task: &Task, fd: Fd) -> Result<Location> {
    let location = match fd {
        Fd::CWD => task.context().cwd(),
        _ => task.any_file(fd)?.location().clone(),
    };
    location.revalidate().map(|()| location)
}

/// What a descriptor that isn't `O_PATH` refers to.
pub(super) fn opened(task: &Task, fd: Fd) -> Result<Location> {
    task.file(fd).and_then(|_| itself(task, fd))
}

pub(super) fn chdir(task: &mut Task, path: UserStr) -> Result<()> {
    enter(task, locate(task, Fd::CWD, path, AtFlags::empty())?)
}

pub(super) fn fchdir(task: &mut Task, fd: Fd) -> Result<()> {
    enter(task, task.any_file(fd)?.location().clone())
}

fn enter(task: &Task, directory: Location) -> Result<()> {
    directory.check_searchable(task.credentials())?;
    task.context().set_cwd(directory);
    Ok(())
}

pub(super) fn chroot(task: &mut Task, path: UserStr) -> Result<()> {
    let directory = locate(task, Fd::CWD, path, AtFlags::empty())?;
    directory.check_searchable(task.credentials())?;
    if !task.credentials().can_here(Capabilities::SYS_CHROOT) {
        return Err(Errno::EPERM);
    }
    task.context().set_root(directory);
    Ok(())
}

pub(super) fn getcwd(task: &mut Task, buffer: UserPtr<u8>, size: usize) -> Result<usize> {
    let mut path = task.context().cwd_path()?;
    path.push(0);
    if path.len() > size {
        return Err(Errno::ERANGE);
    }
    buffer.write_slice(&path)?;
    Ok(path.len())
}

pub(super) fn umask(task: &mut Task, mask: u32) -> Result<u32> {
    Ok(task.context().set_umask(mask))
}
