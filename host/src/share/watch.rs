//! Hearing of the host's changes to volumes, so that the kernel may cache what it is told.
//!
//! A directory is watched with inotify from before its first use. Events stay in the host's queue
//! until a request comes, and the kernel polls that queue before it trusts its caches, so nobody is
//! woken and nothing is late. The echoes of the kernel's own requests are dropped.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use foldhash::{HashMap, HashSet};
use hypercall::share::{Event, EventsIn, FOREVER, GetattrIn, MAX_REPLY};
use libc::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{Errno, Result};

use super::filesystem::{Filesystem, Status};
use super::message::Reply;
use super::nodes::Id;
use super::resolve::path_of;
use super::server::Server;

/// The events about a file's attributes and contents.
const CHANGES: u32 = IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE;
/// Those about where it is.
const MOVES: u32 = IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;
/// How many events wait for the kernel before they become an overflow.
const MAX_EVENTS: usize = 16 << 10;
/// How many directories are watched at most. Half of the user's allowance is left to others too.
const MAX_WATCHES: usize = 128 << 10;

/// Events that a request has caused: a node, a name or none, and a mask.
pub type Echo<'a> = (Id, &'a CStr, u32);

/// The watches, and the events that the kernel has yet to fetch.
pub struct Watcher {
    inotify: Option<OwnedFd>,
    pub(super) most: usize,
    watches: HashMap<Id, i32>,
    /// The watches whose end an overflow may have hidden. Another file may have their number now.
    doubted: HashSet<Id>,
    /// Several shares may hold one directory.
    watched: HashMap<i32, Vec<Id>>,
    events: VecDeque<(Event, CString)>,
    announce: Box<dyn Fn(bool) + Send>,
    /// The kernel wants an interrupt when there are events.
    interrupts: bool,
}

impl Watcher {
    /// If it isn't `needed`, or the host refuses, it watches nothing.
    pub fn new(needed: bool, announce: Box<dyn Fn(bool) + Send>) -> Self {
        let start = || inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let inotify = needed.then(start).flatten();
        let allowance = inotify.as_ref().and_then(|_| {
            let text = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
            text.trim().parse::<usize>().ok()
        });
        Self {
            inotify,
            most: allowance.map_or(MAX_WATCHES, |it| MAX_WATCHES.min(it / 2)),
            watches: HashMap::default(),
            doubted: HashSet::default(),
            watched: HashMap::default(),
            events: VecDeque::new(),
            announce,
            interrupts: false,
        }
    }

    /// A descriptor for the cell to poll. None of its host calls can read it.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        let inotify = self.inotify.as_ref().ok_or(Errno::OPNOTSUPP)?;
        rustix::io::fcntl_dupfd_cloexec(inotify, 0)
    }

    /// Whether the kernel wants an interrupt that it hasn't had.
    pub fn is_awaited(&self) -> bool {
        self.interrupts && self.events.is_empty()
    }

    /// Whether there are events of which the kernel wants to hear at once.
    pub fn is_urgent(&self) -> bool {
        self.interrupts && !self.events.is_empty()
    }

    fn add(&mut self, id: Id, file: &OwnedFd) -> Option<()> {
        let has_room = self.watches.len() < self.most || self.doubted.contains(&id);
        let inotify = self.inotify.as_ref().filter(|_| has_room)?;
        let mask = WatchFlags::from_bits_retain(CHANGES | MOVES | IN_EXCL_UNLINK);
        let watch = inotify::add_watch(inotify, path_of(file), mask).ok()?;
        self.doubted.remove(&id);
        if self.watches.get(&id) != Some(&watch) {
            self.remove(id);
            self.watches.insert(id, watch);
            self.watched.entry(watch).or_default().push(id);
        }
        Some(())
    }

    pub(super) fn hears(&self, id: Id) -> bool {
        self.watches.contains_key(&id) && !self.doubted.contains(&id)
    }

    pub fn remove(&mut self, id: Id) {
        self.doubted.remove(&id);
        if let Some(watch) = self.watches.remove(&id)
            && let Some(nodes) = self.watched.get_mut(&watch)
        {
            nodes.retain(|&it| it != id);
            if let Some(inotify) = self.inotify.as_ref().filter(|_| nodes.is_empty()) {
                self.watched.remove(&watch);
                _ = inotify::remove_watch(inotify, watch);
            }
        }
    }

    /// Takes what the host has queued, except for these echoes.
    fn read(&self, echoes: &mut [Echo]) -> Vec<(Event, CString)> {
        let mut events = Vec::new();
        let Some(inotify) = &self.inotify else {
            return events;
        };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let (mask, name) = (event.events().bits(), event.file_name().unwrap_or_default());
            if mask & IN_Q_OVERFLOW != 0 || events.len() >= MAX_EVENTS {
                events.push(overflow());
                break;
            }
            for &nodeid in self.watched.get(&event.wd()).into_iter().flatten() {
                let caused = |it: &&mut Echo| (it.0, it.1) == (nodeid, name) && it.2 & mask != 0;
                if let Some(echo) = echoes.iter_mut().find(caused) {
                    // A name changes once, so a second such event is the host's.
                    echo.2 &= !(mask & MOVES);
                    continue;
                }
                let event = Event {
                    nodeid,
                    mask,
                    cookie: event.cookie(),
                    namelen: name.count_bytes() as u32,
                    padding: 0,
                };
                events.push((event, name.into()));
            }
        }
        events
    }

    fn queue(&mut self, event: (Event, CString)) {
        if self.events.len() >= MAX_EVENTS {
            self.events = VecDeque::from([overflow()]);
        } else if self.events.back() != Some(&event) {
            self.events.push_back(event);
        }
    }

    /// Gives the kernel as many events as fit.
    pub fn deliver(&mut self, how: EventsIn, reply: &mut Reply) -> Result<()> {
        self.interrupts = how.interrupt != 0;
        while let Some((event, name)) = self.events.front()
            && reply.has_room::<Event>(name, MAX_REPLY)
        {
            reply.put_record(event, name);
            self.events.pop_front();
        }
        (self.announce)(!self.events.is_empty());
        Ok(())
    }
}

fn overflow() -> (Event, CString) {
    let event = Event {
        mask: IN_Q_OVERFLOW,
        ..Event::default()
    };
    (event, CString::default())
}

impl Server {
    /// How long the names in a directory last, and its own attributes.
    pub(super) fn validity(&self, id: Id) -> u64 {
        match !self.share(&self.nodes[id]).is_volume() || self.watcher.hears(id) {
            true => FOREVER,
            false => 0,
        }
    }

    /// Watches a node, if it needs that. Returns whether no change to it
    /// will go unheard.
    pub(super) fn watch(&mut self, id: Id, file: &OwnedFd) -> bool {
        self.validity(id) == FOREVER
            || self.nodes[id].filesystem == Filesystem::Local
                && self.watcher.add(id, file).is_some()
    }

    /// Watches any node for the kernel, until it is forgotten.
    pub(super) fn watch_node(&mut self, id: Id, how: GetattrIn) -> Result<()> {
        let (file, _) = self.locate(id, how.fh)?;
        match self.watch(id, &file) || self.nodes[id].filesystem != Filesystem::Local {
            true => Ok(()),
            false => Err(Errno::NOSPC),
        }
    }

    /// Takes note of all that the host has changed so far.
    pub fn catch_up(&mut self) {
        if let Some(inotify) = &self.watcher.inotify {
            let mut fds = [PollFd::new(inotify, PollFlags::IN)];
            if poll(&mut fds, Some(&Timespec::default())) != Ok(0) {
                self.settle(&[]);
            }
        }
    }

    /// As [`settle`](Self::settle), after a change to one node's attributes or contents.
    pub(super) fn settle_node(&mut self, id: Id, mask: u32) {
        let node = &self.nodes[id];
        let (parent, name) = (node.parent.unwrap_or(id), node.name.clone());
        self.settle(&[(id, c"", mask), (parent, &name.unwrap_or_default(), mask)]);
    }

    /// Takes the host's events after a request that has caused these. The attributes in its reply
    /// must be read afterwards, as a change by the host may pass for an echo.
    pub(super) fn settle(&mut self, echoes: &[Echo]) {
        (self.watcher.announce)(true);
        for (event, name) in self.watcher.read(&mut echoes.to_vec()) {
            let (id, mask) = (event.nodeid, event.mask);
            let moves_directory = mask & IN_ISDIR != 0 && mask & (IN_MOVE | IN_DELETE) != 0;
            if moves_directory || mask & (IN_MOVE_SELF | IN_UNMOUNT | IN_Q_OVERFLOW) != 0 {
                self.directories.clear();
            }
            if mask & IN_Q_OVERFLOW != 0 {
                self.watcher.doubted = self.watcher.watches.keys().copied().collect();
            }
            if moves_directory
                && mask & IN_MOVED_TO != 0
                && let Ok(status) = self.directory(id).and_then(|it| Status::at(it, &name))
                && let Some(moved) = self.nodes.find(self.realm(id, &status), status.identity())
            {
                _ = self.nodes.place(moved, id, &name);
            }
            match mask & IN_IGNORED {
                0 => self.watcher.queue((event, name)),
                _ => self.retire(id),
            }
        }
        (self.watcher.announce)(!self.watcher.events.is_empty());
    }
}
