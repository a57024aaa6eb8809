//! Holds a hostile kernel to its memory limit, by looking and then killing.
//!
//! Seccomp can't bound two things that grow by page faults alone: the memory file, unless it is in
//! a sized tmpfs, and the host's page tables. The watchdog looks at both while the cell runs. When
//! it finds that no carrier has used any CPU since the last look, it sets a timer on each one's CPU
//! clock and stops looking, so an idle cell wakes nobody.

use std::time::{Duration, Instant};
use std::{mem, ptr};

use rustix::process::Pid;

use super::accounts::{cpu_clock, cpu_time, table_bytes};
use super::carriers::Members;
use crate::error::checked;
use crate::limits::{BYTES_PER_CARRIER, Limits};
use crate::memory::Memory;
use crate::signals::ACTIVITY;

/// The time between looks at the file.
const PERIOD: Duration = Duration::from_millis(20);
/// The least time between looks at the carriers, which cost more.
const CENSUS_PERIOD: Duration = Duration::from_millis(100);

/// What a look has found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Fine,
    /// The page tables have taken half of the room that they have.
    Bloated,
    /// This has outgrown the cap, which holds for the file and for the page tables, each alone.
    Overran(&'static str),
}

/// The watchdog of one cell.
pub struct Watchdog {
    limits: Limits,
    /// When to look next, unless the cell is idle.
    due: Option<Instant>,
    census_due: Instant,
    /// Each carrier's CPU time at the last census.
    times: Vec<(Pid, Duration)>,
    timers: Vec<CpuTimer>,
}

impl Watchdog {
    pub fn new(limits: Limits) -> Self {
        let now = Instant::now();
        Self {
            limits,
            due: Some(now + PERIOD),
            census_due: now + CENSUS_PERIOD,
            times: Vec::new(),
            timers: Vec::new(),
        }
    }

    /// How long until [`tick`](Self::tick) has work to do.
    pub fn timeout(&self) -> Option<Duration> {
        Some(self.due?.saturating_duration_since(Instant::now()))
    }

    /// Notes that the cell has run.
    pub fn wake(&mut self) {
        self.timers.clear();
        self.due.get_or_insert_with(|| Instant::now() + PERIOD);
    }

    /// Whether it has stopped looking, as the cell is idle.
    pub fn is_resting(&self) -> bool {
        self.due.is_none()
    }

    /// Looks, if it is time to.
    pub fn tick(&mut self, memory: &Memory, members: &Members) -> Option<Finding> {
        let now = Instant::now();
        if self.due.is_none_or(|due| now < due) {
            return None;
        }
        self.due = Some(now + PERIOD);
        let (frames, cap) = (memory.bound_bytes(), self.limits.memory_cap());
        if frames > cap {
            return Some(Finding::Overran("memory"));
        } else if now < self.census_due {
            return Some(Finding::Fine);
        }
        let carriers = members.list().unwrap_or_default();
        let times = carriers.iter().map(|&pid| (pid, cpu_time(pid)));
        let previous = mem::replace(&mut self.times, times.collect());
        let usual = BYTES_PER_CARRIER * carriers.len() as u64;
        let excess = table_bytes(&carriers).saturating_sub(usual);
        if excess > cap {
            return Some(Finding::Overran("page tables"));
        }
        if !carriers.is_empty() && previous == self.times {
            self.rest();
        }
        self.census_due = Instant::now() + CENSUS_PERIOD.max(now.elapsed() * 100);
        let room = cap.min(self.limits.total_cap(0) - frames);
        Some(if excess > room / 2 {
            Finding::Bloated
        } else {
            Finding::Fine
        })
    }

    /// Stops looking, provided that every carrier can be made to raise the alarm.
    fn rest(&mut self) {
        let timers = self.times.iter();
        let timers = timers.map(|&(pid, time)| CpuTimer::new(pid, time));
        if let Some(timers) = timers.collect() {
            self.timers = timers;
            self.due = None;
        }
    }
}

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: time.as_secs() as i64,
        tv_nsec: time.subsec_nanos().into(),
    }
}

/// Raises [`ACTIVITY`] once a process's CPU time passes a mark.
struct CpuTimer(libc::timer_t);

impl CpuTimer {
    fn new(pid: Pid, mark: Duration) -> Option<Self> {
        let setting = libc::itimerspec {
            it_interval: timespec(Duration::ZERO),
            it_value: timespec(mark + Duration::from_nanos(1)),
        };
        // SAFETY: zeros are a valid event, and the timer is used only once it has been made.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_SIGNAL;
            event.sigev_signo = ACTIVITY;
            let mut id = ptr::null_mut();
            checked(libc::timer_create(cpu_clock(pid), &mut event, &mut id)).ok()?;
            let timer = Self(id);
            let set = libc::timer_settime(id, libc::TIMER_ABSTIME, &setting, ptr::null_mut());
            checked(set).ok().and(Some(timer))
        }
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::timer_delete(self.0) };
    }
}
