//! The options of `SOL_SOCKET` that every family has, as socket(7) describes them.
//!
//! Each is an atomic of its own, so that sending and receiving read them without a lock.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};

use linux_abi::fs::PollEvents;
use linux_abi::net as raw;
use linux_abi::socket::Linger;
use linux_abi::time::Timeval;
use linux_abi::{Errno, Result};
use mm::Source;
use zerocopy::{FromBytes, IntoBytes};

use crate::SocketFile;

/// Linux's `net.core.wmem_default` and `wmem_max`, and the same for receiving.
const BUFFER: u32 = 212_992;
const MIN_SEND_BUFFER: u32 = 4608;
const MIN_RECEIVE_BUFFER: u32 = 2304;
/// The highest `SO_PRIORITY` that needs no privilege.
const MAX_PRIORITY: i32 = 6;

/// The options that are on or off. Each has the bit of its own number.
const SWITCHES: [u32; 7] = [
    raw::SO_REUSEADDR,
    raw::SO_DONTROUTE,
    raw::SO_BROADCAST,
    raw::SO_KEEPALIVE,
    raw::SO_OOBINLINE,
    raw::SO_NO_CHECK,
    raw::SO_PASSCRED,
];

/// How long a call may wait.
pub(crate) struct Timeout(AtomicU64);

impl Timeout {
    const NEVER: u64 = u64::MAX;

    pub fn nanos(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|&nanos| nanos != Self::NEVER)
    }

    fn get(&self) -> Timeval {
        Timeval::from_nanos(self.nanos().unwrap_or(0))
    }

    /// Zero is for ever, and a negative time is no wait at all.
    fn set(&self, time: Timeval) -> Result<()> {
        let sec = time.sec.max(0);
        let nanos = match (Timeval { sec, ..time }).to_nanos().or(Err(Errno::EDOM))? {
            _ if time.sec < 0 => 0,
            0 => Self::NEVER,
            nanos => nanos,
        };
        self.0.store(nanos, Relaxed);
        Ok(())
    }
}

/// One socket's options.
pub struct Options {
    switches: AtomicU32,
    send_buffer: AtomicU32,
    receive_buffer: AtomicU32,
    low_water: AtomicI32,
    priority: AtomicI32,
    linger: AtomicI32,
    pub(crate) send_timeout: Timeout,
    pub(crate) receive_timeout: Timeout,
    /// The number of its file's inode, once it has a file.
    pub(crate) inode: AtomicU64,
}

impl Options {
    pub(crate) fn new() -> Self {
        Self::with_buffers(BUFFER, BUFFER)
    }

    pub(crate) fn with_buffers(send: u32, receive: u32) -> Self {
        Self {
            switches: 0.into(),
            send_buffer: send.into(),
            receive_buffer: receive.into(),
            low_water: 1.into(),
            priority: 0.into(),
            linger: 0.into(),
            send_timeout: Timeout(Timeout::NEVER.into()),
            receive_timeout: Timeout(Timeout::NEVER.into()),
            inode: 0.into(),
        }
    }

    /// Those of a connection that its socket accepts.
    pub(crate) fn inherited(&self) -> Self {
        Self {
            switches: self.switches.load(Relaxed).into(),
            low_water: self.low_water.load(Relaxed).into(),
            linger: self.linger.load(Relaxed).into(),
            send_timeout: Timeout(self.send_timeout.0.load(Relaxed).into()),
            receive_timeout: Timeout(self.receive_timeout.0.load(Relaxed).into()),
            ..Self::with_buffers(self.send_buffer() as u32, self.receive_buffer() as u32)
        }
    }

    /// `SO_LINGER`, in seconds.
    pub(crate) fn linger(&self) -> Option<u32> {
        self.is_on(raw::SO_LINGER)
            .then(|| self.linger.load(Relaxed) as u32)
    }

    #[inline]
    pub(crate) fn receive_buffer(&self) -> usize {
        self.receive_buffer.load(Relaxed) as usize
    }

    #[inline]
    pub(crate) fn is_on(&self, name: u32) -> bool {
        self.switches.load(Relaxed) & 1 << name != 0
    }

    pub(crate) fn switch(&self, name: u32, on: bool) {
        match on {
            true => self.switches.fetch_or(1 << name, Relaxed),
            false => self.switches.fetch_and(!(1 << name), Relaxed),
        };
    }

    #[inline]
    pub(crate) fn send_buffer(&self) -> usize {
        self.send_buffer.load(Relaxed) as usize
    }

    /// `SO_RCVLOWAT`: how many bytes a read of a stream waits for.
    #[inline]
    pub(crate) fn low_water(&self) -> usize {
        self.low_water.load(Relaxed) as usize
    }
}

/// An option's new value, of which there must be enough.
pub(crate) fn take<T: FromBytes + IntoBytes>(source: &mut Source) -> Result<T> {
    let mut value = T::new_zeroed();
    if source.len() < size_of::<T>() {
        return Err(Errno::EINVAL);
    }
    match source.copy_to(value.as_mut_bytes())? == size_of::<T>() {
        true => Ok(value),
        false => Err(Errno::EFAULT),
    }
}

/// Linux doubles what is asked for, to allow for its own bookkeeping.
fn buffer_size(wanted: u32, least: u32) -> u32 {
    least.max(2 * wanted.min(BUFFER))
}

impl SocketFile {
    /// `getsockopt`.
    pub fn get(&self, level: u32, name: u32) -> Result<Vec<u8>> {
        let options = self.options();
        let number = match name {
            _ if level != raw::SOL_SOCKET => return self.option(level, name),
            _ if SWITCHES.contains(&name) => options.is_on(name).into(),
            raw::SO_DOMAIN => self.identity().family,
            raw::SO_TYPE => self.identity().kind,
            raw::SO_PROTOCOL => self.identity().protocol,
            raw::SO_ACCEPTCONN => self.is_listening().into(),
            raw::SO_ERROR => self.take_error().map_or(0, Errno::number).into(),
            raw::SO_SNDBUF => options.send_buffer.load(Relaxed),
            raw::SO_RCVBUF => options.receive_buffer.load(Relaxed),
            raw::SO_RCVLOWAT => options.low_water() as u32,
            raw::SO_SNDLOWAT => 1,
            raw::SO_PRIORITY => options.priority.load(Relaxed) as u32,
            raw::SO_DEBUG | raw::SO_MARK => 0,
            raw::SO_LINGER => {
                let on = options.is_on(name).into();
                let seconds = options.linger.load(Relaxed);
                return Ok(Linger { on, seconds }.as_bytes().into());
            }
            raw::SO_SNDTIMEO_OLD | raw::SO_SNDTIMEO_NEW => {
                return Ok(options.send_timeout.get().as_bytes().into());
            }
            raw::SO_RCVTIMEO_OLD | raw::SO_RCVTIMEO_NEW => {
                return Ok(options.receive_timeout.get().as_bytes().into());
            }
            _ => return self.option(level, name),
        };
        Ok(number.as_bytes().into())
    }

    /// `setsockopt`.
    pub fn set(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        self.store(level, name, value)
            .inspect(|()| self.note_options())
    }

    fn store(&self, level: u32, name: u32, value: &mut Source) -> Result<()> {
        let options = self.options();
        match name {
            _ if level != raw::SOL_SOCKET => return self.set_option(level, name, value),
            _ if SWITCHES.contains(&name) => options.switch(name, take::<i32>(value)? != 0),
            raw::SO_SNDBUF => {
                let size = buffer_size(take(value)?, MIN_SEND_BUFFER);
                options.send_buffer.store(size, Relaxed);
                self.queue().notify(self.poll(PollEvents::empty()).bits());
            }
            raw::SO_RCVBUF => {
                let size = buffer_size(take(value)?, MIN_RECEIVE_BUFFER);
                options.receive_buffer.store(size, Relaxed);
            }
            raw::SO_RCVLOWAT => {
                let bytes = take::<u32>(value)?.clamp(1, i32::MAX as u32);
                options.low_water.store(bytes as i32, Relaxed);
            }
            raw::SO_PRIORITY => match take(value)? {
                priority @ 0..=MAX_PRIORITY => options.priority.store(priority, Relaxed),
                _ => return Err(Errno::EPERM),
            },
            raw::SO_LINGER => {
                let Linger { on, seconds } = take(value)?;
                options.switch(name, on != 0);
                if on != 0 {
                    options.linger.store(seconds, Relaxed);
                }
            }
            raw::SO_SNDTIMEO_OLD | raw::SO_SNDTIMEO_NEW => {
                options.send_timeout.set(take(value)?)?
            }
            raw::SO_RCVTIMEO_OLD | raw::SO_RCVTIMEO_NEW => {
                options.receive_timeout.set(take(value)?)?;
            }
            // These are refused even with `CAP_NET_ADMIN`.
            raw::SO_SNDBUFFORCE | raw::SO_RCVBUFFORCE | raw::SO_MARK => return Err(Errno::EPERM),
            raw::SO_DEBUG if take::<i32>(value)? != 0 => return Err(Errno::EACCES),
            raw::SO_DEBUG => {}
            _ => return self.set_option(level, name, value),
        }
        Ok(())
    }
}
