//! Opening regular files for the cell, and what it can't do with their descriptors itself.

use std::os::fd::OwnedFd;

use hypercall::share::{AttrOut, FallocateIn, FsyncIn, OpenIn};
use libc::{IN_ATTRIB, IN_MODIFY};
use rustix::fs::{self, FallocateFlags, FileType, OFlags};
use rustix::io::{Errno, Result};

use super::filesystem::Status;
use super::nodes::Id;
use super::resolve::path_of;
use super::server::{Outcome, Server};

const CAPABILITIES: &str = "security.capability";

/// Whether a file is a device or gives privilege. The cell may not hold such a file by a second
/// name, which would keep it alive after the host had removed the first.
pub fn is_privileged(anchor: &OwnedFd, status: &Status) -> bool {
    status.is_device()
        || status.is_setid()
        || fs::getxattr(path_of(anchor), CAPABILITIES, &mut [0u8; 0]).is_ok()
}

fn check_regular(status: &Status) -> Result<()> {
    match status.kind() {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(Errno::ISDIR),
        _ => Err(Errno::ACCESS),
    }
}

impl Server {
    pub(super) fn open(&mut self, id: Id, how: OpenIn) -> Result<(AttrOut, OwnedFd)> {
        let asked = OFlags::from_bits_retain(how.flags);
        let handle = how.fh.into();
        if asked & OFlags::ACCMODE == OFlags::RDONLY {
            let (anchor, status) = self.locate(id, handle)?;
            check_regular(&status)?;
            let file = self.reopen(id, &anchor, OFlags::RDONLY);
            let file = file.or_else(|errno| self.borrow(errno, handle, &status, OFlags::RDONLY))?;
            return Ok((self.describe(id, &status), file));
        }
        let (anchor, status) = self.locate_writable(id, handle)?;
        let flags = asked & (OFlags::APPEND | OFlags::TRUNC);
        let file = self
            .open_to_write(id, &anchor, &status, flags)
            .or_else(|errno| {
                let file = self.borrow(errno, handle, &status, OFlags::RDWR)?;
                if (fs::fcntl_getfl(&file)? ^ flags).contains(OFlags::APPEND) {
                    return Err(errno);
                } else if flags.contains(OFlags::TRUNC) {
                    fs::ftruncate(&file, 0)?;
                }
                Ok(file)
            })?;
        if flags.contains(OFlags::TRUNC) {
            self.settle_node(id, IN_MODIFY | IN_ATTRIB);
        }
        let status = self.restat(id, &file)?;
        Ok((self.describe(id, &status), file))
    }

    /// Opens a file of a writable realm. It first loses whatever would give its new contents
    /// privilege, which the host takes away for an unprivileged write, but not for a mapping.
    pub(super) fn open_to_write(
        &self,
        id: Id,
        anchor: &OwnedFd,
        status: &Status,
        flags: OFlags,
    ) -> Result<OwnedFd> {
        check_regular(status)?;
        let mode = status.mode() & !Status::SETID;
        if status.is_setid() {
            self.set_mode(id, anchor, status, mode)?;
        }
        let open = || self.reopen(id, anchor, OFlags::RDWR | flags);
        let file = match open() {
            // The cell's root may write to a read-only file, and so may whoever had it open before.
            Err(Errno::ACCESS) if self.set_mode(id, anchor, status, mode | 0o600).is_ok() => {
                let file = open();
                self.set_mode(id, anchor, status, mode).and(file)
            }
            file => file,
        }?;
        if fs::fgetxattr(&file, CAPABILITIES, &mut [0u8; 0]).is_ok() {
            fs::removexattr(path_of(anchor), CAPABILITIES)?;
        }
        Ok(file)
    }

    /// A descriptor by which the monitor itself changes a file of a writable realm.
    pub(super) fn writer(
        &self,
        id: Id,
        anchor: &OwnedFd,
        status: &Status,
        handle: u64,
    ) -> Result<OwnedFd> {
        self.open_to_write(id, anchor, status, OFlags::empty())
            .or_else(|errno| self.borrow(errno, handle, status, OFlags::RDWR))
    }

    pub(super) fn fsync(&mut self, id: Id, how: FsyncIn) -> Result<Outcome> {
        if !self.nodes.get(id)?.realm.writable {
            return Ok(Outcome::Done);
        }
        let (anchor, status) = self.locate(id, how.fh)?;
        let file = self.reopen(id, &anchor, OFlags::RDONLY);
        let file = match file.or_else(|errno| self.borrow(errno, how.fh, &status, OFlags::RDONLY)) {
            Err(Errno::ACCESS) if status.kind() == FileType::RegularFile => {
                let (anchor, status) = self.locate_writable(id, how.fh)?;
                self.open_to_write(id, &anchor, &status, OFlags::empty())
            }
            file => file,
        }?;
        Ok(Outcome::Later(Box::new(move || match how.flags {
            FsyncIn::DATA => fs::fdatasync(file),
            FsyncIn::FILESYSTEM => fs::syncfs(file),
            _ => fs::fsync(file),
        })))
    }

    pub(super) fn fallocate(&mut self, id: Id, how: FallocateIn) -> Result<Outcome> {
        let (anchor, status) = self.locate_writable(id, how.fh)?;
        let file = self.writer(id, &anchor, &status, how.fh)?;
        let mode = FallocateFlags::from_bits(how.mode).ok_or(Errno::OPNOTSUPP)?;
        let work = move || fs::fallocate(file, mode, how.offset, how.length);
        Ok(Outcome::Later(Box::new(work)))
    }
}
