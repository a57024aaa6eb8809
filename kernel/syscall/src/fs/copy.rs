//! Calls that copy from one file to another, and the two sides that each such call has.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use fs::{Addressing, File, PipeEnd, Seek};
use linux_abi::fs::{Fd, FileType, MAX_RW_COUNT, OpenFlags, RwFlags};
use linux_abi::{Errno, Result};
use mm::{Sink, Source, UserPtr};
use platform::Lock;
use task::Task;

use super::unsigned;

/// The most that passes through the kernel at a time.
const SCRATCH: usize = 64 << 10;

/// Calls `action` with a buffer of at most `len` bytes. The last one is kept, since fresh memory
/// costs more than the copy.
pub(super) fn with_scratch<R>(len: usize, action: impl FnOnce(&mut [u8]) -> R) -> R {
    static KEPT: Lock<Option<Vec<u8>>> = Lock::new(None);
    let kept = KEPT.lock().take();
    let mut scratch = kept.unwrap_or_else(|| vec![0; SCRATCH]);
    let result = action(&mut scratch[..len.min(SCRATCH)]);
    *KEPT.lock() = Some(scratch);
    result
}

/// One side of a copy.
pub(super) struct Side {
    pub file: Arc<File>,
    /// Where the application keeps the offset. If it is null, the file's position is used.
    pointer: UserPtr<i64>,
    offset: Option<u64>,
}

impl Side {
    pub fn new(
        task: &Task,
        fd: Fd,
        pointer: UserPtr<i64>,
        allowed: fn(OpenFlags) -> bool,
    ) -> Result<Self> {
        let file = task.file(fd)?;
        if !pointer.is_null() && file.ops().addressing() == Addressing::Stream {
            return Err(Errno::ESPIPE);
        }
        let offset = pointer.read_optional()?;
        if !allowed(file.flags()) {
            return Err(Errno::EBADF);
        }
        Ok(Self {
            file,
            pointer,
            offset: offset.map(unsigned).transpose()?,
        })
    }

    pub fn pipe(&self) -> Option<&PipeEnd> {
        self.file.downcast()
    }

    pub fn appends(&self) -> bool {
        self.file.flags().contains(OpenFlags::APPEND)
    }

    fn start(&self) -> u64 {
        self.offset.unwrap_or_else(|| self.file.position())
    }

    pub fn read(&self, task: &Task, flags: RwFlags, room: &mut [u8]) -> Result<usize> {
        (self.file).read_with(task, self.offset, flags, &mut Sink::kernel(room))
    }

    /// Writes after the `done` bytes that this call has written.
    pub fn write(&self, task: &Task, flags: RwFlags, done: usize, bytes: &[u8]) -> Result<usize> {
        let offset = self.offset.map(|offset| offset + done as u64);
        (self.file).write_with(task, offset, flags, &mut Source::kernel(bytes))
    }

    /// Tells the application its new offset.
    pub fn report(&self, done: usize) -> Result<()> {
        let end = self.offset.map(|offset| (offset + done as u64) as i64);
        end.map_or(Ok(()), |end| self.pointer.write(&end))
    }
}

/// Copies up to `len` bytes, and advances both sides by as many as were written.
fn copy(task: &Task, from: &Side, to: &Side, len: usize) -> Result<usize> {
    let (start, len) = (from.start(), len.min(MAX_RW_COUNT));
    let mut done = 0;
    while done < len {
        let step = with_scratch(len - done, |scratch| {
            let sink = &mut Sink::kernel(scratch);
            let read = from.file.read_at(task, start + done as u64, sink)?;
            match read {
                0 => Ok(0),
                _ => to.write(task, RwFlags::empty(), done, &scratch[..read]),
            }
        });
        match step {
            Ok(written) => done += written,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
        if step != Ok(SCRATCH) || platform::interrupted() {
            break;
        }
    }
    if from.offset.is_none() && done > 0 {
        from.file.seek(Seek::Start((start + done as u64) as i64))?;
    }
    from.report(done).and(to.report(done)).and(Ok(done))
}

pub(super) fn sendfile(
    task: &mut Task,
    output: Fd,
    input: Fd,
    offset: UserPtr<i64>,
    len: usize,
) -> Result<usize> {
    let from = Side::new(task, input, offset, OpenFlags::reads)?;
    let to = Side::new(task, output, UserPtr::new(0), OpenFlags::writes)?;
    if from.pipe().is_some() || from.file.inode().is_directory() || isize::try_from(len).is_err() {
        return Err(Errno::EINVAL);
    }
    match to.pipe() {
        Some(pipe) => super::splice::into_pipe(task, &from, &to, pipe, len, false),
        // What the output declined couldn't be put back into a stream.
        None if from.file.ops().addressing() == Addressing::Stream => Err(Errno::EINVAL),
        None if to.appends() => Err(Errno::EINVAL),
        None => copy(task, &from, &to, len),
    }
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
    // A file that is made as it is read has no length to go by.
    if from.file.contents().is_none() || to.file.contents().is_none() {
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
    from.file.location().revalidate()?;
    let (source, target) = (from.file.inode(), to.file.inode());
    let len = (len as u64).min(source.size().saturating_sub(from.start()));
    if Arc::ptr_eq(source, target) && from.start().abs_diff(to.start()) < len {
        return Err(Errno::EINVAL);
    }
    copy(task, &from, &to, len as usize)
}
