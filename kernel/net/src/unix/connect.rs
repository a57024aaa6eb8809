//! How Unix sockets are linked and parted.
//!
//! `connect` itself makes the server's end, and leaves it in the listener's backlog. So the client
//! can send before anybody accepts.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::mem::{replace, take};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_abi::fs::PollEvents;
use linux_abi::net::{AF_UNSPEC, SO_PASSCRED};
use linux_abi::socket::MessageFlags;
use linux_abi::{Errno, Result};
use platform::Listener;

use super::names::{self, NAMES};
use super::{Kind, Link, State, Unix, User, WRITABLE};
use crate::{Address, Call, Shutdown};

const BOTH_WAYS: Shutdown = Shutdown {
    receive: true,
    send: true,
};

impl State {
    fn shut_down(&mut self, how: Shutdown) {
        self.shutdown.receive |= how.receive;
        self.shutdown.send |= how.send;
    }
}

impl Unix {
    pub(super) fn join(&self, peer: Arc<Self>, user: Option<User>) {
        let mut state = self.state.lock();
        (state.link, state.peer_user) = (Link::Connected(peer), user);
    }

    pub(super) fn start_listening(&self, call: &Call, wanted: usize) -> Result<()> {
        if self.kind == Kind::Datagram {
            return Err(Errno::EOPNOTSUPP);
        }
        let names = NAMES.lock();
        let mut state = self.state.lock();
        match &mut state.link {
            Link::Listening { backlog, .. } => *backlog = wanted,
            link @ Link::None if self.name.get().is_some() => {
                let (backlog, waiting) = (wanted, VecDeque::new());
                *link = Link::Listening { backlog, waiting };
            }
            _ => return Err(Errno::EINVAL),
        }
        state.peer_user = Some(User::of(call.caller));
        drop((state, names));
        self.room.notify(WRITABLE.bits());
        Ok(())
    }

    /// A socket that asks for credentials needs a name, by which its peers can tell it.
    pub(super) fn name_if_needed(self: &Arc<Self>) -> Result<()> {
        match self.passes_credentials() && self.name.get().is_none() {
            true => names::bind_automatically(self),
            false => Ok(()),
        }
    }

    pub(super) fn connect_to_listener(
        self: &Arc<Self>,
        call: &mut Call,
        address: &Address,
    ) -> Result<()> {
        self.name_if_needed()?;
        let listener = names::find(call, self.kind, address)?;
        let (user, timeout) = (User::of(call.caller), &self.options.send_timeout);
        call.block(&listener.room, timeout, || self.enter(&listener, &user))?;
        listener.queue.notify(PollEvents::READABLE.bits());
        Ok(())
    }

    fn enter(self: &Arc<Self>, listener: &Self, user: &User) -> Result<()> {
        let _names = NAMES.lock();
        let is_free = match self.state.lock().link {
            Link::None => Ok(()),
            Link::Connected(_) => Err(Errno::EISCONN),
            _ => Err(Errno::EINVAL),
        };
        let mut state = listener.state.lock();
        let (is_open, server) = (!state.shutdown.receive, state.peer_user.clone());
        let waiting = match &mut state.link {
            Link::Listening { backlog, waiting } if is_open => match waiting.len() > *backlog {
                true => return Err(Errno::EAGAIN),
                false => waiting,
            },
            _ => return Err(Errno::ECONNREFUSED),
        };
        is_free?;
        let end = Self::new(self.kind);
        end.options
            .switch(SO_PASSCRED, listener.passes_credentials());
        end.listener.store(listener.id(), Relaxed);
        if let Some(name) = listener.name.get() {
            end.name.get_or_init(|| name.clone());
        }
        // Nobody else knows of it yet, so its lock is free.
        end.join(self.clone(), Some(user.clone()));
        waiting.push_back(end.clone());
        drop(state);
        self.join(end, server);
        Ok(())
    }

    pub(super) fn take_connection(&self, call: &mut Call) -> Result<Arc<Self>> {
        if self.kind == Kind::Datagram {
            return Err(Errno::EOPNOTSUPP);
        }
        let may_wait = !call.has(MessageFlags::DONTWAIT);
        let end = call.block(&self.queue, &self.options.receive_timeout, || {
            let state = &mut *self.state.lock();
            let Link::Listening { waiting, .. } = &mut state.link else {
                return Err(Errno::EINVAL);
            };
            let is_over = state.shutdown.receive && may_wait;
            let none = if is_over {
                Errno::EINVAL
            } else {
                Errno::EAGAIN
            };
            waiting.pop_front().ok_or(none)
        })?;
        end.listener.store(0, SeqCst);
        self.room.notify(WRITABLE.bits());
        Ok(end)
    }

    pub(super) fn connect_datagrams(
        self: &Arc<Self>,
        call: &Call,
        address: &Address,
    ) -> Result<()> {
        if matches!(address.split(), Some((AF_UNSPEC, _))) {
            return self.change_peer(None);
        }
        self.name_if_needed()?;
        let peer = names::find(call, self.kind, address)?;
        peer.state.lock().check_accepts(self)?;
        self.change_peer(Some(peer))
    }

    /// Gives a datagram socket another peer, or none. What the old peer has sent is dropped.
    pub(super) fn change_peer(self: &Arc<Self>, peer: Option<Arc<Self>>) -> Result<()> {
        if let Some(peer) = &peer {
            peer.room.try_subscribe(self.clone())?;
        }
        let link = peer.map_or(Link::None, Link::Connected);
        let mut state = self.state.lock();
        let Link::Connected(old) = replace(&mut state.link, link) else {
            return Ok(());
        };
        let unread = (!state.has_peer(&old)).then(|| take(&mut state.inbox));
        drop(state);
        self.stop_watching(&old);
        if unread.is_some_and(|inbox| self.discard(inbox)) {
            let mut state = old.state.lock();
            if state.has_peer(self) {
                state.error = Some(Errno::ECONNRESET);
                drop(state);
                old.note_change();
            }
        }
        self.note_change();
        Ok(())
    }

    fn stop_watching(self: &Arc<Self>, peer: &Self) {
        peer.room.unsubscribe(&(self.clone() as Arc<dyn Listener>));
    }

    pub(super) fn shut_down(&self, how: Shutdown) {
        let mut state = self.state.lock();
        state.shut_down(how);
        let peer = state.peer().cloned();
        drop(state);
        self.note_change();
        if let Some(peer) = peer.filter(|_| self.kind != Kind::Datagram) {
            peer.state.lock().shut_down(Shutdown {
                receive: how.send,
                send: how.receive,
            });
            peer.note_change();
        }
    }

    /// Closes it. The peer of a connection sees a reset if anything is lost.
    pub(super) fn release(self: &Arc<Self>, is_unaccepted: bool) {
        let closed = State {
            link: Link::Closed,
            shutdown: BOTH_WAYS,
            ..State::default()
        };
        let state = replace(&mut *self.state.lock(), closed);
        if let Some(binding) = state.binding {
            binding.remove();
        }
        self.note_change();
        let is_reset = is_unaccepted || !state.inbox.is_empty();
        match state.link {
            Link::Connected(peer) if self.kind == Kind::Datagram => self.stop_watching(&peer),
            Link::Connected(peer) => {
                let mut other = peer.state.lock();
                other.shut_down(BOTH_WAYS);
                if is_reset {
                    other.error = Some(Errno::ECONNRESET);
                }
                drop(other);
                peer.note_change();
            }
            Link::Listening { waiting, .. } => waiting.iter().for_each(|end| end.release(true)),
            Link::None | Link::Closed => {}
        }
        self.discard(state.inbox);
    }
}
