//! Files: the VFS, tmpfs, pipes, devices, and waiting for readiness.
//!
//! A path [`resolve`]s to a [`Location`], which is a name of an [`Inode`] on a mount. To [`open`]
//! it gives a [`File`], and an [`FdTable`] gives that a descriptor. A new filesystem implements
//! [`Node`], and a new kind of descriptor implements [`FileOps`].
//!
//! Locks are taken in this order: a file's turn, or a volume's and then its directories'; an epoll's scan; the tree, a table,
//! a pipe or a file's seals; a wait queue; an epoll's ready list.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod caller;
mod calls;
mod credentials;
pub mod devices;
mod file;
mod locks;
mod namespace;
pub mod notify;
mod pipe;
mod ready;
mod recent;
mod root;
pub mod share;
mod stdio;
mod striped;
mod table;
mod tmpfs;
mod turn;
mod vfs;
pub mod xattr;

pub use caller::{Caller, Impersonation, Privileged};
pub use credentials::{Credentials, Ids};
pub use file::{Addressing, Contents, File, FileOps, Hidden, Io, Listed, Seek};
pub use file::{SignalOwner, SignalSetup, take_due_signals};
pub use locks::{FileLock, LEASE_BREAK_TIME, LockClass, Owner, Tenure};
pub use namespace::{IdKind, Namespace, OVERFLOW_ID, Pids, Users};
pub use pipe::{MAX_CAPACITY as MAX_PIPE_CAPACITY, PipeEnd, pipe};
pub use ready::{Epoll, EventFd, Poller, TimerFd, TimerSetting, run_timers};
pub use recent::RecentFiles;
pub use root::{RootBuilder, copy_up_grafts};
pub use stdio::stdio;
pub use table::FdTable;
pub use tmpfs::{Options as TmpfsOptions, memfd, tmpfs};
pub use vfs::{
    Attributes, Batch, Change, Confined, DirEntry, Entry, FOREVER, FileId, Follow, FsContext,
    Inode, Item, Link, Location, Lookup, Mirror, MountInfo, MountTree, NameIn, NewFile, NewTime,
    Node, Path, Sight, Status, Store, Stored, Volume, bind, check_mount, check_own_volume, create,
    link, mount, mounts, move_mount, open, open_executable, pivot_root, remount, remove_directory,
    rename, resolve, shows_all_of, sync_all, unlink, unmount,
};
