//! Calls that make and close descriptors.

use alloc::sync::Arc;

use fs::{Caller, Confined, EventFd, File, Path};
use linux_abi::fs::{Fd, NAME_MAX, OpenFlags, ResolveFlags, Seals};
use linux_abi::general::{
    EFD_SEMAPHORE, MFD_ALLOW_SEALING, MFD_CLOEXEC, MFD_EXEC, MFD_NOEXEC_SEAL,
};
use linux_abi::task::Resource;
use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};
use task::Task;
use zerocopy::IntoBytes;

use super::only;
use super::path::{itself, with_path};

/// The largest `struct open_how` that Linux takes.
const MAX_HOW: usize = 4096;
/// The flags that `openat2` allows with `O_PATH`.
const PATH_FLAGS: OpenFlags = OpenFlags::PATH
    .union(OpenFlags::DIRECTORY)
    .union(OpenFlags::NOFOLLOW)
    .union(OpenFlags::CLOEXEC);
const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

/// The flags that most calls that make a descriptor take.
pub(super) const CREATION: OpenFlags = OpenFlags::CLOEXEC.union(OpenFlags::NONBLOCK);

pub(super) fn open(task: &mut Task, path: UserStr, flags: OpenFlags, mode: u32) -> Result<Fd> {
    openat(task, Fd::CWD, path, flags, mode)
}

pub(super) fn creat(task: &mut Task, path: UserStr, mode: u32) -> Result<Fd> {
    open(
        task,
        path,
        OpenFlags::CREAT | OpenFlags::WRONLY | OpenFlags::TRUNC,
        mode,
    )
}

pub(super) fn openat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    flags: OpenFlags,
    mode: u32,
) -> Result<Fd> {
    open_with(task, directory, path, flags, |path| {
        fs::open(task, path, flags, mode)
    })
}

#[inline]
fn open_with(
    task: &Task,
    directory: Fd,
    path: UserStr,
    flags: OpenFlags,
    open: impl FnOnce(Path) -> Result<Arc<File>>,
) -> Result<Fd> {
    // A task that has no descriptor left mustn't make or empty the file.
    if flags.intersects(OpenFlags::CREAT | OpenFlags::TRUNC) {
        task.files().check_room(task.limit(Resource::OpenFiles))?;
    }
    let file = with_path(task, directory, path, open)?;
    task.install(file, flags.contains(OpenFlags::CLOEXEC))
}

/// Reads a `struct open_how`, which may have grown: the flags, the mode and the limits.
fn read_how(how: UserPtr<u8>, size: usize) -> Result<(OpenFlags, u32, ResolveFlags)> {
    let mut words = [0u64; 3];
    if size < size_of_val(&words) {
        return Err(Errno::EINVAL);
    }
    if size > MAX_HOW {
        return Err(Errno::E2BIG);
    }
    let mut rest = alloc::vec![0; size - size_of_val(&words)];
    how.add(size_of_val(&words)).read_slice(&mut rest)?;
    if rest.iter().any(|&byte| byte != 0) {
        return Err(Errno::E2BIG);
    }
    how.read_slice(words.as_mut_bytes())?;
    let [flags, mode, limits] = words.map(|word| u32::try_from(word).ok());
    let flags = flags.and_then(OpenFlags::from_bits);
    let limits = limits.and_then(ResolveFlags::from_bits);
    let ((flags, mode), limits) = flags.zip(mode).zip(limits).ok_or(Errno::EINVAL)?;
    let makes = flags.intersects(OpenFlags::CREAT | OpenFlags::TMPFILE);
    if mode > if makes { 0o7777 } else { 0 }
        || flags.contains(OpenFlags::PATH) && !PATH_FLAGS.contains(flags)
        || limits.contains(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT)
    {
        return Err(Errno::EINVAL);
    }
    if limits.contains(ResolveFlags::CACHED) && (makes || flags.contains(OpenFlags::TRUNC)) {
        return Err(Errno::EAGAIN);
    }
    Ok((flags, mode, limits))
}

pub(super) fn openat2(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    how: UserPtr<u8>,
    size: usize,
) -> Result<Fd> {
    let (flags, mode, limits) = read_how(how, size)?;
    open_with(task, directory, path, flags, |path| {
        let start = match path.text {
            [] => return Err(Errno::ENOENT),
            [b'/', ..] if !limits.contains(ResolveFlags::IN_ROOT) => task.context().root(),
            _ => itself(task, directory)?,
        };
        let confined = Confined {
            caller: task,
            flags: limits,
            start,
        };
        let from = Some(&confined.start);
        fs::open(&confined, Path { from, ..path }, flags, mode)
    })
}

pub(super) fn close(task: &mut Task, fd: Fd) -> Result<()> {
    net::SocketFile::release(task.files().close(fd)?);
    fs::share::settle();
    Ok(())
}

pub(super) fn close_range(task: &mut Task, first: u32, last: u32, flags: u32) -> Result<()> {
    if first > last || flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) != 0 {
        return Err(Errno::EINVAL);
    }
    if flags & CLOSE_RANGE_UNSHARE != 0 {
        task.unshare_files()?;
    }
    let range = first as usize..=last as usize;
    match flags & CLOSE_RANGE_CLOEXEC {
        0 => task.files().close_range(range),
        _ => task.files().set_range_close_on_exec(range),
    }
    fs::share::settle();
    Ok(())
}

pub(super) fn dup(task: &mut Task, fd: Fd) -> Result<Fd> {
    task.install(task.any_file(fd)?, false)
}

pub(super) fn dup2(task: &mut Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new {
        return task.any_file(old).and(Ok(new));
    }
    dup3(task, old, new, OpenFlags::empty())
}

pub(super) fn dup3(task: &mut Task, old: Fd, new: Fd, flags: OpenFlags) -> Result<Fd> {
    if old == new {
        return Err(Errno::EINVAL);
    }
    let close_on_exec = !only(flags, OpenFlags::CLOEXEC)?.is_empty();
    task.files()
        .duplicate(old, new, close_on_exec, task.limit(Resource::OpenFiles))?;
    fs::share::settle();
    Ok(new)
}

pub(super) fn pipe(task: &mut Task, out: UserPtr<[Fd; 2]>) -> Result<()> {
    pipe2(task, out, OpenFlags::empty())
}

pub(super) fn pipe2(task: &mut Task, out: UserPtr<[Fd; 2]>, flags: OpenFlags) -> Result<()> {
    let ends = fs::pipe(
        task.credentials(),
        only(flags, CREATION | OpenFlags::DIRECT)?,
    );
    install_pair(task, ends, flags.contains(OpenFlags::CLOEXEC), out)
}

/// Gives two files descriptors and reports them, or else gives neither one.
pub(crate) fn install_pair(
    task: &Task,
    files: [Arc<File>; 2],
    close_on_exec: bool,
    out: UserPtr<[Fd; 2]>,
) -> Result<()> {
    let fds = files.map(|file| task.install(file, close_on_exec));
    let report = || out.write(&[fds[0]?, fds[1]?]);
    report().inspect_err(|_| {
        for fd in fds.into_iter().flatten() {
            // Another thread may have closed it already.
            let _ = task.files().close(fd);
        }
    })
}

pub(super) fn eventfd(task: &mut Task, count: u32) -> Result<Fd> {
    eventfd2(task, count, 0)
}

pub(super) fn eventfd2(task: &mut Task, count: u32, flags: u32) -> Result<Fd> {
    let open = only(
        OpenFlags::from_bits_retain(flags & !EFD_SEMAPHORE),
        CREATION,
    )?;
    let file = EventFd::create(count.into(), flags & EFD_SEMAPHORE != 0, open);
    task.install(file, open.contains(OpenFlags::CLOEXEC))
}

pub(super) fn memfd_create(task: &mut Task, name: UserStr, flags: u32) -> Result<Fd> {
    let (mode, seals) = match flags & !(MFD_CLOEXEC | MFD_ALLOW_SEALING) {
        MFD_NOEXEC_SEAL => (0o666, Seals::EXEC),
        0 | MFD_EXEC if flags & MFD_ALLOW_SEALING != 0 => (0o777, Seals::empty()),
        0 | MFD_EXEC => (0o777, Seals::SEAL),
        _ => return Err(Errno::EINVAL),
    };
    let mut text = [0; NAME_MAX + 1 - "memfd:".len()];
    let len = name.read_into(&mut text)?;
    if len == text.len() {
        return Err(Errno::EINVAL);
    }
    let file = fs::memfd(task.credentials(), &text[..len], mode, seals);
    task.install(file, flags & MFD_CLOEXEC != 0)
}
