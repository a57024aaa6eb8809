//! The virtio-fs protocol, by which the kernel reaches the host's *shares*.
//!
//! The opcodes and structs are FUSE's. A request is an [`InHeader`] and a body, and its reply, an
//! [`OutHeader`] and a body, replaces it in the same buffer. Names end with a NUL. It differs from
//! FUSE in four ways:
//!
//! - Each share has a root, [`root_node`], which is never forgotten and may be a regular file.
//! - Data doesn't cross the ring. Opening a file *attaches* it, and the monitor keeps nothing, so
//!   there is no `READ`, `WRITE`, `RELEASE` or `OPENDIR`. An `fh` in a request is the handle of an
//!   attachment of that node, or 0. It lets the monitor find a file that has lost its name.
//! - The host's changes are fetched, as inotify's events, with [`Opcode::Events`].
//! - Nothing waits for a lock: the kernel asks again.

#![allow(missing_docs, reason = "FUSE's header describes the fields")]

use core::sync::atomic::AtomicU32;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The most bytes in a request or a reply, with its header.
pub const MAX_MESSAGE: usize = 32 << 10;
/// How many requests may be outstanding.
pub const BUFFERS: usize = 32;
/// The most bytes in a reply's body.
pub const MAX_REPLY: usize = MAX_MESSAGE - size_of::<OutHeader>();
/// The most nodes that the monitor remembers. Beyond that, a lookup fails with `ENFILE`.
pub const MAX_NODES: usize = 1 << 19;
/// A validity that lasts until an [`Event`] says otherwise. The only other one is 0.
pub const FOREVER: u64 = u64::MAX;

/// The node that is the root of the share with this index.
pub const fn root_node(share: u32) -> u64 {
    share as u64 + 1
}

/// What a request asks of the node in its header. Each is given as *body* → *reply*.
///
/// Every [`EntryOut`] with a node counts as one lookup of it, which must be forgotten in the end.
/// `ESTALE` means that the node is no longer where it was last looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum Opcode {
    /// Name → [`EntryOut`], whose node is 0 if there is no such name.
    Lookup = 1,
    /// [`GetattrIn`] → [`AttrOut`].
    Getattr = 3,
    /// [`SetattrIn`] → [`AttrOut`].
    Setattr = 4,
    /// Nothing → the target, with no NUL.
    Readlink = 5,
    /// Name, target → [`EntryOut`].
    Symlink = 6,
    /// [`MknodIn`], name → [`EntryOut`]. Only for regular files, FIFOs and sockets.
    Mknod = 8,
    /// [`MkdirIn`], name → [`EntryOut`].
    Mkdir = 9,
    /// Name → nothing.
    Unlink = 10,
    /// Name → nothing.
    Rmdir = 11,
    /// [`LinkIn`], name → [`EntryOut`].
    Link = 13,
    /// [`OpenIn`] → [`AttrOut`], and an attachment.
    Open = 14,
    /// Nothing → [`StatfsOut`].
    Statfs = 17,
    /// [`FsyncIn`] → nothing. For directories too.
    Fsync = 20,
    /// [`SetxattrIn`], name, value → nothing.
    Setxattr = 21,
    /// [`GetattrIn`], name → the value.
    Getxattr = 22,
    /// [`GetattrIn`] → the names.
    Listxattr = 23,
    /// [`GetattrIn`], name → nothing.
    Removexattr = 24,
    /// [`ReadIn`] → records of [`Dirent`], without `.` and `..`.
    Readdir = 28,
    /// [`LkIn`] → the [`FileLock`] in the way, or one of type `F_UNLCK`.
    Getlk = 31,
    /// [`LkIn`] → nothing, or `EAGAIN`.
    Setlk = 32,
    /// [`CreateIn`], name → [`EntryOut`], and an attachment. `EEXIST` if the name is taken.
    Create = 35,
    /// Any number of [`ForgetOne`] → nothing.
    BatchForget = 42,
    /// [`FallocateIn`] → nothing.
    Fallocate = 43,
    /// [`ReadIn`] → records of [`DirentPlus`], likewise.
    Readdirplus = 44,
    /// [`RenameIn`], old name, new name → nothing.
    Rename2 = 45,
    /// [`CreateIn`] → [`EntryOut`], and an attachment.
    Tmpfile = 51,
    /// [`EventsIn`] → records of [`Event`]. The header's node is ignored.
    Events = 4096,
    /// Nothing → nothing, and an attachment that is readable while the host holds events that the
    /// monitor hasn't read, or `EOPNOTSUPP` if nothing is ever watched. The node is ignored.
    Watcher = 4097,
    /// [`GetattrIn`] → nothing, or `ENOSPC`. It watches the node itself, even a regular file.
    Watch = 4098,
    /// Nothing → nothing. The node's file is in use, and about to lose a name. The monitor holds it
    /// until the node is forgotten, so that it outlives its last name and keeps its number.
    Keep = 4099,
}

impl Opcode {
    /// Whether an attachment comes with its reply, unless that is an error.
    pub const fn attaches(self) -> bool {
        matches!(
            self,
            Self::Open | Self::Create | Self::Tmpfile | Self::Watcher
        )
    }

    /// Whether it may wait for a disk for long. Other requests overtake it.
    pub const fn is_slow(self) -> bool {
        matches!(self, Self::Fsync | Self::Fallocate)
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        pub struct $name { $($(#[$note])* pub $field: $type),* }
    )*};
}

messages! {
    /// `uid` and `gid` are the owners of what the request makes.
    InHeader {
        len: u32, opcode: u32, unique: u64, nodeid: u64, uid: u32, gid: u32, pid: u32, padding: u32,
    }
    /// `error` is 0 or a negated errno.
    OutHeader { len: u32, error: i32, unique: u64 }
    /// The seconds are signed. `dev` stands where FUSE has flags: it numbers the host's filesystems
    /// from 0, since a share may span several and `ino` is the host's.
    Attr {
        ino: u64, size: u64, blocks: u64, atime: i64, mtime: i64, ctime: i64,
        atimensec: u32, mtimensec: u32, ctimensec: u32,
        mode: u32, nlink: u32, uid: u32, gid: u32, rdev: u32, blksize: u32, dev: u32,
    }
    /// A file has one node in a share, whatever its names, and a node's number is never used again.
    EntryOut {
        nodeid: u64, generation: u64, entry_valid: u64, attr_valid: u64,
        entry_valid_nsec: u32, attr_valid_nsec: u32, attr: Attr,
    }
    AttrOut { attr_valid: u64, attr_valid_nsec: u32, padding: u32, attr: Attr }
    ForgetOne { nodeid: u64, nlookup: u64 }
    GetattrIn { flags: u32, padding: u32, fh: u64 }
    /// `valid` has the constants of this type.
    SetattrIn {
        valid: u32, padding: u32, fh: u64, size: u64, lock_owner: u64,
        atime: i64, mtime: i64, ctime: i64, atimensec: u32, mtimensec: u32, ctimensec: u32,
        mode: u32, unused4: u32, uid: u32, gid: u32, unused5: u32,
    }
    /// The kernel has already applied the umask, here and in the other requests that make files.
    MknodIn { mode: u32, rdev: u32, umask: u32, padding: u32 }
    MkdirIn { mode: u32, umask: u32 }
    /// `flags` may be `RENAME_NOREPLACE` or `RENAME_EXCHANGE`.
    RenameIn { newdir: u64, flags: u32, padding: u32 }
    /// `fh` is an addition, for a file that has no name yet.
    LinkIn { oldnodeid: u64, fh: u64 }
    /// An attachment can always be read. If the access mode in `flags` isn't `O_RDONLY` it can be
    /// written too, and `O_TRUNC` applies. With `O_APPEND`, the host puts every write at the end.
    /// `fh` stands where FUSE has more flags.
    OpenIn { flags: u32, fh: u32 }
    /// The attachment can be read and written.
    CreateIn { flags: u32, mode: u32, umask: u32, padding: u32 }
    /// `offset` is 0 or a record's `off`, and `size` bounds the reply.
    ReadIn {
        fh: u64, offset: u64, size: u32, read_flags: u32, lock_owner: u64, flags: u32, padding: u32,
    }
    /// Its name follows, padded to 8 bytes. An empty reply ends the directory, and so does a record
    /// whose `off` is [`Dirent::END`]. `kind` is a `DT_*`.
    Dirent { ino: u64, off: u64, namelen: u32, kind: u32 }
    /// If the host won't give the entry's attributes, its node is 0.
    DirentPlus { entry: EntryOut, dirent: Dirent }
    /// `flags` stands in FUSE's padding, and has the host's `ST_NOEXEC` and `ST_RDONLY`.
    StatfsOut {
        blocks: u64, bfree: u64, bavail: u64, files: u64, ffree: u64,
        bsize: u32, namelen: u32, frsize: u32, flags: u32, spare: [u32; 6],
    }
    FsyncIn { fh: u64, flags: u32, padding: u32 }
    FallocateIn { fh: u64, offset: u64, length: u64, mode: u32, padding: u32 }
    SetxattrIn { size: u32, flags: u32, fh: u64 }
    /// `end` is inclusive, and `i64::MAX` for the rest of the file. `kind` is `F_RDLCK`, `F_WRLCK`
    /// or `F_UNLCK`.
    FileLock { start: u64, end: u64, kind: u32, pid: u32 }
    /// Each `owner` of locks on a node costs the monitor a descriptor, until it unlocks the whole
    /// file or the node is forgotten. With none to spare, the answer is `ENOLCK`.
    LkIn { fh: u64, owner: u64, lock: FileLock, flags: u32, padding: u32 }
    /// If `interrupt` isn't 0, later events bring an interrupt, until a request says otherwise.
    EventsIn { interrupt: u32, padding: u32 }
    /// What inotify said of a directory's entry, whose name follows, padded to 8 bytes. With no
    /// name it is about the node itself. `IN_Q_OVERFLOW` means that anything may have changed.
    Event { nodeid: u64, mask: u32, cookie: u32, namelen: u32, padding: u32 }
}

impl SetattrIn {
    pub const MODE: u32 = 1;
    pub const UID: u32 = 1 << 1;
    pub const GID: u32 = 1 << 2;
    pub const SIZE: u32 = 1 << 3;
    pub const ATIME: u32 = 1 << 4;
    pub const MTIME: u32 = 1 << 5;
    pub const ATIME_NOW: u32 = 1 << 7;
    pub const MTIME_NOW: u32 = 1 << 8;
}

impl FsyncIn {
    /// As `fdatasync`.
    pub const DATA: u32 = 1;
    /// As `syncfs`.
    pub const FILESYSTEM: u32 = 2;
}

impl LkIn {
    /// As `flock`, on the whole file.
    pub const FLOCK: u32 = 1;
}

/// A struct that a name follows, in a reply that is a list.
pub trait Record: FromBytes + IntoBytes + Immutable + Sized {
    /// The length of the name.
    fn name_len(&self) -> usize;

    /// The room that one takes with a name of this length.
    fn room(name_len: usize) -> usize {
        size_of::<Self>() + name_len.next_multiple_of(8)
    }

    /// Those in a reply, each with its name.
    fn all(mut reply: &[u8]) -> impl Iterator<Item = (Self, &[u8])> {
        core::iter::from_fn(move || {
            let (record, rest) = Self::read_from_prefix(reply).ok()?;
            let name = rest.get(..record.name_len())?;
            reply = reply.get(Self::room(name.len())..)?;
            Some((record, name))
        })
    }
}

impl Dirent {
    /// The `off` of a record that is known to be the last.
    pub const END: u64 = u64::MAX;
}

impl Record for Dirent {
    fn name_len(&self) -> usize {
        self.namelen as usize
    }
}

impl Record for DirentPlus {
    fn name_len(&self) -> usize {
        self.dirent.name_len()
    }
}

impl Record for Event {
    fn name_len(&self) -> usize {
        self.namelen as usize
    }
}

/// What the monitor's file server shows of its state.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct ServerState {
    /// Not 0 while it holds events, from before it reads them from the host.
    pub has_events: AtomicU32,
}
