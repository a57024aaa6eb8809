//! An open file on one side of a terminal: opening it, polling it and closing it.

use alloc::boxed::Box;
use alloc::sync::Arc;

use fs::{Caller, File, FileOps, Io, SignalOwner};
use linux_abi::fs::{OpenFlags, PollEvents};
use linux_abi::task::{Pid, Signal};
use linux_abi::{Capabilities, Errno, Result};
use mm::{Sink, Source};
use platform::WaitQueue;
use task::Thread;

use crate::devpts;
use crate::pty::{Pty, Side};

pub(crate) struct End {
    pub pty: Arc<Pty>,
    pub side: Side,
    /// It is open for reading.
    pub reads: bool,
}

impl End {
    /// Makes a terminal.
    pub fn open_master(caller: &dyn Caller, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(Self {
            pty: devpts::allocate(caller.credentials())?,
            side: Side::Master,
            reads: flags.reads(),
        }))
    }

    /// A session's leader that has no terminal gets this one, unless `flags` say otherwise.
    pub fn open_slave(
        pty: Arc<Pty>,
        caller: &dyn Caller,
        flags: OpenFlags,
    ) -> Result<Box<dyn FileOps>> {
        let (side, reads) = (Side::Slave, flags.reads());
        let mut state = pty.state.lock();
        if state.hung_up || !state.unlocked {
            return Err(Errno::EIO);
        }
        if state.exclusive[side as usize] && !caller.credentials().can(Capabilities::SYS_ADMIN) {
            return Err(Errno::EBUSY);
        }
        *state.slaves.get_or_insert(0) += 1;
        if reads
            && !flags.contains(OpenFlags::NOCTTY)
            && let Some(thread) = Thread::current()
        {
            _ = thread.process().acquire_terminal(pty.clone(), false);
        }
        drop(state);
        Ok(Box::new(Self { pty, side, reads }))
    }

    /// Holds back a caller in the background, with `SIGTTIN` or `SIGTTOU`.
    pub fn admit(&self, signal: Signal) -> Result<()> {
        let control = &self.pty.control;
        match control.foreground().and_then(|_| Thread::current()) {
            Some(thread) => control.admit(&thread, signal),
            None => Ok(()),
        }
    }
}

/// If the file is a terminal, whom it signals for the thread `tid` unless told otherwise.
pub fn usual_owner(file: &File, tid: Pid) -> Option<SignalOwner> {
    let end = file.downcast::<End>()?;
    let group = end
        .pty
        .control
        .foreground()
        .filter(|_| end.side == Side::Slave);
    Some(group.map_or(SignalOwner::Thread(tid), SignalOwner::Group))
}

impl FileOps for End {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        match self.side {
            Side::Master => self.read_output(io, sink),
            Side::Slave => self.read_input(io, sink),
        }
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        self.write_whole(io, source)
    }

    fn poll(&self) -> PollEvents {
        let mut state = self.pty.state.lock();
        if state.hung_up {
            return PollEvents::READABLE | PollEvents::WRITABLE | PollEvents::ALWAYS;
        }
        let mut events = PollEvents::empty();
        events.set(PollEvents::WRITABLE, state.room(self.side) > 0);
        let discipline = &state.discipline;
        if self.side == Side::Slave {
            events.set(PollEvents::READABLE, discipline.polls_input());
        } else {
            let urgent = discipline.status().is_some_and(|bits| bits != 0);
            events.set(PollEvents::READABLE, urgent || discipline.output_len() > 0);
            events.set(PollEvents::PRI, urgent);
            events.set(PollEvents::HUP, state.is_deserted());
        }
        events
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.pty.queue(self.side))
    }

    fn available(&self, _: &File) -> Result<u64> {
        let state = self.pty.state.lock();
        match self.side {
            _ if state.hung_up => Err(Errno::EIO),
            Side::Master => Ok(state.discipline.output_len() as u64),
            Side::Slave => Ok(state.discipline.input_len() as u64),
        }
    }

    fn ioctl(&self, caller: &dyn Caller, command: u32, argument: usize) -> Result<usize> {
        self.control(caller, command, argument)
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if self.side == Side::Master {
            devpts::unlist(self.pty.number);
            return self.pty.hang_up();
        }
        let mut state = self.pty.state.lock();
        state.slaves = state.slaves.map(|count| count - 1);
        if state.is_deserted() {
            drop(state);
            self.pty.queue(Side::Master).notify(u32::MAX);
        }
    }
}
