//! Telling the kernel a file's attributes, and changing them.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use hypercall::share::{Attr, AttrOut, FOREVER, GetattrIn, SetattrIn, StatfsOut};
use libc::{IN_ATTRIB, IN_CLOSE_WRITE, IN_MODIFY};
use rustix::fs::{self, AtFlags, FileType, Mode, StatVfsMountFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};

use super::filesystem::Status;
use super::nodes::Id;
use super::owners::Owner;
use super::resolve::path_of;
use super::server::Server;

impl Server {
    /// Sets the permission bits of a file in the share of `id`. Unless that allows it, only a directory
    /// may be setuid or setgid.
    pub(super) fn set_mode(
        &self,
        id: Id,
        file: &OwnedFd,
        status: &Status,
        mode: u32,
    ) -> Result<()> {
        let is_allowed = mode & Status::SETID == 0 || self.allows_setid(id);
        match status.kind() {
            FileType::Symlink => Err(Errno::OPNOTSUPP),
            kind if kind != FileType::Directory && !is_allowed => Err(Errno::PERM),
            _ => fs::chmod(path_of(file), Mode::from_raw_mode(mode & 0o7777)),
        }
    }

    pub(super) fn allows_setid(&self, id: Id) -> bool {
        self.share(&self.nodes[id]).allows_setid
    }

    /// A node's attributes, as the cell is to see them.
    pub(super) fn describe(&mut self, id: Id, status: &Status) -> AttrOut {
        let (node, host) = (&self.nodes[id], &status.0);
        let on_volume = self.share(node).is_volume();
        let attr_valid = match node.parent {
            _ if !on_volume => FOREVER,
            // The directory hears nothing of a change by way of another name.
            Some(parent) if !node.is_directory() => {
                let is_mounted = self.nodes[parent].identity.mount != node.identity.mount;
                match host.stx_nlink == 1 && node.name.is_some() && !is_mounted {
                    true => self.validity(parent),
                    false => 0,
                }
            }
            _ => self.validity(id),
        };
        let (uid, gid) = (host.stx_uid, host.stx_gid);
        let Owner { uid, gid } = self.caller.show(Owner { uid, gid }, on_volume);
        let number = || {
            self.next_device += 1;
            self.next_device - 1
        };
        let dev = *self
            .devices
            .entry(node.identity.inode.device)
            .or_insert_with(number);
        let mut attr = Attr {
            ino: host.stx_ino,
            size: host.stx_size,
            blocks: host.stx_blocks,
            atime: host.stx_atime.tv_sec,
            mtime: host.stx_mtime.tv_sec,
            ctime: host.stx_ctime.tv_sec,
            atimensec: host.stx_atime.tv_nsec,
            mtimensec: host.stx_mtime.tv_nsec,
            ctimensec: host.stx_ctime.tv_nsec,
            mode: host.stx_mode.into(),
            nlink: host.stx_nlink,
            uid,
            gid,
            rdev: fs::makedev(host.stx_rdev_major, host.stx_rdev_minor) as u32,
            blksize: host.stx_blksize,
            dev,
        };
        self.apply_table(id, &mut attr);
        AttrOut {
            attr_valid,
            attr,
            ..AttrOut::default()
        }
    }

    pub(super) fn getattr(&mut self, id: Id, how: GetattrIn) -> Result<AttrOut> {
        let status = self.status(id, how.fh)?;
        Ok(self.describe(id, &status))
    }

    pub(super) fn setattr(&mut self, id: Id, how: SetattrIn) -> Result<AttrOut> {
        let (file, status) = self.locate_writable(id, how.fh)?;
        let result = self.change(id, &file, &status, how);
        self.settle_node(id, IN_ATTRIB | IN_MODIFY | IN_CLOSE_WRITE);
        result?;
        let status = self.restat(id, &file)?;
        Ok(self.describe(id, &status))
    }

    /// The attributes of a file that we have just changed, which an overlay may have copied up.
    pub(super) fn restat(&mut self, id: Id, file: &OwnedFd) -> Result<Status> {
        let status = Status::of(file)?;
        self.nodes[id].birth = status.birth();
        Ok(status)
    }

    fn change(&self, id: Id, file: &OwnedFd, status: &Status, how: SetattrIn) -> Result<()> {
        let wants = |bits| how.valid & bits != 0;
        if status.is_device() {
            return Err(Errno::PERM);
        }
        if wants(SetattrIn::SIZE) {
            fs::ftruncate(self.writer(id, file, status, how.fh)?, how.size)?;
        }
        if wants(SetattrIn::UID | SetattrIn::GID) {
            let pick = |bit, id| if wants(bit) { id } else { Owner::KEEP };
            let (uid, gid) = (pick(SetattrIn::UID, how.uid), pick(SetattrIn::GID, how.gid));
            self.caller.give(file, Owner { uid, gid })?;
        }
        if wants(SetattrIn::MODE) {
            self.set_mode(id, file, status, how.mode)?;
        }
        let time = |given, now, tv_sec, nanos: u32| Timespec {
            tv_sec,
            tv_nsec: match (wants(now), wants(given)) {
                (true, _) => fs::UTIME_NOW,
                (_, true) => nanos.into(),
                _ => fs::UTIME_OMIT,
            },
        };
        let times = Timestamps {
            last_access: time(
                SetattrIn::ATIME,
                SetattrIn::ATIME_NOW,
                how.atime,
                how.atimensec,
            ),
            last_modification: time(
                SetattrIn::MTIME,
                SetattrIn::MTIME_NOW,
                how.mtime,
                how.mtimensec,
            ),
        };
        if [times.last_access, times.last_modification].map(|it| it.tv_nsec) != [fs::UTIME_OMIT; 2]
        {
            fs::utimensat(file, c"", &times, AtFlags::EMPTY_PATH)?;
        }
        Ok(())
    }

    pub(super) fn readlink(&mut self, id: Id) -> Result<CString> {
        if self.nodes.get(id)?.kind() != FileType::Symlink {
            return Err(Errno::INVAL);
        }
        fs::readlinkat(self.locate(id, 0)?.0, c"", Vec::new())
    }

    pub(super) fn statfs(&mut self, id: Id) -> Result<StatfsOut> {
        let host = fs::fstatvfs(self.locate(id, 0)?.0)?;
        let mut flags = host.f_flag & (StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY);
        if !self.nodes[id].realm.writable {
            flags |= StatVfsMountFlags::RDONLY;
        }
        Ok(StatfsOut {
            blocks: host.f_blocks,
            bfree: host.f_bfree,
            bavail: host.f_bavail,
            files: host.f_files,
            ffree: host.f_ffree,
            bsize: host.f_bsize as u32,
            namelen: host.f_namemax as u32,
            frsize: host.f_frsize as u32,
            flags: flags.bits() as u32,
            spare: [0; 6],
        })
    }
}
