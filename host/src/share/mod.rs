//! The file server, by which a cell reaches the host directories and files that it has been given.
//!
//! Every request may be forged. [`resolve`] keeps each within its share, a node's realm says whether
//! it may be changed, and the handlers refuse whatever would give a host file privilege.

mod attributes;
mod contents;
mod device;
mod filesystem;
mod image;
mod locks;
mod lookup;
mod message;
mod names;
mod nodes;
mod owners;
mod resolve;
mod saved;
mod server;
mod socket;
#[cfg(test)]
mod tests;
mod watch;
mod xattrs;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};

pub use self::device::{FileDevice, NodeSource};
use self::filesystem::{Filesystem, Status};
pub use self::owners::Owner;
#[cfg(feature = "seams")]
pub use self::{device::seam::FileServer, socket::send as send_file};
use crate::root::view::View;

/// A host directory or regular file that a cell may reach.
#[derive(Debug)]
pub struct Share {
    root: Arc<OwnedFd>,
    kind: Kind,
    status: Status,
    filesystem: Filesystem,
    /// The cell may make files setuid or setgid there, and link those that are.
    pub allows_setid: bool,
}

/// What a cell may do with a share, and expect of it.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Read-only, and taken never to change.
    Constant(View),
    /// Constant, with the owners and modes that its table gives.
    Image(paracell_image::Owners),
    /// Watched for the host's changes.
    Volume {
        /// The cell may not change it.
        read_only: bool,
    },
}

impl Share {
    /// Opens one, following symbolic links.
    pub fn open(path: &Path, kind: Kind) -> io::Result<Self> {
        let root = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Self::new(root, kind)
    }

    /// Makes one of a descriptor, for which `O_PATH` is enough.
    pub fn new(root: OwnedFd, kind: Kind) -> io::Result<Self> {
        let status = Status::of(&root)?;
        if !matches!(status.kind(), FileType::Directory | FileType::RegularFile) {
            let why = "it is neither a directory nor a regular file";
            return Err(io::Error::other(why));
        }
        let filesystem = Filesystem::of(&root, &status)?;
        if filesystem == Filesystem::Kernel {
            let why = "it is on one of the host kernel's own filesystems, such as /proc or /dev";
            return Err(io::Error::other(why));
        }
        Ok(Self {
            root: root.into(),
            kind,
            status,
            filesystem,
            allows_setid: false,
        })
    }

    /// Whether it is a directory, and not a regular file.
    pub fn is_directory(&self) -> bool {
        self.status.kind() == FileType::Directory
    }

    /// Whether the cell may change it.
    pub fn is_writable(&self) -> bool {
        matches!(self.kind, Kind::Volume { read_only: false })
    }

    /// Which of its names the cell may see.
    pub fn view(&self) -> View {
        match self.kind {
            Kind::Constant(view) => view,
            _ => View::All,
        }
    }

    fn is_volume(&self) -> bool {
        matches!(self.kind, Kind::Volume { .. })
    }
}

impl AsFd for Share {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}
