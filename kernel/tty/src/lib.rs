//! Terminals. Every one is a pseudo-terminal: a line discipline between a *master*, which plays
//! the keyboard and the screen, and a *slave*, which programs use. The [`console`]'s master is the
//! cell's standard streams.
//!
//! A terminal's lock is taken before `task`'s and the drivers'. The table of terminals comes last.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod console;
mod devpts;
mod end;
mod ioctl;
mod pair;
mod pty;
mod transfer;

pub use devpts::{MAX_TERMINALS, count, devpts, init};
pub use end::usual_owner;
pub use pair::Pair;
