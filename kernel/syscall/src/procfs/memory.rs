//! `/proc/PID/mem`: the address space that a process had when the file was opened.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};

use fs::{Addressing, Caller, File, FileOps, Io, Seek};
use linux_abi::mm::PAGE_SIZE;
use linux_abi::{Errno, Result};
use mm::{AddressSpace, Sink, Source};
use task::Process;

use crate::synthetic::Subject;

struct Memory(Weak<Process>, Weak<AddressSpace>);

pub(super) fn open(subject: &Subject, caller: &dyn Caller) -> Result<Box<dyn FileOps>> {
    let process = subject.thread()?.process().clone();
    let memory = subject.memory(caller)?.ok_or(Errno::ESRCH)?;
    Ok(Box::new(Memory(
        Arc::downgrade(&process),
        Arc::downgrade(&memory),
    )))
}

impl Memory {
    /// Has `step` move each piece, of at most a page, by way of a buffer.
    fn transfer(
        &self,
        start: u64,
        len: usize,
        mut step: impl FnMut(&AddressSpace, usize, &mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let memory = self.0.upgrade().and_then(|process| process.memory());
        let Some(memory) = memory.filter(|it| Arc::as_ptr(it) == self.1.as_ptr()) else {
            return Ok(0);
        };
        let (mut buffer, mut done) = ([0; PAGE_SIZE], 0);
        while done < len {
            let at = (start as usize).wrapping_add(done);
            match step(
                &memory,
                at,
                &mut buffer[..(PAGE_SIZE - at % PAGE_SIZE).min(len - done)],
            ) {
                Ok(moved @ 1..) => done += moved,
                Err(errno) if done == 0 => return Err(errno),
                _ => break,
            }
        }
        Ok(done)
    }
}

impl FileOps for Memory {
    fn addressing(&self) -> Addressing {
        Addressing::Offsets
    }

    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        self.transfer(io.offset, sink.len(), |memory, at, buffer| {
            memory.read_bytes(at, buffer).or(Err(Errno::EIO))?;
            sink.copy_from(buffer)
        })
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        self.transfer(io.offset, source.len(), |memory, at, buffer| {
            let len = source.copy_to(buffer)?;
            memory
                .force_bytes(at, &buffer[..len])
                .and(Ok(len))
                .or(Err(Errno::EIO))
        })
    }

    fn seek(&self, _: &File, position: u64, to: Seek) -> Result<u64> {
        to.count(position, None)
    }
}
