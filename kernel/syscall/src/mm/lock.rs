//! Locking memory. The cell never swaps, so a lock faults pages in, and counts against a limit.

use hypercall::layout::USER;
use linux_abi::mm::PAGE_SIZE;
use linux_abi::task::Resource;
use linux_abi::{Capabilities, Errno, Result, general as raw};
use mm::Advice;
use task::Task;

use crate::args::Address;

/// Fails with `over` if the task may not have so many bytes locked.
pub(super) fn check_limit(task: &Task, bytes: usize, over: Errno) -> Result<()> {
    match task.limit(Resource::LockedMemory) {
        _ if task.capable(Capabilities::IPC_LOCK) => Ok(()),
        0 => Err(Errno::EPERM),
        limit if bytes as u64 > limit => Err(over),
        _ => Ok(()),
    }
}

/// The calls take any address, and mean the pages that the range touches.
fn pages(address: usize, len: usize) -> Result<core::ops::Range<usize>> {
    let end = address
        .checked_add(len)
        .and_then(|end| end.checked_next_multiple_of(PAGE_SIZE));
    Ok(address - address % PAGE_SIZE..end.ok_or(Errno::EINVAL)?)
}

pub(super) fn mlock(task: &mut Task, address: Address, len: usize) -> Result<()> {
    mlock2(task, address, len, 0)
}

pub(super) fn mlock2(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    flags: u32,
) -> Result<()> {
    if flags & !raw::MLOCK_ONFAULT != 0 {
        return Err(Errno::EINVAL);
    }
    let (range, memory) = (pages(address, len)?, task.memory());
    check_limit(task, memory.locked_with(range.clone()), Errno::ENOMEM)?;
    memory.advise(range.start, range.len(), Advice::Lock(true))?;
    if flags == 0 {
        memory.populate(range)
    } else {
        Ok(())
    }
}

pub(super) fn munlock(task: &mut Task, Address(address): Address, len: usize) -> Result<()> {
    let range = pages(address, len)?;
    task.memory()
        .advise(range.start, range.len(), Advice::Lock(false))
}

pub(super) fn mlockall(task: &mut Task, flags: u32) -> Result<()> {
    const WHICH: u32 = raw::MCL_CURRENT | raw::MCL_FUTURE;
    if flags & WHICH == 0 || flags & !(WHICH | raw::MCL_ONFAULT) != 0 {
        return Err(Errno::EINVAL);
    }
    let (present, memory) = (flags & raw::MCL_CURRENT != 0, task.memory());
    check_limit(
        task,
        if present { memory.locked_with(USER) } else { 0 },
        Errno::ENOMEM,
    )?;
    memory.lock_all(present.then_some(true), flags & raw::MCL_FUTURE != 0)?;
    if present && flags & raw::MCL_ONFAULT == 0 {
        // As in Linux, the lock stands even if this fails.
        memory
            .regions()
            .into_iter()
            .for_each(|region| _ = memory.populate(region.range));
    }
    Ok(())
}

pub(super) fn munlockall(task: &mut Task) -> Result<()> {
    task.memory().lock_all(Some(false), false)
}
