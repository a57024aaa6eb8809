//! Calls that move bytes to or from a pipe.

use fs::{Addressing, File, Io, PipeEnd};
use linux_abi::fs::{Fd, FileType, OpenFlags, RwFlags, SpliceFlags};
use linux_abi::{Errno, Result};
use mm::{IoVec, Sink, Source, UserPtr};
use task::Task;

use super::copy::{Side, with_scratch};
use super::{only, with_vectors};

fn no_wait_if(nonblocking: bool) -> RwFlags {
    match nonblocking {
        true => RwFlags::NOWAIT,
        false => RwFlags::empty(),
    }
}

/// How to wait for a pipe.
fn waiting<'a>(task: &'a Task, file: &'a File, nonblocking: bool) -> Io<'a> {
    file.io(task, no_wait_if(nonblocking))
}

fn is_nonblocking(flags: SpliceFlags) -> Result<bool> {
    Ok(only(flags, SpliceFlags::all())?.contains(SpliceFlags::NONBLOCK))
}

/// Reads once, and no more than the pipe has room for: the caller may be the one who will empty it.
pub(super) fn into_pipe(
    task: &Task,
    from: &Side,
    to: &Side,
    pipe: &PipeEnd,
    len: usize,
    nonblocking: bool,
) -> Result<usize> {
    let io = waiting(task, &to.file, nonblocking);
    let is_stream = from.file.ops().addressing() == Addressing::Stream;
    let flags = no_wait_if(io.nonblocking && is_stream);
    let done = with_scratch(len.min(pipe.wait_for_room(&io)?), |scratch| {
        pipe.fill(scratch, |room| from.read(task, flags, room))
    })?;
    from.report(done).and(Ok(done))
}

fn out_of_pipe(io: &Io, task: &Task, pipe: &PipeEnd, to: &Side, len: usize) -> Result<usize> {
    let done = with_scratch(len, |scratch| {
        let write = |bytes: &[u8]| to.write(task, RwFlags::empty(), 0, bytes);
        pipe.lend(io, scratch, true, write)
    })?;
    to.report(done).and(Ok(done))
}

/// `splice` if the input is `consumed`, and otherwise `tee`.
fn between_pipes(
    task: &Task,
    from: &Side,
    to: &Side,
    len: usize,
    nonblocking: bool,
    consumed: bool,
) -> Result<usize> {
    let (input, output) = from.pipe().zip(to.pipe()).ok_or(Errno::EINVAL)?;
    if input.is_same_pipe(output) {
        return Err(Errno::EINVAL);
    }
    let nonblocking = nonblocking || to.file.flags().contains(OpenFlags::NONBLOCK);
    let io = waiting(task, &from.file, nonblocking);
    // The input isn't kept from its other readers while the output is full.
    loop {
        let moved = with_scratch(len, |scratch| {
            let write = |bytes: &[u8]| to.write(task, RwFlags::NOWAIT, 0, bytes);
            input.lend(&io, scratch, consumed, write)
        });
        match moved {
            Err(Errno::EAGAIN) if !io.nonblocking => output.wait_for_room(&io)?,
            _ => return moved,
        };
    }
}

pub(super) fn splice(
    task: &mut Task,
    input: Fd,
    input_offset: UserPtr<i64>,
    output: Fd,
    output_offset: UserPtr<i64>,
    len: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    if len == 0 {
        return Ok(0);
    }
    let nonblocking = is_nonblocking(flags)?;
    let from = Side::new(task, input, input_offset, OpenFlags::reads)?;
    let to = Side::new(task, output, output_offset, OpenFlags::writes)?;
    let is_anonymous = |side: &Side| side.file.inode().kind() == FileType::Anonymous;
    match (from.pipe(), to.pipe()) {
        _ if is_anonymous(&from) || is_anonymous(&to) => Err(Errno::EINVAL),
        (Some(_), Some(_)) => between_pipes(task, &from, &to, len, nonblocking, true),
        (Some(pipe), None) if !to.appends() => {
            let io = waiting(task, &from.file, nonblocking);
            out_of_pipe(&io, task, pipe, &to, len)
        }
        (None, Some(pipe)) if !from.file.inode().is_directory() => {
            into_pipe(task, &from, &to, pipe, len, nonblocking)
        }
        _ => Err(Errno::EINVAL),
    }
}

pub(super) fn tee(
    task: &mut Task,
    input: Fd,
    output: Fd,
    len: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    let nonblocking = is_nonblocking(flags)?;
    if len == 0 {
        return Ok(0);
    }
    let from = Side::new(task, input, UserPtr::new(0), OpenFlags::reads)?;
    let to = Side::new(task, output, UserPtr::new(0), OpenFlags::writes)?;
    between_pipes(task, &from, &to, len, nonblocking, false)
}

/// Like `writev` or `readv`, but it never waits once it has moved something.
pub(super) fn vmsplice(
    task: &mut Task,
    fd: Fd,
    vectors: UserPtr<IoVec>,
    count: u32,
    flags: SpliceFlags,
) -> Result<usize> {
    let (nonblocking, file) = (is_nonblocking(flags)?, task.file(fd)?);
    let io = waiting(task, &file, nonblocking);
    with_vectors(vectors, count, |vectors| {
        let source = &mut Source::vectored(vectors)?;
        if source.is_empty() {
            return Ok(0);
        }
        let pipe = file.downcast::<PipeEnd>().ok_or(Errno::EBADF)?;
        if !file.flags().writes() {
            let sink = &mut Sink::vectored(vectors)?;
            return file.read_with(task, None, no_wait_if(nonblocking), sink);
        }
        with_scratch(source.len().min(pipe.wait_for_room(&io)?), |scratch| {
            pipe.fill(scratch, |room| source.copy_to(room))
        })
    })
}
