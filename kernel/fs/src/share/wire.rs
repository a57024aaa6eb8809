//! Between the protocol's structs and the VFS's.

use core::ops::Range;

use hypercall::share::{Attr, FileLock, LkIn, SetattrIn, StatfsOut};
use linux_abi::fs::{Stat, Statfs};
use linux_abi::general::{F_RDLCK, F_UNLCK, F_WRLCK};
use linux_abi::time::Timespec;

use crate::{Change, LockClass, NewTime};

/// `FUSE_SUPER_MAGIC`, which is what virtio-fs reports on Linux.
const MAGIC: u64 = 0x6573_5546;
/// The last byte of a lock on the rest of a file.
const LAST_BYTE: u64 = i64::MAX as u64;

/// `number` takes the place of the host's.
pub fn stat(attr: &Attr, number: u64) -> Stat {
    let time = |sec, nsec: u32| Timespec {
        sec,
        nsec: nsec.into(),
    };
    Stat {
        ino: number,
        nlink: attr.nlink.into(),
        mode: attr.mode,
        uid: attr.uid,
        gid: attr.gid,
        rdev: attr.rdev.into(),
        size: attr.size,
        blocks: attr.blocks,
        atime: time(attr.atime, attr.atimensec),
        mtime: time(attr.mtime, attr.mtimensec),
        ctime: time(attr.ctime, attr.ctimensec),
        ..Stat::default()
    }
}

pub fn statfs(host: &StatfsOut) -> Statfs {
    Statfs {
        magic: MAGIC,
        bsize: host.bsize.into(),
        frsize: host.frsize.into(),
        blocks: host.blocks,
        bfree: host.bfree,
        bavail: host.bavail,
        files: host.files,
        ffree: host.ffree,
        namelen: host.namelen.into(),
        ..Statfs::default()
    }
}

pub fn change(change: &Change, fh: u64) -> SetattrIn {
    let flag = |is_set: bool, flag| if is_set { flag } else { 0 };
    let time = |time, set, now| match time {
        NewTime::Keep => (0, Timespec::default()),
        NewTime::Now => (set | now, Timespec::default()),
        NewTime::At(time) => (set, time),
    };
    let (accessed, atime) = time(change.times[0], SetattrIn::ATIME, SetattrIn::ATIME_NOW);
    let (modified, mtime) = time(change.times[1], SetattrIn::MTIME, SetattrIn::MTIME_NOW);
    SetattrIn {
        valid: flag(change.mode.is_some(), SetattrIn::MODE)
            | flag(change.uid.is_some(), SetattrIn::UID)
            | flag(change.gid.is_some(), SetattrIn::GID)
            | flag(change.len.is_some(), SetattrIn::SIZE)
            | accessed
            | modified,
        fh,
        size: change.len.unwrap_or(0),
        mode: change.mode.unwrap_or(0),
        uid: change.uid.unwrap_or(0),
        gid: change.gid.unwrap_or(0),
        atime: atime.sec,
        atimensec: atime.nsec as u32,
        mtime: mtime.sec,
        mtimensec: mtime.nsec as u32,
        ..SetattrIn::default()
    }
}

/// A request for an exclusive lock, for a shared one, or else for none. The cell is one owner for
/// each class.
pub fn lock(class: LockClass, range: Range<u64>, exclusive: Option<bool>) -> LkIn {
    LkIn {
        owner: class as u64,
        lock: FileLock {
            start: range.start.min(LAST_BYTE),
            end: (range.end - 1).min(LAST_BYTE),
            kind: exclusive.map_or(F_UNLCK, |it| if it { F_WRLCK } else { F_RDLCK }),
            pid: 0,
        },
        flags: match class {
            LockClass::Record => 0,
            LockClass::Whole => LkIn::FLOCK,
        },
        ..LkIn::default()
    }
}

/// The range of a lock that is held, and whether it is exclusive.
pub fn held(lock: &FileLock) -> Option<(Range<u64>, bool)> {
    (lock.kind != F_UNLCK).then(|| (lock.start..lock.end + 1, lock.kind == F_WRLCK))
}
