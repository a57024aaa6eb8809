//! `futex`, whose arguments mean something else for each operation, and robust lists.

use linux_abi::general::*;
use linux_abi::task::RobustListHead;
use linux_abi::time::Timespec;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::Task;
use task::futex::{ANY, Futex};
use task::time::Clock;

use super::thread_or_self;
use crate::args::Address;

pub fn futex(
    task: &mut Task,
    word: UserPtr<u32>,
    operation: u32,
    value: u32,
    timeout: UserPtr<Timespec>,
    other: UserPtr<u32>,
    third: u32,
) -> Result<usize> {
    let command = operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    let clock = match (operation & FUTEX_CLOCK_REALTIME != 0, command) {
        (true, FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2)
        | (false, FUTEX_LOCK_PI) => Clock::Real,
        (true, _) => return Err(Errno::ENOSYS),
        (false, _) => Clock::Monotonic,
    };
    let at = |word| Futex::new(task, word, operation & FUTEX_PRIVATE_FLAG != 0);
    let time = || timeout.read_optional()?.map(Timespec::to_nanos).transpose();
    let deadline = || time().map(|time| time.map(|time| clock.deadline(time)));
    let bits = || (third != 0).then_some(third).ok_or(Errno::EINVAL);
    // Operations on two futexes have a second count in place of the timeout.
    let second = timeout.addr() as u32;
    match command {
        FUTEX_WAIT => {
            let deadline = time()?.map(|nanos| clock.now().saturating_add(nanos));
            wait(task, at(word)?, value, ANY, deadline)
        }
        FUTEX_WAIT_BITSET => {
            let (deadline, bits) = (deadline()?, bits()?);
            wait(task, at(word)?, value, bits, deadline)
        }
        FUTEX_WAKE => Ok(at(word)?.wake(at_least_one(value), ANY)),
        FUTEX_WAKE_BITSET => Ok(at(word)?.wake(at_least_one(value), bits()?)),
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE => {
            let expected = (command == FUTEX_CMP_REQUEUE).then_some(third);
            at(word)?.requeue(&at(other)?, count(value)?, count(second)?, expected)
        }
        FUTEX_WAKE_OP => wake_op(
            &at(word)?,
            &at(other)?,
            (at_least_one(value), at_least_one(second)),
            third,
        ),
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => at(word)?.lock(task, deadline()?).and(Ok(0)),
        FUTEX_WAIT_REQUEUE_PI | FUTEX_CMP_REQUEUE_PI => match (at(word)?, at(other)?) {
            (from, lock) if from.is(&lock) => Err(Errno::EINVAL),
            (from, lock) if command == FUTEX_WAIT_REQUEUE_PI => from
                .wait_then_lock(task, value, &lock, deadline()?)
                .and(Ok(0)),
            (from, lock) if value == 1 => from.requeue(&lock, 1 + count(second)?, 0, Some(third)),
            _ => Err(Errno::EINVAL),
        },
        FUTEX_TRYLOCK_PI => at(word)?.try_lock(task).and(Ok(0)),
        FUTEX_UNLOCK_PI => at(word)?.unlock(task).and(Ok(0)),
        _ => Err(Errno::ENOSYS),
    }
}

pub fn count(count: u32) -> Result<usize> {
    usize::try_from(count as i32).or(Err(Errno::EINVAL))
}

/// Linux wakes a waiter before it looks at the count.
fn at_least_one(count: u32) -> usize {
    (count as i32).max(1) as usize
}

fn wait(
    task: &mut Task,
    futex: Futex,
    expected: u32,
    bits: u32,
    deadline: Option<u64>,
) -> Result<usize> {
    match futex.wait(task, expected, bits, deadline) {
        Err(Errno::ERESTARTSYS) if deadline.is_some() => {
            Err(task.restart_with(move |task| wait(task, futex, expected, bits, deadline)))
        }
        result => result.and(Ok(0)),
    }
}

/// From its top bit down, `code` has an operation and a comparison of 4 bits each, and then their
/// signed arguments of 12 bits each.
fn wake_op(futex: &Futex, other: &Futex, most: (usize, usize), code: u32) -> Result<usize> {
    let (mut argument, limit) = (((code as i32) << 8 >> 20) as u32, (code as i32) << 20 >> 20);
    if code >> 28 & FUTEX_OP_OPARG_SHIFT != 0 {
        argument = 1 << (argument & 31);
    }
    let change: fn(u32, u32) -> u32 = match code >> 28 & !FUTEX_OP_OPARG_SHIFT {
        FUTEX_OP_SET => |_, argument| argument,
        FUTEX_OP_ADD => u32::wrapping_add,
        FUTEX_OP_OR => |old, argument| old | argument,
        FUTEX_OP_ANDN => |old, argument| old & !argument,
        FUTEX_OP_XOR => |old, argument| old ^ argument,
        _ => return Err(Errno::ENOSYS),
    };
    let test = |old: u32| {
        let order = (old as i32).cmp(&limit);
        match code >> 24 & 15 {
            FUTEX_OP_CMP_EQ => Ok(order.is_eq()),
            FUTEX_OP_CMP_NE => Ok(order.is_ne()),
            FUTEX_OP_CMP_LT => Ok(order.is_lt()),
            FUTEX_OP_CMP_LE => Ok(order.is_le()),
            FUTEX_OP_CMP_GT => Ok(order.is_gt()),
            FUTEX_OP_CMP_GE => Ok(order.is_ge()),
            _ => Err(Errno::ENOSYS),
        }
    };
    futex.wake_after(other, most, |old| change(old, argument), test)
}

pub fn set_robust_list(task: &mut Task, head: Address, size: usize) -> Result<()> {
    if size != size_of::<RobustListHead>() {
        return Err(Errno::EINVAL);
    }
    task.thread().set_robust_list(head.0);
    Ok(())
}

pub fn get_robust_list(
    task: &mut Task,
    tid: i32,
    head: UserPtr<usize>,
    size: UserPtr<usize>,
) -> Result<()> {
    let thread = thread_or_self(task, tid)?;
    let theirs = thread.credentials().user;
    let same_user =
        [theirs.real, theirs.effective, theirs.saved] == [task.credentials().user.real; 3];
    if !(thread.process().pid() == task.pid()
        || same_user
        || task.capable(Capabilities::SYS_PTRACE))
    {
        return Err(Errno::EPERM);
    }
    size.write(&size_of::<RobustListHead>())?;
    head.write(&thread.robust_list())
}
