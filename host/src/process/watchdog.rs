//! Holds a hostile kernel to its memory limit, by looking and then killing.
//!
//! Seccomp can't bound two things that grow by page faults alone: the memory file, unless it is in
//! a sized tmpfs, and the host's page tables. The watchdog looks at both while the cell runs. When
//! it finds that no carrier has used any CPU since the last look, it sets a timer on each one's CPU
//! clock and stops looking, so an idle cell wakes nobody.
//!
//! A space's anonymous memory counts with its tables. It is next to none, unless the host has no
//! huge page of zeros and gives a mapping of zeros real ones.

use std::time::{Duration, Instant};
use std::{fs, mem, ptr};

use rustix::process::Pid;

use super::carriers::Group;
use crate::error::checked;
use crate::memory::Memory;
use crate::signals::ACTIVITY;

/// The time between looks at the file.
const PERIOD: Duration = Duration::from_millis(20);
/// The least time between looks at the carriers, which cost more.
const CENSUS_PERIOD: Duration = Duration::from_millis(100);
/// The page tables that a space needs for the kernel alone.
const TABLES_PER_CARRIER: u64 = 256 << 10;

/// The watchdog of one cell.
pub struct Watchdog {
    /// The most that the file may hold, and also the page tables.
    cap: u64,
    /// When to look next, unless the cell is idle.
    due: Option<Instant>,
    census_due: Instant,
    /// Each carrier's CPU time at the last census.
    times: Vec<(Pid, Duration)>,
    timers: Vec<CpuTimer>,
}

impl Watchdog {
    pub fn new(cap: u64) -> Self {
        let now = Instant::now();
        Self {
            cap,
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

    /// Looks, if it is time to. Returns what has outgrown the limit.
    pub fn tick(&mut self, memory: &Memory, group: &Group) -> Option<&'static str> {
        let now = Instant::now();
        if self.due.is_none_or(|due| now < due) {
            return None;
        }
        self.due = Some(now + PERIOD);
        if memory.bound_bytes() > self.cap {
            return Some("memory");
        } else if now < self.census_due {
            return None;
        }
        let carriers = group.list().unwrap_or_default();
        let times = carriers.iter().map(|&pid| (pid, cpu_time(pid)));
        let previous = mem::replace(&mut self.times, times.collect());
        let allowed = self.cap + TABLES_PER_CARRIER * carriers.len() as u64;
        if tables_exceed(&carriers, allowed) {
            return Some("page tables");
        }
        if !carriers.is_empty() && previous == self.times {
            self.rest();
        }
        self.census_due = Instant::now() + CENSUS_PERIOD.max(now.elapsed() * 100);
        None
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

fn tables_exceed(carriers: &[Pid], allowed: u64) -> bool {
    let mut tables: Vec<_> = carriers.iter().map(|&it| (table_bytes(it), it)).collect();
    if tables.iter().map(|&(bytes, _)| bytes).sum::<u64>() <= allowed {
        return false;
    }
    // Carriers in one space share its tables. Where the host won't compare, assume that they do.
    tables.sort_unstable_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    let (mut spaces, mut total) = (Vec::new(), 0);
    for (bytes, pid) in tables {
        let place = spaces.binary_search_by(|&other| {
            compare_spaces(other, pid).unwrap_or(std::cmp::Ordering::Equal)
        });
        if let Err(index) = place {
            spaces.insert(index, pid);
            total += bytes;
        }
    }
    total > allowed
}

/// Orders two processes by their address spaces.
pub fn compare_spaces(one: Pid, other: Pid) -> rustix::io::Result<std::cmp::Ordering> {
    const KCMP_VM: usize = 1;
    let [one, other] = [one, other].map(Pid::as_raw_pid);
    // SAFETY: the call takes integers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0usize, 0usize) };
    Ok(match checked(order)? {
        0 => std::cmp::Ordering::Equal,
        1 => std::cmp::Ordering::Less,
        _ => std::cmp::Ordering::Greater,
    })
}

fn table_bytes(pid: Pid) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    private_bytes(&status)
}

/// The page tables and the anonymous memory in a process's `status`.
fn private_bytes(status: &str) -> u64 {
    let kib = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().next()?.parse::<u64>().ok()
    };
    ["VmPTE:", "RssAnon:"]
        .into_iter()
        .filter_map(kib)
        .sum::<u64>()
        * 1024
}

/// The id of a process's CPU clock, as `clock_getcpuclockid` makes it.
fn cpu_clock(pid: Pid) -> libc::clockid_t {
    const SCHEDULER_CLOCK: i32 = 2;
    !pid.as_raw_pid() << 3 | SCHEDULER_CLOCK
}

fn cpu_time(pid: Pid) -> Duration {
    let mut time = timespec(Duration::ZERO);
    // SAFETY: `time` is valid. It stays zero if the process has gone.
    unsafe { libc::clock_gettime(cpu_clock(pid), &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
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

#[cfg(test)]
mod tests {
    #[test]
    fn anonymous_memory_counts_with_the_tables() {
        let status = "RssAnon:\t    2048 kB\nRssShmem:\t 512 kB\nVmPTE:\t      40 kB\n";
        assert_eq!(super::private_bytes(status), 2088 << 10);
    }
}
