//! The cell's standard input, output and error. They are streams to the monitor that pass for
//! pipes.

use alloc::boxed::Box;
use alloc::sync::Arc;

use drivers::{Input, Output};
use linux_abi::fs::{OpenFlags, PollEvents};
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::WaitQueue;

use crate::pipe::{unnamed, write_all};
use crate::{Caller, Credentials, File, FileOps, Io, Node};

/// The first task's three files, which belong to `who`. If output is merged, the last two pass for one pipe.
pub fn stdio(who: &Credentials, merge_output: bool) -> Result<[Arc<File>; 3]> {
    let open = |stream: Stream, closes: bool, number| {
        let location = unnamed(who, StreamNode { stream, closes }, number);
        File::new(location, stream.access_mode(), Box::new(stream))
    };
    let input = open(Stream::In(drivers::stdin()), true, None);
    let output = open(Stream::Out(drivers::stdout()), true, None);
    // The stream that carries errors stays open for the kernel's own messages.
    let number = merge_output.then(|| output.inode().number());
    Ok([
        input,
        output,
        open(Stream::Out(drivers::stderr()), false, number),
    ])
}

#[derive(Clone, Copy)]
enum Stream {
    In(&'static Input),
    Out(&'static Output),
}

impl Stream {
    fn access_mode(self) -> OpenFlags {
        match self {
            Self::In(_) => OpenFlags::RDONLY,
            Self::Out(_) => OpenFlags::WRONLY,
        }
    }
}

/// What `/dev/stdout` and its siblings lead to.
struct StreamNode {
    stream: Stream,
    /// The monitor closes its end once nothing in the cell refers to this one.
    closes: bool,
}

impl Node for StreamNode {
    fn open(&self, _: &dyn Caller, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        match self.stream {
            Stream::In(_) if flags.reads() => Ok(Box::new(self.stream)),
            Stream::Out(_) if flags.writes() => Ok(Box::new(self.stream)),
            _ => Err(Errno::EACCES),
        }
    }
}

impl Drop for StreamNode {
    fn drop(&mut self) {
        match self.stream {
            Stream::In(input) if self.closes => input.close(),
            Stream::Out(output) if self.closes => output.close(),
            _ => {}
        }
    }
}

impl FileOps for Stream {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        let Self::In(input) = self else {
            return Err(Errno::EBADF);
        };
        if sink.is_empty() {
            return Ok(0);
        }
        io.block(input.waiters(), || {
            input.read(|bytes| sink.copy_from(bytes))
        })
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        let Self::Out(output) = self else {
            return Err(Errno::EBADF);
        };
        write_all(io, output.waiters(), source, |source| {
            output.write(source.len(), |room| source.copy_to(room))
        })
    }

    fn poll_for(&self, wanted: PollEvents) -> PollEvents {
        let mut events = PollEvents::from_bits_truncate(match self {
            Self::In(input) => input.poll(wanted),
            Self::Out(output) => output.poll(),
        });
        events.set(PollEvents::RDNORM, events.contains(PollEvents::IN));
        events.set(PollEvents::WRNORM, events.contains(PollEvents::OUT));
        events
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(match self {
            Self::In(input) => input.waiters(),
            Self::Out(output) => output.waiters(),
        })
    }

    fn available(&self, _: &File) -> Result<u64> {
        Ok(match self {
            Self::In(input) => input.available() as u64,
            Self::Out(_) => 0,
        })
    }
}
