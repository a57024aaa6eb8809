//! What describes the system as a whole.

use bitflags::bitflags;
use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A field of [`Utsname`]: at most 64 bytes, and NULs after them.
pub type UtsField = [u8; 65];

/// `struct utsname`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Utsname {
    pub sysname: UtsField,
    pub nodename: UtsField,
    pub release: UtsField,
    pub version: UtsField,
    pub machine: UtsField,
    pub domainname: UtsField,
}

/// `struct sysinfo`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Sysinfo {
    pub uptime: i64,
    pub loads: [u64; 3],
    pub totalram: u64,
    pub freeram: u64,
    pub sharedram: u64,
    pub bufferram: u64,
    pub totalswap: u64,
    pub freeswap: u64,
    pub procs: u16,
    pub pad: [u16; 3],
    pub totalhigh: u64,
    pub freehigh: u64,
    pub mem_unit: u32,
    pub tail: u32,
}

bitflags! {
    /// `GRND_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RandomFlags: u32 {
        const NONBLOCK = raw::GRND_NONBLOCK;
        const RANDOM = raw::GRND_RANDOM;
        const INSECURE = raw::GRND_INSECURE;
    }
}

/// `struct timex`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Timex {
    pub modes: u32,
    pub pad0: u32,
    pub offset: i64,
    pub freq: i64,
    pub maxerror: i64,
    pub esterror: i64,
    pub status: u32,
    pub pad1: u32,
    pub constant: i64,
    pub precision: i64,
    pub tolerance: i64,
    pub time: crate::time::Timeval,
    pub tick: i64,
    /// What concerns a pulse-per-second signal and TAI.
    pub rest: [i64; 14],
}

const _: () = assert!(size_of::<Timex>() == 208);
