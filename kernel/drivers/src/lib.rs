//! The guest's virtio drivers: the standard streams, the control streams, errands, the host's
//! shares, and the network. Beside them are the handshake of a snapshot, and the mailbox of calls.
//!
//! Streams block only in [`Output::write_all`]. An operation that can't proceed fails with
//! `EAGAIN`, and the stream's `WaitQueue` is notified when it is worth trying again.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod calls;
mod channel;
pub mod control;
pub mod errands;
mod input;
pub mod net;
mod output;
pub mod share;
pub mod snapshot;
mod transport;

use hypercall::device::Stream;

pub use input::Input;
pub use output::{Output, merge_output};

static STDIN: Input = Input::new(Stream::Stdin, 32);
static STDOUT: Output = Output::new(Stream::Stdout, 32);
static STDERR: Output = Output::new(Stream::Stderr, 8);

/// Sets up the control streams, so that the cell can end even when it has no memory left. The
/// others get their queues when they are first used.
pub fn init() {
    control::init();
}

/// In a new copy: gives up the old monitor's queues, with all that was on them, for the new one's.
pub fn restart() {
    control::restart();
    errands::restart();
    share::restart();
    STDIN.restart();
    STDOUT.restart();
    STDERR.restart();
}

/// Wakes those who wait for a stream that has become ready. Call it after each interrupt.
pub fn handle_interrupt() {
    STDIN.handle_interrupt();
    STDOUT.handle_interrupt();
    STDERR.handle_interrupt();
    errands::NEWS.handle_interrupt();
    share::handle_interrupt();
}

/// Standard input.
pub fn stdin() -> &'static Input {
    &STDIN
}

/// Standard output.
pub fn stdout() -> &'static Output {
    &STDOUT
}

/// Standard error.
pub fn stderr() -> &'static Output {
    &STDERR
}
