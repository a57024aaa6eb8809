//! Character devices, found by their numbers.

use alloc::boxed::Box;

use linux_abi::fs::{OpenFlags, device_number};
use linux_abi::{Errno, Result};
use mm::{Backing, Sink, Source};
use platform::random;

use crate::{Addressing, Caller, File, FileOps, Io, Node, Seek};

/// A long read or write looks for signals after this many bytes.
const STRETCH: usize = 1 << 20;

/// The devices in `/dev`, with their numbers.
pub(crate) const DEVICES: [(&str, u64, Option<Memory>); 6] = [
    ("null", device_number(1, 3), Some(Memory::Null)),
    ("zero", device_number(1, 5), Some(Memory::Zero)),
    ("full", device_number(1, 7), Some(Memory::Full)),
    ("random", device_number(1, 8), Some(Memory::Random)),
    ("urandom", device_number(1, 9), Some(Memory::Random)),
    // No task has a controlling terminal.
    ("tty", device_number(5, 0), None),
];

/// The node of the character device with this number.
pub(crate) struct CharDevice(pub u64);

impl Node for CharDevice {
    fn device(&self) -> u64 {
        self.0
    }

    fn open(&self, _: &dyn Caller, _: OpenFlags) -> Result<Box<dyn FileOps>> {
        let device = DEVICES.iter().find(|device| device.1 == self.0);
        Ok(Box::new(
            device.and_then(|device| device.2).ok_or(Errno::ENXIO)?,
        ))
    }
}

/// The devices that have no state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    Null,
    Zero,
    Full,
    Random,
}

impl FileOps for Memory {
    fn addressing(&self) -> Addressing {
        Addressing::Indifferent
    }

    fn read(&self, _: &mut Io, sink: &mut Sink) -> Result<usize> {
        match self {
            Self::Null => Ok(0),
            Self::Zero | Self::Full => in_steps(sink.len(), STRETCH, |len| sink.fill_zero(len)),
            Self::Random => {
                let mut bytes = [0; 512];
                in_steps(sink.len(), bytes.len(), |len| {
                    random::fill(&mut bytes[..len]);
                    sink.copy_from(&bytes[..len])
                })
            }
        }
    }

    fn write(&self, _: &mut Io, source: &mut Source) -> Result<usize> {
        match self {
            Self::Null | Self::Zero => Ok(source.len()),
            Self::Full => Err(Errno::ENOSPC),
            // The generator needs no more entropy, but a bad address is still an error.
            Self::Random => in_steps(source.len(), 512, |len| {
                source.copy_to(&mut [0; 512][..len])
            }),
        }
    }

    fn seek(&self, _: &File, _: u64, _: Seek) -> Result<u64> {
        Ok(0)
    }

    fn backing(&self) -> Result<Backing> {
        match self {
            Self::Zero => Ok(Backing::Anonymous),
            _ => Err(Errno::ENODEV),
        }
    }
}

/// Moves `len` bytes, `step` at a time, and stops short at a fault or a signal.
fn in_steps(
    len: usize,
    step: usize,
    mut transfer: impl FnMut(usize) -> Result<usize>,
) -> Result<usize> {
    let mut done = 0;
    while done < len {
        match transfer(step.min(len - done)) {
            Ok(moved) => done += moved,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        }
        if done.is_multiple_of(STRETCH) && platform::interrupted() {
            break;
        }
    }
    Ok(done)
}
