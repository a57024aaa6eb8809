//! A sandbox as the host sees it: every descendant of this process. Only one sandbox runs at a
//! time, and this process adopts orphans, so no monitor, stub or helper can leave the count.

use std::collections::HashMap;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::time::TimeValLike;
use nix::sys::wait::waitpid;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// The unit of the times in `/proc/PID/stat`, which is fixed on x86-64.
const TICK: Duration = Duration::from_millis(10);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// What `/proc/PID/stat` says of a process.
#[derive(Debug, PartialEq)]
struct Process {
    pid: Pid,
    parent: Pid,
    /// The CPU time of the children that it has waited for.
    reaped: Duration,
}

impl Process {
    fn parse(stat: &str) -> Option<Process> {
        let pid = Pid::from_raw(stat.split_once(' ')?.0.parse().ok()?);
        let after_name: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| after_name.get(number - 3)?.parse::<i32>().ok();
        let reaped = TICK * (field(16)? + field(17)?).unsigned_abs();
        Some(Process {
            pid,
            parent: Pid::from_raw(field(4)?),
            reaped,
        })
    }
}

/// Adopts orphans from now on, and ends the running sandbox if this process is told to stop.
pub fn supervise() -> Result<()> {
    nix::sys::prctl::set_child_subreaper(true).context("cannot adopt orphans")?;
    let handler = || {
        INTERRUPTED.store(true, Ordering::SeqCst);
        kill_all();
    };
    ctrlc::set_handler(handler).context("cannot handle signals")
}

/// Fails if this process has been told to stop.
pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::SeqCst), "interrupted");
    Ok(())
}

fn descendants() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok()?;
        Process::parse(&String::from_utf8_lossy(
            &fs::read(format!("/proc/{pid}/stat")).ok()?,
        ))
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut others = HashMap::<_, Vec<_>>::new();
    for process in entries.filter_map(read) {
        others.entry(process.parent).or_default().push(process);
    }
    let (mut found, mut parents) = (Vec::new(), vec![Pid::this()]);
    while let Some(parent) = parents.pop() {
        for child in others.remove(&parent).into_iter().flatten() {
            parents.push(child.pid);
            found.push(child);
        }
    }
    found
}

/// The sandbox's processes.
pub fn pids() -> impl Iterator<Item = Pid> {
    descendants().into_iter().map(|process| process.pid)
}

/// The CPU time that all descendants, living and dead, have used so far.
pub fn cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
    let mut total = Duration::from_micros(microseconds.unsigned_abs());
    for process in descendants() {
        let own = clock_getcpuclockid(process.pid).and_then(|clock| clock.now());
        total += process.reaped + own.map_or(Duration::ZERO, Duration::from);
    }
    Ok(total)
}

fn kill_all() {
    // A cell's janitor ends by itself, once it has tidied up.
    let is_janitor =
        |pid: &Pid| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it == b"cell-janitor\n");
    for pid in pids().filter(|pid| !is_janitor(pid)) {
        // It may have ended by itself since the list was made.
        let _ = kill(pid, Signal::SIGKILL);
    }
}

/// Waits until no descendant is left.
pub fn reap_all() {
    while waitpid(None, None) != Err(Errno::ECHILD) {}
}

/// Runs `job`, killing the sandbox if that takes longer than `limit`. Leaves no descendant.
pub fn within<T>(limit: Duration, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let (done, waiting) = mpsc::channel::<()>();
    let start = Instant::now();
    let watchdog = thread::spawn(move || {
        let mut patience = limit;
        while waiting.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            kill_all();
            patience = TICK;
        }
    });
    let result = job();
    if result.is_err() {
        kill_all();
    }
    reap_all();
    drop(done);
    watchdog.join().expect("the watchdog does not panic");
    ensure!(
        start.elapsed() < limit,
        "killed after {} s",
        limit.as_secs()
    );
    result
}

/// The CPUs on which a process may run; `Pid::this()` for this one.
pub fn cpus_of(pid: Pid) -> Result<Vec<usize>> {
    let set = sched_getaffinity(pid)?;
    Ok((0..CpuSet::count())
        .filter(|&cpu| set.is_set(cpu) == Ok(true))
        .collect())
}

/// Confines this process, and the sandboxes that it starts from now on, to these CPUs.
pub fn confine(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    sched_setaffinity(Pid::this(), &set).context("cannot choose the CPUs")
}

/// Fails if the sandbox has given itself a CPU that this process doesn't have.
pub fn check_confinement() -> Result<()> {
    let allowed = cpus_of(Pid::this())?;
    for cpu in pids().filter_map(|pid| cpus_of(pid).ok()).flatten() {
        ensure!(
            allowed.contains(&cpu),
            "it widened its affinity to CPU {cpu}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = "42 (a) R 9 (b) S 7 42 42 0 -1 4194560 90 80 0 0 1 2 30 4 20 0 1 0";
        let (pid, parent) = (Pid::from_raw(42), Pid::from_raw(7));
        let reaped = Duration::from_millis(340);
        assert_eq!(
            Process::parse(stat),
            Some(Process {
                pid,
                parent,
                reaped
            })
        );
        assert_eq!(Process::parse("42 (a) S 7"), None);
    }
}
