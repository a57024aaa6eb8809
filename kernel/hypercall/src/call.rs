//! Calls: how a program that embeds a cell, its *caller*, exchanges bytes with a program in it.
//!
//! They share a small sealed file, which every space maps at
//! [`MAILBOX_MAP`](crate::layout::MAILBOX_MAP). The monitor takes no part, so a call costs one wake-up
//! each way. A cell takes one call in its life, and may invoke the caller's functions one at a time.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, SeqCst};

use crate::layout::FRAME_SIZE;
use crate::shared::Bell;

/// The most bytes in a request, a reply, an invocation or a result.
pub const MAX_LEN: usize = 16 << 20;
/// The offset in the file of the request's bytes.
pub const REQUEST: usize = FRAME_SIZE;
/// That of the reply's.
pub const REPLY: usize = REQUEST + MAX_LEN;
/// That of an invocation's, which its result replaces: a function's name, a newline, and its input.
pub const INVOCATION: usize = REPLY + MAX_LEN;
/// The length of the file.
pub const FILE_LEN: usize = INVOCATION + MAX_LEN;

/// The "length" of the result if the caller has no such function.
pub const UNKNOWN: usize = MAX_LEN + 1;
/// That if the function has failed.
pub const FAILED: usize = MAX_LEN + 2;

/// The start of the file.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Mailbox {
    /// The kernel rings this whenever it has posted.
    pub caller: Bell,
    /// The caller rings this for a request.
    pub requested: Bell,
    /// It rings this for a result.
    pub answered: Bell,
    /// From the kernel, with no bytes: a program waits for the request.
    pub waiting: Slot,
    /// From the caller.
    pub request: Slot,
    /// From the kernel.
    pub reply: Slot,
    /// From the kernel.
    pub invocation: Slot,
    /// From the caller.
    pub result: Slot,
}

/// Says that some bytes are ready, and how many.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Slot(AtomicU32);

impl Slot {
    /// They are ready.
    pub fn post(&self, len: usize) {
        self.0.store(len as u32 + 1, SeqCst);
    }

    /// How many are.
    pub fn peek(&self) -> Option<usize> {
        (self.0.load(Acquire) as usize).checked_sub(1)
    }

    /// The same, once.
    pub fn take(&self) -> Option<usize> {
        self.peek()?;
        (self.0.swap(0, SeqCst) as usize).checked_sub(1)
    }
}
