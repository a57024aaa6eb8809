//! A process's timers: the POSIX ones, the three of `setitimer`, and the one behind `RLIMIT_CPU`.
//!
//! A periodic timer has one signal queued at most. It is wound again when that signal is taken, and
//! the periods that have passed are then counted as overruns. So a period of a nanosecond costs no
//! more than the signals that the application handles.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_abi::task::{Pid, Resource, Rlimit, SigInfo, Signal};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use platform::clock;

use super::{Clock, queue};
use crate::Process;
use crate::signal::{Queued, Ticket};

/// How soon a periodic timer is looked at again if its signal isn't taken, as when it is ignored.
const IDLE_VISIT: u64 = 10_000_000;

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

struct Timer {
    clock: Clock,
    notice: Option<Notice>,
    expiry: Option<u64>,
    interval: u64,
    /// Its place in the service task's queue.
    visit: Option<u64>,
    /// The last signal that it sent.
    ticket: Option<Ticket>,
    /// Expiries since then.
    missed: u64,
    /// The overruns of the last signal that was taken.
    overrun: u32,
}

impl Timer {
    fn new(clock: Clock, notice: Option<Notice>) -> Self {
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
    fn advance(&mut self) -> u64 {
        let count;
        (self.expiry, count) = self.after(self.clock.now());
        count
    }

    fn setting(&self) -> Setting {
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

    fn schedule(&mut self, process: &Arc<Process>, id: TimerId, not_before: u64) {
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
    fn disarm(&mut self, process: &Arc<Process>, id: TimerId) {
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

    fn send(&mut self, process: &Process, id: TimerId, notice: Notice, expiries: u64) {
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

#[derive(Default)]
pub(crate) struct Timers {
    timers: BTreeMap<TimerId, Timer>,
    next_id: i32,
}

impl Timers {
    /// A timer. Those that every process has are made when they are first used.
    fn get(&mut self, process: &Arc<Process>, id: TimerId) -> Result<&mut Timer> {
        let cpu = || Clock::Process(process.clone());
        let (clock, signal) = match id {
            TimerId::Posix(_) => return self.timers.get_mut(&id).ok_or(Errno::EINVAL),
            TimerId::Real => (Clock::Monotonic, Signal::SIGALRM),
            TimerId::Virtual => (cpu(), Signal::SIGVTALRM),
            TimerId::Profile => (cpu(), Signal::SIGPROF),
            TimerId::CpuLimit => (cpu(), Signal::SIGXCPU),
        };
        Ok(self.timers.entry(id).or_insert(Timer::new(
            clock,
            Some(Notice {
                signal,
                value: None,
                thread: None,
            }),
        )))
    }

    fn set(
        &mut self,
        process: &Arc<Process>,
        id: TimerId,
        new: Setting,
        absolute: bool,
    ) -> Result<Setting> {
        let timer = self.get(process, id)?;
        let old = timer.setting();
        timer.disarm(process, id);
        if new.value != 0 {
            let base = if absolute { 0 } else { timer.clock.now() };
            (timer.expiry, timer.interval) = (Some(base.saturating_add(new.value)), new.interval);
            timer.schedule(process, id, 0);
        }
        Ok(old)
    }

    /// Fires a timer if it is due, and arranges the next visit.
    pub(super) fn visit(&mut self, process: &Arc<Process>, id: TimerId) {
        let Some(timer) = self.timers.get_mut(&id) else {
            return;
        };
        let (Some(notice), expiries @ 1..) = (timer.notice, timer.advance()) else {
            return timer.schedule(process, id, 0);
        };
        if id == TimerId::CpuLimit {
            return self.enforce_cpu_limit(process);
        }
        timer.send(process, id, notice, expiries);
        timer.schedule(process, id, clock::monotonic() + IDLE_VISIT);
    }

    /// Winds a timer whose signal has been taken, and tells that signal of its overruns.
    pub fn signal_taken(&mut self, process: &Arc<Process>, id: TimerId, info: &mut SigInfo) {
        let Some(timer) = self.timers.get_mut(&id).filter(|timer| timer.interval != 0) else {
            return;
        };
        let missed = timer
            .advance()
            .saturating_add(core::mem::take(&mut timer.missed));
        timer.schedule(process, id, 0);
        if id.is_posix() {
            info.add_overrun(missed);
            timer.overrun = info.overrun();
        }
    }

    /// Follows a change of `RLIMIT_CPU`.
    pub fn watch_cpu_limit(&mut self, process: &Arc<Process>) {
        let value = match process.limits.soft(Resource::Cpu) {
            Rlimit::INFINITY => return self.delete(process, TimerId::CpuLimit).unwrap_or(()),
            seconds => seconds.saturating_mul(NANOS_PER_SEC).max(1),
        };
        // A zombie would never delete the timer.
        if !process.is_ending() {
            let _ = self.set(
                process,
                TimerId::CpuLimit,
                Setting { value, interval: 0 },
                true,
            );
        }
    }

    /// Sends `SIGXCPU` for each second past the soft limit, and kills at the hard one.
    fn enforce_cpu_limit(&mut self, process: &Arc<Process>) {
        let Rlimit { soft, hard } = process.limit(Resource::Cpu);
        if process.cpu_time() / NANOS_PER_SEC >= hard {
            return process.kill(Signal::SIGKILL);
        }
        process.notify(SigInfo::kernel(Signal::SIGXCPU));
        process.limits.set(
            Resource::Cpu,
            Rlimit {
                soft: soft + 1,
                hard,
            },
        );
        self.watch_cpu_limit(process);
    }

    fn delete(&mut self, process: &Arc<Process>, id: TimerId) -> Result<()> {
        self.timers
            .remove(&id)
            .ok_or(Errno::EINVAL)?
            .disarm(process, id);
        Ok(())
    }

    /// Deletes the timers that don't survive `execve`.
    pub fn delete_posix(&mut self, process: &Arc<Process>) {
        for (id, mut timer) in self.timers.extract_if(.., |id, _| id.is_posix()) {
            timer.disarm(process, id);
        }
    }

    /// Deletes them all.
    pub fn clear(&mut self, process: &Arc<Process>) {
        for (id, mut timer) in core::mem::take(&mut self.timers) {
            timer.disarm(process, id);
        }
    }
}

impl Process {
    /// Makes a POSIX timer, and gives its id.
    pub fn create_timer(&self, clock: Clock, notice: Option<Notice>) -> Result<i32> {
        let Timers { timers, next_id } = &mut *self.timers.lock();
        if timers.len() as u64 >= self.limits.soft(Resource::PendingSignals) {
            return Err(Errno::EAGAIN);
        }
        let id = (*next_id..=i32::MAX)
            .chain(0..*next_id)
            .find(|&id| !timers.contains_key(&TimerId::Posix(id)));
        let id = id.ok_or(Errno::EAGAIN)?;
        *next_id = id.checked_add(1).unwrap_or(0);
        timers.insert(TimerId::Posix(id), Timer::new(clock, notice));
        Ok(id)
    }

    /// Deletes a timer.
    pub fn delete_timer(self: &Arc<Self>, id: TimerId) -> Result<()> {
        self.timers.lock().delete(self, id)
    }

    /// The time that a timer has left, and its period.
    pub fn timer(self: &Arc<Self>, id: TimerId) -> Result<Setting> {
        Ok(self.timers.lock().get(self, id)?.setting())
    }

    /// Sets a timer, and gives its old setting. An `absolute` value is a time on its clock.
    pub fn set_timer(
        self: &Arc<Self>,
        id: TimerId,
        new: Setting,
        absolute: bool,
    ) -> Result<Setting> {
        self.timers.lock().set(self, id, new, absolute)
    }

    /// How many expiries a timer's last signal stood for, beyond one.
    pub fn timer_overrun(self: &Arc<Self>, id: TimerId) -> Result<u32> {
        Ok(self.timers.lock().get(self, id)?.overrun)
    }
}
