//! What the host says of a file, and of the filesystem that it is on.

use std::ffi::CStr;
use std::fs;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, FileType, Statx, StatxFlags, fstatfs, statx};
use rustix::io::Result;

/// What tells one file from every other that exists now. A bind mount makes it another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub mount: u32,
    pub inode: Inode,
}

/// The same, whatever mount it is seen through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inode {
    pub device: (u32, u32),
    number: u64,
    /// The `S_IFMT` bits, as a number that is used again may be used for anything.
    format: u16,
}

impl Identity {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.inode.format.into())
    }
}

/// A file's attributes on the host.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub Statx);

impl Status {
    /// The setuid and setgid bits.
    pub const SETID: u32 = 0o6000;

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, c"")
    }

    /// Those of one name in a directory. A symbolic link isn't followed.
    pub fn at(directory: impl AsFd, name: &CStr) -> Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        statx(directory, name, flags, wanted).map(Self)
    }

    pub fn identity(&self) -> Identity {
        Identity {
            mount: self.0.stx_mnt_id as u32,
            inode: Inode {
                device: (self.0.stx_dev_major, self.0.stx_dev_minor),
                number: self.0.stx_ino,
                format: self.0.stx_mode & libc::S_IFMT as u16,
            },
        }
    }

    pub fn kind(&self) -> FileType {
        self.identity().kind()
    }

    /// The permission bits.
    pub fn mode(&self) -> u32 {
        u32::from(self.0.stx_mode) & 0o7777
    }

    pub fn is_setid(&self) -> bool {
        self.mode() & Self::SETID != 0
    }

    pub fn is_device(&self) -> bool {
        matches!(
            self.kind(),
            FileType::BlockDevice | FileType::CharacterDevice
        )
    }

    /// A digest of when it was made, which tells it from an earlier file with its number.
    pub fn birth(&self) -> u32 {
        self.0.stx_btime.tv_sec as u32 ^ self.0.stx_btime.tv_nsec
    }
}

/// How far a filesystem can be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// Only this host changes it, so inotify sees every change.
    Local,
    /// Others may change it unseen.
    Remote,
    /// Its files are controls of the host's kernel, such as the monitor's `/proc/self/mem`.
    Kernel,
}

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58f6;
/// efivarfs and hugetlbfs, which report blocks although they hold no ordinary files.
const KERNEL: [u32; 2] = [0xde5e_81e4, 0x9584_58f6];
/// FUSE, NFS, 9p, SMB and CIFS, Ceph, AFS, Coda, GFS2, OCFS2, Lustre, GPFS and vboxsf.
#[rustfmt::skip]
const REMOTE: [u32; 15] = [
    0x6573_5546, 0x6969, 0x0102_1997, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x00c3_6400, 0x5346_414f,
    0x6b41_4653, 0x7375_7245, 0x0116_1970, 0x7461_636f, 0x0bd0_0bd0, 0x4750_4653, 0x786f_4256,
];

impl Filesystem {
    /// That of a file. The kernel's own are known by having no blocks, so new ones need no entry.
    pub fn of(file: impl AsFd, status: &Status) -> Result<Self> {
        let filesystem = fstatfs(file)?;
        Ok(match filesystem.f_type as u32 {
            magic if REMOTE.contains(&magic) => Self::Remote,
            TMPFS | RAMFS if is_devtmpfs(status.identity().mount) => Self::Kernel,
            TMPFS | RAMFS => Self::Local,
            magic if KERNEL.contains(&magic) || filesystem.f_blocks == 0 => Self::Kernel,
            _ => Self::Local,
        })
    }
}

/// It has the magic number of a tmpfs, so only the table of mounts tells.
fn is_devtmpfs(mount: u32) -> bool {
    let table = fs::read("/proc/thread-self/mountinfo").unwrap_or_default();
    let (table, start) = (String::from_utf8_lossy(&table), format!("{mount} "));
    let line = table.lines().find(|line| line.starts_with(&start));
    line.is_some_and(|line| line.contains(" - devtmpfs "))
}
