//! The calls of epoll and timerfd.

use alloc::sync::Arc;

use fs::{Epoll, TimerFd, TimerSetting};
use linux_abi::fs::{EpollEvent, Fd, OpenFlags};
use linux_abi::general as raw;
use linux_abi::task::{Itimerspec, SigSet};
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;

use super::descriptors::CREATION;
use super::only;
use super::poll::{after_millis, after_timespec};

const MAX_EVENTS: i32 = i32::MAX / size_of::<EpollEvent>() as i32;

pub(super) fn epoll_create(task: &mut Task, size: i32) -> Result<Fd> {
    if size <= 0 {
        return Err(Errno::EINVAL);
    }
    epoll_create1(task, OpenFlags::empty())
}

pub(super) fn epoll_create1(task: &mut Task, flags: OpenFlags) -> Result<Fd> {
    let close_on_exec = !only(flags, OpenFlags::CLOEXEC)?.is_empty();
    task.install(Epoll::create(), close_on_exec)
}

pub(super) fn epoll_ctl(
    task: &mut Task,
    epoll: Fd,
    operation: u32,
    fd: Fd,
    event: UserPtr<EpollEvent>,
) -> Result<()> {
    let event = if operation == raw::EPOLL_CTL_DEL {
        EpollEvent::default()
    } else {
        event.read()?
    };
    let (watcher, file) = (task.file(epoll)?, task.file(fd)?);
    file.ops().queue().ok_or(Errno::EPERM)?;
    let epoll = watcher
        .downcast::<Epoll>()
        .filter(|_| !Arc::ptr_eq(&watcher, &file));
    match (epoll, operation) {
        (Some(epoll), raw::EPOLL_CTL_ADD) => epoll.add(fd, &file, event),
        (Some(epoll), raw::EPOLL_CTL_MOD) => epoll.modify(fd, &file, event),
        (Some(epoll), raw::EPOLL_CTL_DEL) => epoll.remove(fd, &file),
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn epoll_wait(
    task: &mut Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    max: i32,
    timeout: i32,
) -> Result<usize> {
    wait_until(task, epoll, events, max, after_millis(timeout))
}

pub(super) fn epoll_pwait(
    task: &mut Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    max: i32,
    timeout: i32,
    mask: UserPtr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    task.with_signal_mask(mask, mask_size, |task| {
        epoll_wait(task, epoll, events, max, timeout)
    })
}

pub(super) fn epoll_pwait2(
    task: &mut Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    max: i32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    let deadline = after_timespec(timeout)?;
    task.with_signal_mask(mask, mask_size, |task| {
        wait_until(task, epoll, events, max, deadline)
    })
}

fn wait_until(
    task: &Task,
    epoll: Fd,
    events: UserPtr<EpollEvent>,
    max: i32,
    deadline: Option<u64>,
) -> Result<usize> {
    let file = task.file(epoll)?;
    let epoll = file
        .downcast::<Epoll>()
        .filter(|_| (1..=MAX_EVENTS).contains(&max));
    epoll
        .ok_or(Errno::EINVAL)?
        .wait(deadline, max as usize, |index, event| {
            events.add(index).write(&event)
        })
}

pub(super) fn timerfd_create(task: &mut Task, clock: u32, flags: OpenFlags) -> Result<Fd> {
    let flags = only(flags, CREATION)?;
    let is_realtime = match clock {
        raw::CLOCK_REALTIME => true,
        raw::CLOCK_MONOTONIC | raw::CLOCK_BOOTTIME => false,
        // These need `CAP_WAKE_ALARM`, which no task has.
        raw::CLOCK_REALTIME_ALARM | raw::CLOCK_BOOTTIME_ALARM => return Err(Errno::EPERM),
        _ => return Err(Errno::EINVAL),
    };
    task.install(
        TimerFd::create(is_realtime, flags),
        flags.contains(OpenFlags::CLOEXEC),
    )
}

fn encode(setting: TimerSetting) -> Itimerspec {
    Itimerspec {
        value: Timespec::from_nanos(setting.value),
        interval: Timespec::from_nanos(setting.interval),
    }
}

pub(super) fn timerfd_settime(
    task: &mut Task,
    fd: Fd,
    flags: u32,
    new: UserPtr<Itimerspec>,
    old: UserPtr<Itimerspec>,
) -> Result<()> {
    let new = new.read()?;
    let new = TimerSetting {
        value: new.value.to_nanos()?,
        interval: new.interval.to_nanos()?,
    };
    // No task can set the clock, so nothing is ever cancelled.
    if flags & !(raw::TFD_TIMER_ABSTIME | raw::TFD_TIMER_CANCEL_ON_SET) != 0 {
        return Err(Errno::EINVAL);
    }
    let file = task.file(fd)?;
    let timer = file.downcast::<TimerFd>().ok_or(Errno::EINVAL)?;
    old.write_optional(&encode(timer.set(new, flags & raw::TFD_TIMER_ABSTIME != 0)))
}

pub(super) fn timerfd_gettime(task: &mut Task, fd: Fd, out: UserPtr<Itimerspec>) -> Result<()> {
    out.write(&encode(
        task.file(fd)?
            .downcast::<TimerFd>()
            .ok_or(Errno::EINVAL)?
            .get(),
    ))
}
