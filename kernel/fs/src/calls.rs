//! `/dev/call` and `/dev/hostcall`: a program's side of the [calls](hypercall::call) that its embedder makes.

use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use drivers::calls;
use hypercall::call::MAX_LEN;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::Lock;

use crate::turn::Turn;
use crate::{FileOps, Io};

/// An open `/dev/call`. Reading gives the request, and writing adds to the reply.
#[derive(Default)]
pub(crate) struct Call {
    position: AtomicUsize,
}

/// This is the point at which the embedder takes its snapshot.
fn await_request() -> Result<()> {
    static WAITING: Turn = Turn::new();
    let _turn = WAITING.take()?;
    calls::await_request(mm::warm)
}

impl FileOps for Call {
    fn read(&self, _: &mut Io, sink: &mut Sink) -> Result<usize> {
        await_request()?;
        let give = |bytes: &[u8]| {
            sink.copy_from(bytes.get(self.position.load(Relaxed)..).unwrap_or_default())
        };
        let len = calls::with_request(give).unwrap_or(Err(Errno::EPIPE))?;
        self.position.fetch_add(len, Relaxed);
        Ok(len)
    }

    fn write(&self, _: &mut Io, source: &mut Source) -> Result<usize> {
        await_request()?;
        calls::extend_reply(|room| match room.len() < source.len() {
            true => Err(Errno::EMSGSIZE),
            false => source.copy_to(room),
        })
    }

    /// The call returns. The cell is then about to end, so the task goes no further.
    ///
    /// `close` can't mean that, since a runtime closes its files as it unwinds from a crash.
    fn sync(&self) -> Result<()> {
        calls::with_request(|_| ()).ok_or(Errno::EINVAL)?;
        calls::send_reply();
        while platform::park(None).is_ok() {}
        Ok(())
    }
}

/// An open `/dev/hostcall`. What is written names a function and gives its input, and reading calls it.
#[derive(Default)]
pub(crate) struct HostCall(Lock<Exchange>);

#[derive(Default)]
struct Exchange {
    invocation: Vec<u8>,
    result: Vec<u8>,
    position: usize,
}

impl FileOps for HostCall {
    fn read(&self, _: &mut Io, sink: &mut Sink) -> Result<usize> {
        static INVOKING: Turn = Turn::new();
        if !self.0.lock().invocation.is_empty() {
            let _turn = INVOKING.take()?;
            let invocation = core::mem::take(&mut *self.0.lock()).invocation;
            let result = calls::invoke(&invocation)?;
            let exchange = &mut *self.0.lock();
            (exchange.result, exchange.position) = (result, 0);
        }
        let exchange = &mut *self.0.lock();
        let len = sink.copy_from(&exchange.result[exchange.position..])?;
        exchange.position += len;
        Ok(len)
    }

    fn write(&self, _: &mut Io, source: &mut Source) -> Result<usize> {
        let invocation = &mut self.0.lock().invocation;
        let start = invocation.len();
        if source.len() > MAX_LEN - start {
            return Err(Errno::EMSGSIZE);
        }
        invocation
            .try_reserve(source.len())
            .or(Err(Errno::ENOMEM))?;
        invocation.resize(start + source.len(), 0);
        let copied = source.copy_to(&mut invocation[start..]);
        invocation.truncate(start + copied.unwrap_or(0));
        copied
    }
}
