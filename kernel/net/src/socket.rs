//! What each family of sockets implements.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::BitOrAssign;

use linux_abi::fs::PollEvents;
use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use platform::WaitQueue;

use crate::options::Options;
use crate::{Address, Call, Envelope, Received};

/// The arguments of `socket`.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// `AF_*`.
    pub family: u32,
    /// `SOCK_*`, without flags.
    pub kind: u32,
    /// The protocol within those, or 0 for the usual one.
    pub protocol: u32,
}

/// The directions of a socket that are closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shutdown {
    /// Nothing more arrives.
    pub receive: bool,
    /// Nothing more leaves.
    pub send: bool,
}

impl Shutdown {
    pub(crate) const BOTH: Self = Self {
        receive: true,
        send: true,
    };

    /// What `poll` reports because of it.
    pub(crate) fn events(self) -> PollEvents {
        let mut events = PollEvents::empty();
        events.set(PollEvents::READABLE | PollEvents::RDHUP, self.receive);
        events.set(PollEvents::HUP, self.receive && self.send);
        events
    }
}

impl BitOrAssign for Shutdown {
    fn bitor_assign(&mut self, other: Self) {
        self.receive |= other.receive;
        self.send |= other.send;
    }
}

/// A socket. Its methods have the meanings and the errors of the syscalls of the same names.
pub trait Socket: Any + Send + Sync {
    /// What it is.
    fn identity(&self) -> Identity;

    /// The options that every socket has.
    fn options(&self) -> &Options;

    /// Gives it a name.
    fn bind(self: Arc<Self>, call: &Call, address: &Address) -> Result<()>;

    /// Gives it a peer.
    fn connect(self: Arc<Self>, call: &mut Call, address: &Address) -> Result<()>;

    /// Lets peers connect to it. One more than `backlog` may wait to be accepted.
    fn listen(&self, _call: &Call, _backlog: usize) -> Result<()> {
        Err(Errno::EOPNOTSUPP)
    }

    /// Whether it listens.
    fn is_listening(&self) -> bool {
        false
    }

    /// Takes the first connection that waits.
    fn accept(&self, _call: &mut Call) -> Result<Arc<dyn Socket>> {
        Err(Errno::EOPNOTSUPP)
    }

    /// Closes one direction or both.
    fn shutdown(&self, how: Shutdown) -> Result<()>;

    /// `getsockname`.
    fn name(&self) -> Address;

    /// `getpeername`.
    fn peer_name(&self) -> Result<Address>;

    /// The address that `accept` gives with it, even if the connection has ended.
    fn accepted_name(&self) -> Option<Address> {
        self.peer_name().ok()
    }

    /// Sends, and returns how much.
    fn send(
        self: Arc<Self>,
        call: &mut Call,
        source: &mut Source,
        envelope: Envelope,
    ) -> Result<usize>;

    /// Receives, and returns how much.
    fn receive(&self, call: &mut Call, sink: &mut Sink, received: &mut Received) -> Result<usize>;

    /// What is ready now, which may be more than is `wanted`.
    fn poll(&self, wanted: PollEvents) -> PollEvents;

    /// The queue that is notified when something becomes ready.
    fn queue(&self) -> &WaitQueue;

    /// `SIOCINQ`.
    fn unread(&self) -> Result<usize>;

    /// `SIOCOUTQ`.
    fn unsent(&self) -> usize {
        0
    }

    /// `SO_ERROR`: the error that waits to be reported, which then no longer does.
    fn take_error(&self) -> Option<Errno>;

    /// The value of an option that isn't among [`options`](Self::options).
    fn option(&self, level: u32, name: u32) -> Result<Vec<u8>>;

    /// Sets such an option.
    fn set_option(&self, level: u32, name: u32, value: &mut Source) -> Result<()>;

    /// Gives it a datagram from the kernel, if it is of a kind that takes those.
    fn post(&self, _datagram: Vec<u8>) {}

    /// Some option has been set.
    fn note_options(&self) {}

    /// Its file has closed.
    fn close(self: Arc<Self>);

    /// After that, waits until what it has sent has arrived, or until a monotonic time.
    fn linger(&self, _deadline: u64) {}
}
