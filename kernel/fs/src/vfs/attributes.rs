//! Changing a file's mode, owner, times and length.

use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, FileType};
use linux_abi::general::S_ISGID;
use linux_abi::time::Timespec;
use linux_abi::{Capabilities, Errno, Result};

use super::inode::{Timestamp, may_set_group_id};
use crate::file::Claim;
use crate::{Caller, Credentials, Inode, Location};

/// What to do to one of a file's times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewTime {
    /// Leave it.
    #[default]
    Keep,
    /// Set it to the present.
    Now,
    /// Set it to this.
    At(Timespec),
}

impl Location {
    /// `chmod`.
    pub fn set_mode(&self, who: &Credentials, mode: u32) -> Result<()> {
        self.check_writable()?;
        let inode = self.inode();
        let _updating = inode.updating.lock();
        if inode.kind() == FileType::Symlink {
            return Err(Errno::EOPNOTSUPP);
        }
        if !inode.is_owned_by(who) {
            return Err(Errno::EPERM);
        }
        if let Some(contents) = inode.node.contents() {
            contents.check_mode_change(inode.mode() ^ mode)?;
        }
        let denied = if may_set_group_id(who, inode.gid()) {
            0
        } else {
            S_ISGID
        };
        inode.mode.store(mode & 0o7777 & !denied, Relaxed);
        inode.note_change();
        Ok(())
    }

    /// `chown`.
    pub fn set_owner(&self, who: &Credentials, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        self.check_writable()?;
        let inode = self.inode();
        let _updating = inode.updating.lock();
        let is_owner = inode.uid() == who.user.fs;
        let modest = uid.is_none_or(|uid| is_owner && uid == inode.uid())
            && gid.is_none_or(|gid| is_owner && (gid == inode.gid() || who.in_group(gid)));
        let lost = match inode.is_directory() {
            true => 0,
            false => inode.mode() & inode.perishable_bits(who),
        };
        if !modest && !who.can(Capabilities::CHOWN) || lost != 0 && !inode.is_owned_by(who) {
            return Err(Errno::EPERM);
        }
        inode.mode.fetch_and(!lost, Relaxed);
        inode.uid.store(uid.unwrap_or(inode.uid()), Relaxed);
        inode.gid.store(gid.unwrap_or(inode.gid()), Relaxed);
        inode.note_change();
        Ok(())
    }

    /// `utimensat`: the time of access, and then that of modification.
    pub fn set_times(&self, who: &Credentials, times: [NewTime; 2]) -> Result<()> {
        self.check_writable()?;
        let inode = self.inode();
        if !inode.is_owned_by(who) {
            if times != [NewTime::Now; 2] {
                return Err(Errno::EPERM);
            }
            inode.check(who, Access::WRITE)?;
        }
        inode.apply_times(times);
        Ok(())
    }

    /// `truncate`.
    pub fn truncate(&self, caller: &dyn Caller, len: u64) -> Result<()> {
        match self.inode().kind() {
            FileType::Regular => self.check(caller.credentials(), Access::WRITE)?,
            FileType::Directory => return Err(Errno::EISDIR),
            _ => return Err(Errno::EINVAL),
        }
        self.inode().truncate(caller, len)
    }
}

impl Inode {
    pub(crate) fn apply_times(&self, times: [NewTime; 2]) {
        let now = Timestamp::now();
        for (stamp, time) in [&self.accessed, &self.modified].into_iter().zip(times) {
            match time {
                NewTime::Keep => {}
                NewTime::Now => stamp.set(now),
                NewTime::At(time) => stamp.set(Timestamp::clamp(time)),
            }
        }
        self.changed.set(now);
    }

    /// Changes the length of a file that the caller may write.
    pub(crate) fn truncate(&self, caller: &dyn Caller, len: u64) -> Result<()> {
        let contents = self.node.contents().ok_or(Errno::EINVAL)?;
        Claim::Write.acquire(self)?;
        let result = contents.set_len(caller, len);
        Claim::Write.release(self);
        result.inspect(|()| self.note_write(caller.credentials()))
    }
}
