//! The gate between an application and the kernel that shares its address space.
//!
//! The kernel [runs](UserContext::run) an application until it comes back by one of two ways. A
//! rewritten syscall site jumps to the *syscall gate*, which never involves the host. Anything else
//! arrives at the *interrupt gate*, as a host signal or from a nucleus. Both open the kernel's protection key, save
//! the application's state and return from `run`.
//!
//! The kernel uses no floating point and no vector register but xmm0-15. So the gate saves only
//! those, and the rest of the FPU state and the FS base stay in the CPU while the kernel works.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod access;
mod area;
mod context;
mod fpu;
pub mod interrupt;
mod switch;

pub use area::{Area, Door, Trap, force_exit, local};
pub use context::{Exit, Registers, UserContext};
pub use fpu::{FPU_FEATURES, FPU_LEN, FpuState, keeping_registers, lend_keys, lends_keys};
pub use switch::door_site;
