//! Calls that read and change a file's attributes.

use fs::{Caller, IdKind, Impersonation, Location, NewTime, Sight};
use linux_abi::fs::{Access, AtFlags, Fd, Stat, Statfs, Statx, device_parts};
use linux_abi::general::{
    STATX__RESERVED, STATX_ATTR_MOUNT_ROOT, STATX_BASIC_STATS, STATX_BTIME, STATX_MNT_ID,
    UTIME_NOW, UTIME_OMIT,
};
use linux_abi::time::{NANOS_PER_SEC, Timespec, Timeval};
use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};
use task::Task;

use super::only;
use super::path::{LOCATING, following, itself, locate, locate_as, opened, with_path};

const SYNC_TYPE: AtFlags = AtFlags::STATX_FORCE_SYNC.union(AtFlags::STATX_DONT_SYNC);

/// What the arguments of an `*at` call name. These calls take a null path for an empty one.
#[inline]
fn sight(task: &Task, directory: Fd, path: UserStr, flags: AtFlags) -> Result<Sight> {
    let flags = only(flags, LOCATING | AtFlags::NO_AUTOMOUNT | SYNC_TYPE)?;
    let may_be_empty = flags.contains(AtFlags::EMPTY_PATH);
    if path.is_null() && may_be_empty {
        return Sight::of(&itself(task, directory)?);
    }
    with_path(task, directory, path, |path| match path.text {
        [] if may_be_empty => Sight::of(&itself(task, directory)?),
        _ => Sight::at(task, path, following(flags)),
    })
}

/// A file's status, by the ids that the task knows.
#[inline]
fn shown(task: &Task, mut stat: Stat) -> Stat {
    let users = &task.credentials().users;
    (stat.uid, stat.gid) = (
        users.show(IdKind::User, stat.uid),
        users.show(IdKind::Group, stat.gid),
    );
    stat
}

pub(super) fn stat(task: &mut Task, path: UserStr, out: UserPtr<Stat>) -> Result<()> {
    newfstatat(task, Fd::CWD, path, out, AtFlags::empty())
}

pub(super) fn lstat(task: &mut Task, path: UserStr, out: UserPtr<Stat>) -> Result<()> {
    newfstatat(task, Fd::CWD, path, out, AtFlags::SYMLINK_NOFOLLOW)
}

pub(super) fn fstat(task: &mut Task, fd: Fd, out: UserPtr<Stat>) -> Result<()> {
    let file = task.any_file(fd)?;
    file.location().revalidate()?;
    out.write(&shown(task, file.location().stat()?))
}

pub(super) fn newfstatat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    out: UserPtr<Stat>,
    flags: AtFlags,
) -> Result<()> {
    out.write(&shown(task, sight(task, directory, path, flags)?.stat))
}

pub(super) fn statx(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    flags: AtFlags,
    mask: u32,
    out: UserPtr<Statx>,
) -> Result<()> {
    if mask & STATX__RESERVED != 0 || flags.contains(SYNC_TYPE) {
        return Err(Errno::EINVAL);
    }
    let sight = sight(task, directory, path, flags)?;
    let (stat, birth) = (shown(task, sight.stat), sight.birth);
    let ((dev_major, dev_minor), (rdev_major, rdev_minor)) =
        (device_parts(stat.dev), device_parts(stat.rdev));
    let mount_root = u64::from(STATX_ATTR_MOUNT_ROOT);
    out.write(&Statx {
        mask: STATX_BASIC_STATS | STATX_MNT_ID | birth.map_or(0, |_| STATX_BTIME),
        blksize: stat.blksize as u32,
        attributes: if sight.is_mount_root { mount_root } else { 0 },
        attributes_mask: mount_root,
        nlink: stat.nlink as u32,
        uid: stat.uid,
        gid: stat.gid,
        mode: stat.mode as u16,
        ino: stat.ino,
        size: stat.size,
        blocks: stat.blocks,
        atime: stat.atime,
        btime: birth.unwrap_or_default(),
        ctime: stat.ctime,
        mtime: stat.mtime,
        rdev_major,
        rdev_minor,
        dev_major,
        dev_minor,
        mnt_id: sight.mount_id.into(),
        ..Statx::default()
    })
}

pub(super) fn statfs(task: &mut Task, path: UserStr, out: UserPtr<Statfs>) -> Result<()> {
    out.write(&locate(task, Fd::CWD, path, AtFlags::empty())?.statfs()?)
}

pub(super) fn fstatfs(task: &mut Task, fd: Fd, out: UserPtr<Statfs>) -> Result<()> {
    out.write(&task.any_file(fd)?.location().statfs()?)
}

/// `struct ustat` has the free blocks and inodes, and two empty names.
pub(super) fn ustat(task: &mut Task, device: u32, out: UserPtr<[u64; 4]>) -> Result<()> {
    let mount = fs::mounts(&task.context().root())
        .find(|it| it.top.inode().volume().device() == u64::from(device));
    let usage = mount.ok_or(Errno::EINVAL)?.top.statfs()?;
    out.write(&[usage.bfree.min(i32::MAX as u64), usage.ffree, 0, 0])
}

pub(super) fn access(task: &mut Task, path: UserStr, mode: Access) -> Result<()> {
    faccessat(task, Fd::CWD, path, mode)
}

pub(super) fn faccessat(task: &mut Task, directory: Fd, path: UserStr, mode: Access) -> Result<()> {
    faccessat2(task, directory, path, mode, AtFlags::empty())
}

pub(super) fn faccessat2(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    mode: Access,
    flags: AtFlags,
) -> Result<()> {
    let (mode, flags) = (
        only(mode, Access::all())?,
        only(flags, LOCATING | AtFlags::EACCESS)?,
    );
    let real = Impersonation {
        caller: task,
        credentials: task.credentials().as_real(),
    };
    let caller: &dyn Caller = if flags.contains(AtFlags::EACCESS) {
        task
    } else {
        &real
    };
    locate_as(task, caller, directory, path, flags)?.check(caller.credentials(), mode)
}

pub(super) fn chmod(task: &mut Task, path: UserStr, mode: u32) -> Result<()> {
    fchmodat(task, Fd::CWD, path, mode)
}

pub(super) fn fchmod(task: &mut Task, fd: Fd, mode: u32) -> Result<()> {
    opened(task, fd)?.set_mode(task.credentials(), mode)
}

pub(super) fn fchmodat(task: &mut Task, directory: Fd, path: UserStr, mode: u32) -> Result<()> {
    fchmodat2(task, directory, path, mode, AtFlags::empty())
}

pub(super) fn fchmodat2(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    mode: u32,
    flags: AtFlags,
) -> Result<()> {
    locate(task, directory, path, only(flags, LOCATING)?)?.set_mode(task.credentials(), mode)
}

fn set_owner(task: &Task, location: &Location, uid: u32, gid: u32) -> Result<()> {
    let given = |kind, id| crate::task::given_id(task, kind, id);
    location.set_owner(
        task.credentials(),
        given(IdKind::User, uid)?,
        given(IdKind::Group, gid)?,
    )
}

pub(super) fn chown(task: &mut Task, path: UserStr, uid: u32, gid: u32) -> Result<()> {
    fchownat(task, Fd::CWD, path, uid, gid, AtFlags::empty())
}

pub(super) fn lchown(task: &mut Task, path: UserStr, uid: u32, gid: u32) -> Result<()> {
    fchownat(task, Fd::CWD, path, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
}

pub(super) fn fchown(task: &mut Task, fd: Fd, uid: u32, gid: u32) -> Result<()> {
    set_owner(task, &opened(task, fd)?, uid, gid)
}

pub(super) fn fchownat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    uid: u32,
    gid: u32,
    flags: AtFlags,
) -> Result<()> {
    let location = locate(task, directory, path, only(flags, LOCATING)?)?;
    set_owner(task, &location, uid, gid)
}

pub(super) fn utime(task: &mut Task, path: UserStr, times: UserPtr<[i64; 2]>) -> Result<()> {
    let times = times
        .read_optional()?
        .map(|times| times.map(|sec| Timespec { sec, nsec: 0 }));
    set_times(task, Fd::CWD, path, times, AtFlags::empty())
}

pub(super) fn utimes(task: &mut Task, path: UserStr, times: UserPtr<[Timeval; 2]>) -> Result<()> {
    futimesat(task, Fd::CWD, path, times)
}

pub(super) fn futimesat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    times: UserPtr<[Timeval; 2]>,
) -> Result<()> {
    // No multiple of 1000 is `UTIME_NOW` or `UTIME_OMIT`.
    let widen = |time: Timeval| Timespec {
        sec: time.sec,
        nsec: time.usec.saturating_mul(1000),
    };
    let times = times.read_optional()?.map(|times| times.map(widen));
    set_times(task, directory, path, times, AtFlags::empty())
}

pub(super) fn utimensat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    times: UserPtr<[Timespec; 2]>,
    flags: AtFlags,
) -> Result<()> {
    set_times(task, directory, path, times.read_optional()?, flags)
}

fn set_times(
    task: &Task,
    directory: Fd,
    path: UserStr,
    times: Option<[Timespec; 2]>,
    flags: AtFlags,
) -> Result<()> {
    let decode = |time: Timespec| match u32::try_from(time.nsec) {
        Ok(UTIME_NOW) => Ok(NewTime::Now),
        Ok(UTIME_OMIT) => Ok(NewTime::Keep),
        Ok(nanos) if u64::from(nanos) < NANOS_PER_SEC => Ok(NewTime::At(time)),
        _ => Err(Errno::EINVAL),
    };
    let [accessed, modified] = times.map_or([Ok(NewTime::Now); 2], |times| times.map(decode));
    if [accessed, modified] == [Ok(NewTime::Keep); 2] {
        return Ok(());
    }
    let location = if path.is_null() && directory != Fd::CWD {
        only(flags, AtFlags::empty())?;
        opened(task, directory)?
    } else {
        locate(task, directory, path, only(flags, LOCATING)?)?
    };
    location.set_times(task.credentials(), [accessed?, modified?])
}
