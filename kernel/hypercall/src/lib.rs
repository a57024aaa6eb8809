//! The contract between a cell's guest kernel and its host. Both sides build from this crate.
//!
//! Whatever the monitor reads through these types is written by a guest that may be hostile and
//! may change it at any moment: copy, then validate, then use.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod boot;
pub mod call;
pub mod device;
pub mod errand;
pub mod flaw;
pub mod kvm;
pub mod launch;
pub mod layout;
pub mod net;
pub mod process;
pub mod runs;
pub mod share;
pub mod shared;
pub mod snapshot;

/// The version of this contract. A kernel refuses to boot under a monitor with another.
///
/// A [snapshot] carries its kernel, so later monitors must go on serving each released version. What
/// an old kernel can ignore, such as a new stream, or a register or a variant at the end, needs no new one.
pub const VERSION: u32 = 1;
