//! The list of futexes that a thread holds.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `struct robust_list_head`. Bit 0 of a link marks a priority-inheriting futex.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RobustListHead {
    /// The first entry. The list ends where it comes back to the head.
    pub first: usize,
    /// From an entry to its futex word.
    pub futex_offset: isize,
    /// An entry that is being added or removed, or 0.
    pub pending: usize,
}

/// `struct futex_waitv`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FutexWaiter {
    /// What the word is expected to be.
    pub value: u64,
    /// Where it is.
    pub address: usize,
    /// `FUTEX2_*`.
    pub flags: u32,
    /// It must be 0.
    pub reserved: u32,
}
