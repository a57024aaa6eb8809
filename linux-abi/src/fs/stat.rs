//! What `stat`, `statx` and `statfs` report.

#![allow(missing_docs, reason = "the calls' manual pages describe the fields")]

use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::time::Timespec;

/// The kind of a file. The values are `DT_*`, which are a mode's top four bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FileType {
    /// An eventfd, an epoll or the like, whose mode has no type.
    Anonymous = raw::DT_UNKNOWN as u8,
    Fifo = raw::DT_FIFO as u8,
    CharDevice = raw::DT_CHR as u8,
    Directory = raw::DT_DIR as u8,
    BlockDevice = raw::DT_BLK as u8,
    Regular = raw::DT_REG as u8,
    Symlink = raw::DT_LNK as u8,
    Socket = raw::DT_SOCK as u8,
}

impl FileType {
    /// The type that a mode names.
    pub const fn from_mode(mode: u32) -> Option<Self> {
        Some(match mode & raw::S_IFMT {
            raw::S_IFIFO => Self::Fifo,
            raw::S_IFCHR => Self::CharDevice,
            raw::S_IFDIR => Self::Directory,
            raw::S_IFBLK => Self::BlockDevice,
            raw::S_IFREG => Self::Regular,
            raw::S_IFLNK => Self::Symlink,
            raw::S_IFSOCK => Self::Socket,
            _ => return None,
        })
    }

    /// The `S_IFMT` bits of a mode.
    pub const fn mode_bits(self) -> u32 {
        (self as u32) << 12
    }
}

/// The device number with this major (12 bits) and minor (20 bits).
pub const fn device_number(major: u32, minor: u32) -> u64 {
    ((minor & 0xff) | (major & 0xfff) << 8 | (minor & 0xfff00) << 12) as u64
}

/// The major and minor of a device number.
pub const fn device_parts(number: u64) -> (u32, u32) {
    let number = number as u32;
    (
        number >> 8 & 0xfff,
        (number & 0xff) | (number >> 12 & 0xfff00),
    )
}

/// `struct stat`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stat {
    pub dev: u64,
    pub ino: u64,
    pub nlink: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub padding: u32,
    pub rdev: u64,
    pub size: u64,
    pub blksize: u64,
    pub blocks: u64,
    pub atime: Timespec,
    pub mtime: Timespec,
    pub ctime: Timespec,
    pub unused: [u64; 3],
}

/// `struct statx`. A `statx_timestamp` has the bytes of a normalised [`Timespec`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statx {
    pub mask: u32,
    pub blksize: u32,
    pub attributes: u64,
    pub nlink: u32,
    pub uid: u32,
    pub gid: u32,
    pub mode: u16,
    pub padding: u16,
    pub ino: u64,
    pub size: u64,
    pub blocks: u64,
    pub attributes_mask: u64,
    pub atime: Timespec,
    pub btime: Timespec,
    pub ctime: Timespec,
    pub mtime: Timespec,
    pub rdev_major: u32,
    pub rdev_minor: u32,
    pub dev_major: u32,
    pub dev_minor: u32,
    pub mnt_id: u64,
    pub unused: [u64; 13],
}

/// `struct statfs`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Statfs {
    pub magic: u64,
    pub bsize: u64,
    pub blocks: u64,
    pub bfree: u64,
    pub bavail: u64,
    pub files: u64,
    pub ffree: u64,
    pub fsid: u64,
    pub namelen: u64,
    pub frsize: u64,
    pub flags: u64,
    pub unused: [u64; 4],
}

const _: () = {
    assert!(size_of::<Stat>() == size_of::<raw::stat>());
    assert!(size_of::<Statx>() == size_of::<raw::statx>());
    assert!(size_of::<Statfs>() == size_of::<raw::statfs>());
};
