//! Calls that copy from one file to another. The bytes pass through a buffer in the kernel.

use alloc::sync::Arc;
use alloc::vec;

use fs::{Addressing, File, Seek};
use linux_abi::fs::{Fd, FileType, MAX_RW_COUNT, OpenFlags, RwFlags};
use linux_abi::{Errno, Result};
use mm::{Sink, Source, UserPtr};
use task::Task;

use super::unsigned;

const BUFFER: usize = 32 << 10;

/// One side of a copy.
struct Side {
    file: Arc<File>,
    /// Where the application keeps the offset. If it is null, the file's position is used.
    pointer: UserPtr<i64>,
    offset: Option<u64>,
}

impl Side {
    fn new(
        task: &Task,
        fd: Fd,
        pointer: UserPtr<i64>,
        allowed: fn(OpenFlags) -> bool,
    ) -> Result<Self> {
        let (offset, file) = (pointer.read_optional()?, task.file(fd)?);
        if !allowed(file.flags()) {
            return Err(Errno::EBADF);
        }
        Ok(Self {
            file,
            pointer,
            offset: offset.map(unsigned).transpose()?,
        })
    }

    fn start(&self) -> u64 {
        self.offset.unwrap_or_else(|| self.file.position())
    }
}

/// Copies up to `len` bytes, and advances both sides by as many as were written.
fn copy(task: &Task, from: &Side, to: &Side, len: usize) -> Result<usize> {
    let (start, len) = (from.start(), len.min(MAX_RW_COUNT));
    let mut buffer = vec![0; len.min(BUFFER)];
    let mut done = 0;
    while done < len {
        let part = &mut buffer[..BUFFER.min(len - done)];
        let wanted = part.len();
        let step = from
            .file
            .read_at(task, start + done as u64, &mut Sink::kernel(part))
            .and_then(|read| {
                let offset = to.offset.map(|offset| offset + done as u64);
                to.file.write_with(
                    task,
                    offset,
                    RwFlags::empty(),
                    &mut Source::kernel(&part[..read]),
                )
            });
        match step {
            Ok(written) => done += written,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
        if step != Ok(wanted) || platform::interrupted() {
            break;
        }
    }
    if from.offset.is_none() && done > 0 {
        from.file.seek(Seek::Start((start + done as u64) as i64))?;
    }
    for side in [from, to] {
        if let Some(offset) = side.offset {
            side.pointer.write(&((offset + done as u64) as i64))?;
        }
    }
    Ok(done)
}

pub(super) fn sendfile(
    task: &mut Task,
    output: Fd,
    input: Fd,
    offset: UserPtr<i64>,
    len: usize,
) -> Result<usize> {
    let from = Side::new(task, input, offset, OpenFlags::reads)?;
    let is_stream = from.file.ops().addressing() == Addressing::Stream;
    if is_stream && from.offset.is_some() {
        return Err(Errno::ESPIPE);
    }
    let to = Side::new(task, output, UserPtr::new(0), OpenFlags::writes)?;
    let appends =
        to.file.flags().contains(OpenFlags::APPEND) && to.file.inode().kind() != FileType::Fifo;
    if is_stream || appends || from.file.inode().is_directory() || isize::try_from(len).is_err() {
        return Err(Errno::EINVAL);
    }
    // A pipe takes what it has room for: a caller may be the one who will empty it.
    let len = to
        .file
        .downcast::<fs::PipeEnd>()
        .map_or(len, |pipe| len.min(pipe.room().max(1)));
    copy(task, &from, &to, len)
}

pub(super) fn copy_file_range(
    task: &mut Task,
    input: Fd,
    input_offset: UserPtr<i64>,
    output: Fd,
    output_offset: UserPtr<i64>,
    len: usize,
    flags: u32,
) -> Result<usize> {
    let kinds = [
        task.file(input)?.inode().kind(),
        task.file(output)?.inode().kind(),
    ];
    if flags == 0 && kinds.contains(&FileType::Directory) {
        return Err(Errno::EISDIR);
    }
    if flags != 0 || kinds != [FileType::Regular; 2] {
        return Err(Errno::EINVAL);
    }
    let from = Side::new(task, input, input_offset, OpenFlags::reads)?;
    let to = Side::new(task, output, output_offset, |flags| {
        flags.writes() && !flags.contains(OpenFlags::APPEND)
    })?;
    let (source, target) = (from.file.inode(), to.file.inode());
    if source.volume().name() != target.volume().name() {
        return Err(Errno::EXDEV);
    }
    if from
        .start()
        .max(to.start())
        .checked_add(len as u64)
        .is_none()
    {
        return Err(Errno::EOVERFLOW);
    }
    let len = (len as u64).min(source.size().saturating_sub(from.start()));
    if Arc::ptr_eq(source, target) && from.start().abs_diff(to.start()) < len {
        return Err(Errno::EINVAL);
    }
    copy(task, &from, &to, len as usize)
}
