//! Files in flight: sent with `SCM_RIGHTS`, and not yet received.
//!
//! A socket's inbox can hold the only references to other sockets, or to itself. So the files are
//! all kept in one table, where a collector can find those that no task can ever receive. It rests
//! on this: a file that only the table refers to can't be reached without the table's lock.
//!
//! Sockets can also hold one another in a chain of any length. They are closed from a list, so that
//! closing the first doesn't recurse.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::{replace, take};
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};

use fs::File;
use linux_abi::net::AF_UNIX;
use linux_abi::{Errno, Result};
use platform::Lock;

use super::Unix;
use crate::{Call, Envelope, SocketFile};

/// A collection looks at every file in flight, so a close pays for only this many.
const FILES_PER_CLOSE: usize = 256;

static FLIGHT: Lock<Flight> = Lock::new(Flight {
    parcels: BTreeMap::new(),
    last_number: 0,
    by_user: BTreeMap::new(),
    credit: 0,
    doomed: BTreeMap::new(),
    is_closing: false,
});
/// How many of the files in flight are Unix sockets. Without any there is no cycle.
static SOCKETS: AtomicUsize = AtomicUsize::new(0);

struct Flight {
    parcels: BTreeMap<u64, Contents>,
    last_number: u64,
    /// How many files each user has in flight.
    by_user: BTreeMap<u32, usize>,
    /// What closes have paid towards the next collection.
    credit: usize,
    /// Sockets that wait to be closed, by their parcel's number.
    doomed: BTreeMap<u64, Vec<Arc<File>>>,
    /// A task is closing them.
    is_closing: bool,
}

struct Contents {
    files: Vec<Arc<File>>,
    receiver: Arc<Unix>,
    user: u32,
}

/// The files of one message.
pub(super) struct Parcel(u64);

/// The id of the Unix socket behind a file.
fn socket_id(file: &File) -> Option<usize> {
    let socket = SocketFile::of(file).ok()?;
    (socket.identity().family == AF_UNIX).then(|| Arc::as_ptr(socket).addr())
}

fn count_sockets(files: &[Arc<File>]) -> usize {
    files.iter().filter_map(|file| socket_id(file)).count()
}

impl Parcel {
    /// Puts an envelope's files in flight, if it has any.
    #[inline]
    pub fn new(call: &Call, envelope: Envelope, receiver: &Arc<Unix>) -> Result<Option<Self>> {
        if envelope.files.is_empty() {
            return Ok(None);
        }
        let contents = Contents {
            files: envelope.files,
            receiver: receiver.clone(),
            user: call.caller.credentials().user.real,
        };
        Self::register(contents, envelope.max_in_flight).map(Some)
    }

    fn register(contents: Contents, limit: usize) -> Result<Self> {
        let mut flight = FLIGHT.lock();
        if flight.held_by(contents.user) > limit {
            drop(flight);
            collect();
            flight = FLIGHT.lock();
        }
        if flight.held_by(contents.user) > limit {
            return Err(Errno::ETOOMANYREFS);
        }
        *flight.by_user.entry(contents.user).or_default() += contents.files.len();
        SOCKETS.fetch_add(count_sockets(&contents.files), Relaxed);
        flight.last_number += 1;
        let number = flight.last_number;
        flight.parcels.insert(number, contents);
        Ok(Self(number))
    }

    /// The files, which also stay in flight.
    pub fn peek(&self) -> Vec<Arc<File>> {
        let flight = FLIGHT.lock();
        let contents = flight.parcels.get(&self.0);
        contents.map_or(Vec::new(), |contents| contents.files.clone())
    }

    /// The files, which have arrived.
    pub fn open(self) -> Vec<Arc<File>> {
        let files = FLIGHT.lock().remove(self.0);
        core::mem::forget(self);
        files
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        let files = FLIGHT.lock().remove(self.0);
        discard(self.0, files);
    }
}

impl Flight {
    fn held_by(&self, user: u32) -> usize {
        self.by_user.get(&user).copied().unwrap_or(0)
    }

    /// Gives nothing if the collector has taken the parcel.
    fn remove(&mut self, number: u64) -> Vec<Arc<File>> {
        let Some(Contents { files, user, .. }) = self.parcels.remove(&number) else {
            return Vec::new();
        };
        SOCKETS.fetch_sub(count_sockets(&files), Relaxed);
        match self.held_by(user) - files.len() {
            0 => self.by_user.remove(&user),
            left => self.by_user.insert(user, left),
        };
        files
    }

    /// The parcels that no task can receive.
    fn garbage(&self) -> BTreeSet<(usize, u64)> {
        let mut sent = BTreeMap::new();
        for file in self.parcels.values().flat_map(|contents| &contents.files) {
            if let Some(id) = socket_id(file) {
                sent.entry(id).or_insert((file, 0)).1 += 1;
            }
        }
        sent.retain(|_, (file, times)| Arc::strong_count(file) == *times);
        // Whoever accepted from one of those did so before letting go of it.
        fence(Acquire);

        // Each parcel, after the socket through whose file it would be received.
        let holder = |receiver: &Unix| match receiver.listener.load(SeqCst) {
            0 => receiver.id(),
            listener => listener,
        };
        let (mut unreached, mut reached): (BTreeSet<_>, BTreeSet<_>) = (self.parcels.iter())
            .map(|(&number, contents)| (holder(&contents.receiver), number))
            .partition(|(id, _)| sent.contains_key(id));
        while let Some((_, number)) = reached.pop_first() {
            let files = self.parcels[&number].files.iter();
            for id in files.filter_map(|file| socket_id(file)) {
                reached.extend(unreached.extract_if((id, 0)..=(id, u64::MAX), |_| true));
            }
        }
        unreached
    }
}

/// Closes a parcel's files. Its sockets go on the list, unless nobody is working through that.
fn discard(number: u64, mut files: Vec<Arc<File>>) {
    files.retain(|file| socket_id(file).is_some());
    if files.is_empty() {
        return;
    }
    let mut flight = FLIGHT.lock();
    flight.doomed.insert(number, files);
    if replace(&mut flight.is_closing, true) {
        return;
    }
    while !flight.doomed.is_empty() {
        let doomed = take(&mut flight.doomed);
        drop(flight);
        drop(doomed);
        flight = FLIGHT.lock();
    }
    flight.is_closing = false;
}

fn collect() {
    let mut flight = FLIGHT.lock();
    flight.credit = 0;
    let garbage: BTreeMap<_, _> = (flight.garbage().into_iter())
        .map(|(_, number)| (number, flight.remove(number)))
        .collect();
    drop(flight);
    for (number, files) in garbage {
        discard(number, files);
    }
}

/// A socket has closed, which is when Linux collects too.
pub(super) fn note_close() {
    if SOCKETS.load(Relaxed) == 0 {
        return;
    }
    let mut flight = FLIGHT.lock();
    flight.credit += FILES_PER_CLOSE;
    // The close that began a run of them collects when that is over.
    let is_due = !flight.is_closing && flight.credit >= flight.by_user.values().sum();
    drop(flight);
    if is_due {
        collect();
    }
}
