//! Asynchronous I/O. A request is carried out as it is submitted, as Linux does without `O_DIRECT`.

mod ring;

use alloc::sync::Arc;
use core::any::Any;
use core::mem::offset_of;

use fs::{EventFd, File};
use linux_abi::aio::*;
use linux_abi::fs::RwFlags;
use linux_abi::mm::Prot;
use linux_abi::task::SigSet;
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::{Advice, Backing, IoVec, Mapping, Placement, Sink, Source, UserPtr};
use platform::WaitError;
use task::Task;

use self::ring::Ring;
pub(crate) use self::ring::{EVENTS, MAX_EVENTS};
use crate::args::Address;
use crate::fs::{after_timespec, check_rw_flags, with_vectors};

crate::table::syscalls! {
    io_setup => io_setup;
    io_destroy => io_destroy;
    io_submit => io_submit, partial "A request has finished when the call returns. No `IOCB_CMD_POLL`.";
    io_cancel => io_cancel;
    io_getevents => io_getevents;
    io_pgetevents => io_pgetevents;
    io_uring_setup => refused(ENOSYS) "As on a Linux built without it.";
    io_uring_enter => refused(ENOSYS) "As on a Linux built without it.";
    io_uring_register => refused(ENOSYS) "As on a Linux built without it.";
}

fn find(task: &Task, Address(id): Address) -> Result<Arc<Ring>> {
    let region = task
        .memory()
        .region_at(id)
        .filter(|it| it.range.start == id && it.offset == 0);
    let file: Arc<dyn Any + Send + Sync> = region.and_then(|it| it.file).ok_or(Errno::EINVAL)?;
    file.downcast().or(Err(Errno::EINVAL))
}

fn io_setup(task: &mut Task, events: u32, id: UserPtr<usize>) -> Result<()> {
    const MOST: u32 = 1 << 22;
    if id.read()? != 0 || !(1..=MOST).contains(&events) {
        return Err(Errno::EINVAL);
    }
    let ring = Ring::new(events)?;
    let (cache, len, memory) = (ring.cache.clone(), ring.cache.len() as usize, task.memory());
    let start = memory.map(Mapping {
        placement: Placement::Anywhere { hint: 0 },
        len,
        prot: Prot::READ | Prot::WRITE,
        shared: true,
        grows_down: false,
        backing: Backing::File {
            cache,
            offset: 0,
            may_write: true,
            file: Some(Arc::new(ring)),
        },
        label: None,
    })?;
    let published = memory
        .advise(start, len, Advice::DontFork(true))
        .and_then(|()| id.write(&start));
    published.inspect_err(|_| _ = memory.unmap(start, len))
}

fn io_destroy(task: &mut Task, id: Address) -> Result<()> {
    let ring = find(task, id)?;
    ring.close();
    task.memory().unmap(id.0, ring.cache.len() as usize)
}

fn io_submit(task: &mut Task, id: Address, count: isize, list: UserPtr<usize>) -> Result<usize> {
    let (count, ring) = (
        usize::try_from(count).or(Err(Errno::EINVAL))?,
        find(task, id)?,
    );
    for index in 0..count {
        match list
            .add(index)
            .read()
            .and_then(|at| submit(task, &ring, UserPtr::new(at)))
        {
            Ok(()) => {}
            Err(errno) if index == 0 => return Err(errno),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}

fn key_of(request: UserPtr<Iocb>) -> UserPtr<u32> {
    request.cast::<u8>().add(offset_of!(Iocb, key)).cast()
}

fn submit(task: &Task, ring: &Ring, at: UserPtr<Iocb>) -> Result<()> {
    let request = at.read()?;
    if request.reserved != 0 || (request.len as isize) < 0 {
        return Err(Errno::EINVAL);
    }
    let file = task.file(request.fd)?;
    let bell = (request.flags & FLAG_RESFD != 0)
        .then(|| task.file(request.resfd))
        .transpose()?;
    let bell = bell
        .as_ref()
        .map(|it| it.downcast::<EventFd>().ok_or(Errno::EINVAL))
        .transpose()?;
    key_of(at).write(&0)?;
    ring.run(|| {
        let result = match perform(task, &file, &request)? {
            Ok(len) => len as i64,
            Err(Errno::ERESTARTSYS) => -i64::from(Errno::EINTR.number()),
            Err(errno) => -i64::from(errno.number()),
        };
        Ok(IoEvent {
            data: request.data,
            iocb: at.addr(),
            result,
            result2: 0,
        })
    })?;
    bell.inspect(|bell| bell.signal());
    Ok(())
}

/// The outer error is the submission's, and the inner one goes in the event.
fn perform(task: &Task, file: &File, request: &Iocb) -> Result<Result<usize>> {
    let reads = matches!(request.opcode, CMD_PREAD | CMD_PREADV);
    let transfer = |vectors: &[IoVec]| {
        let flags = check_rw_flags(RwFlags::from_bits_retain(request.rw_flags))?;
        let offset = u64::try_from(request.offset).or(Err(Errno::EINVAL))?;
        let offset = Some(offset).filter(|_| file.ops().addressing() != fs::Addressing::Stream);
        match reads {
            true if file.flags().reads() => {
                Ok(file.read_with(task, offset, flags, &mut Sink::vectored(vectors)?))
            }
            false if file.flags().writes() => {
                Ok(file.write_with(task, offset, flags, &mut Source::vectored(vectors)?))
            }
            _ => Err(Errno::EBADF),
        }
    };
    let (base, len) = (request.buffer, request.len);
    match request.opcode {
        CMD_PREAD | CMD_PWRITE => transfer(&[IoVec { base, len }]),
        CMD_PREADV | CMD_PWRITEV => with_vectors(
            UserPtr::new(base),
            len.try_into().unwrap_or(u32::MAX),
            transfer,
        ),
        CMD_FSYNC | CMD_FDSYNC if (base, len, request.offset, request.rw_flags) == (0, 0, 0, 0) => {
            match file.sync(request.opcode == CMD_FDSYNC) {
                Err(Errno::EINVAL) => Err(Errno::EINVAL),
                result => Ok(result.and(Ok(0))),
            }
        }
        _ => Err(Errno::EINVAL),
    }
}

/// No request is ever waiting to be cancelled.
fn io_cancel(_: &mut Task, _: Address, request: UserPtr<Iocb>) -> Result<()> {
    key_of(request).read().and(Err(Errno::EINVAL))
}

fn io_getevents(
    task: &mut Task,
    id: Address,
    least: isize,
    most: isize,
    out: UserPtr<IoEvent>,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let (deadline, ring) = (after_timespec(timeout)?, find(task, id)?);
    if !(0..=most).contains(&least) {
        return Err(Errno::EINVAL);
    }
    let mut taken = 0;
    let mut enough = || {
        while taken < most as usize && ring.take(out.add(taken))? {
            taken += 1;
        }
        Ok((taken >= least as usize).then_some(()))
    };
    match ring.changed.wait_until(deadline, || enough().transpose()) {
        Ok(Err(errno)) if taken == 0 => Err(errno),
        Err(WaitError::Interrupted) if taken == 0 => Err(Errno::EINTR),
        _ => Ok(taken),
    }
}

fn io_pgetevents(
    task: &mut Task,
    id: Address,
    least: isize,
    most: isize,
    out: UserPtr<IoEvent>,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<[usize; 2]>,
) -> Result<usize> {
    let [mask, size] = mask.read_optional()?.unwrap_or_default();
    task.with_signal_mask(UserPtr::<SigSet>::new(mask), size, |task| {
        io_getevents(task, id, least, most, out, timeout)
    })
}
