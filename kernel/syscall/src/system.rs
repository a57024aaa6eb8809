//! The system as a whole.

crate::table::syscalls! {}
