//! One timer: when it expires, and the signal that it sends then.

use alloc::sync::Arc;

use linux_abi::task::{Pid, SigInfo, Signal};

use super::{Clock, queue};
use crate::Process;
use crate::signal::{Queued, Ticket};

/// Names one of a process's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// `ITIMER_REAL`.
    Real,
    /// `ITIMER_VIRTUAL`.
    Virtual,
    /// `ITIMER_PROF`.
    Profile,
    /// `RLIMIT_CPU`.
    CpuLimit,
    /// One from `timer_create`.
    Posix(i32),
}

impl TimerId {
    pub(crate) fn is_posix(self) -> bool {
        matches!(self, Self::Posix(_))
    }
}

/// The signal that a timer sends.
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    /// Which.
    pub signal: Signal,
    /// Its `si_value`, or `None` for the timer's id.
    pub value: Option<u64>,
    /// The thread that gets it, or `None` for any.
    pub thread: Option<Pid>,
}

/// When a timer expires.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    /// The next expiry, or 0 for never.
    pub value: u64,
    /// The period, or 0 to expire once.
    pub interval: u64,
}

pub(super) struct Timer {
    pub clock: Clock,
    pub notice: Option<Notice>,
    pub expiry: Option<u64>,
    pub interval: u64,
    /// Its place in the service task's queue.
    visit: Option<u64>,
    /// The last signal that it sent.
    ticket: Option<Ticket>,
    /// Expiries since then.
    pub missed: u64,
    /// The overruns of the last signal that was taken.
    pub overrun: u32,
}

impl Timer {
    pub fn new(clock: Clock, notice: Option<Notice>) -> Self {
        Self {
            clock,
            notice,
            expiry: None,
            interval: 0,
            visit: None,
            ticket: None,
            missed: 0,
            overrun: 0,
        }
    }

    /// The first expiry after `now`, and how many come before it.
    fn after(&self, now: u64) -> (Option<u64>, u64) {
        let Some(expiry) = self.expiry.filter(|&expiry| expiry <= now) else {
            return (self.expiry, 0);
        };
        let Some(periods) = (now - expiry).checked_div(self.interval) else {
            return (None, 1);
        };
        (
            Some(expiry.saturating_add((periods + 1).saturating_mul(self.interval))),
            periods + 1,
        )
    }

    /// Moves past the expiries that have come, and counts them.
    pub fn advance(&mut self) -> u64 {
        let count;
        (self.expiry, count) = self.after(self.clock.now());
        count
    }

    pub fn setting(&self) -> Setting {
        let now = self.clock.now();
        // One whose signal is about to be sent has not expired yet.
        let expiry = self
            .after(now)
            .0
            .or(self.expiry.filter(|_| self.notice.is_some()));
        Setting {
            value: expiry.map_or(0, |expiry| expiry.saturating_sub(now).max(1)),
            interval: self.interval,
        }
    }

    pub fn schedule(&mut self, process: &Arc<Process>, id: TimerId, not_before: u64) {
        let visit = self
            .notice
            .and(self.expiry)
            .map(|expiry| self.clock.deadline(expiry).max(not_before));
        queue::reschedule(
            process,
            id,
            core::mem::replace(&mut self.visit, visit),
            visit,
        );
    }

    /// Stops it. A POSIX timer also takes back its signal.
    pub fn disarm(&mut self, process: &Arc<Process>, id: TimerId) {
        (self.expiry, self.interval, self.missed, self.overrun) = (None, 0, 0, 0);
        self.schedule(process, id, 0);
        if let (Some(ticket), Some(notice), true) = (self.ticket.take(), self.notice, id.is_posix())
        {
            process
                .state
                .lock()
                .queue(notice.thread)
                .map(|pending| pending.remove(ticket));
        }
    }

    pub fn send(&mut self, process: &Process, id: TimerId, notice: Notice, expiries: u64) {
        let Notice {
            signal,
            value,
            thread,
        } = notice;
        let is_queued = |ticket| {
            process
                .state
                .lock()
                .queue(thread)
                .is_some_and(|pending| pending.contains(ticket))
        };
        if self.ticket.is_some_and(is_queued) {
            self.missed = self.missed.saturating_add(expiries);
            return;
        }
        let info = match id {
            TimerId::Posix(id) => SigInfo::timer(signal, id, value.unwrap_or(id as u64)),
            _ => SigInfo::kernel(signal),
        };
        self.missed = expiries - 1;
        self.ticket = process
            .enqueue(
                thread,
                Queued {
                    signal,
                    info,
                    timer: Some(id),
                },
            )
            .ok()
            .flatten();
    }
}
