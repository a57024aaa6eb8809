//! Receiving on a Unix socket.

use linux_abi::socket::{MessageFlags, Ucred};
use linux_abi::{Errno, Result};
use mm::Sink;

use super::flight::Parcel;
use super::inbox::{Inbox, Record};
use super::{Kind, Unix, WRITABLE};
use crate::{Call, Received};

/// What a message shows that was sent while nobody asked for credentials.
const UNKNOWN: Ucred = Ucred {
    pid: 0,
    uid: 65534,
    gid: 65534,
};

/// One read of a stream, which may take several turns at the inbox.
struct Reading<'a> {
    received: &'a mut Received,
    is_peek: bool,
    wants_credentials: bool,
    done: usize,
    /// It has come to files, or to another sender's bytes, and goes no further.
    is_over: bool,
    parcel: Option<Parcel>,
}

impl Received {
    /// Fills in all but the files.
    #[inline]
    fn describe(&mut self, record: &Record, wants_credentials: bool) {
        self.from = record.sender.name.get().cloned();
        self.credentials = wants_credentials.then(|| record.credentials.unwrap_or(UNKNOWN));
    }
}

impl Reading<'_> {
    #[inline]
    fn take_from(&mut self, inbox: &mut Inbox, sink: &mut Sink) -> Result<()> {
        let mut peeked = 0;
        while !self.is_over
            && let Some(record) = inbox.records().get(peeked)
        {
            let credentials = record.credentials.unwrap_or(UNKNOWN);
            if self.done == 0 {
                self.received.describe(record, self.wants_credentials);
            } else if self.wants_credentials && self.received.credentials != Some(credentials) {
                self.is_over = true;
                break;
            }
            let len = record.len.min(sink.len());
            let offset = if self.is_peek { self.done } else { 0 };
            inbox.bytes().copy(offset, len, sink)?;
            self.done += len;
            self.is_over = record.parcel.is_some() || sink.is_empty();
            if !self.is_peek {
                self.parcel = inbox.consume(len);
                continue;
            }
            if let Some(parcel) = &record.parcel {
                self.received.files = parcel.peek();
            }
            peeked += 1;
        }
        Ok(())
    }
}

impl Unix {
    pub(super) fn receive_stream(
        &self,
        call: &mut Call,
        sink: &mut Sink,
        received: &mut Received,
    ) -> Result<usize> {
        let is_peek = call.has(MessageFlags::PEEK);
        // A peek waits only for the first byte.
        let enough = match call.has(MessageFlags::WAITALL) {
            _ if is_peek => 1,
            true => usize::MAX,
            false => self.options.low_water(),
        };
        // No urgent byte can have been sent.
        let is_urgent = call.has(MessageFlags::OOB);
        let mut reading = Reading {
            received,
            is_peek,
            wants_credentials: self.passes_credentials(),
            done: 0,
            is_over: false,
            parcel: None,
        };
        let outcome = call.block(&self.queue, &self.options.receive_timeout, || {
            let mut state = self.state.lock();
            if state.peer().is_none() || is_urgent {
                return Err(Errno::EINVAL);
            }
            reading.take_from(&mut state.inbox, sink)?;
            if reading.is_over || reading.done >= enough {
                return Ok(());
            }
            state.check_error()?;
            match state.shutdown.receive {
                true => Ok(()),
                false => Err(Errno::EAGAIN),
            }
        });
        if let Some(parcel) = reading.parcel {
            reading.received.files = parcel.open();
        }
        match reading.done {
            0 => outcome.and(Ok(0)),
            done => Ok(done),
        }
    }

    pub(super) fn receive_message(
        &self,
        call: &mut Call,
        sink: &mut Sink,
        received: &mut Received,
    ) -> Result<usize> {
        if call.has(MessageFlags::OOB) {
            return Err(Errno::EOPNOTSUPP);
        }
        let (is_peek, is_datagram) = (call.has(MessageFlags::PEEK), self.kind == Kind::Datagram);
        let sees_the_end = !is_datagram || !call.has(MessageFlags::DONTWAIT);
        let (room, mut parcel, mut made_room) = (sink.len(), None, false);
        let len = call.block(&self.queue, &self.options.receive_timeout, || {
            let mut state = self.state.lock();
            if !is_datagram && state.peer().is_none() {
                return Err(Errno::ENOTCONN);
            }
            state.check_error()?;
            let Some(record) = state.inbox.first() else {
                return match state.shutdown.receive && sees_the_end {
                    true => Ok(0),
                    false => Err(Errno::EAGAIN),
                };
            };
            let len = record.len;
            received.describe(record, self.passes_credentials());
            // A message that can't be copied is lost.
            let copied = state.inbox.bytes().copy(0, len.min(room), sink);
            if !is_peek {
                let was_full = is_datagram && state.inbox.is_full();
                parcel = state.inbox.consume(len);
                made_room = was_full && !state.inbox.is_full();
            } else if let Some(parcel) = &record.parcel {
                received.files = parcel.peek();
            }
            copied.and(Ok(len))
        });
        if made_room {
            self.room.notify(WRITABLE.bits());
        }
        if let Some(parcel) = parcel {
            received.files = parcel.open();
        }
        Ok(received.cut(call, len?, room))
    }
}
