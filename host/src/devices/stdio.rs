//! The standard streams. Bytes move straight between a host descriptor and guest memory, and the
//! monitor never looks at them. A buffer goes back only when the host has taken all of it, which
//! is the back-pressure.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use hypercall::device::{MAX_QUEUE_SIZE, Stream};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, seek};
use rustix::io::Errno;
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::queue::{self, Buffer, Queue};
use crate::error::{Context, Error, Result};
use crate::event::{self, signal};
use crate::memory::Memory;

/// How long a thread that has just served a request polls for the next.
const SPIN: Duration = Duration::from_micros(30);

/// The host's ends of a cell's standard streams. Each is closed when the cell closes its own.
#[derive(Debug)]
pub struct Stdio {
    /// Read only once the program asks for input.
    pub stdin: OwnedFd,
    /// The program's output.
    pub stdout: OwnedFd,
    /// Its errors, and `--strace`.
    pub stderr: OwnedFd,
}

impl Stdio {
    /// This process's own. It keeps standard error, and has `/dev/null` for the other two from then
    /// on, so that when the cell closes one, its peer can tell.
    pub fn take() -> Result<Self> {
        let take = || -> io::Result<Self> {
            let stdio = Self {
                stdin: io::stdin().as_fd().try_clone_to_owned()?,
                stdout: io::stdout().as_fd().try_clone_to_owned()?,
                stderr: io::stderr().as_fd().try_clone_to_owned()?,
            };
            let null = File::options().read(true).write(true).open("/dev/null")?;
            dup2_stdin(&null)?;
            dup2_stdout(&null)?;
            Ok(stdio)
        };
        take().context("pass on the standard streams")
    }

    /// Whether output and errors lead to one place, where their order matters.
    pub(crate) fn is_merged(&self) -> bool {
        let identity = |fd| fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        identity(&self.stdout).is_some_and(|out| Some(out) == identity(&self.stderr))
    }
}

/// What the threads share with the main loop.
struct Shared {
    /// The cell has gone: deliver what is left, and finish.
    ended: AtomicBool,
    /// Readable once `ended` is set.
    stop: OwnedFd,
    /// Readable when a thread has finished.
    finished: OwnedFd,
    spin: Duration,
    /// Standard input is a regular file, so what the cell leaves unread can be given back.
    rewinds: bool,
}

/// The threads that serve the streams.
pub struct Streams {
    memory: Arc<Memory>,
    shared: Arc<Shared>,
    results: mpsc::Receiver<(Stream, Result<()>)>,
    /// The threads that must yet finish: those for output, and the one for input if it rewinds.
    awaited: usize,
    output_error: Option<Error>,
}

impl Streams {
    /// Starts them. They poll briefly if `spin`, which is pointless on one CPU.
    pub fn start(memory: &Arc<Memory>, stdio: Stdio, spin: bool) -> io::Result<Self> {
        let kind = fstat(&stdio.stdin).map(|it| FileType::from_raw_mode(it.st_mode));
        let rewinds = kind == Ok(FileType::RegularFile);
        let shared = Arc::new(Shared {
            rewinds,
            ended: AtomicBool::new(false),
            stop: event::new()?,
            finished: event::new()?,
            spin: if spin { SPIN } else { Duration::ZERO },
        });
        let merged = stdio.is_merged();
        let mut ends = vec![(Stream::Stdout, stdio.stdout), (Stream::Stdin, stdio.stdin)];
        ends.extend((!merged).then_some((Stream::Stderr, stdio.stderr)));
        let (sender, results) = mpsc::sync_channel(ends.len());
        let streams = Self {
            memory: memory.clone(),
            shared,
            results,
            awaited: ends.len() - usize::from(!rewinds),
            output_error: None,
        };
        for (stream, fd) in ends {
            let (shared, sender) = (streams.shared.clone(), sender.clone());
            let queue = Queue::new(memory, stream);
            thread::Builder::new().spawn(move || {
                let result = match stream {
                    Stream::Stdin => serve_input(queue, fd, &shared),
                    _ => serve_output(queue, fd, &shared),
                };
                _ = sender.send((stream, result));
                signal(&shared.finished);
            })?;
        }
        Ok(streams)
    }

    /// Tells the threads that the cell has gone.
    pub fn end(&self) {
        if !self.shared.ended.swap(true, SeqCst) {
            signal(&self.shared.stop);
            for stream in [Stream::Stdout, Stream::Stderr, Stream::Stdin] {
                queue::wake(&self.memory, stream);
            }
        }
    }

    /// Takes note of threads that have finished. Call it when the descriptor is readable.
    pub fn collect(&mut self) -> Result<()> {
        _ = rustix::io::read(&self.shared.finished, &mut [0; 8]);
        let mut all = Ok(());
        for (stream, result) in self.results.try_iter() {
            self.awaited -= usize::from(stream != Stream::Stdin || self.shared.rewinds);
            match result {
                Err(error @ Error::Host { .. }) => self.output_error = Some(error),
                result => all = all.and(result),
            }
        }
        all
    }

    /// Why some output was lost. The program learns of that only if it writes again.
    pub fn output_error(&mut self) -> Option<Error> {
        self.output_error.take()
    }

    /// Whether all output has been delivered.
    pub fn is_drained(&self) -> bool {
        self.awaited == 0
    }
}

impl AsFd for Streams {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.finished.as_fd()
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.end();
    }
}

fn serve_input(mut queue: Queue, fd: OwnedFd, shared: &Shared) -> Result<()> {
    let (mut spin, mut taken) = (Duration::ZERO, 0);
    while !shared.ended.load(SeqCst) && !queue.is_closed() {
        let Some(buffer) = queue.pop()? else {
            queue.wait(std::mem::take(&mut spin));
            continue;
        };
        match read(&fd, &queue, buffer, shared) {
            Ok(len) => {
                taken += len as u64;
                queue.complete(&[buffer], len)?;
            }
            Err(errno) => {
                queue.fail(errno);
                break;
            }
        }
        spin = shared.spin;
    }
    let unread = taken.saturating_sub(queue.consumed());
    if shared.rewinds && unread > 0 {
        _ = seek(&fd, SeekFrom::Current(-(unread as i64)));
    }
    Ok(())
}

fn read(fd: &OwnedFd, queue: &Queue, buffer: Buffer, shared: &Shared) -> Result<usize, Errno> {
    let bytes = queue.bytes(buffer).ptr_guard_mut();
    loop {
        let mut fds = [fd, &shared.stop].map(|fd| PollFd::new(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        if shared.ended.load(SeqCst) {
            return Ok(0);
        }
        // SAFETY: the range is guest memory, which the monitor holds no reference into.
        match count(unsafe { libc::read(fd.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()) }) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            result => return result,
        }
    }
}

fn serve_output(mut queue: Queue, fd: OwnedFd, shared: &Shared) -> Result<()> {
    let mut batch = Vec::new();
    let mut spin = Duration::ZERO;
    loop {
        // Read first, so that an empty queue after it really is the end.
        let ended = shared.ended.load(SeqCst);
        let closed = queue.is_closed();
        while batch.len() < MAX_QUEUE_SIZE.into()
            && let Some(buffer) = queue.pop()?
        {
            batch.push(buffer);
        }
        if batch.is_empty() && (ended || closed) {
            return Ok(());
        } else if batch.is_empty() {
            queue.wait(std::mem::take(&mut spin));
            continue;
        }
        if let Err(errno) = write_all(&fd, &queue, &batch) {
            queue.fail(errno);
            // A reader may leave when it likes. Any other error has lost output that the program
            // was told had been written.
            return match errno {
                Errno::PIPE | Errno::CONNRESET => Ok(()),
                _ => Err(errno).context("write the cell's output"),
            };
        }
        // A dead cell's queue holds one batch at most, unless its rings overlap so as to refill it.
        if ended {
            return Ok(());
        }
        queue.complete(&batch, 0)?;
        batch.clear();
        spin = shared.spin;
    }
}

fn write_all(fd: &OwnedFd, queue: &Queue, batch: &[Buffer]) -> Result<(), Errno> {
    let mut vectors = Vec::<libc::iovec>::new();
    for &buffer in batch {
        let bytes = queue.bytes(buffer).ptr_guard_mut();
        let (iov_base, iov_len) = (bytes.as_ptr().cast(), bytes.len());
        match vectors.last_mut() {
            Some(last) if last.iov_base.wrapping_byte_add(last.iov_len) == iov_base => {
                last.iov_len += iov_len;
            }
            _ => vectors.push(libc::iovec { iov_base, iov_len }),
        }
    }
    let mut rest = &mut vectors[..];
    while !rest.is_empty() {
        // SAFETY: each range is guest memory, which stays mapped.
        let result = unsafe { libc::writev(fd.as_raw_fd(), rest.as_ptr(), rest.len() as i32) };
        let mut written = match count(result) {
            Err(Errno::AGAIN | Errno::INTR) => {
                _ = poll(&mut [PollFd::new(fd, PollFlags::OUT)], None);
                continue;
            }
            result => result?,
        };
        while let Some(first) = rest.first_mut() {
            if written < first.iov_len {
                first.iov_base = first.iov_base.wrapping_byte_add(written);
                first.iov_len -= written;
                break;
            }
            written -= first.iov_len;
            rest = &mut rest[1..];
        }
    }
    Ok(())
}

fn count(result: isize) -> Result<usize, Errno> {
    crate::error::checked(result as i64).map(|len| len as usize)
}
