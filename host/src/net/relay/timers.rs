//! The relay's deadlines, behind one timerfd.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Result;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};

use super::Token;

pub struct Timers {
    clock: OwnedFd,
    deadlines: BTreeSet<(Instant, Token)>,
    armed: Option<Instant>,
}

/// One flow's deadline, which is only ever brought forward.
#[derive(Default)]
pub struct Timer(Option<Instant>);

impl Timers {
    pub fn new() -> Result<Self> {
        Ok(Self {
            clock: timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?,
            deadlines: BTreeSet::new(),
            armed: None,
        })
    }

    /// Has a token come [due](Self::due) after `delay`, unless it will sooner.
    pub fn set(&mut self, timer: &mut Timer, token: Token, delay: Duration) {
        let time = Instant::now() + delay;
        if timer.0.is_none_or(|set| time < set) {
            self.clear(timer, token);
            self.deadlines.insert((*timer.0.insert(time), token));
            self.arm(time);
        }
    }

    /// A timer that has come due must be cleared before it is set again.
    pub fn clear(&mut self, timer: &mut Timer, token: Token) {
        timer
            .0
            .take()
            .map(|time| self.deadlines.remove(&(time, token)));
    }

    fn arm(&mut self, time: Instant) {
        if self.armed.is_none_or(|armed| time < armed) {
            let delay = time.saturating_duration_since(Instant::now()) + Duration::from_nanos(1);
            let setting = Itimerspec {
                it_interval: Timespec::default(),
                it_value: delay.try_into().unwrap_or_default(),
            };
            _ = timerfd_settime(&self.clock, TimerfdTimerFlags::empty(), &setting);
            self.armed = Some(time);
        }
    }

    /// Those whose time has come. Call it when the descriptor is readable.
    pub fn due(&mut self) -> Vec<Token> {
        _ = rustix::io::read(&self.clock, &mut [0; 8]);
        let later = self.deadlines.split_off(&(Instant::now(), Token::MAX));
        let due = std::mem::replace(&mut self.deadlines, later);
        self.armed = None;
        if let Some(&(time, _)) = self.deadlines.first() {
            self.arm(time);
        }
        due.into_iter().map(|(_, token)| token).collect()
    }
}

impl AsFd for Timers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.clock.as_fd()
    }
}
