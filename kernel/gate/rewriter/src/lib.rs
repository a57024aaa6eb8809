//! Plans the rewriting of syscall sites into jumps to the gate.
//!
//! A `syscall` is two bytes and a jump is five, so a patch has to borrow room from its neighbours.
//! The instructions that it covers move to a *trampoline*, which also calls the gate. This crate
//! only plans: given the bytes around a site that has trapped, it says what to write where, and
//! remembers enough to translate addresses in both directions afterwards.
//!
//! All positions are offsets in the file that the text comes from. The trampolines lie in an *area*
//! at a fixed distance from the text, so a patch holds wherever the file is mapped.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod area;
mod decode;
mod movable;
mod patches;
mod shape;
mod site;
mod trampoline;

pub use area::AREA_LEN;
pub use patches::{Edit, Patches, Refusal};
pub use site::{CONTEXT, Site};
pub use trampoline::Step;

/// Text is replaced a page at a time, so nothing that must change together may span two.
const PAGE: i64 = 4096;
