//! What a filesystem implements: the behaviour behind an inode.
//!
//! The VFS has checked the file's type and the caller's permissions before it calls a node, and
//! holds no `Lock`, so a node may park and may call into the layers above.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::fs::{FileType, OpenFlags};
use linux_abi::{Errno, Result};

use crate::turn::Turn;
use crate::{Caller, Contents, FileOps, Inode, Location, Stored};

/// What an inode starts with.
#[derive(Clone, Copy, Debug)]
pub struct Attributes {
    /// Its number in its volume.
    pub number: u64,
    /// Its type.
    pub kind: FileType,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
}

impl Attributes {
    /// Those of an inode that belongs to root.
    pub fn of_root(number: u64, kind: FileType, mode: u32) -> Self {
        Self {
            number,
            kind,
            mode,
            uid: 0,
            gid: 0,
        }
    }
}

/// A file to make.
#[derive(Clone, Copy, Debug)]
pub enum NewFile<'a> {
    /// An empty regular file.
    Regular,
    /// An empty directory.
    Directory,
    /// A symbolic link to this target.
    Symlink(&'a [u8]),
    /// A named pipe.
    Fifo,
    /// A socket's name.
    Socket,
    /// The character device with this number.
    CharDevice(u64),
    /// The block device with this number.
    BlockDevice(u64),
}

impl NewFile<'_> {
    /// The type of the result.
    pub fn kind(self) -> FileType {
        match self {
            Self::Regular => FileType::Regular,
            Self::Directory => FileType::Directory,
            Self::Symlink(_) => FileType::Symlink,
            Self::Fifo => FileType::Fifo,
            Self::Socket => FileType::Socket,
            Self::CharDevice(_) => FileType::CharDevice,
            Self::BlockDevice(_) => FileType::BlockDevice,
        }
    }
}

/// Where a symbolic link leads.
pub enum Link {
    /// To whatever this path names.
    Text(Vec<u8>),
    /// To this very file, even if it has no name, as the links in `/proc/self/fd` do.
    Jump(Location),
}

/// One name in a directory.
pub struct DirEntry {
    /// The name.
    pub name: Vec<u8>,
    /// Its inode's number.
    pub number: u64,
    /// Its type.
    pub kind: FileType,
}

/// The part of an inode that depends on its filesystem.
pub trait Node: Send + Sync + 'static {
    /// The process whose directory in `/proc` it is.
    fn process(&self) -> Result<u32> {
        Err(Errno::EBADF)
    }

    /// The length that `stat` reports. It may be asked under the tree's lock, as may the next two.
    fn size(&self) -> u64 {
        self.contents().map_or(0, |contents| contents.cache().len())
    }

    /// The number of the device that it stands for.
    fn device(&self) -> u64 {
        0
    }

    /// A regular file's bytes, if they can be mapped. The VFS reads and writes them itself.
    fn contents(&self) -> Option<&Contents> {
        None
    }

    /// Opens anything but a directory or a file with [`Contents`].
    fn open(&self, _caller: &dyn Caller, _flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Err(Errno::ENXIO)
    }

    /// Prepares to be watched.
    fn watch(&self) -> Result<()> {
        Ok(())
    }

    /// A symbolic link's target, if it is at hand. A walk asks under the tree's lock.
    fn target(&self) -> Option<&[u8]> {
        None
    }

    /// Reads a symbolic link.
    fn link(&self, _caller: &dyn Caller) -> Result<Link> {
        Err(Errno::EINVAL)
    }

    /// Finds a name in a directory.
    fn lookup(&self, _caller: &dyn Caller, _name: &[u8]) -> Result<Arc<Inode>> {
        Err(Errno::ENOENT)
    }

    /// Lists a directory, without `.` and `..`.
    fn list(&self, _caller: &dyn Caller) -> Result<Vec<DirEntry>> {
        Ok(Vec::new())
    }

    /// What is held to change a directory's names, if that isn't its volume's turn.
    fn turn(&self) -> Option<&Turn> {
        None
    }

    /// Itself, if it is a file in a store.
    fn stored(&self) -> Option<&Stored> {
        None
    }
}
