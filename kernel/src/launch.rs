//! Turns a [`Launch`] into a process that is ready to run.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use drivers::control::Report;
use fs::{Caller, Credentials, FdTable, File, Follow, FsContext, Impersonation, Path, Privileged};
use hypercall::launch::Launch;
use linux_abi::task::{BpfInstruction, Resource, Rlimit, Signal, WaitStatus};
use linux_abi::{Capabilities, Errno, Result};
use task::{Process, Task};

/// The report of a step that has no better one.
pub fn failed(errno: Errno) -> Report {
    Report::BootFailed(errno.number())
}

/// The report of a process that has ended so.
pub fn ending(pid: u32, status: WaitStatus) -> Report {
    match status {
        WaitStatus::Exited(code) => Report::Exited(code),
        _ if task::oom_victim() == Some(pid) => Report::OutOfMemory,
        _ => Report::Killed(status.signal().unwrap_or(Signal::SIGKILL).number() as u8),
    }
}

/// Who it is before its program is executed.
pub fn credentials(launch: &Launch) -> Credentials {
    let (sets, of) = (launch.capabilities, Capabilities::from_bits_truncate);
    Credentials {
        groups: Arc::new(launch.groups.clone()),
        bounding: of(sets.bounding),
        permitted: of(sets.permitted),
        effective: of(sets.effective),
        inheritable: of(sets.inheritable),
        ambient: of(sets.ambient & sets.permitted & sets.inheritable),
        ..Credentials::new(launch.uid, launch.gid)
    }
}

/// Loads the program, and makes its process. `finish` has the last word on that.
pub fn prepare(
    launch: &Launch,
    streams: [Arc<File>; 3],
    finish: impl FnOnce(&Process) -> Result<()>,
) -> core::result::Result<Box<Task>, Report> {
    let kernel = Privileged::new(task::cell_root());
    let workdir = fs::resolve(&kernel, Path::new(&launch.workdir), Follow::Yes)
        .and_then(|it| it.check_searchable(kernel.credentials()).and(Ok(it)))
        .map_err(|errno| Report::WorkdirFailed(errno.number()))?;
    let context = FsContext::new(task::cell_root());
    kernel.context().set_cwd(workdir.clone());
    context.set_cwd(workdir);
    launch.umask.map(|it| context.set_umask(it));

    let files = FdTable::new();
    for file in streams {
        files.insert(file, false, u64::MAX).map_err(failed)?;
    }
    let caller = Impersonation {
        caller: &kernel,
        credentials: credentials(launch),
    };
    let image = syscall::load_launch(&caller, launch);
    let image = image.map_err(|error| Report::ExecFailed(error.errno.number(), error.flaw))?;
    let task = Task::parentless(image, context, files).map_err(failed)?;
    match restrain(&task, launch).and_then(|()| finish(task.process())) {
        Ok(()) => Ok(task),
        // The end of the first would be the cell's, and hide the reason.
        Err(errno) if task.pid() == task::FIRST_PID => Err(failed(errno)),
        Err(errno) => {
            task.finish_unstarted();
            Err(failed(errno))
        }
    }
}

fn restrain(task: &Task, launch: &Launch) -> Result<()> {
    let process = task.process();
    for &(number, soft, hard) in &launch.limits {
        let resource = Resource::ALL.get(number as usize).ok_or(Errno::EINVAL)?;
        process.set_limit(*resource, Rlimit { soft, hard }, true)?;
    }
    process.oom_adjustment.store(launch.oom_adjustment, Relaxed);
    if launch.no_new_privileges {
        task.thread().renounce_new_privileges();
    }
    if !launch.filter.is_empty() {
        let instructions = launch
            .filter
            .iter()
            .map(|&it| BpfInstruction::from_bits(it));
        task.impose_filter(&Vec::from_iter(instructions), false)?;
    }
    Ok(())
}
