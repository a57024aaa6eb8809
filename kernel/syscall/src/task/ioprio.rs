//! I/O priorities. The host orders I/O, so they are checked and kept, and that is all.

use linux_abi::general::SCHED_IDLE;
use linux_abi::{Capabilities, Errno, Result};
use task::{Scheduling, Task, Thread};

use super::sched::{check_owner, for_each_named};

const CLASS_SHIFT: u16 = 13;
const LEVEL_MASK: u16 = (1 << CLASS_SHIFT) - 1;
const NONE: u16 = 0;
const REAL_TIME: u16 = 1;
const BEST_EFFORT: u16 = 2;
const IDLE: u16 = 3;
/// `IOPRIO_WHO_PROCESS`. Each of those is one more than its `PRIO_*`.
const WHO_PROCESS: u32 = 1;

/// A thread that has set none has one that follows from how it is scheduled.
fn effective(scheduling: Scheduling) -> u16 {
    let level = ((scheduling.nice + 20) / 5) as u16;
    match (scheduling.io_priority >> CLASS_SHIFT, scheduling.policy) {
        (NONE, SCHED_IDLE) => IDLE << CLASS_SHIFT | level,
        (NONE, _) => BEST_EFFORT << CLASS_SHIFT | level,
        _ => scheduling.io_priority,
    }
}

pub fn ioprio_get(task: &mut Task, which: u32, who: u32) -> Result<u16> {
    let mut best: Option<u16> = None;
    for_each_named(task, which.wrapping_sub(WHO_PROCESS), who, |thread| {
        let own = match which {
            WHO_PROCESS => thread.scheduling().io_priority,
            _ => effective(thread.scheduling()),
        };
        best = Some(best.map_or(own, |best| best.min(own)));
    })?;
    best.ok_or(Errno::ESRCH)
}

pub fn ioprio_set(task: &mut Task, which: u32, who: u32, priority: u16) -> Result<()> {
    let is_privileged =
        task.capable(Capabilities::SYS_NICE) || task.capable(Capabilities::SYS_ADMIN);
    match (priority >> CLASS_SHIFT, priority & LEVEL_MASK) {
        (REAL_TIME, _) if !is_privileged => return Err(Errno::EPERM),
        (NONE, 0) | (REAL_TIME | BEST_EFFORT, 0..8) | (IDLE, _) => {}
        _ => return Err(Errno::EINVAL),
    }
    let set = |thread: &Thread| {
        check_owner(task, thread)?;
        thread.change_scheduling(|scheduling| scheduling.io_priority = priority);
        Ok(())
    };
    let mut outcome = None;
    for_each_named(task, which.wrapping_sub(WHO_PROCESS), who, |thread| {
        outcome = Some(outcome.unwrap_or(Ok(())).and_then(|()| set(thread)));
    })?;
    outcome.ok_or(Errno::ESRCH)?
}
