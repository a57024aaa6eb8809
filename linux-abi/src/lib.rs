//! Linux's x86-64 numbers, structs, flags and errors. There is no logic here.
//!
//! Numbers come from `linux-raw-sys`. Structs are restated with explicit padding, so that
//! `zerocopy` can prove that any bytes are a valid value and that no value leaks padding.

#![no_std]
#![forbid(unsafe_code)]

#[allow(missing_docs, reason = "io_submit(2) describes them")]
pub mod aio;
#[allow(missing_docs, reason = "capabilities(7) describes them")]
mod capability;
#[allow(missing_docs, reason = "elf(5) describes them")]
pub mod elf;
mod errno;
pub mod fs;
#[allow(missing_docs, reason = "sysvipc(7) and its kin describe them")]
pub mod ipc;
pub mod mm;
pub mod socket;
mod syscall;
#[allow(missing_docs, reason = "their man pages describe them")]
pub mod system;
pub mod task;
#[allow(missing_docs, reason = "termios(3) describes them")]
pub mod terminal;
pub mod time;

pub use capability::{Capabilities, SecureBits};
pub use errno::{Errno, Result};
pub use linux_raw_sys::{auxvec, general, if_arp, ioctl, net, netlink, prctl, ptrace};
pub use syscall::Syscall;
