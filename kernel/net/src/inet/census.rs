//! All the sockets over IP, for `/proc/net`.

use alloc::collections::BTreeMap;
use alloc::sync::Weak;
use core::net::SocketAddr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use platform::Lock;

use crate::Identity;

/// TCP's states, with Linux's numbers. Other sockets are established or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "RFC 9293 describes them")]
pub enum Phase {
    Established = 1,
    SynSent,
    FinWait2 = 5,
    Closed = 7,
    CloseWait,
    LastAck,
    Listening,
}

/// What is shown of one socket.
pub struct Summary {
    /// What it is.
    pub identity: Identity,
    /// Its state.
    pub phase: Phase,
    /// Its address, in its own family.
    pub local: SocketAddr,
    /// Its peer's, or zeros.
    pub peer: SocketAddr,
    /// The bytes that it has yet to send.
    pub unsent: usize,
    /// The bytes, or a listener's connections, that wait.
    pub unread: usize,
    /// Who made it.
    pub user: u32,
    /// The number of its inode, or 0 if it has no file.
    pub inode: u64,
}

pub(super) trait Counted: Send + Sync {
    /// `None` if Linux wouldn't list it.
    fn summary(&self) -> Option<Summary>;
}

static ALL: Lock<BTreeMap<u64, Weak<dyn Counted>>> = Lock::new(BTreeMap::new());

/// A socket's place in the census.
pub(super) struct Entry(u64);

impl Entry {
    pub fn new(socket: Weak<dyn Counted>) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Relaxed);
        ALL.lock().insert(serial, socket);
        Self(serial)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        ALL.lock().remove(&self.0);
    }
}

/// The sockets over IP that have an address, the oldest first.
pub fn census() -> impl Iterator<Item = Summary> {
    let after = |serial: u64| {
        let all = ALL.lock();
        all.range(serial..)
            .next()
            .map(|(&at, socket)| (at, socket.clone()))
    };
    let all = core::iter::successors(after(0), move |(serial, _)| after(serial + 1));
    all.filter_map(|(_, socket)| socket.upgrade()?.summary())
}

impl<S> super::endpoint::Endpoint<S> {
    /// A summary of a socket that has nothing queued.
    pub(super) fn summary(&self, socket: &dyn crate::Socket, phase: Phase) -> Summary {
        let show = |it: SocketAddr| SocketAddr::new(self.family.show(it.ip()), it.port());
        Summary {
            identity: socket.identity(),
            phase,
            local: show(self.local),
            peer: show(self.peer.unwrap_or(self.family.nowhere())),
            unsent: 0,
            unread: 0,
            user: self.user,
            inode: socket.options().inode.load(Relaxed),
        }
    }
}
