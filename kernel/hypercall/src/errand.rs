//! Errands: what a running cell is asked to do from outside. One runs a process, or reads or writes a file.
//!
//! All of a cell's errands share [two streams](crate::device::Stream::Orders), on which each
//! message has a [`Head`]. The orders are one run of bytes, and each request of news is one whole
//! message. A side sends only so many chunks beyond those that the other has said are `Taken`, so
//! an errand whose reader is slow holds up no other.

use alloc::boxed::Box;
use alloc::vec::Vec;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::boot::Console;
use crate::device::Report;
use crate::launch::Launch;
use crate::net::Network;

/// The number by which messages are about the cell itself, and not an errand.
pub const CELL: u32 = 0;
/// The most errands at once.
pub const MOST: usize = 128;
/// The longest order, and the longest news, with its head.
pub const MAX_ORDER: usize = 16 << 20;
/// See [`MAX_ORDER`].
pub const MAX_NEWS: usize = 4096;
/// The most bytes in a chunk of input or output.
pub const CHUNK: usize = 4000;
/// How many chunks may be under way in each direction.
pub const WINDOW: usize = 16;

/// What comes before each message.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Head {
    /// The errand's number, which the monitor chooses.
    pub errand: u32,
    /// The length of the rest.
    pub len: u32,
}

/// What an errand is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Begin by starting a process, on a new terminal or else on pipes.
    Run {
        /// The process.
        launch: Box<Launch>,
        /// The terminal. When its input ends, it hangs up.
        console: Option<Console>,
        /// Errors go with the output.
        merge_output: bool,
    },
    /// Begin by opening this regular file, whose bytes are the output.
    Fetch(Vec<u8>),
    /// A chunk of input.
    Input(Vec<u8>),
    /// There is no more.
    InputEnded,
    /// A chunk of output or errors has been dealt with.
    Taken,
    /// Nobody reads the output, or with `true` the errors.
    Refuse(bool),
    /// Send the process this signal.
    Signal(u8),
    /// The terminal has this size now.
    Resize([u16; 4]),
    /// Nobody is listening any more: kill the process.
    Abandon,
    /// For a [held](crate::boot::Start::Held) cell: let the first process run.
    Release(Option<Box<Network>>),
    /// Begin by making or emptying a regular file, whose bytes are the input.
    Store {
        /// Where.
        path: Vec<u8>,
        /// The user and the group, if it is new.
        owner: (u32, u32),
    },
}

/// What an errand says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum News {
    /// The process has started. For the cell, see [`Start`](crate::boot::Start).
    Started,
    /// A chunk of output.
    Output(Vec<u8>),
    /// A chunk of errors.
    Errors(Vec<u8>),
    /// A chunk of input has been dealt with.
    Taken,
    /// It is over, or it couldn't begin.
    Ended(Report),
}

/// A message, with its head.
pub fn encode(errand: u32, message: &impl Serialize) -> Vec<u8> {
    let head = Head::default().as_bytes().to_vec();
    let mut bytes = postcard::to_extend(message, head).expect("a vector has room");
    let len = (bytes.len() - size_of::<Head>()) as u32;
    bytes[..size_of::<Head>()].copy_from_slice(Head { errand, len }.as_bytes());
    bytes
}

/// The message that follows a head.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
