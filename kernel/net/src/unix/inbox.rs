//! What has been sent to a socket and not yet read: the bytes, and a record of each message.
//!
//! To drop an inbox or a [`Parcel`] can close files, so no socket's lock may be held then.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::SeqCst;

use linux_abi::socket::Ucred;
use linux_abi::{Errno, Result};
use mm::Source;

use super::flight::Parcel;
use super::{Kind, Unix};
use crate::bytes::ByteQueue;

/// What a record costs its sender besides its bytes. It bounds the empty datagrams.
const OVERHEAD: usize = 256;
/// An inbox is full with more datagrams than this: Linux's default `net.unix.max_dgram_qlen`.
const MAX_DATAGRAMS: usize = 10;

/// One message, or a stretch of a stream that has one origin.
pub(super) struct Record {
    pub len: usize,
    pub sender: Arc<Unix>,
    pub credentials: Option<Ucred>,
    pub parcel: Option<Parcel>,
}

#[derive(Default)]
pub(super) struct Inbox {
    bytes: ByteQueue,
    records: VecDeque<Record>,
}

impl Inbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Whether it takes datagrams only from its socket's peer.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.records.len() > MAX_DATAGRAMS
    }

    #[inline]
    pub fn bytes(&self) -> &ByteQueue {
        &self.bytes
    }

    #[inline]
    pub fn records(&self) -> &VecDeque<Record> {
        &self.records
    }

    #[inline]
    pub fn first(&self) -> Option<&Record> {
        self.records.front()
    }

    /// Adds `len` bytes or none. If it succeeds it takes the parcel, and charges the sender.
    #[inline]
    pub fn push(
        &mut self,
        sender: &Arc<Unix>,
        source: &mut Source,
        len: usize,
        credentials: Option<Ucred>,
        parcel: &mut Option<Parcel>,
    ) -> Result<()> {
        self.records.try_reserve(1).or(Err(Errno::ENOBUFS))?;
        self.bytes.push(source, len)?;
        if sender.kind == Kind::Stream
            && let Some(last) = self.records.back_mut()
            && last.credentials == credentials
            && last.parcel.is_none()
            && parcel.is_none()
        {
            last.len += len;
            sender.charge.fetch_add(len, SeqCst);
            return Ok(());
        }
        self.records.push_back(Record {
            len,
            sender: sender.clone(),
            credentials,
            parcel: parcel.take(),
        });
        sender.charge.fetch_add(len + OVERHEAD, SeqCst);
        Ok(())
    }

    /// Drops `len` bytes of the first record, and the record with its last. Gives its parcel.
    #[inline]
    pub fn consume(&mut self, len: usize) -> Option<Parcel> {
        let first = self.records.front_mut()?;
        let parcel = first.parcel.take();
        self.bytes.discard(len);
        first.len -= len;
        if first.len > 0 {
            first.sender.refund(len);
        } else {
            first.sender.refund(len + OVERHEAD);
            self.records.pop_front();
        }
        parcel
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        for record in &self.records {
            record.sender.refund(record.len + OVERHEAD);
        }
    }
}
