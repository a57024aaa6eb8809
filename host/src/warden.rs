//! What the monitor does about a running cell's limits: it enforces those that the host doesn't, tells
//! the kernel what only the host can see, and tells the user when a process is killed for memory.
//! All of it stops while the cell is idle.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use hypercall::device::Command;
use hypercall::shared::Status;
use rustix::process::Signal;

use crate::boot::Booted;
use crate::devices::control::Control;
use crate::error::printable;
use crate::notices::{Notices, Outlet};
use crate::process::carriers::Group;
use crate::process::cgroup::Controller;
use crate::process::throttle::Throttle;
use crate::process::watchdog::{Finding, Watchdog};
use crate::usage::bytes;

/// A survey is due once the memory that the kernel doesn't know of has changed by this much, but
/// while the cell is busy no more often than this.
const SURVEY_STEP: u64 = 1 << 20;
const SURVEY_PERIOD: Duration = Duration::from_secs(1);

pub struct Warden {
    watchdog: Watchdog,
    throttle: Option<Throttle>,
    /// When the last survey was asked for, and how much the kernel didn't know of then.
    surveyed: (Instant, u64),
    /// A container has none, as its standard error is its own.
    notices: Option<Notices>,
    /// How many kills the user has been told of.
    kills: u64,
    /// The memory that the kernel allows programs.
    pub allowed: u64,
    is_paused: bool,
}

impl Warden {
    pub fn new(cell: &Booted, allowed: u64, errors: Option<Outlet>) -> Self {
        let quota = cell
            .limits
            .quota
            .filter(|_| !cell.cgroups.has(Controller::Cpu));
        Self {
            watchdog: Watchdog::new(cell.limits),
            throttle: quota.map(Throttle::new),
            surveyed: (Instant::now(), 0),
            notices: errors.map(|it| Notices::new("memory", it)),
            kills: cell.earlier_kills,
            allowed,
            is_paused: false,
        }
    }

    /// How long until [`tick`](Self::tick) has work to do.
    pub fn timeout(&self) -> Option<Duration> {
        let is_idle = self.watchdog.is_resting();
        let throttle = self.throttle.as_ref().filter(|_| !self.is_paused);
        let throttle = throttle.and_then(|it| it.timeout(is_idle));
        [self.watchdog.timeout(), throttle]
            .into_iter()
            .flatten()
            .min()
    }

    /// Notes that the cell has run.
    pub fn wake(&mut self) {
        self.watchdog.wake();
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Stops every carrier, or lets them go on.
    pub fn set_paused(&mut self, group: &Group, is_paused: bool) {
        self.is_paused = is_paused;
        match is_paused {
            true => group.stop(),
            false => group.signal(Signal::CONT),
        }
    }

    /// Does what is due. Returns what has outgrown the memory limit.
    pub fn tick(&mut self, cell: &mut Booted, control: &mut Control) -> Option<&'static str> {
        if let Some(throttle) = self.throttle.as_mut().filter(|_| !self.is_paused) {
            throttle.tick(&cell.carriers.group);
        }
        match self
            .watchdog
            .tick(&cell.memory, &cell.carriers.group.members)?
        {
            Finding::Overran(what) => return Some(what),
            Finding::Bloated => control.send(Command::Shed),
            Finding::Fine => {}
        }
        let carriers = cell.carriers.census.count();
        cell.cgroups.follow(carriers, cell.memory.bound_bytes());
        if self.wants_survey(cell) {
            control.send(Command::Survey);
        }
        self.report_kills(cell);
        if self.watchdog.is_resting() {
            trim_heap();
        }
        None
    }

    fn wants_survey(&mut self, cell: &Booted) -> bool {
        let (gauges, (then, before)) = (&cell.memory.status().gauges, self.surveyed);
        if gauges.open.load(Relaxed) == 0 {
            self.surveyed.1 = 0;
            return false;
        }
        let unknown = cell
            .memory
            .bound_bytes()
            .saturating_sub(bytes(&gauges.bound));
        let may_ask = self.watchdog.is_resting() || then.elapsed() >= SURVEY_PERIOD;
        let is_due = may_ask && unknown.abs_diff(before) >= SURVEY_STEP;
        if is_due {
            self.surveyed = (Instant::now(), unknown);
        }
        is_due
    }

    fn report_kills(&mut self, cell: &Booted) {
        let Some(notices) = &self.notices else {
            return;
        };
        let Some(who) = victims(cell.memory.status(), &mut self.kills) else {
            return;
        };
        let limit = self.allowed.min(cell.limits.memory) >> 20;
        notices.say(format!(
            "out of memory: killed {who}, at the cell's limit of {limit} MiB (see --memory)"
        ));
    }

    /// Says what is left to say of a cell that has ended.
    pub fn finish(&mut self, cell: &Booted) {
        self.report_kills(cell);
        self.notices.as_ref().map(Notices::finish);
    }
}

/// Who has been killed for memory since `known` were, which it brings up to date. The first process is
/// left out, since its death is how the cell ends.
pub fn victims(status: &Status, known: &mut u64) -> Option<String> {
    let kills = status.counters.oom_kills.load(Acquire);
    let others = kills.checked_sub(*known)?.checked_sub(1)?;
    *known = kills;
    let name = status.victim.name.iter().map(|byte| byte.load(Relaxed));
    let name: Vec<_> = name.take_while(|&byte| byte != 0).collect();
    let name = printable(OsStr::from_bytes(&name));
    Some(match (status.victim.pid.load(Relaxed), others) {
        (1, 0) => return None,
        (1, 1) => "a process".into(),
        (1, _) => format!("{others} processes"),
        (pid, 0) => format!("process {pid} ({name})"),
        (pid, _) => format!("process {pid} ({name}) and {others} more"),
    })
}

/// Gives the free parts of the monitor's heap back to the host.
fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches nothing that is allocated.
    unsafe {
        libc::malloc_trim(0)
    };
}
