//! Files.

crate::table::syscalls! {}
