//! What the host has spent on processes, from `/proc` and their CPU clocks.

use std::cmp::Ordering;
use std::fs;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::carriers::Members;
use crate::error::checked;

/// The host kernel's stack for one task.
pub const KERNEL_STACK: u64 = 16 << 10;

/// The page tables of these carriers' spaces, in bytes.
///
/// A space's anonymous memory counts with them. It is next to none, unless the host has no huge page
/// of zeros and gives a mapping of zeros real ones.
pub fn table_bytes(carriers: &[Pid]) -> u64 {
    let of = |pid: &Pid| private_bytes(&status(&folder(*pid)));
    let myself = rustix::process::getpid();
    // Carriers in one space share its tables. Where the host won't compare, assume that they all do.
    if compare_spaces(myself, myself).is_err() {
        return carriers.iter().map(of).max().unwrap_or(0);
    }
    let mut spaces = Vec::new();
    let is_new = |&&pid: &&Pid| {
        let order = |&other: &Pid| compare_spaces(other, pid).unwrap_or(Ordering::Equal);
        let place = spaces.binary_search_by(order);
        place
            .inspect_err(|&index| spaces.insert(index, pid))
            .is_err()
    };
    carriers.iter().filter(is_new).map(of).sum()
}

/// This process's anonymous memory, page tables and kernel stacks, with the janitor's stack.
pub fn own_bytes() -> u64 {
    let status = status("/proc/self");
    private_bytes(&status) + (field(&status, "Threads:") + 1) * KERNEL_STACK
}

/// Orders two processes by their address spaces.
pub fn compare_spaces(one: Pid, other: Pid) -> rustix::io::Result<Ordering> {
    const KCMP_VM: usize = 1;
    let [one, other] = [one, other].map(Pid::as_raw_pid);
    // SAFETY: the call takes integers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0usize, 0usize) };
    Ok(match checked(order)? {
        0 => Ordering::Equal,
        1 => Ordering::Less,
        _ => Ordering::Greater,
    })
}

/// A process's folder in `/proc`. A container's monitor has a PID namespace of its own, and so knows
/// processes by other numbers than `/proc` does. Asked about one that is gone, it names nothing.
pub fn folder(process: Pid) -> String {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| {
        let status = status("/proc/self");
        let ids = status.lines().find_map(|it| it.strip_prefix("NSpid:"));
        ids.is_none_or(|it| it.split_whitespace().count() == 1)
    });
    if *IS_OURS {
        return format!("/proc/{process}");
    }
    let handle = pidfd_open(process, PidfdFlags::empty()).ok();
    let facts = handle
        .and_then(|it| fs::read_to_string(format!("/proc/self/fdinfo/{}", it.as_raw_fd())).ok());
    format!("/proc/{}", field(&facts.unwrap_or_default(), "Pid:"))
}

/// The letter for what a process is doing, as `ps` shows it, unless it has gone.
pub fn state(process: Pid) -> Option<char> {
    let stat = fs::read_to_string(folder(process) + "/stat").ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

fn status(folder: &str) -> String {
    fs::read_to_string(format!("{folder}/status")).unwrap_or_default()
}

/// The number after `name` at the start of a line, or 0.
pub fn field(text: &str, name: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    let number = line.and_then(|line| line.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0)
}

/// The page tables and the anonymous memory in a process's `status`.
fn private_bytes(status: &str) -> u64 {
    (field(status, "VmPTE:") + field(status, "RssAnon:")) * 1024
}

/// The id of a process's CPU clock, as `clock_getcpuclockid` makes it.
pub fn cpu_clock(pid: Pid) -> libc::clockid_t {
    const SCHEDULER_CLOCK: i32 = 2;
    !pid.as_raw_pid() << 3 | SCHEDULER_CLOCK
}

/// A process's CPU time, or none if it has gone.
pub fn cpu_time(pid: Pid) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid.
    unsafe { libc::clock_gettime(cpu_clock(pid), &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The CPU time of all the carriers that a cell has had. It misses one that is reaped meanwhile.
pub fn total_cpu_time(members: &Members) -> Duration {
    let reaped = members.reaped_time();
    reaped
        + members
            .list()
            .into_iter()
            .flatten()
            .map(cpu_time)
            .sum::<Duration>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn anonymous_memory_counts_with_the_tables() {
        let status = "RssAnon:\t    2048 kB\nRssShmem:\t 512 kB\nVmPTE:\t      40 kB\n";
        assert_eq!(super::private_bytes(status), 2088 << 10);
    }
}
