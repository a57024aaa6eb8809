//! The newer futex calls, each of which does one thing.

use alloc::vec::Vec;

use linux_abi::general::{
    CLOCK_MONOTONIC, CLOCK_REALTIME, FUTEX_WAITV_MAX, FUTEX2_PRIVATE, FUTEX2_SIZE_U32,
};
use linux_abi::task::FutexWaiter;
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::Task;
use task::futex::{Futex, wait_any};
use task::time::Clock;

use super::futex::count;

fn at(task: &Task, word: UserPtr<u32>, flags: u32) -> Result<Futex> {
    if flags & !FUTEX2_PRIVATE != FUTEX2_SIZE_U32 {
        return Err(Errno::EINVAL);
    }
    Futex::new(task, word, flags & FUTEX2_PRIVATE != 0)
}

fn narrow(value: u64) -> Result<u32> {
    value.try_into().or(Err(Errno::EINVAL))
}

fn bits(mask: u64) -> Result<u32> {
    Some(narrow(mask)?)
        .filter(|&bits| bits != 0)
        .ok_or(Errno::EINVAL)
}

/// A futex, and the value that it is expected to have.
fn read(task: &Task, from: UserPtr<FutexWaiter>) -> Result<(Futex, u32)> {
    match from.read()? {
        FutexWaiter {
            value,
            address,
            flags,
            reserved: 0,
        } => Ok((at(task, UserPtr::new(address), flags)?, narrow(value)?)),
        _ => Err(Errno::EINVAL),
    }
}

fn deadline(until: UserPtr<Timespec>, clock: u32) -> Result<Option<u64>> {
    let clock = match clock {
        _ if until.is_null() => return Ok(None),
        CLOCK_REALTIME => Clock::Real,
        CLOCK_MONOTONIC => Clock::Monotonic,
        _ => return Err(Errno::EINVAL),
    };
    Ok(Some(clock.deadline(until.read()?.to_nanos()?)))
}

pub fn futex_waitv(
    task: &mut Task,
    list: UserPtr<FutexWaiter>,
    len: u32,
    flags: u32,
    until: UserPtr<Timespec>,
    clock: u32,
) -> Result<usize> {
    if flags != 0 || list.is_null() || !(1..=FUTEX_WAITV_MAX).contains(&len) {
        return Err(Errno::EINVAL);
    }
    let deadline = deadline(until, clock)?;
    let futexes = (0..len as usize).map(|index| read(task, list.add(index)));
    wait_any(task, &futexes.collect::<Result<Vec<_>>>()?, deadline)
}

pub fn futex_wait(
    task: &mut Task,
    word: UserPtr<u32>,
    expected: u64,
    mask: u64,
    flags: u32,
    until: UserPtr<Timespec>,
    clock: u32,
) -> Result<()> {
    at(task, word, flags)?.wait(
        task,
        narrow(expected)?,
        bits(mask)?,
        deadline(until, clock)?,
    )
}

pub fn futex_wake(
    task: &mut Task,
    word: UserPtr<u32>,
    mask: u64,
    most: i32,
    flags: u32,
) -> Result<usize> {
    Ok(at(task, word, flags)?.wake(most.try_into().unwrap_or(1), bits(mask)?))
}

pub fn futex_requeue(
    task: &mut Task,
    pair: UserPtr<FutexWaiter>,
    flags: u32,
    wake: u32,
    shift: u32,
) -> Result<usize> {
    if flags != 0 || pair.is_null() {
        return Err(Errno::EINVAL);
    }
    let ((from, expected), (to, _)) = (read(task, pair)?, read(task, pair.add(1))?);
    from.requeue(&to, count(wake)?, count(shift)?, Some(expected))
}
