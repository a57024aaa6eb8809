//! What goes with the bytes of a message.

use alloc::sync::Arc;
use alloc::vec::Vec;

use fs::File;
use linux_abi::socket::{MessageFlags, Ucred};

use crate::Call;

/// A `struct sockaddr` of any family and length. It is for the family to make sense of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(Arc<[u8]>);

impl Address {
    /// The address with these bytes.
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// The address in a family that has `rest` after the family's number.
    pub(crate) fn in_family(family: u32, rest: &[u8]) -> Self {
        Self([&(family as u16).to_ne_bytes(), rest].concat().into())
    }

    /// Its bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Its family and what follows that, unless it is too short to have one.
    pub fn split(&self) -> Option<(u32, &[u8])> {
        let (family, rest) = self.0.split_first_chunk()?;
        Some((u16::from_ne_bytes(*family).into(), rest))
    }
}

/// A control message that isn't about files or credentials.
pub struct Control {
    /// `SOL_*`.
    pub level: u32,
    /// Its type within that.
    pub kind: u32,
    /// Its data.
    pub data: Vec<u8>,
}

/// What a sender gives besides the bytes.
#[derive(Default)]
pub struct Envelope {
    /// Where it goes, if not to the peer.
    pub to: Option<Address>,
    /// `SCM_CREDENTIALS`, which the sender has the right to claim.
    pub credentials: Option<Ucred>,
    /// `SCM_RIGHTS`.
    pub files: Vec<Arc<File>>,
    /// How many files the sender's user may have in flight already.
    pub max_in_flight: usize,
    /// The other control messages.
    pub controls: Vec<Control>,
}

/// What a receiver gets besides the bytes.
#[derive(Default)]
pub struct Received {
    /// The sender's name, if it has one.
    pub from: Option<Address>,
    /// `MSG_TRUNC`, if the message didn't fit.
    pub flags: MessageFlags,
    /// `SCM_CREDENTIALS`.
    pub credentials: Option<Ucred>,
    /// `SCM_RIGHTS`.
    pub files: Vec<Arc<File>>,
    /// The other control messages.
    pub controls: Vec<Control>,
}

impl Received {
    /// What a call returns for a message of `len` bytes, when it had `room` for some.
    #[inline]
    pub(crate) fn cut(&mut self, call: &Call, len: usize, room: usize) -> usize {
        self.flags.set(MessageFlags::TRUNC, len > room);
        match call.has(MessageFlags::TRUNC) {
            true => len,
            false => len.min(room),
        }
    }
}
