//! The calls of inotify.

use fs::notify::Inotify;
use linux_abi::fs::{AtFlags, Events, Fd, OpenFlags};
use linux_abi::{Errno, Result};
use mm::UserStr;
use task::Task;

use super::descriptors::CREATION;
use super::{locate, only};
use crate::args::flags_arg;

flags_arg!(Events => "IN_");

pub(super) fn inotify_init(task: &mut Task) -> Result<Fd> {
    inotify_init1(task, OpenFlags::empty())
}

pub(super) fn inotify_init1(task: &mut Task, flags: OpenFlags) -> Result<Fd> {
    let file = Inotify::create(task.credentials(), only(flags, CREATION)?)?;
    task.install(file, flags.contains(OpenFlags::CLOEXEC))
}

pub(super) fn inotify_add_watch(
    task: &mut Task,
    fd: Fd,
    path: UserStr,
    mask: Events,
) -> Result<i32> {
    if only(mask, Events::all())?.is_empty() {
        return Err(Errno::EINVAL);
    }
    let file = task.file(fd)?;
    let inotify = file.downcast::<Inotify>().ok_or(Errno::EINVAL)?;
    if mask.contains(Events::MASK_ADD | Events::MASK_CREATE) {
        return Err(Errno::EINVAL);
    }
    let mut flags = AtFlags::empty();
    flags.set(
        AtFlags::SYMLINK_NOFOLLOW,
        mask.contains(Events::DONT_FOLLOW),
    );
    let at = locate(task, Fd::CWD, path, flags)?;
    inotify.watch(task.credentials(), &at, mask)
}

pub(super) fn inotify_rm_watch(task: &mut Task, fd: Fd, wd: i32) -> Result<()> {
    let file = task.file(fd)?;
    file.downcast::<Inotify>().ok_or(Errno::EINVAL)?.unwatch(wd)
}
