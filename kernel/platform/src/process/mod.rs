//! The `process` back end: the kernel runs in ordinary host processes, confined by seccomp.

pub mod bells;
pub mod boot;
pub mod call;
pub mod carrier;
mod crew;
pub mod file;
pub mod memory;
pub mod slots;
pub mod space;
pub mod tables;
mod window;
