//! tmpfs: files in the cell's memory.
//!
//! The VFS's dentries are its directories. What is left is a node for each type of file. Unless it
//! is mounted with a size, it is full when the cell's memory is.

mod options;
mod quota;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{FileType, OpenFlags, Seals};
use linux_abi::general::TMPFS_MAGIC;
use linux_abi::{Errno, Result};

pub use self::options::Options;
pub(crate) use self::quota::{Allotment, Quota};
use crate::devices::CharDevice;
use crate::file::{Hidden, Regular};
use crate::pipe::Fifo;
use crate::turn::Turn;
use crate::vfs::Origin;
use crate::{Attributes, Caller, Contents, Credentials, File, Inode, Link, NewFile, Node, Volume};

fn volume() -> Arc<Volume> {
    Volume::with_origin("tmpfs", TMPFS_MAGIC, Origin::Memory)
}

/// The root of a new, empty tmpfs. It belongs to root.
pub fn tmpfs(mode: u32) -> Arc<Inode> {
    top(&volume(), mode)
}

/// An empty directory that belongs to root, for the top of a volume in memory.
pub(crate) fn top(volume: &Arc<Volume>, mode: u32) -> Arc<Inode> {
    let (number, kind) = (volume.new_number(), FileType::Directory);
    Inode::new(
        volume,
        Attributes::of_root(number, kind, mode),
        Directory(Turn::new()),
    )
}

/// `memfd_create`: a file with no name in any directory.
pub fn memfd(who: &Credentials, name: &[u8], mode: u32, seals: Seals) -> Arc<File> {
    static VOLUME: Hidden = Hidden::new(volume);
    let inode = VOLUME.inode(who, FileType::Regular, mode, Contents::new(Some(seals)));
    inode.links.store(0, Relaxed);
    let location = VOLUME.deleted(inode, &[b"memfd:", name].concat());
    // As on Linux, this first opening doesn't keep the file from being run.
    File::new(
        location,
        OpenFlags::RDWR | OpenFlags::LARGEFILE,
        Box::new(Regular),
    )
}

/// Fails with `ENOSPC` if files have taken all the memory that they may.
pub(crate) fn check_room() -> Result<()> {
    if pager::room_for_files() == 0 {
        mm::reclaim();
    }
    match pager::room_for_files() {
        0 => Err(Errno::ENOSPC),
        _ => Ok(()),
    }
}

/// Makes a file in memory.
pub(crate) fn make(
    volume: &Arc<Volume>,
    attributes: Attributes,
    new: NewFile,
) -> Result<Arc<Inode>> {
    check_room()?;
    let inode = match new {
        NewFile::Regular => Inode::new(volume, attributes, Contents::within(volume)),
        NewFile::Directory => Inode::new(volume, attributes, Directory(Turn::new())),
        NewFile::Symlink(target) => Inode::new(volume, attributes, Symlink(target.to_vec())),
        NewFile::Fifo => Inode::new(volume, attributes, Fifo::named()),
        NewFile::CharDevice(number) => Inode::new(volume, attributes, CharDevice(number)),
        NewFile::BlockDevice(number) => Inode::new(volume, attributes, Unopenable(number)),
        NewFile::Socket => Inode::new(volume, attributes, Unopenable(0)),
    };
    volume.quota.check_files(volume).and(Ok(inode))
}

/// What the cell opens for a store's pipe, socket or device.
pub(crate) fn special(kind: FileType, device: u64) -> Box<dyn Node> {
    match kind {
        FileType::Fifo => Box::new(Fifo::named()),
        FileType::CharDevice => Box::new(CharDevice(device)),
        _ => Box::new(Unopenable(device)),
    }
}

struct Directory(Turn);

impl Node for Directory {
    fn turn(&self) -> Option<&Turn> {
        Some(&self.0)
    }

    fn size(&self) -> u64 {
        // What Linux's tmpfs reports for `.` and `..`.
        40
    }
}

impl Node for Contents {
    fn contents(&self) -> Option<&Contents> {
        Some(self)
    }
}

struct Symlink(Vec<u8>);

impl Node for Symlink {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn target(&self) -> Option<&[u8]> {
        Some(&self.0)
    }

    fn link(&self, _: &dyn Caller) -> Result<Link> {
        Ok(Link::Text(self.0.clone()))
    }
}

/// A socket's name, or a block device, of which a cell has none.
struct Unopenable(u64);

impl Node for Unopenable {
    fn device(&self) -> u64 {
        self.0
    }
}
