//! Turns the monitor's [`BootConfig`] into a root and a first process.

use alloc::sync::Arc;

use drivers::control::Report;
use fs::{Caller, Credentials, FdTable, FsContext, Impersonation, Location, Privileged};
use hypercall::boot::BootConfig;
use linux_abi::{Errno, Result};
use task::Task;

use crate::{service, vdso};

/// Starts the program, or says why it can't be started.
pub fn start_first_process() -> core::result::Result<(), Report> {
    let failed = |errno: Errno| Report::BootFailed(errno.number());
    let config = platform::take_boot_config().ok_or(failed(Errno::EINVAL))?;
    syscall::set_vdso(&vdso::IMAGE);
    syscall::set_hostname(&config.hostname).map_err(failed)?;
    if config.strace {
        syscall::strace::enable(match config.merge_output {
            true => |line| drivers::stdout().write_all(line),
            false => |line| drivers::stderr().write_all(line),
        });
    }

    let root = build_root(&config).map_err(failed)?;
    let privileged = Privileged::new(root.clone());
    let workdir = fs::make_directories(&root, &config.workdir);
    let workdir = workdir.map_err(|errno| Report::WorkdirFailed(errno.number()))?;
    privileged.context().set_cwd(workdir.clone());
    let context = FsContext::new(root);
    context.set_cwd(workdir);

    let credentials = Credentials::new(config.uid, config.gid);
    let files = open_stdio(&credentials, config.merge_output).map_err(failed)?;
    let caller = Impersonation {
        caller: &privileged,
        credentials,
    };
    let image = syscall::load_first(&caller, &config.program, &config.args, &config.env);
    let image = image.map_err(|error| Report::ExecFailed(error.errno.number(), error.flaw))?;
    let task = Task::first(
        image,
        context,
        files,
        config.pids_limit,
        service::first_process_ended,
    );
    task.spawn(syscall::run).map_err(failed)
}

fn build_root(config: &BootConfig) -> Result<Location> {
    let root = fs::build_root(&config.root.entries)?;
    syscall::mount_proc(&fs::make_directories(&root, b"/proc")?)?;
    Ok(root)
}

fn open_stdio(owner: &Credentials, merge_output: bool) -> Result<Arc<FdTable>> {
    let files = FdTable::new();
    for file in fs::stdio(owner, merge_output)? {
        files.insert(file, false, u64::MAX)?;
    }
    Ok(files)
}
