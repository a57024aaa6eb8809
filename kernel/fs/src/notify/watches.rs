//! Who watches what. One table, under one lock, holds every watch in the cell, so an inode pays
//! only for a word that says what its watches want. A watch keeps its inode alive.
//!
//! The lock comes after the tree's and an address space's, and before a queue's.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use linux_abi::fs::Events;
use linux_abi::{Errno, Result};
use platform::{Lock, Tunable, Wakeups};

use super::file::Inbox;
use crate::{Inode, Volume};

/// The most inotify files that one user may have.
pub static MAX_USER_INSTANCES: Tunable = Tunable::new(128, 0..=i32::MAX as u64);
/// What a watch remembers of the mask that it was given.
const KEPT: Events = Events::OPTIONAL
    .union(Events::ONESHOT)
    .union(Events::EXCL_UNLINK);

/// All that has been watched for since the cell last had no watch.
pub(super) static ANYWHERE: Interest = Interest::new();
static TABLE: Lock<Table> = Lock::new(Table {
    by_inode: BTreeMap::new(),
    by_descriptor: BTreeMap::new(),
    users: BTreeMap::new(),
});

/// The most watches that one user may have: one for each 16 KiB of the cell's memory.
pub fn max_user_watches() -> u32 {
    (pager::usage().limit >> 14).clamp(8192, 1 << 20) as u32
}

/// The union of some watches' masks. It changes only under the table's lock.
pub(crate) struct Interest(AtomicU32);

impl Interest {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    #[inline]
    fn get(&self) -> Events {
        Events::from_bits_retain(self.0.load(Relaxed))
    }

    #[inline]
    pub(super) fn wants(&self, events: Events) -> bool {
        self.get().intersects(events)
    }

    fn set(&self, events: Events) {
        self.0.store(events.bits(), Relaxed);
    }
}

/// Something that happened.
#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    pub events: Events,
    pub cookie: u32,
    pub name: &'a [u8],
    /// It happened to a file that is open by a name that has been removed.
    pub is_unlinked: bool,
}

struct Watch {
    inbox: Arc<Inbox>,
    wd: i32,
    /// It always has `UNMOUNT`, so it is never empty.
    mask: Events,
}

#[derive(Default)]
struct Usage {
    instances: u32,
    watches: u32,
}

/// Inodes and inboxes are known by their addresses.
struct Table {
    by_inode: BTreeMap<(usize, usize), Watch>,
    by_descriptor: BTreeMap<(usize, i32), Arc<Inode>>,
    users: BTreeMap<u32, Usage>,
}

fn address<T: ?Sized>(object: &T) -> usize {
    ptr::from_ref(object).addr()
}

impl Table {
    fn on(&self, inode: &Inode) -> impl Iterator<Item = &Watch> {
        let range = (address(inode), 0)..=(address(inode), usize::MAX);
        self.by_inode.range(range).map(|(_, watch)| watch)
    }

    fn of(&self, inbox: &Inbox) -> impl Iterator<Item = (i32, &Arc<Inode>)> {
        let range = (address(inbox), 0)..=(address(inbox), i32::MAX);
        let watches = self.by_descriptor.range(range);
        watches.map(|(&(_, wd), inode)| (wd, inode))
    }

    fn usage(&mut self, inbox: &Inbox) -> &mut Usage {
        self.users.entry(inbox.user).or_default()
    }

    /// Brings the summaries up to date after a change to the watches on `inode`.
    fn summarize(&self, inode: &Inode) {
        let wanted = self.on(inode).map(|watch| watch.mask).collect();
        inode.interest.set(wanted);
        ANYWHERE.set(match self.by_inode.is_empty() {
            true => Events::empty(),
            false => ANYWHERE.get() | wanted,
        });
    }

    /// Ends a watch, and tells its owner. If the result may be the last hold on the inode, it must
    /// outlive the lock.
    fn end(&mut self, inbox: &Inbox, wd: i32, wakeups: &mut Wakeups) -> Option<Arc<Inode>> {
        let inode = self.by_descriptor.remove(&(address(inbox), wd))?;
        self.by_inode.remove(&(address(&*inode), address(inbox)));
        self.usage(inbox).watches -= 1;
        self.summarize(&inode);
        inbox.post(wakeups, |queue| queue.push(wd, Events::IGNORED, 0, b""));
        Some(inode)
    }
}

/// Runs `action` under the lock, and wakes readers after it.
fn locked<R>(action: impl FnOnce(&mut Table, &mut Wakeups) -> R) -> R {
    let mut wakeups = Wakeups::default();
    let mut table = TABLE.lock();
    action(&mut table, &mut wakeups)
}

/// Counts a new inotify file.
pub(super) fn admit(inbox: &Inbox) -> Result<()> {
    let mut table = TABLE.lock();
    let usage = table.usage(inbox);
    if u64::from(usage.instances) >= MAX_USER_INSTANCES.get() {
        return Err(Errno::EMFILE);
    }
    usage.instances += 1;
    Ok(())
}

/// Forgets an inotify file that was closed.
pub(super) fn dismiss(inbox: &Inbox) {
    let first = || TABLE.lock().of(inbox).next().map(|(wd, _)| wd);
    while let Some(wd) = first() {
        remove(inbox, wd);
    }
    let mut table = TABLE.lock();
    let usage = table.usage(inbox);
    usage.instances -= 1;
    if usage.instances == 0 {
        table.users.remove(&inbox.user);
    }
}

/// Adds a watch or changes its mask, and returns its descriptor.
pub(super) fn add(inbox: &Arc<Inbox>, inode: &Arc<Inode>, asked: Events) -> Result<i32> {
    let mask = asked & KEPT | Events::UNMOUNT;
    let key = (address(&**inode), address(&**inbox));
    let most = max_user_watches();
    let mut table = TABLE.lock();
    let wd = match table.by_inode.get_mut(&key) {
        Some(_) if asked.contains(Events::MASK_CREATE) => return Err(Errno::EEXIST),
        Some(watch) => {
            watch.mask = match asked.contains(Events::MASK_ADD) {
                true => watch.mask | mask,
                false => mask,
            };
            watch.wd
        }
        None => {
            if table.usage(inbox).watches >= most {
                return Err(Errno::ENOSPC);
            }
            let wd = inbox.unused(|wd| table.by_descriptor.contains_key(&(key.1, wd)));
            table.usage(inbox).watches += 1;
            table.by_descriptor.insert((key.1, wd), inode.clone());
            let inbox = inbox.clone();
            table.by_inode.insert(key, Watch { inbox, wd, mask });
            wd
        }
    };
    table.summarize(inode);
    Ok(wd)
}

/// Ends a watch, and says whether there was one.
pub(super) fn remove(inbox: &Inbox, wd: i32) -> bool {
    locked(|table, wakeups| table.end(inbox, wd, wakeups)).is_some()
}

/// Passes on each of a file's watches: its descriptor, its inode and its mask.
pub(super) fn each(
    inbox: &Inbox,
    mut take: impl FnMut(i32, &Inode, Events) -> core::fmt::Result,
) -> core::fmt::Result {
    let table = TABLE.lock();
    table.of(inbox).try_for_each(|(wd, inode)| {
        let watch = &table.by_inode[&(address(&**inode), address(inbox))];
        take(wd, inode, watch.mask & KEPT)
    })
}

/// Queues an event for each watch on `inode` that wants it.
#[inline]
pub(super) fn tell(inode: &Inode, what: &Occurrence) {
    if inode.interest.wants(what.events) {
        tell_watches(inode, what);
    }
}

#[inline(never)]
fn tell_watches(inode: &Inode, what: &Occurrence) {
    locked(|table, wakeups| {
        let mut spent = Vec::new();
        for Watch { inbox, wd, mask } in table.on(inode) {
            let is_excluded = what.is_unlinked && mask.contains(Events::EXCL_UNLINK);
            if mask.intersects(what.events) && !is_excluded {
                inbox.post(wakeups, |queue| {
                    queue.push(*wd, what.events, what.cookie, what.name);
                });
                // One that there is no memory to note stays, which is the lesser harm.
                if mask.contains(Events::ONESHOT) && spent.try_reserve(1).is_ok() {
                    spent.push((inbox.clone(), *wd));
                }
            }
        }
        for (inbox, wd) in spent {
            table.end(&inbox, wd, wakeups);
        }
    });
}

/// Ends every watch on a file that has gone.
pub fn end_watches(inode: &Inode) {
    locked(|table, wakeups| {
        let first = |table: &Table| table.on(inode).next().map(|it| (it.inbox.clone(), it.wd));
        while let Some((inbox, wd)) = first(table) {
            table.end(&inbox, wd, wakeups);
        }
    });
}

/// Ends every watch on a volume that has left the tree.
pub fn unmounted(volume: &Volume) {
    let mut from = (0, 0);
    let mut next = || {
        let table = TABLE.lock();
        let mut rest = table.by_descriptor.range(from..);
        let (&key, inode) = rest.find(|(_, inode)| ptr::eq(&**inode.volume(), volume))?;
        from = key;
        Some(inode.clone())
    };
    while let Some(inode) = next() {
        super::deliver(&inode, inode.marked(Events::UNMOUNT), 0, b"");
        end_watches(&inode);
    }
}

/// Tells all who watch something on a volume that some of its events were lost.
pub fn overflowed(volume: &Volume) {
    locked(|table, wakeups| {
        for (&(inbox, _), inode) in &table.by_descriptor {
            if ptr::eq(&**inode.volume(), volume) {
                let watch = &table.by_inode[&(address(&**inode), inbox)];
                watch.inbox.post(wakeups, |queue| queue.overflow());
            }
        }
    });
}
