//! What `/proc` shows of a monitor's confinement.

use std::fs;
use std::path::Path;

use rustix::thread::CapabilitySet;

/// Asserts that each thread of a process has one seccomp filter more than the caller, `no_new_privs`,
/// and none of the capabilities that no monitor needs. Returns how many threads there were.
#[track_caller]
pub fn assert_confined(pid: u32) -> usize {
    let field = |status: &str, name| {
        let digits = status.lines().find_map(|it| it.strip_prefix(name));
        u64::from_str_radix(digits.expect("the host shows it").trim(), 16).expect("it is a number")
    };
    let status = |task: &Path| fs::read_to_string(task.join("status")).ok();
    let own = status("/proc/self".as_ref()).expect("/proc is mounted");
    let needless = CapabilitySet::SYS_ADMIN
        | CapabilitySet::NET_ADMIN
        | CapabilitySet::MKNOD
        | CapabilitySet::SETUID;
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).expect("the monitor is alive");
    let statuses: Vec<_> = tasks
        .flatten()
        .filter_map(|it| status(&it.path()))
        .collect();
    for status in &statuses {
        let filters = field(status, "Seccomp_filters:") - field(&own, "Seccomp_filters:");
        let capabilities = field(status, "CapPrm:") & needless.bits();
        let found = (filters, field(status, "NoNewPrivs:"), capabilities);
        assert_eq!(found, (1, 1, 0), "{status}");
    }
    statuses.len()
}
