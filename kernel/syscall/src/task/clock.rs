//! Reading the clocks, and sleeping by them.

use linux_abi::general::*;
use linux_abi::system::Timex;
use linux_abi::time::{NANOS_PER_SEC, Timespec, Timeval};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;
use task::time::Clock;

pub fn clock_gettime(task: &mut Task, id: i32, time: UserPtr<Timespec>) -> Result<()> {
    time.write(&Timespec::from_nanos(Clock::from_id(task, id)?.now()))
}

pub fn clock_getres(task: &mut Task, id: i32, resolution: UserPtr<Timespec>) -> Result<()> {
    Clock::from_id(task, id)?;
    resolution.write_optional(&Timespec::from_nanos(1))
}

pub fn gettimeofday(_: &mut Task, time: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> Result<()> {
    time.write_optional(&Timeval::from_nanos(Clock::Real.now()))?;
    zone.write_optional(&[0; 2])
}

pub fn clock_settime(task: &mut Task, id: i32, time: UserPtr<Timespec>) -> Result<()> {
    Clock::from_id(task, id)?;
    match id as u32 {
        CLOCK_REALTIME => _ = time.read()?.to_nanos()?,
        // The CPU clock of a process or a thread.
        _ if id < 0 => _ = time.read()?,
        _ => return Err(Errno::EINVAL),
    }
    Err(Errno::EPERM)
}

pub fn settimeofday(_: &mut Task, time: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> Result<()> {
    time.read_optional()?.map(Timeval::to_nanos).transpose()?;
    zone.read_optional().and(Err(Errno::EPERM))
}

pub fn time(_: &mut Task, copy: UserPtr<u64>) -> Result<u64> {
    let seconds = Clock::Real.now() / NANOS_PER_SEC;
    copy.write_optional(&seconds)?;
    Ok(seconds)
}

pub fn adjtimex(task: &mut Task, state: UserPtr<Timex>) -> Result<usize> {
    clock_adjtime(task, CLOCK_REALTIME as i32, state)
}

/// The values are those of a Linux that no time daemon has spoken to.
pub fn clock_adjtime(task: &mut Task, id: i32, state: UserPtr<Timex>) -> Result<usize> {
    const ADJTIME: u32 = 0x8000;
    const OFFSET: u32 = 1;
    const OFFSET_READONLY: u32 = 0x2000;
    const STA_UNSYNC: u32 = 0x40;
    const TIME_ERROR: usize = 5;
    let modes = Clock::from_id(task, id).and_then(|_| state.read())?.modes;
    match modes {
        _ if id != CLOCK_REALTIME as i32 => return Err(Errno::EOPNOTSUPP),
        _ if modes & (ADJTIME | OFFSET) == ADJTIME => return Err(Errno::EINVAL),
        _ if modes != 0 && modes != ADJTIME | OFFSET | OFFSET_READONLY => return Err(Errno::EPERM),
        _ => {}
    }
    let now = Timex {
        modes,
        maxerror: 16_000_000,
        esterror: 16_000_000,
        status: STA_UNSYNC,
        constant: 2,
        precision: 1,
        tolerance: 500 << 16,
        time: Timeval::from_nanos(Clock::Real.now()),
        tick: 10_000,
        ..Timex::default()
    };
    state.write(&now).and(Ok(TIME_ERROR))
}

/// A clock that can be waited for.
pub fn waitable(task: &Task, id: i32) -> Result<Clock> {
    match id as u32 {
        CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => {
            Err(Errno::EOPNOTSUPP)
        }
        _ => Clock::from_id(task, id),
    }
}

pub fn nanosleep(
    task: &mut Task,
    request: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> Result<usize> {
    clock_nanosleep(task, CLOCK_MONOTONIC as i32, 0, request, left)
}

pub fn clock_nanosleep(
    task: &mut Task,
    id: i32,
    flags: u32,
    request: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> Result<usize> {
    let absolute = flags & TIMER_ABSTIME != 0;
    let clock = match waitable(task, id)? {
        Clock::Thread(_) if id >= 0 => return Err(Errno::EOPNOTSUPP),
        Clock::Thread(thread) if thread.tid() == task.tid() => return Err(Errno::EINVAL),
        // A span of time is the same however the real-time clock is set.
        Clock::Real if !absolute => Clock::Monotonic,
        clock => clock,
    };
    let request = request.read()?.to_nanos()?;
    if absolute {
        return clock
            .sleep_until(request)
            .then_some(0)
            .ok_or(Errno::ERESTARTNOHAND);
    }
    let end = clock.now().saturating_add(request);
    sleep(task, clock, end, left.addr())
}

fn sleep(task: &mut Task, clock: Clock, end: u64, left: usize) -> Result<usize> {
    if clock.sleep_until(end) {
        return Ok(0);
    }
    UserPtr::new(left).write_optional(&Timespec::from_nanos(end.saturating_sub(clock.now())))?;
    Err(task.restart_with(move |task| sleep(task, clock, end, left)))
}
