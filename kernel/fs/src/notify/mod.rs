//! inotify. The VFS calls the functions here as things happen to files, and they turn each deed
//! into the events that Linux gives for it, in Linux's order.
//!
//! While nothing in the cell is watched for an event, its hook costs one load. Otherwise it looks at
//! a word in the inode and in its directory, and takes a lock only if one of them is watched.

mod file;
mod queue;
mod watches;

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub use file::Inotify;
use linux_abi::fs::{Events, FileType};
pub use queue::MAX_QUEUED_EVENTS;
pub(crate) use watches::Interest;
pub use watches::{MAX_USER_INSTANCES, end_watches, max_user_watches, overflowed, unmounted};

use self::watches::{ANYWHERE, Occurrence};
use crate::vfs::Tree;
use crate::{Inode, Location};

/// A directory and a name in it.
type Named<'a> = (&'a Inode, &'a [u8]);

impl Inode {
    /// Whether it has a watch. If so, caches must keep it.
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.interest.wants(Events::all())
    }

    /// `events`, marked if it is a directory.
    fn marked(&self, events: Events) -> Events {
        match self.is_directory() {
            true => events | Events::ISDIR,
            false => events,
        }
    }
}

/// Tells the watches on `inode` alone. `name` is empty unless the event is about one of its names.
#[inline]
pub fn deliver(inode: &Inode, events: Events, cookie: u32, name: &[u8]) {
    let occurrence = Occurrence {
        events,
        cookie,
        name,
        is_unlinked: false,
    };
    watches::tell(inode, &occurrence);
}

/// A number that pairs the two halves of a move. It is never 0, and leaves the top bit for the host's.
fn new_cookie() -> u32 {
    static MOVES: AtomicU32 = AtomicU32::new(0);
    MOVES.fetch_add(1, Relaxed) % i32::MAX as u32 + 1
}

/// A file was used or changed by this name. Its directory is told, and then the file.
#[inline]
pub fn happened(at: &Location, events: Events) {
    if ANYWHERE.wants(events) {
        tell_both(at, events);
    }
}

#[inline(never)]
fn tell_both(at: &Location, events: Events) {
    let inode = at.inode();
    // One who may only list a directory mustn't learn the timing of a terminal or a pipe in it.
    let is_traffic = events.intersects(Events::ACCESS | Events::MODIFY)
        && !matches!(
            inode.kind(),
            FileType::Regular | FileType::Directory | FileType::Symlink
        );
    let tree = Tree::read();
    let own = Occurrence {
        events: inode.marked(events),
        cookie: 0,
        name: b"",
        is_unlinked: tree.is_removed(&at.dentry) && !events.contains(Events::ATTRIB),
    };
    if let Some(directory) = tree.parent(&at.dentry).filter(|_| !is_traffic) {
        let name = tree.name(&at.dentry);
        watches::tell(&directory.inode, &Occurrence { name, ..own });
    }
    watches::tell(inode, &own);
}

/// A file was made.
#[inline]
pub fn created(directory: &Inode, name: &[u8], child: &Inode) {
    deliver(directory, child.marked(Events::CREATE), 0, name);
}

/// A file's count of names has changed.
#[inline]
fn recounted(inode: &Inode) {
    deliver(inode, inode.marked(Events::ATTRIB), 0, b"");
}

/// A file was given another name.
#[inline]
pub fn linked(directory: &Inode, name: &[u8], child: &Inode) {
    recounted(child);
    created(directory, name, child);
}

/// A name was removed. The file goes first, if this was the last hold on it.
#[inline]
pub fn removed(directory: &Inode, name: &[u8], victim: Location) {
    let events = victim.inode().marked(Events::DELETE);
    if !events.contains(Events::ISDIR) {
        recounted(victim.inode());
    }
    drop(victim);
    deliver(directory, events, 0, name);
}

/// A name was moved, perhaps over that of another file.
#[inline]
pub fn moved(from: Named, to: Named, inode: &Inode, replaced: Option<&Inode>) {
    if !ANYWHERE.wants(Events::all()) {
        return;
    }
    let cookie = new_cookie();
    deliver(from.0, inode.marked(Events::MOVED_FROM), cookie, from.1);
    deliver(to.0, inode.marked(Events::MOVED_TO), cookie, to.1);
    replaced.into_iter().for_each(recounted);
    deliver(inode, Events::MOVE_SELF, 0, b"");
}

/// A removed name is no longer in use. If the file has no other, its watches end.
#[inline]
pub fn released(inode: &Inode) {
    if inode.is_watched() && inode.links.load(Relaxed) == 0 {
        deliver(inode, Events::DELETE_SELF, 0, b"");
        end_watches(inode);
    }
}
