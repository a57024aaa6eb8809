//! Sending, masking and awaiting signals.

use fs::File;
use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::general::{SI_TKILL, SI_USER, SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK};
use linux_abi::task::{Pid, SigAction, SigInfo, SigSet, SigStack, Signal, UserSigInfo};
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::signal::{Recipient, SignalFile, read_set};
use task::{Task, pidfd};
use zerocopy::IntoBytes;

fn check_size(size: usize) -> Result<()> {
    (size == size_of::<SigSet>())
        .then_some(())
        .ok_or(Errno::EINVAL)
}

pub fn rt_sigaction(
    task: &mut Task,
    number: u32,
    new: UserPtr<SigAction>,
    old: UserPtr<SigAction>,
    size: usize,
) -> Result<()> {
    check_size(size)?;
    let new = new.read_optional()?;
    old.write_optional(&task.swap_action(Signal::new(number).ok_or(Errno::EINVAL)?, new)?)
}

pub fn rt_sigprocmask(
    task: &mut Task,
    how: u32,
    new: UserPtr<SigSet>,
    old: UserPtr<SigSet>,
    size: usize,
) -> Result<()> {
    check_size(size)?;
    let blocked = task.thread().blocked();
    if let Some(set) = new.read_optional()? {
        task.set_blocked(match how {
            SIG_BLOCK => blocked | set,
            SIG_UNBLOCK => blocked & !set,
            SIG_SETMASK => set,
            _ => return Err(Errno::EINVAL),
        });
    }
    old.write_optional(&blocked)
}

pub fn rt_sigpending(task: &mut Task, set: UserPtr<SigSet>, size: usize) -> Result<()> {
    let pending = task.thread().pending() & task.thread().blocked();
    set.cast()
        .write_slice(pending.as_bytes().get(..size).ok_or(Errno::EINVAL)?)
}

pub fn pause(_: &mut Task) -> Result<()> {
    while platform::park(None).is_ok() {}
    Err(Errno::ERESTARTNOHAND)
}

pub fn rt_sigsuspend(task: &mut Task, mask: UserPtr<SigSet>, size: usize) -> Result<()> {
    check_size(size)?;
    if mask.is_null() {
        return Err(Errno::EFAULT);
    }
    task.with_signal_mask(mask, size, pause)
}

pub fn rt_sigtimedwait(
    task: &mut Task,
    set: UserPtr<SigSet>,
    info: UserPtr<UserSigInfo>,
    timeout: UserPtr<Timespec>,
    size: usize,
) -> Result<u32> {
    let wanted = read_set(set, size)?;
    let timeout = timeout
        .read_optional()?
        .map(Timespec::to_nanos)
        .transpose()?;
    let taken = task.await_signal(
        wanted,
        timeout.map(|nanos| platform::clock::monotonic().saturating_add(nanos)),
    )?;
    info.write_optional(&taken.into())?;
    Ok(taken.signo)
}

pub fn rt_sigreturn(task: &mut Task) -> Result<u64> {
    Ok(task.return_from_handler())
}

pub fn restart_syscall(task: &mut Task) -> Result<usize> {
    task.restart()
}

pub fn sigaltstack(task: &mut Task, new: UserPtr<SigStack>, old: UserPtr<SigStack>) -> Result<()> {
    let before = task.signal_stack();
    if let Some(new) = new.read_optional()? {
        task.set_signal_stack(&new)?;
    }
    old.write_optional(&before)
}

/// What a signal says when the kernel names its sender.
fn from_caller(task: &Task, signo: u32, code: i32) -> SigInfo {
    SigInfo {
        signo,
        ..SigInfo::sent(
            Signal::SIGKILL,
            code,
            task.pid(),
            task.credentials().user.real,
        )
    }
}

/// Reads what a sender has to say. Only to itself may it pass that off as the kernel's word.
fn from_user(task: &Task, info: UserPtr<SigInfo>, target: Pid) -> Result<SigInfo> {
    let mut info = info.read()?;
    if let Some((pid, uid)) = info.sender() {
        let uid = task.credentials().users.find(fs::IdKind::User, uid);
        info.set_sender(task.find_pid(pid), uid.unwrap_or(u32::MAX));
    }
    if (info.code >= 0 || info.code == SI_TKILL) && target != task.tid() {
        return Err(Errno::EPERM);
    }
    Ok(info)
}

fn positive(task: &Task, id: i32) -> Result<Pid> {
    (id > 0)
        .then(|| task.find_pid(id as Pid))
        .ok_or(Errno::EINVAL)
}

pub fn kill(task: &mut Task, pid: i32, signo: u32) -> Result<()> {
    let recipient = match pid {
        1.. => Recipient::Process(task.find_pid(pid as Pid)),
        0 => Recipient::Group(task.process().group()),
        -1 => Recipient::Everyone,
        ..-1 => Recipient::Group(task.find_pid(pid.unsigned_abs())),
    };
    task.send_signal(recipient, from_caller(task, signo, SI_USER as i32))
}

pub fn tkill(task: &mut Task, tid: i32, signo: u32) -> Result<()> {
    task.send_signal(
        Recipient::Thread {
            tid: positive(task, tid)?,
            process: None,
        },
        from_caller(task, signo, SI_TKILL),
    )
}

pub fn tgkill(task: &mut Task, pid: i32, tid: i32, signo: u32) -> Result<()> {
    let recipient = Recipient::Thread {
        tid: positive(task, tid)?,
        process: Some(positive(task, pid)?),
    };
    task.send_signal(recipient, from_caller(task, signo, SI_TKILL))
}

pub fn rt_sigqueueinfo(
    task: &mut Task,
    pid: i32,
    signo: u32,
    info: UserPtr<SigInfo>,
) -> Result<()> {
    task.send_signal(
        Recipient::Process(task.find_pid(pid as Pid)),
        SigInfo {
            signo,
            ..from_user(task, info, task.find_pid(pid as Pid))?
        },
    )
}

pub fn rt_tgsigqueueinfo(
    task: &mut Task,
    pid: i32,
    tid: i32,
    signo: u32,
    info: UserPtr<SigInfo>,
) -> Result<()> {
    let (tid, process) = (positive(task, tid)?, Some(positive(task, pid)?));
    task.send_signal(
        Recipient::Thread { tid, process },
        SigInfo {
            signo,
            ..from_user(task, info, tid)?
        },
    )
}

pub fn pidfd_send_signal(
    task: &mut Task,
    fd: Fd,
    signo: u32,
    info: UserPtr<SigInfo>,
    flags: u32,
) -> Result<()> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    let file = task.file(fd)?;
    let pid = match pidfd::process(&file) {
        Err(Errno::EBADF) => file.inode().process()?,
        process => process?.pid(),
    };
    if task.show_pid(pid) == 0 {
        return Err(Errno::EINVAL);
    }
    let info = if info.is_null() {
        from_caller(task, signo, SI_USER as i32)
    } else {
        from_user(task, info, pid)?
    };
    if info.signo != signo {
        return Err(Errno::EINVAL);
    }
    task.send_signal(Recipient::Process(pid), info)
}

pub fn signalfd(task: &mut Task, fd: Fd, mask: UserPtr<SigSet>, size: usize) -> Result<Fd> {
    signalfd4(task, fd, mask, size, OpenFlags::empty())
}

pub fn signalfd4(
    task: &mut Task,
    fd: Fd,
    mask: UserPtr<SigSet>,
    size: usize,
    flags: OpenFlags,
) -> Result<Fd> {
    let mask = read_set(mask, size)?;
    if !(OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).contains(flags) {
        return Err(Errno::EINVAL);
    }
    if fd.0 != -1 {
        task.file(fd)?
            .downcast::<SignalFile>()
            .ok_or(Errno::EINVAL)?
            .set_mask(mask);
        return Ok(fd);
    }
    let ops = SignalFile::default();
    ops.set_mask(mask);
    let file = File::anonymous(
        "[signalfd]",
        ops,
        flags & OpenFlags::NONBLOCK | OpenFlags::RDWR,
    );
    task.install(file, flags.contains(OpenFlags::CLOEXEC))
}
