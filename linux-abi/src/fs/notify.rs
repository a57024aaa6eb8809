//! inotify's events.

use bitflags::bitflags;
use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

bitflags! {
    /// `IN_*`: what can happen to a file, and how to watch for it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Events: u32 {
        /// It was read.
        const ACCESS = raw::IN_ACCESS;
        /// It was written.
        const MODIFY = raw::IN_MODIFY;
        /// Its attributes changed.
        const ATTRIB = raw::IN_ATTRIB;
        /// A file that could write it was closed.
        const CLOSE_WRITE = raw::IN_CLOSE_WRITE;
        /// Another was.
        const CLOSE_NOWRITE = raw::IN_CLOSE_NOWRITE;
        /// It was opened.
        const OPEN = raw::IN_OPEN;
        /// A name in it was moved away.
        const MOVED_FROM = raw::IN_MOVED_FROM;
        /// A name was moved into it.
        const MOVED_TO = raw::IN_MOVED_TO;
        /// A name was made in it.
        const CREATE = raw::IN_CREATE;
        /// A name was removed from it.
        const DELETE = raw::IN_DELETE;
        /// It has gone.
        const DELETE_SELF = raw::IN_DELETE_SELF;
        /// It was moved.
        const MOVE_SELF = raw::IN_MOVE_SELF;
        /// Its filesystem was unmounted.
        const UNMOUNT = raw::IN_UNMOUNT;
        /// Events were lost.
        const Q_OVERFLOW = raw::IN_Q_OVERFLOW;
        /// The watch has ended.
        const IGNORED = raw::IN_IGNORED;
        /// Mode: watch only a directory.
        const ONLYDIR = raw::IN_ONLYDIR;
        /// Mode: watch a symbolic link itself.
        const DONT_FOLLOW = raw::IN_DONT_FOLLOW;
        /// Mode: leave out the use of names that have been removed.
        const EXCL_UNLINK = raw::IN_EXCL_UNLINK;
        /// Mode: fail if the file is watched already.
        const MASK_CREATE = raw::IN_MASK_CREATE;
        /// Mode: add to what is watched for.
        const MASK_ADD = raw::IN_MASK_ADD;
        /// The event is about a directory.
        const ISDIR = raw::IN_ISDIR;
        /// Mode: end the watch at its first event.
        const ONESHOT = raw::IN_ONESHOT;
    }
}

impl Events {
    /// `IN_ALL_EVENTS`: those that must be asked for.
    pub const OPTIONAL: Self = Self::from_bits_retain(raw::IN_ALL_EVENTS);
}

/// `struct inotify_event`, which its name follows.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InotifyEvent {
    /// The watch.
    pub wd: i32,
    /// [`Events`].
    pub mask: u32,
    /// What pairs the two halves of a move.
    pub cookie: u32,
    /// The length of the name, with the NULs that pad it.
    pub len: u32,
}
