//! Pipes, named or not, as pipe(7) and fifo(7) describe them.

mod buffer;
mod splice;

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;

use buffer::{Buffer, FRAME};
use linux_abi::fs::{FileType, OpenFlags, PollEvents};
use linux_abi::general::PIPEFS_MAGIC;
use linux_abi::task::Signal;
use linux_abi::{Capabilities, Errno, Result};
use mm::{Sink, Source};
use platform::{Lock, Tunable, WaitQueue};

use crate::file::Hidden;
use crate::{Caller, Credentials, File, FileOps, Io, Location, Node, Volume};

/// The greatest capacity without `CAP_SYS_RESOURCE`: `fs.pipe-max-size`.
pub static MAX_CAPACITY: Tunable = Tunable::new(1 << 20, FRAME as u64..=1 << 31);

struct Pipe {
    state: Lock<State>,
    queue: WaitQueue,
}

struct State {
    buffer: Buffer,
    readers: Side,
    writers: Side,
    /// A `splice` is passing the first bytes on, and nobody else may read.
    is_lent: bool,
}

impl State {
    #[inline]
    fn check_readable(&self) -> Result<()> {
        match self.is_lent || self.buffer.is_empty() && self.writers.open > 0 {
            true => Err(Errno::EAGAIN),
            false => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Side {
    open: usize,
    /// Lets a task see that a partner came, even if it has gone again.
    ever_opened: u64,
}

/// The node of a pipe.
pub(crate) struct Fifo {
    pipe: Arc<Pipe>,
    /// Opening one end waits for the other.
    is_named: bool,
}

/// An open pipe.
pub struct PipeEnd {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// A reader that opened before any writer sees no hang-up until the count has moved from this.
    writers_before: Option<u64>,
}

/// `pipe2`: the end to read, and the end to write.
pub fn pipe(who: &Credentials, flags: OpenFlags) -> [Arc<File>; 2] {
    let fifo = Fifo::new(false);
    let (reader, writer) = (fifo.attach(true, false).0, fifo.attach(false, true).0);
    let location = unnamed(who, fifo, None);
    [
        File::new(
            location.clone(),
            flags & OpenFlags::NONBLOCK,
            Box::new(reader),
        ),
        File::new(location, flags | OpenFlags::WRONLY, Box::new(writer)),
    ]
}

/// A place for a node that passes for a pipe without a name: a new one, or the one with this number.
pub(crate) fn unnamed(who: &Credentials, node: impl Node, number: Option<u64>) -> Location {
    static VOLUME: Hidden = Hidden::new(|| Volume::new("pipefs", PIPEFS_MAGIC));
    let inode = VOLUME.inode_as(number, who, FileType::Fifo, 0o600, node);
    let description = format!("pipe:[{}]", inode.number());
    VOLUME.described(inode, description.as_bytes())
}

impl Fifo {
    pub fn named() -> Self {
        Self::new(true)
    }

    fn new(is_named: bool) -> Self {
        let state = State {
            buffer: Buffer::new(),
            readers: Side::default(),
            writers: Side::default(),
            is_lent: false,
        };
        Self {
            pipe: Arc::new(Pipe {
                state: Lock::new(state),
                queue: WaitQueue::new(),
            }),
            is_named,
        }
    }

    /// Opens an end, and returns the other side as it was then.
    fn attach(&self, reads: bool, writes: bool) -> (PipeEnd, Side) {
        let state = &mut *self.pipe.state.lock();
        for (side, joins) in [(&mut state.readers, reads), (&mut state.writers, writes)] {
            side.open += usize::from(joins);
            side.ever_opened += u64::from(joins);
        }
        let is_early = self.is_named && state.writers.open == 0;
        let writers_before = is_early.then_some(state.writers.ever_opened);
        let end = PipeEnd {
            pipe: self.pipe.clone(),
            reads,
            writes,
            writers_before,
        };
        let partners = end.partners(state);
        (end, partners)
    }
}

impl Node for Fifo {
    fn open(&self, _: &dyn Caller, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let (reads, writes) = (flags.reads(), flags.writes());
        let (pipe, nonblocking) = (&self.pipe, flags.contains(OpenFlags::NONBLOCK));
        if !reads && !writes {
            return Err(Errno::EINVAL);
        }
        if self.is_named && nonblocking && !reads && pipe.state.lock().readers.open == 0 {
            return Err(Errno::ENXIO);
        }
        let (end, before) = self.attach(reads, writes);
        pipe.queue.notify(PollEvents::empty().bits());
        if self.is_named && !nonblocking && before.open == 0 {
            let came = || {
                (end.partners(&pipe.state.lock()).ever_opened != before.ever_opened).then_some(())
            };
            pipe.queue
                .wait_until(None, came)
                .or(Err(Errno::ERESTARTSYS))?;
        }
        Ok(Box::new(end))
    }
}

impl PipeEnd {
    fn partners(&self, state: &State) -> Side {
        if self.reads {
            state.writers
        } else {
            state.readers
        }
    }

    /// `F_GETPIPE_SZ`.
    pub fn capacity(&self) -> usize {
        self.pipe.state.lock().buffer.capacity()
    }

    /// `F_SETPIPE_SZ`.
    pub fn set_capacity(&self, who: &Credentials, bytes: u32) -> Result<usize> {
        let bytes = bytes.checked_next_power_of_two().ok_or(Errno::EINVAL)?;
        let bytes = FRAME.max(bytes as usize);
        if bytes > self.capacity().max(MAX_CAPACITY.get() as usize)
            && !who.can(Capabilities::SYS_RESOURCE)
        {
            return Err(Errno::EPERM);
        }
        self.pipe.state.lock().buffer.set_capacity(bytes)?;
        self.pipe.queue.notify(PollEvents::WRITABLE.bits());
        Ok(bytes)
    }
}

impl FileOps for PipeEnd {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        if sink.is_empty() {
            return Ok(0);
        }
        let Pipe { state, queue } = &*self.pipe;
        let (read, made_room) = io.block(queue, || {
            let mut state = state.lock();
            state.check_readable()?;
            let was_full = state.buffer.is_full();
            Ok((
                state.buffer.read(sink)?,
                was_full && !state.buffer.is_full(),
            ))
        })?;
        if made_room {
            queue.notify(PollEvents::WRITABLE.bits());
        }
        Ok(read)
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        let Pipe { state, queue } = &*self.pipe;
        let is_packet = io.file.flags().contains(OpenFlags::DIRECT);
        write_all(io, queue, source, |source| {
            let mut done = 0;
            let mut state = state.lock();
            if state.readers.open == 0 {
                return Err(Errno::EPIPE);
            }
            let result = state.buffer.write(source, is_packet, &mut done);
            drop(state);
            if done == 0 {
                return result.and(Err(Errno::EAGAIN));
            }
            queue.notify(PollEvents::READABLE.bits());
            Ok(done)
        })
    }

    fn poll(&self) -> PollEvents {
        let state = self.pipe.state.lock();
        let hung_up =
            state.writers.open == 0 && self.writers_before != Some(state.writers.ever_opened);
        let mut events = PollEvents::empty();
        events.set(PollEvents::READABLE, self.reads && !state.buffer.is_empty());
        events.set(PollEvents::HUP, self.reads && hung_up);
        events.set(PollEvents::WRITABLE, self.writes && !state.buffer.is_full());
        events.set(PollEvents::ERR, self.writes && state.readers.open == 0);
        events
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.pipe.queue)
    }

    fn available(&self, _: &File) -> Result<u64> {
        Ok(self.pipe.state.lock().buffer.len() as u64)
    }
}

/// Writes as to a pipe: all of `source`, waiting whenever `attempt` finds no room. An error after
/// some progress gives a short count, and a reader that has gone gives `SIGPIPE` either way.
#[inline]
pub(crate) fn write_all(
    io: &Io,
    queue: &WaitQueue,
    source: &mut Source,
    mut attempt: impl FnMut(&mut Source) -> Result<usize>,
) -> Result<usize> {
    let mut done = 0;
    while !source.is_empty() {
        match io.block(queue, || attempt(source)) {
            Ok(written) => done += written,
            Err(error) => {
                if error == Errno::EPIPE {
                    io.caller.raise(Signal::SIGPIPE);
                }
                return if done == 0 { Err(error) } else { Ok(done) };
            }
        }
    }
    Ok(done)
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        let mut state = self.pipe.state.lock();
        state.readers.open -= usize::from(self.reads);
        state.writers.open -= usize::from(self.writes);
        let (no_readers, no_writers) = (state.readers.open == 0, state.writers.open == 0);
        if no_readers && no_writers {
            state.buffer = Buffer::new();
        }
        drop(state);
        if no_readers != no_writers {
            self.pipe.queue.notify(PollEvents::ALWAYS.bits());
        }
    }
}
