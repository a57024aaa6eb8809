//! Waiting for children.

use linux_abi::fs::{Fd, OpenFlags};
use linux_abi::general::{P_ALL, P_PGID, P_PID, P_PIDFD};
use linux_abi::task::{Pid, Rusage, SigInfo, Signal, WaitOptions};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use task::{Children, Task, pidfd};
use zerocopy::IntoBytes;

use super::limits::rusage;

/// `waitid` writes a `siginfo_t` as far as `si_status`.
const WAITID_INFO_LEN: usize = 28;

pub fn wait4(
    task: &mut Task,
    pid: i32,
    status: UserPtr<u32>,
    options: WaitOptions,
    usage: UserPtr<Rusage>,
) -> Result<Pid> {
    if !(WaitOptions::all() - WaitOptions::EXITED - WaitOptions::NOWAIT).contains(options) {
        return Err(Errno::EINVAL);
    }
    let children = match pid {
        ..-1 if pid.checked_neg().is_none() => return Err(Errno::ESRCH),
        ..-1 => Children::Group(task.find_pid(pid.unsigned_abs())),
        -1 => Children::Any,
        0 => Children::Group(task.process().group()),
        1.. => Children::One(task.find_pid(pid as Pid)),
    };
    let Some(report) = task.wait(children, options | WaitOptions::EXITED)? else {
        return Ok(0);
    };
    status.write_optional(&report.status.raw())?;
    usage.write_optional(&rusage(report.usage))?;
    Ok(report.pid)
}

pub fn waitid(
    task: &mut Task,
    kind: u32,
    id: i32,
    info: UserPtr<u8>,
    options: WaitOptions,
    usage: UserPtr<Rusage>,
) -> Result<()> {
    let events = WaitOptions::EXITED | WaitOptions::STOPPED | WaitOptions::CONTINUED;
    if !WaitOptions::all().contains(options) || !options.intersects(events) {
        return Err(Errno::EINVAL);
    }
    let mut implied = WaitOptions::empty();
    let children = match (kind, id) {
        (P_ALL, _) => Children::Any,
        (P_PID, 1..) => Children::One(task.find_pid(id as Pid)),
        (P_PGID, 0) => Children::Group(task.process().group()),
        (P_PGID, 1..) => Children::Group(task.find_pid(id as Pid)),
        (P_PIDFD, 0..) => {
            let file = task.file(Fd(id))?;
            implied.set(
                WaitOptions::NOHANG,
                file.flags().contains(OpenFlags::NONBLOCK),
            );
            let process = pidfd::process(&file).map_err(|errno| {
                if errno == Errno::ESRCH {
                    Errno::ECHILD
                } else {
                    errno
                }
            })?;
            Children::One(process.pid())
        }
        _ => return Err(Errno::EINVAL),
    };
    let found = match task.wait(children, options | implied)? {
        Some(report) => {
            usage.write_optional(&rusage(report.usage))?;
            let (code, status) = report.status.code_and_status();
            SigInfo::child(Signal::SIGCHLD, code, report.pid, report.uid, status, 0)
        }
        None if options.contains(WaitOptions::NOHANG) => SigInfo::default(),
        None => return Err(Errno::EAGAIN),
    };
    match info.is_null() {
        true => Ok(()),
        false => info.write_slice(&found.as_bytes()[..WAITID_INFO_LEN]),
    }
}
