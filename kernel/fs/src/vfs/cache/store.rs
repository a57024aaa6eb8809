//! What a filesystem outside the cell implements.
//!
//! A store keeps no names or attributes. A [`Mirror`](crate::Mirror) caches them, makes the inodes
//! and decides what to ask. The VFS has checked types and permissions before it calls, and holds no
//! `Lock`, except where a method says that it mustn't park.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use linux_abi::fs::{AllocateFlags, FileType, RenameFlags, Stat, Statfs};
use linux_abi::{Errno, Result};
use mm::{PageCache, Source};

use crate::{Attributes, LockClass, NewFile, NewTime};

/// A store's name for a file. Hard links share it, and it holds until it is forgotten.
pub type FileId = u64;

/// The expiry of an answer that holds until the store says otherwise. Any other is a time on the
/// monotonic clock, so that zero is for an answer that is used once.
pub const FOREVER: u64 = u64::MAX;

/// A file's attributes.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// All but `dev` and `blksize` count. `ino` is stable, and unique in the store.
    pub stat: Stat,
    /// When to ask again.
    pub expires: u64,
}

/// What a name leads to. Each is a reference to the file, which [`Store::forget`] gives back.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// The file.
    pub id: FileId,
    /// Its attributes.
    pub status: Status,
    /// When to look the name up again.
    pub expires: u64,
}

/// The answer to a lookup.
#[derive(Clone, Copy, Debug)]
pub enum Lookup {
    /// The name exists.
    Found(Entry),
    /// It doesn't, until this expiry.
    Missing(u64),
}

/// One name of a listing.
pub struct Item<'a> {
    /// The name.
    pub name: &'a [u8],
    /// Its file's number.
    pub number: u64,
    /// Its file's type.
    pub kind: FileType,
    /// What a lookup would give, if that is known.
    pub entry: Option<Entry>,
}

/// The end of a batch of names.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// Where the next starts, unless this was the last.
    pub next: Option<u64>,
    /// When to ask again.
    pub expires: u64,
}

/// Attributes to change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    /// The permission bits.
    pub mode: Option<u32>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The length.
    pub len: Option<u64>,
    /// The times of access and of modification.
    pub times: [NewTime; 2],
}

/// A name in a directory.
pub type NameIn<'a> = (FileId, &'a [u8]);

/// A filesystem outside the cell. One that lies beneath the copy-on-write layer is never asked to
/// change, to lock or to sync anything.
pub trait Store: Send + Sync + 'static {
    /// Has every store's mirror invalidate whatever has changed so far. It is called about once in
    /// each syscall that relies on a volume's cache.
    fn catch_up(&self);

    /// Finds a name.
    fn lookup(&self, name: NameIn) -> Result<Lookup>;

    /// Gives back references to a file. It mustn't park.
    fn forget(&self, id: FileId, references: u64);

    /// Passes on one batch of a directory's names, from zero or from a [`Batch::next`], without `.`
    /// and `..`. If `detailed`, their entries are wanted too.
    fn list(
        &self,
        directory: FileId,
        from: u64,
        detailed: bool,
        take: &mut dyn FnMut(Item),
    ) -> Result<Batch>;

    /// A file's attributes.
    fn status(&self, id: FileId) -> Result<Status>;

    /// A symbolic link's target.
    fn read_link(&self, id: FileId) -> Result<Vec<u8>>;

    /// Gives a regular file's cache a descriptor, which it keeps until the matching
    /// [`release`](Self::release).
    fn open(&self, id: FileId, cache: &Arc<PageCache>, write: bool) -> Result<()>;

    /// Ends one [`open`](Self::open). It mustn't park.
    fn release(&self, id: FileId, write: bool);

    /// Writes to an open file at an offset, or else at its end, and returns where and how much.
    fn write(
        &self,
        id: FileId,
        cache: &PageCache,
        offset: Option<u64>,
        source: &mut Source,
    ) -> Result<(u64, usize)>;

    /// From now on, tells the cell's inotify watches on a file of what others do to it.
    fn watch(&self, id: FileId) -> Result<()>;

    /// Makes a file, or fails with `EEXIST`. The attributes' number means nothing. A regular file
    /// is opened next, and a directory is taken to be empty until its entry expires.
    fn create(&self, name: NameIn, new: NewFile, attributes: Attributes) -> Result<Entry>;

    /// Makes a regular file with no name, which is opened next. It may get one if it is `linkable`.
    fn create_unnamed(&self, _directory: FileId, _: Attributes, _linkable: bool) -> Result<Entry> {
        Err(Errno::EOPNOTSUPP)
    }

    /// Gives a file another name.
    fn link(&self, id: FileId, name: NameIn) -> Result<Entry>;

    /// A file that is in use is about to lose a name. It should outlive its last one.
    fn keep(&self, _id: FileId) {}

    /// Removes a name, which is or isn't a directory's.
    fn remove(&self, name: NameIn, directory: bool) -> Result<()>;

    /// Moves a name.
    fn rename(&self, from: NameIn, to: NameIn, flags: RenameFlags) -> Result<()>;

    /// Changes attributes, and returns them all.
    fn change(&self, id: FileId, change: &Change) -> Result<Status>;

    /// `fallocate`, on a file that is open for writing.
    fn allocate(&self, id: FileId, flags: AllocateFlags, range: Range<u64>) -> Result<()>;

    /// `fsync` or `fdatasync`, on a regular file that is open or on a directory.
    fn sync(&self, id: FileId, kind: FileType, data_only: bool) -> Result<()>;

    /// `syncfs`.
    fn sync_all(&self) -> Result<()>;

    /// `statfs`. The VFS fills in `fsid` and `flags`.
    fn statfs(&self) -> Result<Statfs>;

    /// Locks a range for the cell as one owner, or fails with `EAGAIN`. It never waits.
    fn lock(&self, id: FileId, class: LockClass, range: Range<u64>, exclusive: bool) -> Result<()>;

    /// Unlocks a range, promptly and before any later [`lock`](Self::lock). It mustn't park.
    fn unlock(&self, id: FileId, class: LockClass, range: Range<u64>);

    /// A record lock from outside the cell that is in the way, and whether it is exclusive.
    fn find_lock(
        &self,
        id: FileId,
        range: Range<u64>,
        exclusive: bool,
    ) -> Result<Option<(Range<u64>, bool)>>;

    /// An extended attribute's value.
    fn xattr(&self, id: FileId, name: &[u8]) -> Result<Vec<u8>>;

    /// The names of a file's extended attributes, each followed by a NUL.
    fn xattr_names(&self, id: FileId) -> Result<Vec<u8>>;

    /// Sets an extended attribute with `setxattr`'s flags, or else removes it.
    fn set_xattr(&self, id: FileId, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()>;
}
