//! The cell's descriptors of host files.
//!
//! An inode has one, however often it is open. Getting it costs a round trip and a call into the
//! host's seccomp listener, so a read-only one is kept after the last close, in a bounded queue
//! that gives a second chance to those that are used again.
//!
//! On a volume the host notices what the cell holds. A writable descriptor keeps a program from
//! running there and delays `IN_CLOSE_WRITE`, so it goes with the last writer. Any descriptor keeps
//! a deleted file's blocks, so an idle one is only kept for a moment.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::{replace, take};

use drivers::share::Request;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use hypercall::share::{AttrOut, Opcode, OpenIn};
use linux_abi::fs::{Events, OpenFlags};
use linux_abi::{Errno, Result};
use mm::PageCache;
use platform::{HostFile, Lock};
use zerocopy::{FromBytes, IntoBytes};

use super::chores::{self, Chore};
use super::{events, wire};
use crate::{FileId, LockClass};

/// The most descriptors that are kept for files that aren't open.
const MAX_IDLE: usize = 768;

static TABLE: Lock<Table> = Lock::new(Table {
    // The monitor chooses the keys, so they needn't be hidden.
    files: HashMap::with_hasher(FixedState::with_seed(0)),
    idle: VecDeque::new(),
});

struct Table {
    files: HashMap<FileId, Attachment, FixedState>,
    /// All that are idle, oldest first, among some that have since been opened or closed.
    idle: VecDeque<FileId>,
}

struct Attachment {
    holder: Holder,
    handle: u32,
    writable: bool,
    /// A second descriptor, with `O_APPEND`.
    appender: Option<Arc<HostFile>>,
    live: bool,
    users: u32,
    writers: u32,
    /// The monitor may have a descriptor of its own for the record locks.
    has_locked: bool,
    is_queued: bool,
    /// It has been made or opened again since its turn in the queue last came.
    is_favoured: bool,
}

enum Holder {
    /// A file that was just made has no cache yet.
    Pending(HostFile),
    Cache(Arc<PageCache>),
}

impl Attachment {
    fn new(file: HostFile, writable: bool, live: bool) -> Self {
        Self {
            handle: file.handle(),
            holder: Holder::Pending(file),
            writable,
            appender: None,
            live,
            users: 0,
            writers: 0,
            has_locked: false,
            is_queued: false,
            is_favoured: false,
        }
    }

    fn add_user(&mut self, cache: &Arc<PageCache>, write: bool) {
        if matches!(self.holder, Holder::Pending(_))
            && let Holder::Pending(file) = replace(&mut self.holder, Holder::Cache(cache.clone()))
        {
            cache.attach(file, self.writable);
        }
        self.users += 1;
        self.writers += u32::from(write);
    }

    fn replace(&mut self, id: FileId, file: HostFile, writable: bool) {
        let _echo = self
            .writable
            .then(|| events::expect(id, Events::CLOSE_WRITE));
        (self.handle, self.writable) = (file.handle(), writable);
        match &mut self.holder {
            Holder::Pending(old) => *old = file,
            Holder::Cache(cache) => cache.attach(file, writable),
        }
    }
}

impl Table {
    /// A file's attachment, unless that is left over from an inode that is being dropped.
    fn serving(&mut self, id: FileId, cache: &Arc<PageCache>) -> Option<&mut Attachment> {
        if matches!(&self.files.get(&id)?.holder, Holder::Cache(old) if !Arc::ptr_eq(old, cache)) {
            self.close(id);
        }
        self.files.get_mut(&id)
    }

    fn close(&mut self, id: FileId) {
        if let Some(file) = self.files.remove(&id) {
            let _echo = file
                .writable
                .then(|| events::expect(id, Events::CLOSE_WRITE));
            match file.holder {
                Holder::Pending(file) => drop(file),
                Holder::Cache(cache) => cache.detach(),
            }
        }
    }

    fn enqueue(&mut self, id: FileId) {
        let Some(file) = self.files.get_mut(&id) else {
            return;
        };
        if file.live {
            chores::plan_sweep();
        }
        if !replace(&mut file.is_queued, true) {
            self.idle.push_back(id);
        }
        while self.idle.len() > MAX_IDLE {
            self.pass_oldest(|file| take(&mut file.is_favoured));
        }
    }

    /// Closes the first of the queue if it is idle, or moves it to the end if it is to be spared.
    fn pass_oldest(&mut self, mut spare: impl FnMut(&mut Attachment) -> bool) {
        let Some(id) = self.idle.pop_front() else {
            return;
        };
        let Some(file) = self.files.get_mut(&id) else {
            return;
        };
        if file.users > 0 {
            file.is_queued = false;
        } else if spare(file) {
            self.idle.push_back(id);
        } else {
            self.close(id);
        }
    }
}

/// Closes the descriptors of volumes' files that aren't open.
pub fn sweep() {
    let mut table = TABLE.lock();
    for _ in 0..table.idle.len() {
        table.pass_oldest(|file| {
            // A file that was just made may have no name by which to open it again.
            let is_new = matches!(file.holder, Holder::Pending(_)) && take(&mut file.is_favoured);
            if is_new {
                chores::plan_sweep();
            }
            is_new || !file.live
        });
    }
}

/// Replaces the descriptors of an earlier era. A file that can't be opened again is left with none, which gives `EIO`.
pub fn renew_all() {
    let mut table = TABLE.lock();
    let all = table.files.iter_mut().map(|(&id, file)| {
        (file.handle, file.appender) = (0, None);
        let is_needed = match &file.holder {
            Holder::Cache(cache) => {
                cache.detach();
                cache.is_host()
            }
            Holder::Pending(_) => false,
        };
        (id, file.users, is_needed.then_some(file.writable))
    });
    let all: Vec<_> = all.collect();
    table.idle.clear();
    table.files.retain(|_, file| {
        file.is_queued = false;
        file.users > 0
    });
    drop(table);
    for (id, users, writable) in all {
        let Some(writable) = writable.filter(|_| users > 0) else {
            continue;
        };
        let open = |mode, writable| request_open(id, mode).ok().zip(Some(writable));
        let new = writable.then(|| open(OpenFlags::RDWR, true)).flatten();
        if let Some((new, writable)) = new.or_else(|| open(OpenFlags::empty(), false))
            && let Some(file) = TABLE.lock().files.get_mut(&id)
        {
            // No echo is to come of the old one's closing.
            file.writable = false;
            file.replace(id, new, writable);
        }
    }
}

/// Sends a request that attaches a file. Idle descriptors make way if the cell's table is full.
pub fn attach<T: FromBytes>(request: Request) -> Result<(T, HostFile)> {
    loop {
        match request.attach() {
            Err(Errno::EMFILE | Errno::ENFILE) => {}
            result => return result,
        }
        let mut table = TABLE.lock();
        if table.idle.is_empty() {
            // It isn't the caller's own limit that was reached.
            return Err(Errno::ENFILE);
        }
        for _ in 0..table.idle.len().div_ceil(2) {
            table.pass_oldest(|_| false);
        }
    }
}

fn request_open(id: FileId, flags: OpenFlags) -> Result<HostFile> {
    let (flags, fh) = (flags.bits(), handle(id) as u32);
    let open = OpenIn { flags, fh };
    Ok(attach::<AttrOut>(Request::new(Opcode::Open, id, &[open.as_bytes()]))?.1)
}

/// The handle by which the monitor can find a file that has lost its name, or 0.
pub fn handle(id: FileId) -> u64 {
    let table = TABLE.lock();
    table.files.get(&id).map_or(0, |file| file.handle.into())
}

/// Keeps the descriptor of a file that was just made, for the [`open`] that follows.
pub fn keep_new(id: FileId, file: HostFile) {
    let mut table = TABLE.lock();
    if !table.files.contains_key(&id) && table.files.try_reserve(1).is_ok() {
        let mut file = Attachment::new(file, true, true);
        file.is_favoured = true;
        table.files.insert(id, file);
        table.enqueue(id);
    }
}

/// Makes sure that `cache` has a descriptor until the matching [`release`].
pub fn open(id: FileId, cache: &Arc<PageCache>, write: bool, live: bool) -> Result<()> {
    if let Some(file) = TABLE.lock().serving(id, cache)
        && (file.writable || !write)
    {
        file.add_user(cache, write);
        file.is_favoured = true;
        return Ok(());
    }
    let mode = match write {
        true => OpenFlags::RDWR,
        false => OpenFlags::empty(),
    };
    let new = request_open(id, mode)?;
    let mut table = TABLE.lock();
    table.files.try_reserve(1).or(Err(Errno::ENOMEM))?;
    if let Some(file) = table.serving(id, cache) {
        if write {
            file.replace(id, new, true);
        }
        file.add_user(cache, write);
    } else {
        let mut file = Attachment::new(new, write, live);
        file.add_user(cache, write);
        table.files.insert(id, file);
    }
    Ok(())
}

/// Ends one [`open`]. It doesn't park.
pub fn release(id: FileId, write: bool) {
    let mut table = TABLE.lock();
    let Some(file) = table.files.get_mut(&id) else {
        return;
    };
    file.users -= 1;
    file.writers -= u32::from(write);
    let was_last_writer = write && file.writers == 0;
    if was_last_writer && let Some(appender) = file.appender.take() {
        let _echo = events::expect(id, Events::CLOSE_WRITE);
        drop(appender);
    }
    if file.users == 0 && take(&mut file.has_locked) {
        let unlock = wire::lock(LockClass::Record, 0..u64::MAX, None);
        chores::add(Chore::Unlock(id, unlock));
    }
    match file.users {
        0 if file.writable => table.close(id),
        0 => table.enqueue(id),
        _ if was_last_writer => chores::add(Chore::Downgrade(id)),
        _ => {}
    }
}

/// Exchanges a writable descriptor for a read-only one, if only readers are left.
pub fn downgrade(id: FileId) {
    let is_due = |file: &&mut Attachment| file.writable && file.writers == 0;
    if TABLE.lock().files.get_mut(&id).filter(is_due).is_some()
        && let Ok(new) = request_open(id, OpenFlags::empty())
        && let Some(file) = TABLE.lock().files.get_mut(&id).filter(is_due)
    {
        file.replace(id, new, false);
    }
}

/// A descriptor whose writes the host puts at the end, for a file that is open for writing.
pub fn appender(id: FileId) -> Result<Arc<HostFile>> {
    let known = |table: &Table| table.files.get(&id)?.appender.clone();
    if let Some(appender) = known(&TABLE.lock()) {
        return Ok(appender);
    }
    let new = request_open(id, OpenFlags::RDWR | OpenFlags::APPEND)?;
    let mut table = TABLE.lock();
    let file = table.files.get_mut(&id).ok_or(Errno::EBADF)?;
    Ok(file.appender.get_or_insert(Arc::new(new)).clone())
}

/// Has the last close of an open file unlock all of it, which frees the monitor's descriptor.
pub fn note_lock(id: FileId) {
    if let Some(file) = TABLE.lock().files.get_mut(&id) {
        file.has_locked = true;
    }
}

/// Closes a file's descriptor, unless it is in use.
pub fn close_idle(id: FileId) {
    let mut table = TABLE.lock();
    if table.files.get(&id).is_some_and(|file| file.users == 0) {
        table.close(id);
    }
}
