//! The eventfds by which the monitor's threads wake one another.

use std::os::fd::OwnedFd;

use rustix::event::{EventfdFlags, eventfd};

/// One that isn't readable yet, and never blocks.
pub fn new() -> rustix::io::Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
}

/// Makes it readable.
pub fn signal(event: &OwnedFd) {
    _ = rustix::io::write(event, &1u64.to_ne_bytes());
}
