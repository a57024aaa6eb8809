//! What each kind of open file implements.

use core::any::Any;

use linux_abi::fs::{FileType, PollEvents};
use linux_abi::{Errno, Result};
use mm::{Backing, Sink, Source};
use platform::WaitQueue;

use crate::{Caller, File};

/// Where a file's reads and writes happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// In order. Giving an offset is an error.
    Stream,
    /// At an offset, or else at the file's position, which then advances.
    Offsets,
    /// It makes no difference.
    Indifferent,
}

/// The arguments of `lseek`.
#[derive(Clone, Copy, Debug)]
pub enum Seek {
    /// From the start.
    Start(i64),
    /// From the position.
    Current(i64),
    /// From the end.
    End(i64),
    /// To the first data from here on.
    Data(i64),
    /// To the first hole from here on.
    Hole(i64),
}

impl Seek {
    /// The new position, for the kinds of seek that only count. `len` is `None` if the file has no
    /// end to count from.
    pub fn count(self, position: u64, len: Option<u64>) -> Result<u64> {
        let (base, offset) = match (self, len) {
            (Self::Start(offset), _) => (0, offset),
            (Self::Current(offset), _) => (position, offset),
            (Self::End(offset), Some(len)) => (len, offset),
            _ => return Err(Errno::EINVAL),
        };
        let sum = (base as i64).checked_add(offset);
        sum.and_then(|sum| sum.try_into().ok()).ok_or(Errno::EINVAL)
    }
}

/// One read or write.
pub struct Io<'a> {
    /// Who asks.
    pub caller: &'a dyn Caller,
    /// The open file.
    pub file: &'a File,
    /// Where to start. A write that appends sets it to where it did start.
    pub offset: u64,
    /// Fail with `EAGAIN` rather than wait.
    pub nonblocking: bool,
    /// Write at the end.
    pub append: bool,
}

impl Io<'_> {
    /// Repeats `attempt` whenever `queue` is notified, until it gives anything but `EAGAIN`.
    #[inline]
    pub fn block<T>(&self, queue: &WaitQueue, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        match attempt() {
            Err(Errno::EAGAIN) if !self.nonblocking => wait(queue, &mut attempt),
            result => result,
        }
    }
}

#[inline(never)]
fn wait<T>(queue: &WaitQueue, attempt: &mut dyn FnMut() -> Result<T>) -> Result<T> {
    let finished = || Some(attempt()).filter(|result| !matches!(result, Err(Errno::EAGAIN)));
    queue
        .wait_until(None, finished)
        .unwrap_or(Err(Errno::ERESTARTSYS))
}

/// A name, as a listing passes it on.
pub struct Listed<'a> {
    /// The name.
    pub name: &'a [u8],
    /// Its inode's number.
    pub number: u64,
    /// Its type.
    pub kind: FileType,
    /// The position after it.
    pub next: u64,
}

/// The behaviour of an open file. [`File`] has checked the access mode.
pub trait FileOps: Any + Send + Sync {
    /// Where its reads and writes happen.
    fn addressing(&self) -> Addressing {
        Addressing::Stream
    }

    /// `fsync`, of a file that has no offsets.
    fn sync(&self) -> Result<()> {
        Err(Errno::EINVAL)
    }

    /// Reads, and returns how much.
    fn read(&self, _io: &mut Io, _sink: &mut Sink) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    /// Writes, and returns how much.
    fn write(&self, _io: &mut Io, _source: &mut Source) -> Result<usize> {
        Err(Errno::EINVAL)
    }

    /// The position that a seek leads to.
    fn seek(&self, _file: &File, _position: u64, _to: Seek) -> Result<u64> {
        Err(Errno::ESPIPE)
    }

    /// Passes on a directory's names from [`Io::offset`] on, until `take` declines one.
    fn list(&self, _io: &Io, _take: &mut dyn FnMut(Listed) -> bool) -> Result<()> {
        Err(Errno::ENOTDIR)
    }

    /// What is ready now.
    fn poll(&self) -> PollEvents {
        PollEvents::READABLE | PollEvents::WRITABLE
    }

    /// The same, for a file that must know what the caller is waiting for.
    fn poll_for(&self, _wanted: PollEvents) -> PollEvents {
        self.poll()
    }

    /// The queue that is notified, with the [`PollEvents`], when something becomes ready. A file
    /// without one never changes, and epoll refuses it.
    fn queue(&self) -> Option<&WaitQueue> {
        None
    }

    /// `FIONREAD`: how many bytes wait to be read.
    fn available(&self, _file: &File) -> Result<u64> {
        Err(Errno::ENOTTY)
    }

    /// Any other `ioctl`.
    fn ioctl(&self, _caller: &dyn Caller, _command: u32, _argument: usize) -> Result<usize> {
        Err(Errno::ENOTTY)
    }

    /// Writes the lines of `/proc/PID/fdinfo` that are particular to its kind.
    fn describe(&self, _out: &mut dyn core::fmt::Write) -> core::fmt::Result {
        Ok(())
    }

    /// What a mapping shows, for a file without [`Contents`](crate::Contents).
    fn backing(&self) -> Result<Backing> {
        Err(Errno::ENODEV)
    }
}

/// A file that was opened with `O_PATH`.
pub(crate) struct PathOnly;

impl FileOps for PathOnly {}
