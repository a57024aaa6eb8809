//! Reaching into another process, for those who may: its memory and its descriptors.

use alloc::sync::Arc;

use fs::Epoll;
use linux_abi::fs::Fd;
use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use mm::{AddressSpace, IoVec, Sink, Source, UserPtr};
use platform::{Once, random};
use task::{Task, Thread, pidfd};

use crate::fs::with_vectors;
use crate::synthetic::{checked_memory, may_inspect};

pub fn attach(task: &Task, thread: Option<Arc<Thread>>) -> Result<Arc<Thread>> {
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
    let thread = attach(task, thread)?;
    let file = thread.files().ok_or(Errno::ESRCH)?.get(fd)?;
    // It may have run a set-user-ID program meanwhile.
    attach(task, Some(thread))?;
    task.install(file, true)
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
    let thread = task.find_thread(tid).ok_or(Errno::ESRCH)?;
    let memory = checked_memory(&thread, || attach(task, Some(thread.clone())))?;
    let memory = memory.ok_or(Errno::ESRCH)?;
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

/// Whether two threads share something. If not, they get an order that says nothing of addresses.
pub fn kcmp(
    task: &mut Task,
    first: u32,
    second: u32,
    kind: u32,
    first_fd: usize,
    second_fd: usize,
) -> Result<usize> {
    const FILE: u32 = 0;
    const VM: u32 = 1;
    const FILES: u32 = 2;
    const FS: u32 = 3;
    const SIGHAND: u32 = 4;
    const IO: u32 = 5;
    const SYSVSEM: u32 = 6;
    const EPOLL_TFD: u32 = 7;
    fn address<T>(it: Option<Arc<T>>) -> usize {
        it.map_or(0, |it| Arc::as_ptr(&it).addr())
    }
    static SCRAMBLER: Once<[u64; 2]> = Once::new();
    let [mask, factor] = *SCRAMBLER.get_or_init(|| [random::u64(), random::u64() | 1]);
    let threads = [
        attach(task, task.find_thread(first))?,
        attach(task, task.find_thread(second))?,
    ];
    let identify = |thread: &Thread, kind: u32, fd: usize| {
        let process = thread.process();
        let file = |fd: usize| {
            let (files, fd) = thread.files().zip(fd.try_into().ok()).ok_or(Errno::EBADF)?;
            files.get(Fd(fd))
        };
        let address = match kind {
            FILE => address(Some(file(fd)?)),
            VM => address(process.memory()),
            FILES => address(thread.files()),
            FS => address(thread.fs_context()),
            SIGHAND => process.handlers_address(),
            // No thread has an I/O context.
            IO => 0,
            SYSVSEM => address(process.undo.lock().is_some().then(|| process.clone())),
            EPOLL_TFD => {
                let [epoll, watched, nth] = UserPtr::<[u32; 3]>::new(fd).read()?;
                let epoll = file(epoll as usize)?;
                let epoll = epoll.downcast::<Epoll>().ok_or(Errno::EINVAL)?;
                (epoll.watched_as(Fd(watched as i32), nth as usize)).ok_or(Errno::ENOENT)?
            }
            _ => return Err(Errno::EINVAL),
        };
        Ok((address as u64 ^ mask).wrapping_mul(factor))
    };
    let first_kind = if kind == EPOLL_TFD { FILE } else { kind };
    let (first, second) = (
        identify(&threads[0], first_kind, first_fd)?,
        identify(&threads[1], kind, second_fd)?,
    );
    Ok(usize::from(first < second) | usize::from(first > second) << 1)
}
