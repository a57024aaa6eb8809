//! Calls that make, move, remove and list names.

use fs::{Listed, NewFile};
use linux_abi::fs::{AtFlags, Fd, FileType, NAME_MAX, RenameFlags};
use linux_abi::general::S_IFMT;
use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};
use task::Task;

use super::only;
use super::path::{locate, with_path};

/// The bytes of a `linux_dirent64` before its name.
const DIRENT_HEADER: usize = 19;

fn create(task: &Task, directory: Fd, path: UserStr, new: NewFile, mode: u32) -> Result<()> {
    with_path(task, directory, path, |path| {
        fs::create(task, path, new, mode)
    })
    .map(drop)
}

pub(super) fn mkdir(task: &mut Task, path: UserStr, mode: u32) -> Result<()> {
    mkdirat(task, Fd::CWD, path, mode)
}

pub(super) fn mkdirat(task: &mut Task, directory: Fd, path: UserStr, mode: u32) -> Result<()> {
    create(task, directory, path, NewFile::Directory, mode)
}

pub(super) fn mknod(task: &mut Task, path: UserStr, mode: u32, device: u32) -> Result<()> {
    mknodat(task, Fd::CWD, path, mode, device)
}

pub(super) fn mknodat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    mode: u32,
    device: u32,
) -> Result<()> {
    let new = match FileType::from_mode(mode) {
        None if mode & S_IFMT == 0 => NewFile::Regular,
        Some(FileType::Regular) => NewFile::Regular,
        Some(FileType::Fifo) => NewFile::Fifo,
        Some(FileType::Socket) => NewFile::Socket,
        Some(FileType::CharDevice) => NewFile::CharDevice(device.into()),
        Some(FileType::BlockDevice) => NewFile::BlockDevice(device.into()),
        Some(FileType::Directory) => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    };
    create(task, directory, path, new, mode)
}

pub(super) fn symlink(task: &mut Task, target: UserStr, path: UserStr) -> Result<()> {
    symlinkat(task, target, Fd::CWD, path)
}

pub(super) fn symlinkat(
    task: &mut Task,
    target: UserStr,
    directory: Fd,
    path: UserStr,
) -> Result<()> {
    target.with_path(|target| match target {
        [] => Err(Errno::ENOENT),
        _ => create(task, directory, path, NewFile::Symlink(target), 0),
    })
}

pub(super) fn readlink(
    task: &mut Task,
    path: UserStr,
    buffer: UserPtr<u8>,
    size: i32,
) -> Result<usize> {
    readlinkat(task, Fd::CWD, path, buffer, size)
}

pub(super) fn readlinkat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    buffer: UserPtr<u8>,
    size: i32,
) -> Result<usize> {
    if size <= 0 {
        return Err(Errno::EINVAL);
    }
    let link = locate(
        task,
        directory,
        path,
        AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH,
    )?;
    if link.inode().kind() != FileType::Symlink {
        let is_empty = path.read_into(&mut [0])? == 0;
        return Err(if is_empty {
            Errno::ENOENT
        } else {
            Errno::EINVAL
        });
    }
    let mut target = link.read_link(task)?;
    target.truncate(size as usize);
    buffer.write_slice(&target)?;
    Ok(target.len())
}

pub(super) fn link(task: &mut Task, old: UserStr, new: UserStr) -> Result<()> {
    linkat(task, Fd::CWD, old, Fd::CWD, new, AtFlags::empty())
}

pub(super) fn linkat(
    task: &mut Task,
    old_directory: Fd,
    old: UserStr,
    new_directory: Fd,
    new: UserStr,
    flags: AtFlags,
) -> Result<()> {
    let mut flags = only(flags, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
    flags.set(
        AtFlags::SYMLINK_NOFOLLOW,
        !flags.contains(AtFlags::SYMLINK_FOLLOW),
    );
    let old = locate(task, old_directory, old, flags)?;
    with_path(task, new_directory, new, |new| fs::link(task, &old, new))
}

pub(super) fn unlink(task: &mut Task, path: UserStr) -> Result<()> {
    unlinkat(task, Fd::CWD, path, AtFlags::empty())
}

pub(super) fn rmdir(task: &mut Task, path: UserStr) -> Result<()> {
    unlinkat(task, Fd::CWD, path, AtFlags::REMOVEDIR)
}

pub(super) fn unlinkat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    flags: AtFlags,
) -> Result<()> {
    let remove = if only(flags, AtFlags::REMOVEDIR)?.is_empty() {
        fs::unlink
    } else {
        fs::remove_directory
    };
    with_path(task, directory, path, |path| remove(task, path))
}

pub(super) fn rename(task: &mut Task, old: UserStr, new: UserStr) -> Result<()> {
    renameat(task, Fd::CWD, old, Fd::CWD, new)
}

pub(super) fn renameat(
    task: &mut Task,
    old_directory: Fd,
    old: UserStr,
    new_directory: Fd,
    new: UserStr,
) -> Result<()> {
    renameat2(
        task,
        old_directory,
        old,
        new_directory,
        new,
        RenameFlags::empty(),
    )
}

pub(super) fn renameat2(
    task: &mut Task,
    old_directory: Fd,
    old: UserStr,
    new_directory: Fd,
    new: UserStr,
    flags: RenameFlags,
) -> Result<()> {
    with_path(task, old_directory, old, |old| {
        with_path(task, new_directory, new, |new| {
            fs::rename(task, old, new, flags)
        })
    })
}

pub(super) fn getdents64(task: &mut Task, fd: Fd, buffer: UserPtr<u8>, size: u32) -> Result<usize> {
    list(task, fd, buffer, size, |entry, record| {
        record[DIRENT_HEADER - 1] = entry.kind as u8;
        record[DIRENT_HEADER..][..entry.name.len()].copy_from_slice(entry.name);
    })
}

/// The older record is as long, but has its type last.
pub(super) fn getdents(task: &mut Task, fd: Fd, buffer: UserPtr<u8>, size: u32) -> Result<usize> {
    list(task, fd, buffer, size, |entry, record| {
        record[DIRENT_HEADER - 1..][..entry.name.len()].copy_from_slice(entry.name);
        record[record.len() - 1] = entry.kind as u8;
    })
}

/// Fills a buffer with records. `finish` adds the name and the type to each.
fn list(
    task: &Task,
    fd: Fd,
    buffer: UserPtr<u8>,
    size: u32,
    finish: fn(&Listed, &mut [u8]),
) -> Result<usize> {
    let mut bytes = [0; (DIRENT_HEADER + NAME_MAX + 1).next_multiple_of(8)];
    let (mut filled, mut outcome) = (0, Ok(()));
    task.file(fd)?.list(task, |entry| {
        let len = (DIRENT_HEADER + entry.name.len() + 1).next_multiple_of(8);
        let record = &mut bytes[..len];
        record[16..].fill(0);
        record[..8].copy_from_slice(&entry.number.to_ne_bytes());
        record[8..16].copy_from_slice(&entry.next.to_ne_bytes());
        record[16..18].copy_from_slice(&(len as u16).to_ne_bytes());
        finish(entry, record);
        outcome = match filled + len <= size as usize {
            true => buffer.add(filled).write_slice(record),
            false => Err(Errno::EINVAL),
        };
        outcome.inspect(|()| filled += len).is_ok()
    })?;
    if filled == 0 {
        outcome.map(|()| 0)
    } else {
        Ok(filled)
    }
}
