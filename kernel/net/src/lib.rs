//! Sockets.
//!
//! Each family implements [`Socket`], and has a line in [`create`]. What all families share is
//! outside them: the open file, the options of `SOL_SOCKET`, waiting with a timeout, and a queue of
//! bytes in frames. The only family is Unix sockets.
//!
//! Lock order: the names of Unix sockets; one socket; the files in flight; then `fs`'s locks.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod bytes;
mod call;
mod file;
mod message;
mod options;
mod socket;
mod unix;

use alloc::sync::Arc;

pub use call::Call;
pub use file::SocketFile;
use fs::Caller;
use linux_abi::net::AF_UNIX;
use linux_abi::{Errno, Result};
pub use message::{Address, Envelope, Received};
pub use socket::{Identity, Shutdown, Socket};

/// `socket`.
pub fn create(wanted: Identity) -> Result<Arc<dyn Socket>> {
    match wanted.family {
        AF_UNIX => unix::create(wanted),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}

/// `socketpair`.
pub fn create_pair(caller: &dyn Caller, wanted: Identity) -> Result<[Arc<dyn Socket>; 2]> {
    match wanted.family {
        AF_UNIX => unix::create_pair(caller, wanted),
        _ => Err(Errno::EAFNOSUPPORT),
    }
}
