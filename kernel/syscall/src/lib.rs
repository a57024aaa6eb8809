//! The syscall table and its handlers.
//!
//! A handler reads like its man page: it takes the calling task and typed arguments, which the
//! [table](table) has decoded. Each family of calls keeps its own rows of that table.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod aio;
mod args;
mod exec;
mod fs;
#[cfg(feature = "fuzz")]
mod fuzz;
mod ipc;
#[cfg(test)]
mod manual;
mod mm;
mod procfs;
mod run;
mod socket;
pub mod strace;
mod synthetic;
mod sysfs;
mod system;
mod table;
mod task;

pub use self::fs::{mount_at_boot, mount_system};
#[cfg(feature = "seams")]
pub use exec::seam;
pub use exec::{ExecError, load_launch, set_vdso};
pub use run::run;
pub use sysfs::CPU_QUOTA;
pub use system::names::set_names;
