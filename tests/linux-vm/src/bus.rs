//! Where the devices are. What is nowhere reads as ones, and ignores writes.

use std::io::{self, Read, Stdout};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use vm_superio::serial::NoEvents;
use vm_superio::{Serial, Trigger};

use crate::balloon::Balloon;
use crate::machine::Machine;

const SERIAL: Range<u16> = 0x3f8..0x400;
const SERIAL_LINE: u32 = 4;
const BALLOON: Range<u64> = 0xd000_0000..0xd000_1000;
const BALLOON_LINE: u32 = 5;

struct SerialLine(Arc<Machine>);

impl Trigger for SerialLine {
    type E = kvm_ioctls::Error;

    fn trigger(&self) -> Result<(), Self::E> {
        self.0.interrupt(SERIAL_LINE)
    }
}

pub struct Bus {
    serial: Mutex<Serial<SerialLine, NoEvents, Stdout>>,
    balloon: Option<Mutex<Balloon>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Bus {
    pub fn new(machine: &Arc<Machine>, has_balloon: bool) -> Result<Self> {
        let balloon = has_balloon.then(|| Balloon::new(machine.clone(), BALLOON_LINE));
        Ok(Self {
            serial: Serial::new(SerialLine(machine.clone()), io::stdout()).into(),
            balloon: balloon.transpose()?.map(Mutex::new),
        })
    }

    /// What Linux must be told, to find the devices.
    pub fn cmdline(&self) -> String {
        let Range { start, end } = BALLOON;
        let balloon = format!(
            "virtio_mmio.device={}@{start:#x}:{BALLOON_LINE}",
            end - start
        );
        self.balloon.as_ref().map_or_else(String::new, |_| balloon)
    }

    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        match data {
            [byte] if SERIAL.contains(&port) => {
                *byte = lock(&self.serial).read((port - SERIAL.start) as u8);
            }
            _ => data.fill(0xff),
        }
    }

    pub fn write_port(&self, port: u16, data: &[u8]) -> Result<()> {
        match *data {
            [byte] if SERIAL.contains(&port) => lock(&self.serial)
                .write((port - SERIAL.start) as u8, byte)
                .map_err(|error| anyhow!("the console failed: {error}")),
            _ => Ok(()),
        }
    }

    /// The balloon, and which of its registers is at an address.
    fn register(&self, address: u64) -> Option<(MutexGuard<'_, Balloon>, u32)> {
        let balloon = self
            .balloon
            .as_ref()
            .filter(|_| BALLOON.contains(&address))?;
        Some((lock(balloon), (address - BALLOON.start) as u32))
    }

    pub fn read(&self, address: u64, data: &mut [u8]) {
        match self.register(address) {
            Some((balloon, offset)) if data.len() == 4 => {
                data.copy_from_slice(&balloon.read(offset).to_le_bytes());
            }
            _ => data.fill(0xff),
        }
    }

    pub fn write(&self, address: u64, data: &[u8]) -> Result<()> {
        match (self.register(address), data.try_into()) {
            (Some((mut balloon, offset)), Ok(word)) => {
                balloon.write(offset, u32::from_le_bytes(word))
            }
            _ => Ok(()),
        }
    }

    /// Passes standard input to the serial port, until it ends. Linux drops what comes before it has
    /// opened its console.
    pub fn forward_input(&self) {
        for byte in io::stdin().lock().bytes().map_while(Result::ok) {
            while lock(&self.serial).fifo_capacity() == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            _ = lock(&self.serial).enqueue_raw_bytes(&[byte]);
        }
    }
}
