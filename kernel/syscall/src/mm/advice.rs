//! `madvise`, and the calls about another process's memory.

use fs::Poller;
use linux_abi::fs::{Fd, PollEvents};
use linux_abi::{Capabilities, Errno, Result, general as raw};
use mm::{Advice, IoVec, UserPtr};
use task::{Task, pidfd};

use crate::args::Address;
use crate::fs::with_vectors;
use crate::task::attach;

fn decode(advice: u32) -> Result<Advice> {
    Ok(match advice {
        raw::MADV_NORMAL
        | raw::MADV_RANDOM
        | raw::MADV_SEQUENTIAL
        | raw::MADV_WILLNEED
        | raw::MADV_COLD
        | raw::MADV_PAGEOUT
        | raw::MADV_DONTDUMP
        | raw::MADV_DODUMP => Advice::Hint,
        raw::MADV_DONTNEED => Advice::Discard,
        raw::MADV_DONTNEED_LOCKED => Advice::DiscardLocked,
        raw::MADV_FREE => Advice::Free,
        raw::MADV_REMOVE => Advice::Remove,
        raw::MADV_POPULATE_READ => Advice::PopulateRead,
        raw::MADV_POPULATE_WRITE => Advice::PopulateWrite,
        raw::MADV_DONTFORK | raw::MADV_DOFORK => Advice::DontFork(advice == raw::MADV_DONTFORK),
        raw::MADV_WIPEONFORK | raw::MADV_KEEPONFORK => {
            Advice::WipeOnFork(advice == raw::MADV_WIPEONFORK)
        }
        raw::MADV_NOHUGEPAGE | raw::MADV_HUGEPAGE => Advice::NoHuge(advice == raw::MADV_NOHUGEPAGE),
        _ => return Err(Errno::EINVAL),
    })
}

pub(super) fn madvise(
    task: &mut Task,
    Address(address): Address,
    len: usize,
    advice: u32,
) -> Result<()> {
    task.memory().advise(address, len, decode(advice)?)
}

pub(super) fn process_madvise(
    task: &mut Task,
    fd: Fd,
    ranges: UserPtr<IoVec>,
    count: u32,
    advice: u32,
    flags: u32,
) -> Result<usize> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    with_vectors(ranges, count, |ranges| {
        let thread = attach(task, pidfd::process(&*task.file(fd)?)?.next_thread(0));
        let thread = thread.map_err(|errno| {
            if errno == Errno::EPERM {
                Errno::EACCES
            } else {
                errno
            }
        })?;
        if thread.process().pid() != task.pid() {
            if !matches!(
                advice,
                raw::MADV_COLD | raw::MADV_PAGEOUT | raw::MADV_WILLNEED
            ) {
                return Err(Errno::EINVAL);
            }
            task.capable(Capabilities::SYS_NICE)
                .then_some(())
                .ok_or(Errno::EPERM)?;
        }
        let (memory, advice) = (
            thread.process().memory().ok_or(Errno::ESRCH)?,
            decode(advice)?,
        );
        let mut done = 0;
        for range in ranges {
            match memory.advise(range.base, range.len, advice) {
                Ok(()) => done += range.len,
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => break,
            }
        }
        Ok(done)
    })
}

/// A killed process frees its own memory at once, so this only waits for that.
pub(super) fn process_mrelease(task: &mut Task, fd: Fd, flags: u32) -> Result<()> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    let file = task.file(fd)?;
    if !pidfd::process(&file)?
        .next_thread(0)
        .ok_or(Errno::ESRCH)?
        .is_killed()
    {
        return Err(Errno::EINVAL);
    }
    let has_ended = |poller: &mut Poller| {
        Ok(poller
            .poll(file.clone(), PollEvents::IN)?
            .contains(PollEvents::IN)
            .into())
    };
    Poller::wait(None, has_ended).map(drop)
}
