//! Turns the monitor's [`BootConfig`] into a root and a first process.

use alloc::sync::Arc;

use drivers::control::Report;
use fs::{
    Caller, Credentials, FdTable, FsContext, Impersonation, Location, Privileged, RootBuilder,
};
use hypercall::boot::BootConfig;
use linux_abi::{Errno, Result};
use task::Task;

use crate::{service, vdso};

/// Starts the program, or says why it can't be started.
pub fn start_first_process() -> core::result::Result<(), Report> {
    let config = platform::take_boot_config().ok_or(failed(Errno::EINVAL))?;
    syscall::set_vdso(&vdso::IMAGE);
    if config.strace {
        syscall::strace::enable(match config.merge_output {
            true if config.console.is_some() => tty::console::log,
            true => |line| drivers::stdout().write_all(line),
            false => |line| drivers::stderr().write_all(line),
        });
    }

    config
        .network
        .clone()
        .map_or(Ok(()), net::attach)
        .map_err(failed)?;
    let (root, workdir) = build_root(&config)?;
    let privileged = Privileged::new(root.clone());
    privileged.context().set_cwd(workdir.clone());
    let context = FsContext::new(root);
    context.set_cwd(workdir);

    let mut credentials = Credentials::bounded(
        config.uid,
        config.gid,
        linux_abi::Capabilities::from_bits_truncate(config.capabilities),
    );
    credentials.groups = Arc::new(config.groups.clone());
    let files = open_stdio(&privileged, &credentials, &config).map_err(failed)?;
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
    syscall::set_hostname(&task, &config.hostname).map_err(failed)?;
    tty::console::attach(task.process()).map_err(failed)?;
    task.spawn(syscall::run).map_err(failed)
}

fn failed(errno: Errno) -> Report {
    Report::BootFailed(errno.number())
}

/// The root and the working directory.
fn build_root(config: &BootConfig) -> core::result::Result<(Location, Location), Report> {
    let tree = RootBuilder::new(config.root.base).map_err(failed)?;
    syscall::mount_system(&tree).map_err(failed)?;
    for entry in &config.root.entries {
        tree.add(entry).map_err(failed)?;
    }
    for (index, volume) in (0..).zip(&config.root.volumes) {
        tree.add_volume(volume)
            .map_err(|errno| Report::VolumeFailed(index, errno.number()))?;
    }
    let workdir = tree.directory(&config.workdir);
    let workdir = workdir.map_err(|errno| Report::WorkdirFailed(errno.number()))?;
    if config.root.read_only {
        tree.seal();
    }
    Ok((tree.root(), workdir))
}

fn open_stdio(
    kernel: &Privileged,
    owner: &Credentials,
    config: &BootConfig,
) -> Result<Arc<FdTable>> {
    let streams = match config.console {
        Some(console) => {
            let file = tty::console::open(kernel, owner, console.interactive)?;
            tty::console::resize(console.size);
            [file.clone(), file.clone(), file]
        }
        None => fs::stdio(owner, config.merge_output)?,
    };
    let files = FdTable::new();
    for file in streams {
        files.insert(file, false, u64::MAX)?;
    }
    Ok(files)
}
