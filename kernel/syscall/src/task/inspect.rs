//! Reaching into another process, for those who may: its memory and its descriptors.

use alloc::sync::Arc;

use linux_abi::fs::{Fd, MAX_RW_COUNT};
use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use mm::{AddressSpace, IoVec, Sink, Source, UserPtr};
use task::{Task, Thread, pidfd};

use crate::fs::with_vectors;
use crate::synthetic::may_inspect;

fn attach(task: &Task, thread: Option<Arc<Thread>>) -> Result<Arc<Thread>> {
    let thread = thread.ok_or(Errno::ESRCH)?;
    may_inspect(task, &thread, |ids| ids.real)
        .then_some(thread)
        .ok_or(Errno::EPERM)
}

pub fn pidfd_getfd(task: &mut Task, process: Fd, fd: Fd, flags: u32) -> Result<Fd> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    let thread = pidfd::process(&*task.file(process)?)?.next_thread(0);
    let files = attach(task, thread)?.files().ok_or(Errno::ESRCH)?;
    task.install(files.get_any(fd)?, true)
}

/// Has `step` move each piece of another's memory, of at most a page, by way of a buffer. It stops
/// at the first that isn't moved whole.
fn transfer(
    task: &Task,
    tid: u32,
    remote: &[IoVec],
    most: usize,
    mut step: impl FnMut(&AddressSpace, usize, &mut [u8]) -> Result<usize>,
) -> Result<usize> {
    if most == 0 || remote.iter().all(|vector| vector.len == 0) {
        return Ok(0);
    }
    let memory = attach(task, task::find_thread(tid))?.process().memory();
    let (memory, most) = (memory.ok_or(Errno::ESRCH)?, most.min(MAX_RW_COUNT));
    let (mut buffer, mut done) = ([0; PAGE_SIZE], 0usize);
    for &IoVec { base, len } in remote {
        let (start, end) = (done, most.min(done.saturating_add(len)));
        while done < end {
            let at = base.wrapping_add(done - start);
            let len = (PAGE_SIZE - at % PAGE_SIZE).min(end - done);
            match step(&memory, at, &mut buffer[..len]) {
                Ok(moved) if moved == len => done += len,
                Ok(moved) => return Ok(done + moved),
                Err(errno) if done == 0 => return Err(errno),
                Err(_) => return Ok(done),
            }
        }
    }
    Ok(done)
}

pub fn process_vm_readv(
    task: &mut Task,
    tid: u32,
    local: UserPtr<IoVec>,
    local_count: u32,
    remote: UserPtr<IoVec>,
    remote_count: u32,
    flags: usize,
) -> Result<usize> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    with_vectors(local, local_count, |local| {
        let mut sink = Sink::vectored(local)?;
        with_vectors(remote, remote_count, |remote| {
            transfer(task, tid, remote, sink.len(), |memory, at, buffer| {
                memory.read_bytes(at, buffer)?;
                sink.copy_from(buffer)
            })
        })
    })
}

pub fn process_vm_writev(
    task: &mut Task,
    tid: u32,
    local: UserPtr<IoVec>,
    local_count: u32,
    remote: UserPtr<IoVec>,
    remote_count: u32,
    flags: usize,
) -> Result<usize> {
    if flags != 0 {
        return Err(Errno::EINVAL);
    }
    with_vectors(local, local_count, |local| {
        let mut source = Source::vectored(local)?;
        with_vectors(remote, remote_count, |remote| {
            transfer(task, tid, remote, source.len(), |memory, at, buffer| {
                let len = source.copy_to(buffer)?;
                memory.write_bytes(at, &buffer[..len]).map(|()| len)
            })
        })
    })
}
