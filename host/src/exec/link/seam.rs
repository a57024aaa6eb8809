//! The client of an errand, without its terminal, its signals and its input.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use hypercall::device::Report;
use hypercall::errand::WINDOW;

use super::{Link, deliver};

/// Acts on the news that comes on a socket, and returns how the process is said to have ended.
pub fn follow_news(socket: UnixStream, outputs: [OwnedFd; 2]) -> Report {
    let (credit, _credits) = mpsc::sync_channel(WINDOW);
    deliver(&Link::new(socket), outputs, &credit).0
}
