//! The host's changes to volumes, as its inotify reports them.
//!
//! The host queues an event before the call that caused it returns. The VFS asks whether any wait
//! before it trusts a volume's cached names, so it never answers from what a finished change has
//! outdated. Each event invalidates what it touches, and then goes to the cell's own watches.
//!
//! Those watches hear of the cell's own deeds from the VFS. The monitor drops the echoes of
//! requests, but it doesn't see the cell write to a descriptor or close one. So those deeds are
//! listed here until the fetch that follows them, which doesn't pass their echoes on.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use drivers::share::{Request, events_announced, has_events};
use hypercall::share::{Event, EventsIn, Opcode, Record};
use linux_abi::fs::Events;
use platform::Lock;
use zerocopy::IntoBytes;

use super::attachments;
use super::chores::{self, Chore};
use crate::turn::Turn;
use crate::{FileId, Mirror, notify};

const NAME_GONE: Events = Events::DELETE.union(Events::MOVED_FROM);
const NAME_MADE: Events = Events::CREATE.union(Events::MOVED_TO);
/// A file's last close ends its mappings too, whose writes bring no other event.
const WRITTEN: Events = Events::MODIFY.union(Events::CLOSE_WRITE);
/// The cookies of the cell's own moves count up from 1, and the host's mustn't meet them.
const HOST_COOKIE: u32 = 1 << 31;
/// The most replies that one fetch takes, which is more than the host can have queued before it
/// began. A host that never pauses mustn't hold a task for ever.
const MAX_BATCHES: usize = 512;

static MIRRORS: Lock<Vec<Weak<Mirror>>> = Lock::new(Vec::new());
static FETCHING: Turn = Turn::new();
/// Events have left the monitor, and haven't all been applied.
static IS_APPLYING: AtomicBool = AtomicBool::new(false);
/// The cell has put a watch on a volume, so events are fetched as soon as they come.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static ECHOES: Lock<Vec<Echo>> = Lock::new(Vec::new());

struct Echo {
    serial: u64,
    id: FileId,
    events: Events,
    /// The deed is done, so the next fetch has its echo, if there is one.
    is_queued: bool,
}

/// A deed whose echo is expected. Drop it when the deed is done.
pub struct Expectation(u64);

/// Keeps the cell's watches from hearing the host's report of what is about to be done to a file.
pub fn expect(id: FileId, events: Events) -> Option<Expectation> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    IS_WATCHING.load(Relaxed).then(|| {
        let serial = SERIAL.fetch_add(1, Relaxed);
        ECHOES.lock().push(Echo {
            serial,
            id,
            events,
            is_queued: false,
        });
        Expectation(serial)
    })
}

/// Does a deed, and drops its echo before the VFS reports it. A like deed of the host's that is
/// taken for the echo has then happened before that report.
#[inline]
pub fn unheard<T>(id: FileId, events: Events, deed: impl FnOnce() -> T) -> T {
    let echo = expect(id, events);
    let result = deed();
    if echo.is_some() {
        drop(echo);
        chores::settle();
    }
    result
}

impl Drop for Expectation {
    fn drop(&mut self) {
        if let Some(echo) = ECHOES.lock().iter_mut().find(|echo| echo.serial == self.0) {
            echo.is_queued = true;
        }
        chores::add(Chore::CatchUp);
    }
}

/// Keeps a volume's cache coherent from now on.
pub fn follow(mirror: &Arc<Mirror>) {
    MIRRORS.lock().push(Arc::downgrade(mirror));
}

/// A copy's volumes may hold anything, and its monitor has yet to be asked for interrupts.
pub fn restart() {
    let mirrors: Vec<_> = MIRRORS.lock().iter().filter_map(Weak::upgrade).collect();
    mirrors.iter().for_each(|mirror| overflow(mirror));
    if IS_WATCHING.load(SeqCst) {
        drain();
    }
}

/// Has events fetched as they come. What has happened so far is no watch's business.
pub fn start_watching() {
    let is_first = !IS_WATCHING.swap(true, SeqCst);
    fetch(is_first);
}

/// Applies the events of all the changes that have finished.
#[inline]
pub fn catch_up() {
    // In this order, since events move from the monitor to the task that applies them.
    if has_events() || IS_APPLYING.load(SeqCst) {
        fetch(false);
    }
}

/// Lets the cell's watches hear of all the changes that have finished.
pub fn catch_up_watches() {
    if IS_WATCHING.load(Relaxed) {
        catch_up();
    }
}

/// For the service task.
pub fn serve() {
    if IS_WATCHING.load(Relaxed) && events_announced() {
        fetch(false);
        if events_announced() {
            platform::raise_interrupt();
        }
    }
}

/// Applies what events there are, and retires the expectations that they meet. Unless it is
/// `forced`, it makes no request when there are none.
pub fn fetch(forced: bool) {
    let _turn = FETCHING.take_uninterruptibly();
    IS_APPLYING.store(true, SeqCst);
    let due: Vec<u64> = {
        let echoes = ECHOES.lock();
        let queued = echoes.iter().filter(|echo| echo.is_queued);
        queued.map(|echo| echo.serial).collect()
    };
    if forced || has_events() {
        drain();
    }
    ECHOES.lock().retain(|echo| !due.contains(&echo.serial));
    IS_APPLYING.store(false, SeqCst);
}

fn drain() {
    let mirrors: Vec<_> = MIRRORS.lock().iter().filter_map(Weak::upgrade).collect();
    let ask = EventsIn {
        interrupt: IS_WATCHING.load(SeqCst).into(),
        padding: 0,
    };
    for _ in 0..MAX_BATCHES {
        let reply = Request::new(Opcode::Events, 0, &[ask.as_bytes()]).send();
        let Ok(records) = reply.map(|reply| reply.to_vec()) else {
            return mirrors.iter().for_each(|mirror| overflow(mirror));
        };
        for mirror in &mirrors {
            let mut departure = None;
            for (event, name) in Event::all(&records) {
                let here = (event.nodeid, name);
                match departure.take() {
                    Some((cookie, from)) if cookie == event.cookie && is_arrival(&event) => {
                        mirror.invalidate_move(from, here);
                    }
                    _ if event.cookie != 0 => departure = Some((event.cookie, here)),
                    _ => {}
                }
                apply(mirror, &event, name);
            }
        }
        if !events_announced() {
            return;
        }
    }
}

fn is_arrival(event: &Event) -> bool {
    event.mask & Events::MOVED_TO.bits() != 0
}

fn overflow(mirror: &Mirror) {
    mirror.invalidate_all();
    notify::overflowed(mirror.volume());
}

fn apply(mirror: &Mirror, event: &Event, name: &[u8]) {
    let (id, events) = (event.nodeid, Events::from_bits_truncate(event.mask));
    if events.contains(Events::Q_OVERFLOW) {
        return overflow(mirror);
    }
    let subject = match name {
        b"" => Some(id),
        _ => mirror.child(id, name),
    };
    let written = events.intersects(WRITTEN);
    if name.is_empty() {
        mirror.invalidate_file(id, written);
        if events.intersects(Events::DELETE_SELF | Events::UNMOUNT) {
            mirror.invalidate_directory(id);
        }
    } else if events.intersects(NAME_GONE | NAME_MADE) {
        subject.into_iter().for_each(attachments::close_idle);
        mirror.invalidate_name(id, name);
    } else {
        mirror.invalidate_child(id, name, written);
    }

    let Some(inode) = mirror.inode(id).filter(|inode| inode.is_watched()) else {
        return;
    };
    let is_echo = |echo: &Echo| Some(echo.id) == subject && echo.events.intersects(events);
    if ECHOES.lock().iter().any(is_echo) {
        return;
    }
    let cookie = match event.cookie {
        0 => 0,
        cookie => cookie | HOST_COOKIE,
    };
    notify::deliver(&inode, events, cookie, name);
    if events.intersects(Events::DELETE_SELF | Events::UNMOUNT) {
        notify::end_watches(&inode);
    }
}
