//! Memory.

crate::table::syscalls! {}
