//! Files, directories and readiness.

mod flags;
mod notify;
mod poll;
mod stat;
mod xattr;

pub use flags::*;
pub use notify::*;
pub use poll::*;
pub use stat::*;
pub use xattr::*;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The longest name in a directory.
pub const NAME_MAX: usize = 255;
/// The longest path, with its NUL.
pub const PATH_MAX: usize = 4096;
/// The longest write to a pipe that is never interleaved with another.
pub const PIPE_BUF: usize = 4096;
/// The most buffers in one vectored read or write.
pub const IOV_MAX: usize = 1024;
/// The most bytes that one call moves.
pub const MAX_RW_COUNT: usize = 0x7fff_f000;
/// The three execute bits of a mode.
pub const ANY_EXECUTE: u32 = 0o111;
/// The greatest length of a file.
pub const MAX_FILE_SIZE: u64 = i64::MAX as u64;

/// A file descriptor.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(transparent)]
pub struct Fd(pub i32);

impl Fd {
    /// `AT_FDCWD`: the working directory.
    pub const CWD: Self = Self(linux_raw_sys::general::AT_FDCWD);
}

/// `struct flock`: a lock on a range of a file.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Flock {
    /// `F_RDLCK`, `F_WRLCK` or `F_UNLCK`.
    pub kind: i16,
    /// What `start` counts from, as for `lseek`.
    pub whence: i16,
    /// Unused.
    pub padding: u32,
    /// The first byte.
    pub start: i64,
    /// The length. Zero reaches to any end of the file, and a negative one reaches back.
    pub len: i64,
    /// The holder, as `F_GETLK` reports it.
    pub pid: i32,
    /// Unused.
    pub end_padding: u32,
}
