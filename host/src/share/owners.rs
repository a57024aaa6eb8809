//! Who owns what, as the cell sees it.
//!
//! If the monitor is root, numbers pass through, and a new file goes to whoever made it. Otherwise
//! everything that it makes is the caller's, so the caller's files are shown as the cell's user's
//! on a volume, and as root's elsewhere.

use std::cell::OnceCell;
use std::fs;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Gid, Uid, chownat};
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};

/// A user and a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
    /// In a change of owner, this leaves one half as it is.
    pub const KEEP: u32 = u32::MAX;

    fn replace(self, from: Self, to: Self) -> Self {
        Self {
            uid: if self.uid == from.uid {
                to.uid
            } else {
                self.uid
            },
            gid: if self.gid == from.gid {
                to.gid
            } else {
                self.gid
            },
        }
    }
}

/// Whoever runs the monitor.
pub struct Caller {
    host: Owner,
    /// The cell's user.
    cell: Owner,
    umask: OnceCell<u32>,
}

impl Caller {
    pub fn new(cell: Owner) -> Self {
        let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
        Self {
            host: Owner { uid, gid },
            cell,
            umask: OnceCell::new(),
        }
    }

    pub fn is_root(&self) -> bool {
        self.host.uid == 0
    }

    /// What the cell is told of a file that the host says is `owner`'s.
    pub fn show(&self, owner: Owner, on_volume: bool) -> Owner {
        match (self.is_root(), on_volume) {
            (true, _) => owner,
            (false, true) => owner.replace(self.host, self.cell),
            (false, false) => owner.replace(self.host, Owner::ROOT),
        }
    }

    /// Gives a file on a volume to one whom the cell calls `owner`.
    pub fn give(&self, file: impl AsFd, mut owner: Owner) -> Result<()> {
        if !self.is_root() {
            owner = owner.replace(self.cell, self.host);
        }
        let uid = (owner.uid != Owner::KEEP).then(|| Uid::from_raw(owner.uid));
        let gid = (owner.gid != Owner::KEEP).then(|| Gid::from_raw(owner.gid));
        match chownat(file, c"", uid, gid, AtFlags::EMPTY_PATH) {
            // The monitor's user namespace has no such number.
            Err(Errno::INVAL) => Err(Errno::PERM),
            result => result,
        }
    }

    /// Whether what the monitor makes for `owner` must then be given away.
    pub fn must_give(&self, owner: Owner) -> bool {
        self.is_root() && owner != self.host
    }

    /// The monitor's umask. To ask the host directly would be to change it for every thread.
    pub fn umask(&self) -> u32 {
        *self.umask.get_or_init(|| {
            let status = fs::read("/proc/self/status").unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"));
            let umask = digits.and_then(|it| u32::from_str_radix(it.trim(), 8).ok());
            umask.unwrap_or(0o777)
        })
    }
}
