//! Making and ending tasks, and their ids.

use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::general::{CLONE_ARGS_SIZE_VER0, CSIGNAL};
use linux_abi::task::{CloneArgs, CloneFlags, Pid, Signal};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::{CloneRequest, Task, pidfd};

use super::{read_extensible, thread_or_self};
use crate::args::Address;

pub fn fork(task: &mut Task) -> Result<Pid> {
    fork_with(task, CloneFlags::empty())
}

pub fn vfork(task: &mut Task) -> Result<Pid> {
    fork_with(task, CloneFlags::VM | CloneFlags::VFORK)
}

fn fork_with(task: &mut Task, flags: CloneFlags) -> Result<Pid> {
    let flags = flags.bits() as u32 | Signal::SIGCHLD.number();
    clone(
        task,
        flags,
        Address(0),
        UserPtr::new(0),
        UserPtr::new(0),
        Address(0),
    )
}

pub fn clone(
    task: &mut Task,
    flags: u32,
    stack: Address,
    parent_tid: UserPtr<u32>,
    child_tid: UserPtr<u32>,
    tls: Address,
) -> Result<Pid> {
    let exit_signal = Signal::new(flags & CSIGNAL);
    let flags = CloneFlags::from_bits_retain((flags & !CSIGNAL).into());
    if flags.contains(CloneFlags::PIDFD | CloneFlags::PARENT_SETTID) {
        return Err(Errno::EINVAL);
    }
    let request = CloneRequest {
        flags,
        exit_signal,
        stack: stack.0,
        tls: tls.0,
        parent_tid,
        child_tid,
        pidfd: parent_tid,
    };
    task.clone_task(&request, crate::run)
}

pub fn clone3(task: &mut Task, args: UserPtr<CloneArgs>, size: usize) -> Result<Pid> {
    if size < CLONE_ARGS_SIZE_VER0 as usize {
        return Err(Errno::EINVAL);
    }
    let args = read_extensible(args, size)?;
    let flags = CloneFlags::from_bits(args.flags).ok_or(Errno::EINVAL)?;
    let invalid = flags.intersects(CloneFlags::DETACHED | CloneFlags::INTO_CGROUP)
        || args.exit_signal > Signal::COUNT as u64
        || args.exit_signal != 0 && flags.intersects(CloneFlags::THREAD | CloneFlags::PARENT)
        || (args.stack == 0) != (args.stack_size == 0)
        || (args.set_tid == 0) != (args.set_tid_size == 0)
        || flags.contains(CloneFlags::PIDFD | CloneFlags::PARENT_SETTID)
            && args.pidfd == args.parent_tid;
    if invalid {
        return Err(Errno::EINVAL);
    }
    if args.set_tid_size != 0 {
        return Err(Errno::EPERM);
    }
    let request = CloneRequest {
        flags,
        exit_signal: Signal::new(args.exit_signal as u32),
        stack: args
            .stack
            .checked_add(args.stack_size)
            .ok_or(Errno::EINVAL)?,
        tls: args.tls,
        parent_tid: UserPtr::new(args.parent_tid),
        child_tid: UserPtr::new(args.child_tid),
        pidfd: UserPtr::new(args.pidfd),
    };
    task.clone_task(&request, crate::run)
}

pub fn exit(task: &mut Task, code: u8) -> Result<()> {
    task.exit(code);
    Ok(())
}

pub fn exit_group(task: &mut Task, code: u8) -> Result<()> {
    task.exit_group(code);
    Ok(())
}

pub fn set_tid_address(task: &mut Task, word: UserPtr<u32>) -> Result<Pid> {
    task.clear_child_tid = word;
    gettid(task)
}

pub fn getpid(task: &mut Task) -> Result<Pid> {
    Ok(task.show_pid(task.pid()))
}

pub fn gettid(task: &mut Task) -> Result<Pid> {
    Ok(task.show_pid(task.tid()))
}

pub fn getppid(task: &mut Task) -> Result<Pid> {
    Ok(task.show_pid(task.process().parent_pid()))
}

pub fn getpgrp(task: &mut Task) -> Result<Pid> {
    getpgid(task, 0)
}

pub fn getpgid(task: &mut Task, pid: i32) -> Result<Pid> {
    Ok(task.show_pid(thread_or_self(task, pid)?.process().group()))
}

pub fn setpgid(task: &mut Task, pid: i32, group: i32) -> Result<()> {
    let pid = if pid == 0 { getpid(task)? as i32 } else { pid };
    let group = Pid::try_from(if group == 0 { pid } else { group }).or(Err(Errno::EINVAL))?;
    task.set_group(task.find_pid(pid as Pid), task.find_pid(group))
}

pub fn getsid(task: &mut Task, pid: i32) -> Result<Pid> {
    Ok(task.show_pid(thread_or_self(task, pid)?.process().session()))
}

pub fn setsid(task: &mut Task) -> Result<Pid> {
    task.start_session().and(getpid(task))
}

pub fn pidfd_open(task: &mut Task, pid: i32, flags: OpenFlags) -> Result<Fd> {
    if pid <= 0 || !OpenFlags::NONBLOCK.contains(flags) {
        return Err(Errno::EINVAL);
    }
    let process = thread_or_self(task, pid)?.process().clone();
    if process.pid() != task.find_pid(pid as Pid) {
        return Err(Errno::EINVAL);
    }
    task.install(pidfd::open(process, flags), true)
}
