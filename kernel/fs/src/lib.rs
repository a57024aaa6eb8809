//! Files: the VFS, tmpfs, pipes, devices, and waiting for readiness.
//!
//! A path [`resolve`]s to a [`Location`], which is a name of an [`Inode`] on a mount. To [`open`]
//! it gives a [`File`], and an [`FdTable`] gives that a descriptor. A new filesystem implements
//! [`Node`], and a new kind of descriptor implements [`FileOps`].
//!
//! Locks are taken in this order: a file's or a volume's turn; an epoll's scan; the tree, a table,
//! a pipe or a file's seals; a wait queue; an epoll's ready list.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod caller;
mod credentials;
pub mod devices;
mod file;
mod locks;
pub mod notify;
mod pipe;
mod ready;
mod root;
mod stdio;
mod table;
mod tmpfs;
mod turn;
mod vfs;
pub mod xattr;

pub use caller::{Caller, Impersonation, Privileged};
pub use credentials::{Credentials, Ids};
pub use file::{Addressing, Contents, File, FileOps, Hidden, Io, Listed, Seek, text_file};
pub use locks::{FileLock, LockClass, Owner};
pub use pipe::{MAX_CAPACITY as MAX_PIPE_CAPACITY, PipeEnd, pipe};
pub use ready::{Epoll, EventFd, Poller, TimerFd, TimerSetting, run_timers};
pub use root::{build_root, make_directories};
pub use stdio::stdio;
pub use table::FdTable;
pub use tmpfs::{memfd, tmpfs};
pub use vfs::{
    Attributes, DirEntry, Follow, FsContext, Inode, Link, Location, NewFile, NewTime, Node, Path,
    Volume, create, link, mount, mounts, open, open_executable, remove_directory, rename, resolve,
    unlink,
};
pub use vfs::{Batch, Change, Entry, FOREVER, FileId, Item, Lookup, NameIn, Status, Store};
