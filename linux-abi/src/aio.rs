//! Asynchronous I/O, as io_submit(2) and its kin describe it.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::fs::Fd;

pub const CMD_PREAD: u16 = 0;
pub const CMD_PWRITE: u16 = 1;
pub const CMD_FSYNC: u16 = 2;
pub const CMD_FDSYNC: u16 = 3;
pub const CMD_PREADV: u16 = 7;
pub const CMD_PWRITEV: u16 = 8;
/// [`Iocb::resfd`] is an eventfd to signal.
pub const FLAG_RESFD: u32 = 1;
pub const RING_MAGIC: u32 = 0xa10a_10a1;

/// `struct iocb`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Iocb {
    pub data: u64,
    pub key: u32,
    pub rw_flags: u32,
    pub opcode: u16,
    pub priority: i16,
    pub fd: Fd,
    pub buffer: usize,
    pub len: usize,
    pub offset: i64,
    pub reserved: u64,
    pub flags: u32,
    pub resfd: Fd,
}

/// `struct io_event`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct IoEvent {
    pub data: u64,
    pub iocb: usize,
    pub result: i64,
    pub result2: i64,
}

/// What comes before the events in the memory that a context's id points to. Libraries read it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RingHeader {
    pub id: u32,
    pub slots: u32,
    pub head: u32,
    pub tail: u32,
    pub magic: u32,
    pub compatible_features: u32,
    pub incompatible_features: u32,
    pub len: u32,
}
