//! Futexes: queues of threads, each named by a word of user memory.
//!
//! The queues are spread over shards. A waiter reads the word and joins its queue under the shard's
//! lock, so a waker that has changed the word can't miss it. A waiter's [`Place`] changes only
//! under the lock of the shard that it names, and it has been woken once it has no place.

mod owned;
mod several;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::hash::{Hash, Hasher};

use linux_abi::{Errno, Result};
use mm::{FutexKey, UserPtr};
use platform::{Lock, WaitError};
use smallvec::SmallVec;

pub use self::several::wait_any;
use crate::{Task, Thread};

const SHARD_BITS: u32 = 7;
/// Matches every waiter.
pub const ANY: u32 = u32::MAX;

static SHARDS: [Lock<Shard>; 1 << SHARD_BITS] = [const {
    Lock::new(Shard {
        waiters: BTreeMap::new(),
        issued: 0,
    })
}; 1 << SHARD_BITS];

/// A queue, and a turn in it.
pub(crate) type Place = (FutexKey, u64);

struct Waiter {
    thread: Arc<Thread>,
    bits: u32,
    /// Where its place is kept, if the thread waits on several futexes.
    own_place: Option<Arc<Lock<Option<Place>>>>,
}

impl Waiter {
    fn place(&self) -> &Lock<Option<Place>> {
        self.own_place.as_deref().unwrap_or(&self.thread.futex)
    }
}

/// Takes a waiter out of its queue, unless it has been woken.
fn leave(place: &Lock<Option<Place>>) -> bool {
    loop {
        let Some(now) = *place.lock() else {
            return false;
        };
        // If it has just been woken or moved, it is not there, and looks again.
        if SHARDS[shard_index(now.0)]
            .lock()
            .waiters
            .remove(&now)
            .is_some()
        {
            return true;
        }
    }
}

fn errno_of(error: WaitError) -> Errno {
    match error {
        WaitError::TimedOut => Errno::ETIMEDOUT,
        WaitError::Interrupted => Errno::ERESTARTSYS,
    }
}

struct Shard {
    waiters: BTreeMap<Place, Waiter>,
    issued: u64,
}

/// Threads that are unparked when this is dropped, which should be after the shard's lock is.
#[derive(Default)]
struct Wakeups(SmallVec<[Arc<Thread>; 16]>);

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.iter().for_each(|thread| thread.parker.unpark());
    }
}

impl Shard {
    fn push(&mut self, key: FutexKey, waiter: Waiter) {
        self.issued += 1;
        *waiter.place().lock() = Some((key, self.issued));
        self.waiters.insert((key, self.issued), waiter);
    }

    /// Takes the first waiter on `key` that has any of `bits`.
    fn pop(&mut self, key: FutexKey, bits: u32) -> Option<Waiter> {
        let mut queue = self.waiters.range((key, 0)..=(key, u64::MAX));
        let (&place, _) = queue.find(|(_, waiter)| waiter.bits & bits != 0)?;
        self.waiters.remove(&place)
    }

    fn wake(&mut self, key: FutexKey, bits: u32, most: usize, wakeups: &mut Wakeups) -> usize {
        let wake = |waiter: Waiter| {
            *waiter.place().lock() = None;
            let thread = waiter.thread;
            match wakeups.0.len() < wakeups.0.inline_size() {
                true => wakeups.0.push(thread),
                false => thread.parker.unpark(),
            }
        };
        core::iter::from_fn(|| self.pop(key, bits))
            .take(most)
            .map(wake)
            .count()
    }
}

/// Fibonacci hashing. An application that makes its futexes collide slows only its own cell.
struct Scatter(u64);

impl Hasher for Scatter {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn shard_index(key: FutexKey) -> usize {
    let mut hasher = Scatter(0);
    key.hash(&mut hasher);
    (hasher.finish() >> (u64::BITS - SHARD_BITS)) as usize
}

/// Runs `work` on the shards of two keys. It gets no second shard if they have the same one.
fn with_both<R>(
    first: FutexKey,
    second: FutexKey,
    work: impl FnOnce(&mut Shard, Option<&mut Shard>) -> R,
) -> R {
    let (first, second) = (shard_index(first), shard_index(second));
    let mut low = SHARDS[first.min(second)].lock();
    if first == second {
        return work(&mut low, None);
    }
    let mut high = SHARDS[first.max(second)].lock();
    match first < second {
        true => work(&mut low, Some(&mut high)),
        false => work(&mut high, Some(&mut low)),
    }
}

/// A futex word of the current task's.
#[derive(Clone, Copy)]
pub struct Futex {
    word: UserPtr<u32>,
    key: FutexKey,
}

impl Futex {
    /// The futex at `word`. A `private` one is known only in this address space.
    #[inline]
    pub fn new(task: &Task, word: UserPtr<u32>, private: bool) -> Result<Self> {
        if !word.addr().is_multiple_of(align_of::<u32>()) {
            return Err(Errno::EINVAL);
        }
        Ok(Self {
            word,
            key: task.memory().futex_key(word.addr(), private)?,
        })
    }

    fn shard(&self) -> &'static Lock<Shard> {
        &SHARDS[shard_index(self.key)]
    }

    /// Sleeps until a wake that has any of `bits`, if the word is `expected`. A signal gives
    /// `ERESTARTSYS`.
    pub fn wait(&self, task: &Task, expected: u32, bits: u32, deadline: Option<u64>) -> Result<()> {
        let (thread, place) = (task.thread.clone(), &task.thread.futex);
        self.join(
            expected,
            Waiter {
                thread,
                bits,
                own_place: None,
            },
        )?;
        loop {
            match platform::park(deadline) {
                Err(error) if leave(place) => return Err(errno_of(error)),
                _ if place.lock().is_none() => return Ok(()),
                _ => {}
            }
        }
    }

    #[inline]
    fn join(&self, expected: u32, waiter: Waiter) -> Result<()> {
        let mut shard = self.shard().lock();
        if self.word.load()? != expected {
            return Err(Errno::EAGAIN);
        }
        shard.push(self.key, waiter);
        Ok(())
    }

    /// Whether the two name one word.
    pub fn is(&self, other: &Self) -> bool {
        self.key == other.key
    }

    /// Wakes at `most` so many of the waiters that have any of `bits`, and counts them.
    pub fn wake(&self, most: usize, bits: u32) -> usize {
        let mut wakeups = Wakeups::default();
        let mut shard = self.shard().lock();
        shard.wake(self.key, bits, most, &mut wakeups)
    }

    /// Wakes some waiters and moves others to `target`, if the word is as `expected`. Counts both.
    pub fn requeue(
        &self,
        target: &Self,
        wake: usize,
        shift: usize,
        expected: Option<u32>,
    ) -> Result<usize> {
        let mut wakeups = Wakeups::default();
        with_both(self.key, target.key, |from, mut to| {
            if expected.is_some() && expected != Some(self.word.load()?) {
                return Err(Errno::EAGAIN);
            }
            let woken = from.wake(self.key, ANY, wake, &mut wakeups);
            if self.key == target.key {
                return Ok(woken
                    + from
                        .waiters
                        .range((self.key, 0)..=(self.key, u64::MAX))
                        .take(shift)
                        .count());
            }
            let shifted = (0..shift).map_while(|_| {
                let waiter = from.pop(self.key, ANY)?;
                to.as_deref_mut().unwrap_or(from).push(target.key, waiter);
                Some(())
            });
            Ok(woken + shifted.count())
        })
    }

    /// Changes `other`'s word and wakes waiters here. If its old value passes `test`, wakes waiters
    /// there too. `most` limits each.
    pub fn wake_after(
        &self,
        other: &Self,
        most: (usize, usize),
        change: impl Fn(u32) -> u32,
        test: impl Fn(u32) -> Result<bool>,
    ) -> Result<usize> {
        let mut wakeups = Wakeups::default();
        with_both(self.key, other.key, |here, there| {
            let passed = test(other.update(|old| Some(change(old)))?)?;
            let woken = here.wake(self.key, ANY, most.0, &mut wakeups);
            let most = if passed { most.1 } else { 0 };
            Ok(woken
                + there
                    .unwrap_or(here)
                    .wake(other.key, ANY, most, &mut wakeups))
        })
    }

    /// Changes the word atomically, unless `change` declines, and gives its old value.
    fn update(&self, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
        let mut old = self.word.load()?;
        while let Some(new) = change(old) {
            match self.word.compare_exchange(old, new)? {
                found if found == old => break,
                found => old = found,
            }
        }
        Ok(old)
    }
}
