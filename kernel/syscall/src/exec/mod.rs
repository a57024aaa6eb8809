//! Programs: `execve`, and the cell's first program.

mod elf;
mod error;
mod image;
mod load;
mod script;
mod stack;
mod strings;

use alloc::format;
use alloc::vec::Vec;

use fs::Caller;
use linux_abi::fs::{AtFlags, Fd};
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

/// Loads the cell's first program on behalf of `caller`.
pub fn load_first(
    caller: &dyn Caller,
    path: &[u8],
    args: &[Vec<u8>],
    env: &[Vec<u8>],
) -> error::Result<Image> {
    let limits = task::default_memory_limits();
    let request = Request {
        file: image::open(caller, path)?,
        strings: Strings::from_kernel(path, args, env, limits.stack)?,
        name: base_name(path),
        limits,
        path_is_lost: false,
        no_new_privileges: false,
        is_fixed: false,
    };
    request.load(caller)
}

fn base_name(path: &[u8]) -> Name {
    Name::new(path.rsplit(|&byte| byte == b'/').next().unwrap_or(path))
}
