//! [Doors](hypercall::net::Door): on a link that mirrors a namespace, the monitor takes each port that
//! a socket binds, before that socket's call returns.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use hypercall::net::{DOOR_FRAMES, Door as Request, RELAY_MAC, decode_door, encode_door};
use linux_abi::{Errno, Result};
use packet::ethernet::Kind;
use platform::{Lock, WaitQueue};

use super::Link;

struct Doors {
    last: u64,
    /// The requests that wait for room on the link.
    unsent: VecDeque<Vec<u8>>,
    /// For each door, how many answers are due, and the last one.
    answers: BTreeMap<u64, (u32, u16)>,
}

static DOORS: Lock<Doors> = Lock::new(Doors {
    last: 0,
    unsent: VecDeque::new(),
    answers: BTreeMap::new(),
});
static ANSWERED: WaitQueue = WaitQueue::new();

/// A port of the monitor's, for as long as this lasts.
pub(crate) struct Door(u64);

impl Door {
    /// One that has no port yet.
    pub fn new() -> Self {
        let mut doors = DOORS.lock();
        doors.last += 1;
        let number = doors.last;
        doors.answers.insert(number, (0, 0));
        Self(number)
    }

    /// Makes a request, and waits for its answer. No lock is held.
    pub fn ask(&self, request: Request) -> Result<()> {
        DOORS
            .lock()
            .answers
            .entry(self.0)
            .and_modify(|it| it.0 += 1);
        self.post(request);
        let answer = || {
            DOORS
                .lock()
                .answers
                .get(&self.0)
                .copied()
                .filter(|it| it.0 == 0)
        };
        match ANSWERED.wait_until(None, answer) {
            Ok((_, 0)) => Ok(()),
            Ok((_, errno)) => Err(Errno::from_number(errno)),
            Err(_) => Err(Errno::ERESTARTNOINTR),
        }
    }

    fn post(&self, request: Request) {
        DOORS.lock().unsent.push_back(encode_door(self.0, request));
        super::get().inspect(|link| link.send_requests());
        super::notify();
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        DOORS.lock().answers.remove(&self.0);
        self.post(Request::Close);
    }
}

impl Link {
    /// Sends the requests that there is room for. If one is left, an interrupt will come.
    pub(super) fn send_requests(&'static self) {
        let unsent = &mut DOORS.lock().unsent;
        while let Some(room) = unsent.front().and_then(|it| self.reserve(it.len()))
            && let Some(bytes) = unsent.pop_front()
        {
            let fill = |out: &mut [u8]| out.copy_from_slice(&bytes);
            self.frame(
                room,
                RELAY_MAC,
                Kind::Unknown(DOOR_FRAMES),
                bytes.len(),
                fill,
            );
        }
    }
}

pub(super) fn take_answer(bytes: &[u8]) -> Option<()> {
    let (number, errno) = decode_door(bytes)?;
    let note = |it: &mut (u32, u16)| *it = (it.0.saturating_sub(1), errno);
    DOORS.lock().answers.entry(number).and_modify(note);
    ANSWERED.notify(0);
    Some(())
}
