//! A process's timers: the POSIX ones, the three of `setitimer`, and the one behind `RLIMIT_CPU`.
//!
//! A periodic timer has one signal queued at most. It is wound again when that signal is taken, and
//! the periods that have passed are then counted as overruns. So a period of a nanosecond costs no
//! more than the signals that the application handles.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_abi::task::{Resource, Rlimit, SigInfo, Signal};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use platform::clock;

use super::timer::Timer;
use super::{Clock, Notice, Setting, TimerId};
use crate::Process;

/// How soon a periodic timer is looked at again if its signal isn't taken, as when it is ignored.
const IDLE_VISIT: u64 = 10_000_000;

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
