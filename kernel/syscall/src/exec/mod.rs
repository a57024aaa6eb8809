//! Programs: `execve`, and those that are started from outside.

mod elf;
mod error;
mod image;
mod load;
mod script;
#[cfg(feature = "seams")]
pub mod seam;
mod stack;
mod strings;

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use fs::{Caller, File};
use hypercall::launch::Launch;
use linux_abi::fs::{AtFlags, Fd};
use linux_abi::task::Resource;
use linux_abi::{Errno, Result};
use mm::{UserPtr, UserStr};
use task::{Image, Name, Task};

pub use self::error::ExecError;
use self::image::Request;
pub use self::load::set_vdso;
use self::strings::Strings;

crate::table::syscalls! {
    execve => execve, note "64-bit x86 ELF and `#!` only. A malformed or truncated ELF file gives \
        `ENOEXEC` even where Linux would kill the process.";
    execveat => execveat, partial "No `AT_EXECVE_CHECK`.";
}

fn execve(task: &mut Task, path: UserStr, args: UserPtr<usize>, env: UserPtr<usize>) -> Result<()> {
    execveat(task, Fd::CWD, path, args, env, AtFlags::empty())
}

fn execveat(
    task: &mut Task,
    directory: Fd,
    path: UserStr,
    args: UserPtr<usize>,
    env: UserPtr<usize>,
    flags: AtFlags,
) -> Result<()> {
    if !(AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).contains(flags) {
        return Err(Errno::EINVAL);
    }
    let location = crate::fs::locate(task, directory, path, flags)?;
    let file = fs::open_executable(task, &location)?;

    let mut path = path.with_path(|path| Ok(path.to_vec()))?;
    let name = match path.is_empty() {
        true => Name::new(&location.name()),
        false => base_name(&path),
    };
    let mut path_is_lost = false;
    if directory != Fd::CWD && !path.starts_with(b"/") {
        let separator = if path.is_empty() { "" } else { "/" };
        path.splice(
            ..0,
            format!("/dev/fd/{}{separator}", directory.0).into_bytes(),
        );
        path_is_lost = task.files().is_close_on_exec(directory)?;
    }
    let limits = task.process().memory_limits();
    let strings = Strings::from_user(path, args, env, limits.stack)?;
    let no_new_privileges = task.thread().has_no_new_privileges() || task.has_unprivileged_tracer();
    let request = Request {
        file,
        strings,
        name,
        limits,
        path_is_lost,
        no_new_privileges,
        is_fixed: task.settings.persona & linux_abi::task::ADDR_NO_RANDOMIZE != 0,
    };
    let image = request.load(task).map_err(|error| error.errno)?;
    task.exec(image)
}

/// Loads a program on behalf of `caller`, which is no task.
pub fn load_launch(caller: &dyn Caller, launch: &Launch) -> error::Result<Image> {
    let mut limits = task::default_memory_limits();
    let stack = launch
        .limits
        .iter()
        .find(|it| it.0 == Resource::Stack as u32);
    limits.stack = stack.map_or(limits.stack, |it| it.1);
    let (path, file) = search(caller, launch)?;
    let request = Request {
        file,
        strings: Strings::from_kernel(&path, &launch.args, &launch.env, limits.stack)?,
        name: base_name(&path),
        limits,
        path_is_lost: false,
        no_new_privileges: launch.no_new_privileges,
        is_fixed: false,
    };
    request.load(caller)
}

/// Opens the program. On `PATH`, a file that can't be executed is the error only if there is no other.
fn search(caller: &dyn Caller, launch: &Launch) -> Result<(Vec<u8>, Arc<File>)> {
    let (name, mut error) = (&launch.program, Errno::ENOENT);
    if name.contains(&b'/') {
        return Ok((name.clone(), image::open(caller, name)?));
    }
    let folders = launch.variable(b"PATH").into_iter();
    for folder in folders.flat_map(|it| it.split(|&byte| byte == b':')) {
        let path = [if folder.is_empty() { b"." } else { folder }, name].join(&b'/');
        match image::open(caller, &path) {
            Ok(file) => return Ok((path, file)),
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            Err(errno) => error = errno,
        }
    }
    Err(error)
}

fn base_name(path: &[u8]) -> Name {
    Name::new(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path))
}
