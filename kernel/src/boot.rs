//! Turns the monitor's [`BootConfig`] into a root and a first process.

use alloc::boxed::Box;
use alloc::sync::Arc;

use drivers::control::Report;
use fs::{Caller, Credentials, File, Path, RootBuilder};
use hypercall::boot::{BootConfig, Start};
use hypercall::errand::{CELL, News};
use hypercall::net::Network;
use linux_abi::fs::OpenFlags;
use linux_abi::{Errno, Result};
use mm::Source;
use platform::Lock;
use task::Task;

use crate::launch::{self, failed};
use crate::{service, vdso};

/// The first process, until it runs.
static HELD: Lock<Option<Box<Task>>> = Lock::new(None);

/// Starts the program unless it is to be held, or says why it can't be started.
pub fn start_first_process() -> core::result::Result<(), Report> {
    let config = platform::take_config(BootConfig::decode).ok_or(failed(Errno::EINVAL))?;
    service::allow(config.allowance);
    syscall::set_vdso(&vdso::IMAGE);
    drivers::merge_output(config.merge_output);
    if config.strace {
        syscall::strace::enable(match config.merge_output && config.console.is_some() {
            true => tty::console::log,
            false => |line| drivers::stderr().write_all(line),
        });
    }

    let tree = RootBuilder::new(&config.root).map_err(failed)?;
    syscall::mount_system(&tree).map_err(failed)?;
    task::found_cell(tree.root(), config.is_init, service::first_process_ended);
    apply_settings(tree.kernel(), &config)?;
    furnish(&tree, &config)?;
    let owner = launch::credentials(&config.launch);
    let streams = open_stdio(tree.kernel(), &owner, &config).map_err(failed)?;
    let task = launch::prepare(&config.launch, streams, tty::console::attach)?;
    syscall::set_names(&task, &config.hostname, config.domainname.as_deref()).map_err(failed)?;
    *HELD.lock() = Some(task);
    if config.start != Start::Held {
        release(config.network).map_err(failed)?;
    }
    if config.start != Start::AtOnce {
        drivers::errands::send(CELL, &News::Started);
    }
    Ok(())
}

/// Lets the first process run, on this network.
pub fn release(network: Option<Network>) -> Result<()> {
    let task = HELD.lock().take().ok_or(Errno::EALREADY)?;
    network.map_or(Ok(()), net::attach)?;
    task.spawn(syscall::run)
}

fn apply_settings(kernel: &dyn Caller, config: &BootConfig) -> core::result::Result<(), Report> {
    let write = |name: &[u8], value: &[u8]| {
        let path = [b"/proc/sys/", name].concat();
        let file = fs::open(kernel, Path::new(&path), OpenFlags::WRONLY, 0)?;
        file.write(kernel, &mut Source::kernel(value))
    };
    for (index, (name, value)) in (0..).zip(&config.settings) {
        write(name, value).map_err(|errno| Report::SettingFailed(index, errno.number()))?;
    }
    Ok(())
}

fn furnish(tree: &RootBuilder, config: &BootConfig) -> core::result::Result<(), Report> {
    for entry in &config.root.entries {
        tree.add(entry).map_err(failed)?;
    }
    for (index, mount) in (0..).zip(&config.root.mounts) {
        syscall::mount_at_boot(tree, mount)
            .map_err(|errno| Report::MountFailed(index, errno.number()))?;
    }
    let workdir = tree.directory(&config.launch.workdir);
    workdir.map_err(|errno| Report::WorkdirFailed(errno.number()))?;
    if config.root.read_only {
        tree.seal();
    }
    Ok(())
}

fn open_stdio(
    kernel: &dyn Caller,
    owner: &Credentials,
    config: &BootConfig,
) -> Result<[Arc<File>; 3]> {
    let Some(console) = config.console else {
        return fs::stdio(owner, config.merge_output);
    };
    let file = tty::console::open(kernel, owner, console.interactive)?;
    tty::console::resize(console.size);
    Ok([file.clone(), file.clone(), file])
}
