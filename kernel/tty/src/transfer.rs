//! Reading and writing a terminal: when to wait, and for how long.

use fs::Io;
use linux_abi::fs::PollEvents;
use linux_abi::task::Signal;
use linux_abi::terminal::{Key, LocalModes};
use linux_abi::{Errno, Result, general};
use mm::{Sink, Source};
use platform::{WaitError, clock};

use crate::end::End;
use crate::pty::{Side, State};

/// `VTIME` counts tenths of a second.
const TENTH: u64 = 100_000_000;
/// The most that a write moves under the lock at once.
const CHUNK: usize = 2048;

impl End {
    /// A read of the master.
    pub fn read_output(&self, io: &Io, sink: &mut Sink) -> Result<usize> {
        if sink.is_empty() {
            return Ok(0);
        }
        let attempt = |state: &mut State, sink: &mut Sink| {
            let (is_deserted, discipline) = (state.is_deserted(), &mut state.discipline);
            let status = discipline.status();
            if let Some(bits @ 1..) = status {
                return sink
                    .copy_from(&[bits])
                    .inspect(|_| discipline.clear_status());
            } else if discipline.output_len() == 0 {
                return Err(if is_deserted {
                    Errno::EIO
                } else {
                    Errno::EAGAIN
                });
            }
            let header = [general::TIOCPKT_DATA as u8];
            let header = status.map_or(Ok(0), |_| sink.copy_from(&header))?;
            Ok(header + discipline.read_output(|bytes| give(sink, bytes))?)
        };
        let queue = self.pty.queue(Side::Master);
        io.block(queue, || self.pty.change(|state| attempt(state, sink)))
    }

    /// A read of the slave. Outside canonical mode it ends with `VMIN` bytes, or after `VTIME`.
    /// That is counted from the last byte, or if no byte is needed, from the start.
    pub fn read_input(&self, io: &Io, sink: &mut Sink) -> Result<usize> {
        self.admit(Signal::SIGTTIN)?;
        let state = self.pty.state.lock();
        if state.hung_up {
            return Ok(0);
        }
        let discipline = &state.discipline;
        let (minimum, tenths) = match discipline.termios().local.contains(LocalModes::ICANON) {
            true => (1, 0),
            false => (discipline.key(Key::Minimum), discipline.key(Key::Time)),
        };
        drop(state);
        let timer = || clock::monotonic() + u64::from(tenths) * TENTH;
        let mut deadline = (minimum == 0).then(timer);
        let mut done = 0;
        while !sink.is_empty() {
            let result = match self.take_input(sink) {
                Err(Errno::EAGAIN) if (minimum, tenths) == (0, 0) => Ok(0),
                Err(Errno::EAGAIN) if !io.nonblocking => self.await_input(sink, deadline),
                result => result,
            };
            match result {
                Err(error) if done == 0 => return Err(error),
                Err(_) | Ok(0) => break,
                Ok(len) => done += len,
            }
            if done >= minimum.into() {
                break;
            }
            deadline = (tenths > 0).then(timer);
        }
        Ok(done)
    }

    fn take_input(&self, sink: &mut Sink) -> Result<usize> {
        self.pty.change(|state| match state.discipline.has_input() {
            true => state.discipline.read_input(|bytes| give(sink, bytes)),
            false if state.hung_up => Err(Errno::EIO),
            false => Err(Errno::EAGAIN),
        })
    }

    /// Gives 0 at the deadline.
    fn await_input(&self, sink: &mut Sink, deadline: Option<u64>) -> Result<usize> {
        let attempt = || Some(self.take_input(sink)).filter(|it| *it != Err(Errno::EAGAIN));
        match self.pty.queue(Side::Slave).wait_until(deadline, attempt) {
            Ok(result) => result,
            Err(WaitError::TimedOut) => Ok(0),
            Err(_) => Err(Errno::ERESTARTSYS),
        }
    }

    /// A write to either side. However long it is, no other is mixed with it.
    pub fn write_whole(&self, io: &Io, source: &mut Source) -> Result<usize> {
        let (side, queue) = (self.side as usize, self.pty.queue(self.side));
        let modes = self.pty.state.lock().discipline.termios().local;
        if self.side == Side::Slave && modes.contains(LocalModes::TOSTOP) {
            self.admit(Signal::SIGTTOU)?;
        }
        let (mut done, mut has_turn) = (0, false);
        let failure = loop {
            let mut attempt = |state: &mut State| {
                if state.hung_up {
                    return Err(Errno::EIO);
                } else if state.writers[side].busy && !has_turn {
                    state.writers[side].queued = true;
                    return Err(Errno::EAGAIN);
                }
                let written = self.write_chunk(state, source)?;
                has_turn |= !source.is_empty();
                state.writers[side].busy = has_turn;
                Ok(written)
            };
            match io.block(queue, || self.pty.change(&mut attempt)) {
                Ok(written) => done += written,
                Err(error) => break Some(error).filter(|_| done == 0),
            }
            if source.is_empty() || platform::interrupted() {
                break None;
            }
        };
        if has_turn {
            let writers = &mut self.pty.state.lock().writers[side];
            writers.busy = false;
            if core::mem::take(&mut writers.queued) {
                queue.notify(PollEvents::WRITABLE.bits());
            }
        }
        failure.map_or(Ok(done), Err)
    }

    fn write_chunk(&self, state: &mut State, source: &mut Source) -> Result<usize> {
        if source.is_empty() {
            return Ok(0);
        }
        let mut chunk = [0; CHUNK];
        let len = match state.room(self.side).min(CHUNK) {
            0 => return Err(Errno::EAGAIN),
            room => source.copy_to(&mut chunk[..room])?,
        };
        match self.side {
            Side::Master => state.discipline.type_in(&chunk[..len]),
            Side::Slave => state.discipline.write_output(&chunk[..len]),
        }
        Ok(len)
    }
}

/// Copies as much as fits, which may be nothing.
fn give(sink: &mut Sink, bytes: &[u8]) -> Result<usize> {
    match sink.is_empty() {
        true => Ok(0),
        false => sink.copy_from(bytes),
    }
}
