//! Scheduling. The host schedules carriers, so settings are checked and kept, and that is all.

use alloc::sync::Arc;

use linux_abi::general::{
    PRIO_PGRP, PRIO_PROCESS, PRIO_USER, SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO,
    SCHED_FLAG_RESET_ON_FORK, SCHED_IDLE, SCHED_NORMAL, SCHED_RESET_ON_FORK, SCHED_RR,
};
use linux_abi::task::{Resource, SchedAttr};
use linux_abi::time::Timespec;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::{Scheduling, Task, Thread};

use super::{read_extensible, thread_or_self};

/// Syscalls give a nice value as this less the value, so that it is never negative.
const NICE_BASE: i32 = 20;
/// The time slice of Linux's fair scheduler, in nanoseconds.
const TIME_SLICE: u64 = 3_000_000;
/// The most CPUs that a mask shows.
pub const MOST_CPUS: usize = 1024;

fn target(task: &Task, tid: i32) -> Result<Arc<Thread>> {
    if tid < 0 {
        Err(Errno::EINVAL)
    } else {
        thread_or_self(task, tid)
    }
}

pub(super) fn check_owner(task: &Task, thread: &Thread) -> Result<()> {
    let theirs = thread.credentials().user;
    let owns = [theirs.real, theirs.effective].contains(&task.credentials().user.effective);
    (owns || task.capable(Capabilities::SYS_NICE))
        .then_some(())
        .ok_or(Errno::EPERM)
}

fn may_have_nice(task: &Task, thread: &Thread, nice: i32) -> bool {
    nice >= thread.scheduling().nice
        || (NICE_BASE - nice) as u64 <= thread.process().limit(Resource::Nice).soft
        || task.capable(Capabilities::SYS_NICE)
}

pub fn sched_yield(_: &mut Task) -> Result<()> {
    platform::yield_now();
    Ok(())
}

/// The CPUs that `scheduling` allows.
fn allowed_cpus(scheduling: Scheduling) -> impl Iterator<Item = usize> {
    (0..platform::cpus().min(MOST_CPUS)).filter(move |&cpu| scheduling.allows(cpu))
}

pub fn sched_getaffinity(task: &mut Task, tid: i32, size: u32, mask: UserPtr<u8>) -> Result<usize> {
    let len = platform::cpus().min(MOST_CPUS).div_ceil(64) * 8;
    if (size as usize) < len || !size.is_multiple_of(8) {
        return Err(Errno::EINVAL);
    }
    let mut bytes = [0; MOST_CPUS / 8];
    allowed_cpus(thread_or_self(task, tid)?.scheduling())
        .for_each(|cpu| bytes[cpu / 8] |= 1 << (cpu % 8));
    mask.write_slice(&bytes[..len])?;
    Ok(len)
}

pub fn sched_setaffinity(task: &mut Task, tid: i32, size: u32, mask: UserPtr<u8>) -> Result<()> {
    let mut bytes = [0; 8];
    mask.read_slice(&mut bytes[..size.min(8) as usize])?;
    let (thread, avoided_cpus) = (thread_or_self(task, tid)?, !u64::from_le_bytes(bytes));
    check_owner(task, &thread)?;
    allowed_cpus(Scheduling {
        avoided_cpus,
        ..Scheduling::default()
    })
    .next()
    .ok_or(Errno::EINVAL)?;
    thread.change_scheduling(|scheduling| scheduling.avoided_cpus = avoided_cpus);
    Ok(())
}

/// Threads are spread over their CPUs by id, for the sake of those that shard by CPU.
pub fn nominal_cpu(thread: &Thread) -> u32 {
    let scheduling = thread.scheduling();
    let turn = thread.tid() as usize % allowed_cpus(scheduling).count();
    allowed_cpus(scheduling).nth(turn).unwrap_or(0) as u32
}

pub fn getcpu(task: &mut Task, cpu: UserPtr<u32>, node: UserPtr<u32>) -> Result<()> {
    cpu.write_optional(&nominal_cpu(task.thread()))?;
    node.write_optional(&0)
}

fn set_policy(task: &Task, thread: &Thread, new: Scheduling, priority: u32) -> Result<()> {
    match (new.policy, priority) {
        (SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE, 0) => check_owner(task, thread)?,
        (SCHED_FIFO | SCHED_RR, 1..=99) => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    }
    let clears_reset = thread.scheduling().reset_on_fork && !new.reset_on_fork;
    if !may_have_nice(task, thread, new.nice)
        || clears_reset && !task.capable(Capabilities::SYS_NICE)
    {
        return Err(Errno::EPERM);
    }
    thread.change_scheduling(|scheduling| {
        *scheduling = Scheduling {
            avoided_cpus: scheduling.avoided_cpus,
            io_priority: scheduling.io_priority,
            ..new
        }
    });
    Ok(())
}

pub fn sched_getscheduler(task: &mut Task, tid: i32) -> Result<u32> {
    let scheduling = target(task, tid)?.scheduling();
    Ok(scheduling.policy
        | if scheduling.reset_on_fork {
            SCHED_RESET_ON_FORK
        } else {
            0
        })
}

pub fn sched_setscheduler(
    task: &mut Task,
    tid: i32,
    policy: u32,
    priority: UserPtr<u32>,
) -> Result<()> {
    let (priority, thread) = (
        priority.read_optional()?.ok_or(Errno::EINVAL)?,
        target(task, tid)?,
    );
    let (policy, reset_on_fork) = (
        policy & !SCHED_RESET_ON_FORK,
        policy & SCHED_RESET_ON_FORK != 0,
    );
    set_policy(
        task,
        &thread,
        Scheduling {
            policy,
            reset_on_fork,
            ..thread.scheduling()
        },
        priority,
    )
}

pub fn sched_getparam(task: &mut Task, tid: i32, priority: UserPtr<u32>) -> Result<()> {
    if priority.is_null() {
        return Err(Errno::EINVAL);
    }
    target(task, tid)?;
    priority.write(&0)
}

pub fn sched_setparam(task: &mut Task, tid: i32, priority: UserPtr<u32>) -> Result<()> {
    let (priority, thread) = (
        priority.read_optional()?.ok_or(Errno::EINVAL)?,
        target(task, tid)?,
    );
    set_policy(task, &thread, thread.scheduling(), priority)
}

pub fn sched_getattr(
    task: &mut Task,
    tid: i32,
    attr: UserPtr<SchedAttr>,
    size: u32,
    flags: u32,
) -> Result<()> {
    if attr.is_null() || flags != 0 || !(size_of::<SchedAttr>()..=4096).contains(&(size as usize)) {
        return Err(Errno::EINVAL);
    }
    let Scheduling {
        policy,
        nice,
        reset_on_fork,
        ..
    } = target(task, tid)?.scheduling();
    let size = size_of::<SchedAttr>() as u32;
    attr.write(&SchedAttr {
        size,
        policy,
        nice,
        flags: reset_on_fork.into(),
        ..SchedAttr::default()
    })
}

pub fn sched_setattr(
    task: &mut Task,
    tid: i32,
    attr: UserPtr<SchedAttr>,
    flags: u32,
) -> Result<()> {
    const SIZE: usize = size_of::<SchedAttr>();
    if attr.is_null() || flags != 0 {
        return Err(Errno::EINVAL);
    }
    let attr = match attr.cast::<u32>().read()? as usize {
        0 => attr.read()?,
        1..SIZE => return Err(Errno::E2BIG),
        size => read_extensible(attr, size)?,
    };
    if attr.flags & !u64::from(SCHED_FLAG_RESET_ON_FORK) != 0 {
        return Err(Errno::EINVAL);
    }
    let new = Scheduling {
        policy: attr.policy,
        nice: attr.nice.clamp(-20, 19),
        reset_on_fork: attr.flags != 0,
        ..Scheduling::default()
    };
    set_policy(task, &*target(task, tid)?, new, attr.priority)
}

pub fn sched_get_priority_max(_: &mut Task, policy: u32) -> Result<u32> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(99),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        _ => Err(Errno::EINVAL),
    }
}

pub fn sched_get_priority_min(task: &mut Task, policy: u32) -> Result<u32> {
    Ok(sched_get_priority_max(task, policy)?.min(1))
}

pub fn sched_rr_get_interval(task: &mut Task, tid: i32, interval: UserPtr<Timespec>) -> Result<()> {
    target(task, tid)?;
    interval.write(&Timespec::from_nanos(TIME_SLICE))
}

/// Shows `visit` the threads that the priority calls name by `which` and `who`.
pub(super) fn for_each_named(
    task: &Task,
    which: u32,
    who: u32,
    mut visit: impl FnMut(&Thread),
) -> Result<()> {
    let (group, uid) = match (who, task.credentials()) {
        (0, own) => (task.process().group(), own.user.real),
        (_, own) => (
            own.pids.find(who),
            own.users.find(fs::IdKind::User, who).unwrap_or(u32::MAX),
        ),
    };
    match which {
        PRIO_PROCESS => visit(&*thread_or_self(task, who as i32)?),
        PRIO_PGRP | PRIO_USER => task::for_each_thread(|thread| {
            let in_group = which == PRIO_PGRP && thread.process().group() == group;
            let is_named = in_group || which == PRIO_USER && thread.credentials().user.real == uid;
            if is_named && task.show_pid(thread.tid()) != 0 {
                visit(thread);
            }
        }),
        _ => return Err(Errno::EINVAL),
    }
    Ok(())
}

pub fn getpriority(task: &mut Task, which: u32, who: u32) -> Result<i32> {
    let mut highest = None;
    for_each_named(task, which, who, |thread| {
        highest = highest.max(Some(NICE_BASE - thread.scheduling().nice))
    })?;
    highest.ok_or(Errno::ESRCH)
}

pub fn setpriority(task: &mut Task, which: u32, who: u32, nice: i32) -> Result<()> {
    let nice = nice.clamp(-20, 19);
    let set = |thread: &Thread| {
        check_owner(task, thread)?;
        may_have_nice(task, thread, nice)
            .then_some(())
            .ok_or(Errno::EACCES)?;
        thread.change_scheduling(|scheduling| scheduling.nice = nice);
        Ok(())
    };
    let mut outcome = None;
    for_each_named(task, which, who, |thread| {
        outcome = Some(set(thread).and(outcome.unwrap_or(Ok(()))))
    })?;
    outcome.ok_or(Errno::ESRCH)?
}
