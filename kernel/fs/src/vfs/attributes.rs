//! Changing a file's mode, owner, times and length.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::fs::{Access, Events, FileType};
use linux_abi::general::S_ISGID;
use linux_abi::time::Timespec;
use linux_abi::{Capabilities, Errno, Result};
use platform::LockGuard;

use super::cache::gone_if_stale;
use super::inode::Updating;
use super::inode::{Timestamp, may_set_group_id};
use crate::file::{Attachment, Claim};
use crate::{Caller, Change, Credentials, Inode, Location, notify};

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
        let updating = inode.updating.lock();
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
        let change = Change {
            mode: Some(mode & 0o7777 & !denied),
            ..Change::default()
        };
        self.update(updating, &change, Events::ATTRIB)
    }

    /// `chown`.
    pub fn set_owner(&self, who: &Credentials, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        self.check_writable()?;
        let inode = self.inode();
        let updating = inode.updating.lock();
        let is_owner = inode.uid() == who.user.fs;
        let modest = uid.is_none_or(|uid| is_owner && uid == inode.uid())
            && gid.is_none_or(|gid| is_owner && (gid == inode.gid() || who.in_group(gid)));
        let lost = match inode.is_directory() {
            true => 0,
            false => inode.mode() & inode.perishable_bits(who),
        };
        if !modest && !inode.yields_to(who, Capabilities::CHOWN)
            || lost != 0 && !inode.is_owned_by(who)
        {
            return Err(Errno::EPERM);
        }
        let change = Change {
            mode: (lost != 0).then(|| inode.mode() & !lost),
            uid,
            gid,
            ..Change::default()
        };
        let events = match (change.mode, uid, gid) {
            (None, None, None) => Events::empty(),
            _ => Events::ATTRIB,
        };
        self.update(updating, &change, events)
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
        let change = Change {
            times,
            ..Change::default()
        };
        let events = match times {
            [_, NewTime::Keep] => Events::ACCESS,
            [NewTime::Keep, _] => Events::MODIFY,
            _ => Events::ATTRIB,
        };
        self.update(inode.updating.lock(), &change, events)
    }

    /// Makes a change that has been checked, other than to the length.
    fn update(&self, updating: LockGuard<Updating>, change: &Change, events: Events) -> Result<()> {
        if let Some(stored) = self.inode().live() {
            drop(updating);
            self.change(stored, change)?;
        } else {
            self.inode().apply(change);
            drop(updating);
        }
        notify::happened(self, events);
        Ok(())
    }

    /// `truncate`.
    pub fn truncate(&self, caller: &dyn Caller, len: u64) -> Result<()> {
        match self.inode().kind() {
            FileType::Regular => self.check(caller.credentials(), Access::WRITE)?,
            FileType::Directory => return Err(Errno::EISDIR),
            _ => return Err(Errno::EINVAL),
        }
        // What is kept of a file beneath the layer has to be read.
        let _open = match self.inode().layered() {
            Some(_) if len > 0 => Some(gone_if_stale(Attachment::new(self, false))?),
            _ => None,
        };
        Claim::Write.acquire(self.inode())?;
        let result = self
            .inode()
            .break_leases(true, false)
            .and_then(|()| self.set_len(caller, len));
        Claim::Write.release(self.inode());
        result
    }

    /// Changes the length of a file that the caller may write.
    pub(crate) fn set_len(&self, caller: &dyn Caller, len: u64) -> Result<()> {
        let inode = self.inode();
        let contents = inode.node.contents().ok_or(Errno::EINVAL)?;
        Claim::Write.acquire(inode)?;
        let result = contents.check_limit(caller, len).and_then(|()| {
            let Some(stored) = inode.live() else {
                inode.copy_up(len)?;
                contents.set_len(len)?;
                inode.note_write(caller.credentials());
                return Ok(());
            };
            let change = Change {
                len: Some(len),
                ..Change::default()
            };
            self.change(stored, &change)
        });
        Claim::Write.release(inode);
        result.inspect(|()| notify::happened(self, Events::MODIFY))
    }
}

impl Inode {
    /// Changes its attributes in the cell, but for the length.
    pub(crate) fn apply(self: &Arc<Self>, change: &Change) {
        self.keep();
        let values = [change.mode, change.uid, change.gid];
        for (field, value) in [&self.mode, &self.uid, &self.gid].into_iter().zip(values) {
            value.inspect(|&value| field.store(value, Relaxed));
        }
        let now = Timestamp::now();
        for (stamp, time) in [&self.accessed, &self.modified]
            .into_iter()
            .zip(change.times)
        {
            match time {
                NewTime::Keep => {}
                NewTime::Now => stamp.set(now),
                NewTime::At(time) => stamp.set(Timestamp::clamp(time)),
            }
        }
        self.changed.set(now);
    }
}
