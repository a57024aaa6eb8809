//! A POSIX message queue: a few messages by priority, and one process that is told of the first.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::mem;

use fs::{File, FileOps};
use linux_abi::fs::PollEvents;
use linux_abi::task::{SigInfo, Signal};
use linux_abi::{Errno, Result};
use net::SocketFile;
use platform::{Lock, WaitError, WaitQueue};
use task::{Process, Task};

/// How long a call may wait: not at all, or until a monotonic time if there is one.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    No,
    Until(Option<u64>),
}

/// What `mq_notify` asked for.
struct Subscription {
    process: Arc<Process>,
    /// It lapses when this is closed.
    file: Weak<File>,
    notice: Notice,
}

/// How a process is told.
pub(super) enum Notice {
    None,
    /// With this value.
    Signal(Signal, u64),
    Cookie(Cookie),
}

/// `SIGEV_THREAD`: a C library's bytes, which go back to it through a netlink socket. The last says
/// whether a message has come or the subscription has ended.
pub(super) struct Cookie {
    bytes: [u8; 32],
    socket: Arc<File>,
}

impl Cookie {
    const WOKEN: u8 = 1;
    const REMOVED: u8 = 2;

    pub fn new(bytes: [u8; 32], socket: Arc<File>) -> Result<Self> {
        let is_netlink = SocketFile::of(&socket)?.identity().family == linux_abi::net::AF_NETLINK;
        is_netlink
            .then_some(Self { bytes, socket })
            .ok_or(Errno::EINVAL)
    }

    fn send(&self, reason: u8) {
        let message = [&self.bytes[..self.bytes.len() - 1], &[reason]].concat();
        _ = SocketFile::of(&self.socket).map(|socket| socket.post(message));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Notice::Cookie(cookie) = &self.notice {
            cookie.send(Cookie::REMOVED);
        }
    }
}

#[derive(Default)]
struct State {
    /// With their priorities. The next to be received is the last.
    messages: Vec<(u32, Vec<u8>)>,
    /// How many tasks are in `mq_receive`.
    receivers: usize,
    subscription: Option<Subscription>,
}

impl State {
    fn subscription(&mut self) -> &mut Option<Subscription> {
        let has_lapsed =
            |it: &mut Subscription| it.file.strong_count() == 0 || it.process.is_zombie();
        self.subscription.take_if(has_lapsed);
        &mut self.subscription
    }
}

pub(super) struct Queue {
    /// The most messages, and the longest.
    pub capacity: usize,
    pub size: usize,
    state: Lock<State>,
    changed: WaitQueue,
}

impl Queue {
    pub fn new(capacity: usize, size: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            size,
            state: Lock::new(State::default()),
            changed: WaitQueue::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.state.lock().messages.len()
    }

    fn when<T>(&self, wait: Wait, mut attempt: impl FnMut(&mut State) -> Option<T>) -> Result<T> {
        let mut attempt = || attempt(&mut self.state.lock());
        let Wait::Until(deadline) = wait else {
            return attempt().ok_or(Errno::EAGAIN);
        };
        (self.changed.wait_until(deadline, attempt)).map_err(|why| match why {
            WaitError::TimedOut => Errno::ETIMEDOUT,
            WaitError::Interrupted => Errno::ERESTARTSYS,
        })
    }

    pub fn send(&self, task: &Task, wait: Wait, priority: u32, mut message: Vec<u8>) -> Result<()> {
        let told = self.when(wait, |state| {
            (state.messages.len() < self.capacity).then(|| {
                state.messages.try_reserve(1).or(Err(Errno::ENOMEM))?;
                let place = state.messages.partition_point(|it| it.0 < priority);
                state
                    .messages
                    .insert(place, (priority, mem::take(&mut message)));
                let is_news = state.messages.len() == state.receivers + 1;
                Ok::<_, Errno>(state.subscription().take_if(|_| is_news))
            })
        })??;
        self.changed.notify(PollEvents::READABLE.bits());
        if let Some(mut told) = told {
            let uid = task.credentials().user.real;
            match mem::replace(&mut told.notice, Notice::None) {
                Notice::None => {}
                Notice::Signal(signal, value) => {
                    told.process
                        .notify(SigInfo::message(signal, task.pid(), uid, value))
                }
                Notice::Cookie(cookie) => cookie.send(Cookie::WOKEN),
            }
        }
        Ok(())
    }

    pub fn receive(&self, wait: Wait) -> Result<(u32, Vec<u8>)> {
        self.state.lock().receivers += 1;
        let received = self.when(wait, |state| {
            state.messages.pop().inspect(|_| state.receivers -= 1)
        });
        match received {
            Ok(_) => self.changed.notify(PollEvents::WRITABLE.bits()),
            Err(_) => self.state.lock().receivers -= 1,
        }
        received
    }

    pub fn subscribe(&self, task: &Task, file: &Arc<File>, notice: Notice) -> Result<()> {
        let mut state = self.state.lock();
        if state.subscription().is_some() {
            return Err(Errno::EBUSY);
        }
        state.subscription = Some(Subscription {
            process: task.process().clone(),
            file: Arc::downgrade(file),
            notice,
        });
        Ok(())
    }

    pub fn unsubscribe(&self, task: &Task) {
        let is_own = |it: &mut Subscription| Arc::ptr_eq(&it.process, task.process());
        self.state.lock().subscription.take_if(is_own);
    }
}

/// An open queue.
pub(super) struct Descriptor(pub Arc<Queue>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.0.state.lock().subscription();
    }
}

impl FileOps for Descriptor {
    fn poll(&self) -> PollEvents {
        let (count, mut events) = (self.0.count(), PollEvents::empty());
        events.set(PollEvents::READABLE, count > 0);
        events.set(PollEvents::WRITABLE, count < self.0.capacity);
        events
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.0.changed)
    }
}
