//! `fcntl`, `flock` and `ioctl`.

use alloc::sync::Arc;

use fs::{Caller, File, FileLock, LockClass, Owner, PipeEnd, Seek};
use linux_abi::fs::{Fd, Flock, MAX_FILE_SIZE, OpenFlags, Seals};
use linux_abi::general as raw;
use linux_abi::ioctl::{FIOASYNC, FIOGETOWN, FIOSETOWN, SIOCGPGRP, SIOCSPGRP};
use linux_abi::ioctl::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};
use linux_abi::task::Resource;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;

use super::owner;

/// Where a lock ends that reaches to any end of the file.
const NO_END: u64 = MAX_FILE_SIZE + 1;

pub(super) fn fcntl(task: &mut Task, fd: Fd, command: u32, argument: usize) -> Result<usize> {
    let (files, number) = (task.files(), argument as u32);
    let file = task.any_file(fd)?;
    let pipe = || file.downcast::<PipeEnd>().ok_or(Errno::EBADF);
    let contents = || file.contents().ok_or(Errno::EINVAL);
    let nothing = |()| 0;
    match command {
        raw::F_DUPFD | raw::F_DUPFD_CLOEXEC => {
            let limit = task.limit(Resource::OpenFiles);
            if u64::from(number) >= limit {
                return Err(Errno::EINVAL);
            }
            let close_on_exec = command == raw::F_DUPFD_CLOEXEC;
            Ok(files
                .insert_from(number as usize, file, close_on_exec, limit)?
                .0 as usize)
        }
        raw::F_GETFD => files.is_close_on_exec(fd).map(usize::from),
        raw::F_SETFD => files
            .set_close_on_exec(fd, number & raw::FD_CLOEXEC != 0)
            .map(nothing),
        raw::F_GETFL => Ok(file.flags().bits() as usize),
        _ if file.flags().contains(OpenFlags::PATH) => Err(Errno::EBADF),
        raw::F_SETFL => {
            let flags = OpenFlags::from_bits_retain(number);
            file.set_flags(task.credentials(), flags)?;
            owner::switch(task, fd, &file, flags.contains(OpenFlags::ASYNC)).map(nothing)
        }
        raw::F_GETPIPE_SZ => Ok(pipe()?.capacity()),
        raw::F_SETPIPE_SZ => pipe()?.set_capacity(task.credentials(), number),
        raw::F_GET_SEALS => Ok(contents()?.seals()?.bits() as usize),
        raw::F_ADD_SEALS if !file.flags().writes() => Err(Errno::EPERM),
        raw::F_ADD_SEALS => {
            let mut seals = Seals::from_bits_retain(number);
            // A file that must stay executable mustn't change either.
            if seals.contains(Seals::EXEC) && file.inode().mode() & linux_abi::fs::ANY_EXECUTE != 0
            {
                seals |= Seals::all() - Seals::SEAL;
            }
            contents()?.add_seals(seals).map(nothing)
        }
        raw::F_GETLK | raw::F_OFD_GETLK => {
            get_lock(task, &file, command, UserPtr::new(argument)).map(nothing)
        }
        raw::F_SETLK | raw::F_SETLKW | raw::F_OFD_SETLK | raw::F_OFD_SETLKW => {
            set_lock(task, fd, &file, command, UserPtr::new(argument).read()?).map(nothing)
        }
        raw::F_SETLEASE => owner::set_lease(task, fd, &file, number).map(nothing),
        _ => owner::fcntl(task, &file, command, argument),
    }
}

/// The lock that a `struct flock` asks for.
fn request(task: &Task, file: &File, command: u32, flock: &Flock) -> Result<FileLock> {
    let origin = match flock.whence as u32 {
        raw::SEEK_SET => 0,
        raw::SEEK_CUR => file.position(),
        raw::SEEK_END => file.inode().size(),
        _ => return Err(Errno::EINVAL),
    };
    let at = (origin as i64)
        .checked_add(flock.start)
        .ok_or(Errno::EOVERFLOW)?;
    let start = Seek::Current(flock.len.min(0)).count(super::unsigned(at)?, None)?;
    let end = if flock.len == 0 {
        NO_END
    } else {
        start + flock.len.unsigned_abs()
    };
    if end > NO_END {
        return Err(Errno::EOVERFLOW);
    }
    if !matches!(
        flock.kind as u32,
        raw::F_RDLCK | raw::F_WRLCK | raw::F_UNLCK
    ) {
        return Err(Errno::EINVAL);
    }
    let (owner, pid) = match command {
        raw::F_GETLK | raw::F_SETLK | raw::F_SETLKW => {
            (Owner::table(task.files()), Caller::pid(task) as i32)
        }
        _ if flock.pid == 0 => (Owner::file(file), -1),
        _ => return Err(Errno::EINVAL),
    };
    let exclusive = flock.kind as u32 == raw::F_WRLCK;
    Ok(FileLock {
        class: LockClass::Record,
        owner,
        pid,
        exclusive,
        start,
        end,
    })
}

fn get_lock(task: &Task, file: &File, command: u32, pointer: UserPtr<Flock>) -> Result<()> {
    let flock = pointer.read()?;
    if flock.kind as u32 == raw::F_UNLCK {
        return Err(Errno::EINVAL);
    }
    pointer.write(&match file
        .inode()
        .find_lock(&request(task, file, command, &flock)?)?
    {
        None => Flock {
            kind: raw::F_UNLCK as i16,
            ..flock
        },
        Some(lock) => Flock {
            kind: if lock.exclusive {
                raw::F_WRLCK
            } else {
                raw::F_RDLCK
            } as i16,
            whence: raw::SEEK_SET as i16,
            start: lock.start as i64,
            len: if lock.end == NO_END {
                0
            } else {
                (lock.end - lock.start) as i64
            },
            pid: u32::try_from(lock.pid).map_or(lock.pid, |pid| task.show_pid(pid) as i32),
            ..flock
        },
    })
}

fn set_lock(task: &Task, fd: Fd, file: &Arc<File>, command: u32, flock: Flock) -> Result<()> {
    let (request, inode) = (request(task, file, command, &flock)?, file.inode());
    if flock.kind as u32 == raw::F_UNLCK {
        return inode.unlock(request).inspect(|()| fs::share::settle());
    }
    let allowed = if request.exclusive {
        OpenFlags::writes
    } else {
        OpenFlags::reads
    };
    if !allowed(file.flags()) {
        return Err(Errno::EBADF);
    }
    inode.lock(
        request,
        matches!(command, raw::F_SETLKW | raw::F_OFD_SETLKW),
    )?;
    // If another thread has closed the descriptor meanwhile, nothing would release the lock.
    let is_open = || task.file(fd).is_ok_and(|now| Arc::ptr_eq(&now, file));
    if matches!(request.owner, Owner::Table(_)) && !is_open() {
        return inode
            .unlock(FileLock {
                start: 0,
                end: NO_END,
                ..request
            })
            .and(Err(Errno::EBADF));
    }
    Ok(())
}

pub(super) fn flock(task: &mut Task, fd: Fd, operation: u32) -> Result<()> {
    let kind = operation & !raw::LOCK_NB;
    if !matches!(kind, raw::LOCK_SH | raw::LOCK_EX | raw::LOCK_UN) {
        return Err(Errno::EINVAL);
    }
    let file = task.file(fd)?;
    let request = FileLock {
        class: LockClass::Whole,
        owner: Owner::file(&file),
        pid: Caller::pid(task) as i32,
        exclusive: kind == raw::LOCK_EX,
        start: 0,
        end: NO_END,
    };
    match kind {
        raw::LOCK_UN => file
            .inode()
            .unlock(request)
            .inspect(|()| fs::share::settle()),
        _ => file.inode().lock(request, operation & raw::LOCK_NB == 0),
    }
}

pub(super) fn ioctl(task: &mut Task, fd: Fd, command: u32, argument: usize) -> Result<usize> {
    let (file, number) = (task.file(fd)?, UserPtr::<i32>::new(argument));
    match command {
        FIOCLEX | FIONCLEX => task.files().set_close_on_exec(fd, command == FIOCLEX)?,
        FIONREAD => number.write(&(file.ops().available(&file)? as i32))?,
        FIONBIO => {
            let mut flags = file.flags();
            flags.set(OpenFlags::NONBLOCK, number.read()? != 0);
            file.set_flags(task.credentials(), flags)?;
        }
        FIOASYNC | FIOSETOWN | FIOGETOWN | SIOCSPGRP | SIOCGPGRP => {
            owner::ioctl(task, fd, &file, command, number)?;
        }
        _ if let Some(handle) = file.downcast() => {
            return crate::task::namespaces::ioctl(task, handle, command, argument);
        }
        _ => return file.ops().ioctl(task, command, argument),
    }
    Ok(0)
}
