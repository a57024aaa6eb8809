//! timerfd: a timer to wait on.
//!
//! Expirations are counted from the clock when someone looks. All that the service task does is to
//! notify the waiters of the first one, so a short interval that nobody reads costs nothing.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_abi::Result;
use linux_abi::fs::{OpenFlags, PollEvents};
use mm::Sink;
use platform::{Lock, WaitQueue, clock};

use super::eventfd::read_count;
use crate::{File, FileOps, Io, Seek};

/// The queues to notify, by deadline and address. It is locked after a timer's state.
static ALARMS: Lock<BTreeMap<(u64, usize), Arc<WaitQueue>>> = Lock::new(BTreeMap::new());

/// Notifies those who wait for timers that are due, and returns the next deadline.
pub fn run_timers() -> Option<u64> {
    loop {
        let mut alarms = ALARMS.lock();
        let first = alarms.first_entry()?;
        if first.key().0 > clock::monotonic() {
            return Some(first.key().0);
        }
        let queue = first.remove();
        drop(alarms);
        queue.notify(PollEvents::READABLE.bits());
    }
}

/// A timer's setting, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct TimerSetting {
    /// The time to the next expiration, or zero for none.
    pub value: u64,
    /// The time between expirations, or zero for only one.
    pub interval: u64,
}

/// A timerfd.
pub struct TimerFd {
    state: Lock<State>,
    is_realtime: bool,
    queue: Arc<WaitQueue>,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The first expiration that hasn't been read, on the monotonic clock. It may be before that
    /// clock began.
    next: Option<i128>,
    interval: u64,
}

impl State {
    /// How many expirations there have been by `now`, and the state once they are read.
    fn expire(self, now: i128) -> (u64, Self) {
        let interval = i128::from(self.interval);
        match self.next {
            Some(next) if next <= now && interval == 0 => (1, Self { next: None, ..self }),
            Some(next) if next <= now => {
                let count = (now - next) / interval + 1;
                (
                    count as u64,
                    Self {
                        next: Some(next + count * interval),
                        ..self
                    },
                )
            }
            _ => (0, self),
        }
    }

    fn setting(self, now: i128) -> TimerSetting {
        let left = self.expire(now).1.next.map_or(0, |next| next - now);
        TimerSetting {
            value: left.try_into().unwrap_or(u64::MAX),
            interval: self.interval,
        }
    }
}

fn now() -> i128 {
    clock::monotonic().into()
}

impl TimerFd {
    /// `timerfd_create`.
    pub fn create(is_realtime: bool, flags: OpenFlags) -> Arc<File> {
        let (state, queue) = (Lock::new(State::default()), Arc::new(WaitQueue::new()));
        File::anonymous(
            "[timerfd]",
            Self {
                state,
                is_realtime,
                queue,
            },
            flags | OpenFlags::RDWR,
        )
    }

    /// `timerfd_gettime`.
    pub fn get(&self) -> TimerSetting {
        self.state.lock().setting(now())
    }

    /// `timerfd_settime`. Returns the setting that it had.
    pub fn set(&self, new: TimerSetting, is_absolute: bool) -> TimerSetting {
        let mut state = self.state.lock();
        // Reading the wall clock first errs towards expiring late.
        let (wall, now) = (i128::from(clock::realtime()), now());
        let origin = match (is_absolute, self.is_realtime) {
            (false, _) => now,
            (true, true) => now - wall,
            (true, false) => 0,
        };
        let old = state.setting(now);
        let next = (new.value != 0).then_some(origin + i128::from(new.value));
        self.update(
            &mut state,
            State {
                next,
                interval: new.interval,
            },
        );
        old
    }

    /// Changes the state, and moves the alarm to suit.
    fn update(&self, state: &mut State, new: State) {
        let key = |next: i128| {
            (
                next.clamp(0, u64::MAX.into()) as u64,
                Arc::as_ptr(&self.queue).addr(),
            )
        };
        let mut alarms = ALARMS.lock();
        if let Some(old) = core::mem::replace(state, new).next {
            alarms.remove(&key(old));
        }
        if let Some(key) = new.next.map(key) {
            let is_first = alarms
                .first_key_value()
                .is_none_or(|(first, _)| key < *first);
            alarms.insert(key, self.queue.clone());
            drop(alarms);
            if is_first {
                platform::raise_interrupt();
            }
        }
    }
}

impl FileOps for TimerFd {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        read_count(io, &self.queue, sink, || {
            let mut state = self.state.lock();
            let (count, after) = state.expire(now());
            if count > 0 {
                self.update(&mut state, after);
            }
            count
        })
    }

    fn seek(&self, _: &File, _: u64, _: Seek) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self) -> PollEvents {
        match self.state.lock().next {
            Some(next) if next <= now() => PollEvents::IN,
            _ => PollEvents::empty(),
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.queue)
    }
}

impl Drop for TimerFd {
    fn drop(&mut self) {
        self.update(&mut self.state.lock(), State::default());
    }
}
