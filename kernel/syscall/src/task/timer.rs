//! Interval timers and POSIX timers.

use linux_abi::general::*;
use linux_abi::task::{Itimerspec, Itimerval, SigEvent, Signal};
use linux_abi::time::{NANOS_PER_SEC, Timespec, Timeval};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;
use task::time::{Notice, Setting, TimerId};

use super::clock::waitable;

/// It gives the seconds that were left, to the nearest, and never 0 for an alarm that was set.
pub fn alarm(task: &mut Task, seconds: u32) -> Result<u64> {
    let new = Setting {
        value: u64::from(seconds) * NANOS_PER_SEC,
        interval: 0,
    };
    let left = task.process().set_timer(TimerId::Real, new, false)?.value;
    Ok((left.saturating_add(NANOS_PER_SEC / 2) / NANOS_PER_SEC).max(left.min(1)))
}

fn itimer(which: u32) -> Result<TimerId> {
    match which {
        ITIMER_REAL => Ok(TimerId::Real),
        ITIMER_VIRTUAL => Ok(TimerId::Virtual),
        ITIMER_PROF => Ok(TimerId::Profile),
        _ => Err(Errno::EINVAL),
    }
}

fn itimerval(setting: Setting) -> Itimerval {
    // Less than a microsecond must not read as "disarmed".
    let value = if setting.value == 0 {
        0
    } else {
        setting.value.max(1000)
    };
    Itimerval {
        interval: Timeval::from_nanos(setting.interval),
        value: Timeval::from_nanos(value),
    }
}

fn itimerspec(setting: Setting) -> Itimerspec {
    Itimerspec {
        interval: Timespec::from_nanos(setting.interval),
        value: Timespec::from_nanos(setting.value),
    }
}

pub fn getitimer(task: &mut Task, which: u32, setting: UserPtr<Itimerval>) -> Result<()> {
    setting.write(&itimerval(task.process().timer(itimer(which)?)?))
}

pub fn setitimer(
    task: &mut Task,
    which: u32,
    new: UserPtr<Itimerval>,
    old: UserPtr<Itimerval>,
) -> Result<()> {
    let new = new.read_optional()?.unwrap_or_default();
    let new = Setting {
        value: new.value.to_nanos()?,
        interval: new.interval.to_nanos()?,
    };
    old.write_optional(&itimerval(task.process().set_timer(
        itimer(which)?,
        new,
        false,
    )?))
}

fn notice(task: &Task, event: SigEvent) -> Result<Option<Notice>> {
    let is_sibling = |tid| {
        task.find_thread(tid)
            .is_some_and(|thread| thread.process().pid() == task.pid())
    };
    let thread = match event.notify {
        SIGEV_NONE => return Ok(None),
        SIGEV_SIGNAL | SIGEV_THREAD => None,
        SIGEV_THREAD_ID if is_sibling(event.tid) => Some(task.find_pid(event.tid)),
        _ => return Err(Errno::EINVAL),
    };
    Ok(Some(Notice {
        signal: Signal::new(event.signo).ok_or(Errno::EINVAL)?,
        value: Some(event.value),
        thread,
    }))
}

pub fn timer_create(
    task: &mut Task,
    clock: i32,
    event: UserPtr<SigEvent>,
    id: UserPtr<i32>,
) -> Result<()> {
    let notice = match event.read_optional()? {
        Some(event) => notice(task, event)?,
        None => Some(Notice {
            signal: Signal::SIGALRM,
            value: None,
            thread: None,
        }),
    };
    let timer = task
        .process()
        .create_timer(waitable(task, clock)?, notice)?;
    id.write(&timer)
        .inspect_err(|_| _ = timer_delete(task, timer))
}

pub fn timer_settime(
    task: &mut Task,
    id: i32,
    flags: u32,
    new: UserPtr<Itimerspec>,
    old: UserPtr<Itimerspec>,
) -> Result<()> {
    let new = new.read_optional()?.ok_or(Errno::EINVAL)?;
    let new = Setting {
        value: new.value.to_nanos()?,
        interval: new.interval.to_nanos()?,
    };
    old.write_optional(&itimerspec(task.process().set_timer(
        TimerId::Posix(id),
        new,
        flags & TIMER_ABSTIME != 0,
    )?))
}

pub fn timer_gettime(task: &mut Task, id: i32, setting: UserPtr<Itimerspec>) -> Result<()> {
    setting.write(&itimerspec(task.process().timer(TimerId::Posix(id))?))
}

pub fn timer_getoverrun(task: &mut Task, id: i32) -> Result<u32> {
    task.process().timer_overrun(TimerId::Posix(id))
}

pub fn timer_delete(task: &mut Task, id: i32) -> Result<()> {
    task.process().delete_timer(TimerId::Posix(id))
}
