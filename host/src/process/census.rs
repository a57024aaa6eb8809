//! The count of a cell's carriers, by which the monitor approves or refuses each `clone`.
//!
//! The monitor doesn't hear whether a `clone` that it has approved succeeds. So the count may be too
//! high, and at the limit it is corrected from `/proc`. It is never too low.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Pid;

use super::accounts::state;
use super::calls::{Held, Listener, Verdict};
use super::carriers::Members;
use crate::error::Result;
use crate::lock;

pub struct Census {
    members: Members,
    limit: usize,
    tally: Mutex<Tally>,
}

struct Tally {
    /// Those approved, less those reaped.
    count: usize,
    /// The carriers that may still be in a `clone` that was approved, whose child `/proc` lacks.
    expecting: HashSet<Pid>,
}

impl Census {
    /// That of a group of one.
    pub fn new(members: Members, limit: usize) -> Self {
        let (count, expecting) = (1, HashSet::new());
        Self {
            members,
            limit,
            tally: Mutex::new(Tally { count, expecting }),
        }
    }

    pub fn count(&self) -> usize {
        lock(&self.tally).count
    }

    /// How long to leave those that retire unreaped, after reaping some. The host passes every carrier
    /// to find them, so in a crowd it pays to gather them, unless their places may be needed.
    pub fn respite(&self) -> Duration {
        const CROWD: usize = 256;
        const FOR_EACH: Duration = Duration::from_micros(2);
        match self.count() {
            count @ CROWD.. if count + count / 8 < self.limit => FOR_EACH * count as u32,
            _ => Duration::ZERO,
        }
    }

    /// Lets one `clone` go on, or fails it with `EAGAIN`.
    pub fn answer(&self, listener: &Listener, call: Held) -> Result<()> {
        let (mut tally, caller) = (lock(&self.tally), call.caller);
        caller.inspect(|it| _ = tally.expecting.remove(it));
        if tally.count >= self.limit || tally.expecting.len() > self.limit {
            self.recount(&mut tally);
        }
        if tally.count >= self.limit {
            listener.answer(call, Verdict::Fail(Errno::AGAIN))?;
        } else if listener.answer(call, Verdict::Proceed)? {
            tally.count += 1;
            tally.expecting.extend(caller);
        }
        Ok(())
    }

    fn recount(&self, tally: &mut Tally) {
        // One that sleeps or has stopped is out of that call, so the list, made later, has its child.
        let is_busy = |&pid: &Pid| matches!(state(pid), Some('R' | 'D'));
        tally.expecting.retain(is_busy);
        if let Some(list) = self.members.list() {
            tally.count = tally.count.min(list.len() + tally.expecting.len());
        }
    }

    /// Counts one fewer if `try_wait` reaps one. A list that was made meanwhile could skip another.
    pub fn reap<T>(&self, try_wait: impl FnOnce() -> Option<T>) -> Option<T> {
        let mut tally = lock(&self.tally);
        try_wait().inspect(|_| tally.count = tally.count.saturating_sub(1))
    }
}
