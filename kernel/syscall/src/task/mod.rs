//! Tasks.

crate::table::syscalls! {}
