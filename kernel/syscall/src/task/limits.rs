//! Limits on resources, and accounts of their use.

use linux_abi::general::{RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD};
use linux_abi::task::{Resource, Rlimit, Rusage, Tms};
use linux_abi::time::Timeval;
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::{Task, Usage};

use super::thread_or_self;

fn resource(number: u32) -> Result<Resource> {
    Resource::ALL
        .get(number as usize)
        .copied()
        .ok_or(Errno::EINVAL)
}

pub fn getrlimit(task: &mut Task, number: u32, limit: UserPtr<Rlimit>) -> Result<()> {
    limit.write(&task.process().limit(resource(number)?))
}

pub fn setrlimit(task: &mut Task, number: u32, limit: UserPtr<Rlimit>) -> Result<()> {
    let (limit, privileged) = (limit.read()?, task.capable(Capabilities::SYS_RESOURCE));
    task.process()
        .set_limit(resource(number)?, limit, privileged)
        .map(drop)
}

pub fn prlimit64(
    task: &mut Task,
    pid: i32,
    number: u32,
    new: UserPtr<Rlimit>,
    old: UserPtr<Rlimit>,
) -> Result<()> {
    let (new, target) = (new.read_optional()?, thread_or_self(task, pid)?);
    let (own, theirs) = (task.credentials(), target.credentials());
    let all_are = |ids: fs::Ids, id| [ids.real, ids.effective, ids.saved] == [id; 3];
    let is_owner = all_are(theirs.user, own.user.real) && all_are(theirs.group, own.group.real);
    let privileged = task.capable(Capabilities::SYS_RESOURCE);
    if !(target.tid() == task.tid() || is_owner || privileged) {
        return Err(Errno::EPERM);
    }
    old.write_optional(&match new {
        Some(new) => target
            .process()
            .set_limit(resource(number)?, new, privileged)?,
        None => target.process().limit(resource(number)?),
    })
}

pub fn rusage(usage: Usage) -> Rusage {
    Rusage {
        user_time: Timeval::from_nanos(usage.cpu_time),
        max_resident: usage.peak_resident / 1024,
        minor_faults: usage.faults,
        ..Rusage::default()
    }
}

pub fn getrusage(task: &mut Task, who: i32, usage: UserPtr<Rusage>) -> Result<()> {
    let process = task.process();
    usage.write(&rusage(match who as u32 {
        RUSAGE_SELF => process.usage(),
        RUSAGE_THREAD => Usage {
            cpu_time: task.thread().cpu_time(),
            ..process.usage()
        },
        _ if who == RUSAGE_CHILDREN => process.children_usage(),
        _ => return Err(Errno::EINVAL),
    }))
}

pub fn times(task: &mut Task, times: UserPtr<Tms>) -> Result<u64> {
    times.write_optional(&Tms {
        user: task.process().cpu_time() / Tms::TICK_NANOS,
        children_user: task.process().children_usage().cpu_time / Tms::TICK_NANOS,
        ..Tms::default()
    })?;
    Ok(platform::clock::monotonic() / Tms::TICK_NANOS)
}
