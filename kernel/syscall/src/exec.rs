//! Programs.

crate::table::syscalls! {}
