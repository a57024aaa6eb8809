//! `O_ASYNC`: a file that signals its *owner* when it becomes ready.
//!
//! It listens on the file's queue, as an epoll does. A listener runs under locks, and signals are a
//! layer above, so it only puts itself on a list for the service task. Events of one kind that come
//! before that has run make one signal.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::Result;
use linux_abi::fs::{Fd, FileType, OpenFlags, PollEvents};
use linux_abi::task::{Pid, Signal};
use platform::{Listener, Lock, Wakeups};

use crate::notify::Inotify;
use crate::{File, Ids};

/// The files that have something to signal, by their signaller's address, and what.
static DUE: Lock<BTreeMap<usize, (SignalSetup, PollEvents)>> = Lock::new(BTreeMap::new());

/// Who gets a file's signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalOwner {
    /// One thread.
    Thread(Pid),
    /// A process.
    Process(Pid),
    /// A process group.
    Group(Pid),
}

/// What `fcntl` has set.
#[derive(Clone, Copy, Debug, Default)]
pub struct SignalSetup {
    /// The owner, and the user who chose it, whose rights the signals are sent with.
    pub owner: Option<(SignalOwner, Ids)>,
    /// Without one, a plain `SIGIO` is sent.
    pub signal: Option<Signal>,
    /// The descriptor that the signals name, while they are on.
    pub fd: Option<Fd>,
}

struct Switching;

pub(crate) struct Signaller {
    setup: Lock<SignalSetup>,
    /// Held to turn it on or off.
    switching: Lock<Switching>,
    /// The events that concern this file. A pipe's two ends share a queue.
    wanted: PollEvents,
    /// How the other end's closing is reported.
    closing: PollEvents,
}

impl Listener for Signaller {
    fn notify(self: Arc<Self>, events: u32, _: &mut Wakeups) {
        let events = match PollEvents::from_bits_truncate(events) {
            events if events.contains(PollEvents::HUP) => self.closing,
            events => events & self.wanted,
        };
        let setup = *self.setup.lock();
        self.post(setup, events);
    }
}

impl Signaller {
    /// Says that the lease that was taken through `fd` is wanted.
    pub(crate) fn announce_break(&self, fd: Fd) {
        let setup = SignalSetup {
            fd: Some(fd),
            ..*self.setup.lock()
        };
        self.post(setup, PollEvents::MSG);
    }

    fn post(&self, setup: SignalSetup, events: PollEvents) {
        if !events.is_empty() && setup.owner.is_some() {
            let key = core::ptr::from_ref(self).addr();
            let mut due = DUE.lock();
            let earlier = due.get(&key).map_or(PollEvents::empty(), |it| it.1);
            due.insert(key, (setup, earlier | events));
            drop(due);
            platform::raise_interrupt();
        }
    }
}

/// Takes the signals that are due. The events are some of `IN`, `OUT`, `HUP` and `MSG`.
pub fn take_due_signals() -> impl Iterator<Item = (SignalSetup, PollEvents)> {
    core::mem::take(&mut *DUE.lock()).into_values()
}

impl File {
    pub(crate) fn signaller(&self) -> &Arc<Signaller> {
        self.signaller.get_or_init(|| {
            let mut wanted = PollEvents::empty();
            wanted.set(PollEvents::IN, self.flags().reads());
            wanted.set(PollEvents::OUT, self.flags().writes());
            let is_pipe = self.inode().kind() == FileType::Fifo;
            Arc::new(Signaller {
                setup: Lock::default(),
                switching: Lock::new(Switching),
                wanted,
                closing: if is_pipe { wanted } else { PollEvents::HUP },
            })
        })
    }

    /// Reads or changes what it signals, and to whom.
    pub fn signal_setup<T>(&self, access: impl FnOnce(&mut SignalSetup) -> T) -> T {
        access(&mut self.signaller().setup.lock())
    }

    /// Whether it is of a kind that signals: a pipe, a socket, a terminal or an inotify.
    pub fn can_signal(&self) -> bool {
        let has_name = self.inode().kind() != FileType::Anonymous;
        self.ops.queue().is_some() && (has_name || self.downcast::<Inotify>().is_some())
    }

    /// Turns its signals on, if it is given the descriptor for them to name, or else off.
    pub fn set_signalling(&self, fd: Option<Fd>) -> Result<()> {
        let Some(queue) = self.ops.queue().filter(|_| self.can_signal()) else {
            return Ok(());
        };
        let signaller = self.signaller();
        let _switching = signaller.switching.lock();
        let (listener, was_on): (Arc<dyn Listener>, _) =
            (signaller.clone(), signaller.setup.lock().fd.is_some());
        if fd.is_none() {
            queue.unsubscribe(&listener);
            self.flags.fetch_and(!OpenFlags::ASYNC.bits(), Relaxed);
        } else if !was_on {
            queue.try_subscribe(listener)?;
            self.flags.fetch_or(OpenFlags::ASYNC.bits(), Relaxed);
        }
        signaller.setup.lock().fd = fd;
        Ok(())
    }
}
