//! The events that wait to be read from one inotify file.

use alloc::boxed::Box;
use alloc::collections::VecDeque;

use linux_abi::fs::{Events, InotifyEvent, NAME_MAX};
use linux_abi::{Errno, Result};
use mm::Sink;
use zerocopy::IntoBytes;

/// The most events that wait. One more says that later ones were lost.
pub const MAX_QUEUED_EVENTS: usize = 16384;
const HEADER: usize = size_of::<InotifyEvent>();

pub(super) struct Event {
    wd: i32,
    events: Events,
    cookie: u32,
    name: Box<[u8]>,
}

impl Event {
    /// Its length as it is read. A name ends in NULs, up to a multiple of the header's length.
    fn len(&self) -> usize {
        match self.name.len() {
            0 => HEADER,
            len => HEADER + (len + 1).next_multiple_of(HEADER),
        }
    }

    pub fn copy_to(&self, sink: &mut Sink) -> Result<usize> {
        let len = self.len();
        let header = InotifyEvent {
            wd: self.wd,
            mask: self.events.bits(),
            cookie: self.cookie,
            len: (len - HEADER) as u32,
        };
        let mut bytes = [0; HEADER + NAME_MAX + 1];
        bytes[..HEADER].copy_from_slice(header.as_bytes());
        bytes[HEADER..][..self.name.len()].copy_from_slice(&self.name);
        match sink.copy_from(&bytes[..len])? {
            copied if copied == len => Ok(len),
            _ => Err(Errno::EFAULT),
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// It keeps room for the event that reports an overflow.
    events: VecDeque<Event>,
    bytes: usize,
    has_overflow: bool,
}

impl Queue {
    /// How many bytes wait.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds an event, unless it repeats the last.
    pub fn push(&mut self, wd: i32, events: Events, cookie: u32, name: &[u8]) {
        let is_repeat = self.events.back().is_some_and(|last| {
            (last.wd, last.events, last.cookie, &*last.name) == (wd, events, cookie, name)
        });
        if self.events.len() >= MAX_QUEUED_EVENTS
            || name.len() > NAME_MAX
            || self.events.try_reserve(2).is_err()
        {
            self.overflow();
        } else if !is_repeat {
            self.append(wd, events, cookie, name);
        }
    }

    /// Says that events were lost, unless that waits to be read already.
    pub fn overflow(&mut self) {
        if !core::mem::replace(&mut self.has_overflow, true) {
            self.append(-1, Events::Q_OVERFLOW, 0, b"");
        }
    }

    fn append(&mut self, wd: i32, events: Events, cookie: u32, name: &[u8]) {
        let event = Event {
            wd,
            events,
            cookie,
            name: name.into(),
        };
        self.bytes += event.len();
        self.events.push_back(event);
    }

    /// Takes the first event, if it fits in `room` bytes.
    pub fn take(&mut self, room: usize) -> Result<Event> {
        self.events.front().ok_or(Errno::EAGAIN)?;
        let event = self.events.pop_front_if(|event| event.len() <= room);
        let event = event.ok_or(Errno::EINVAL)?;
        self.bytes -= event.len();
        self.has_overflow &= event.events != Events::Q_OVERFLOW;
        Ok(event)
    }
}
