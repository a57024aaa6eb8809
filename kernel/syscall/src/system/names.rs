//! What the system calls itself.

use linux_abi::system::{UtsField, Utsname};
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use platform::Lock;
use task::Task;

/// Programs choose which calls to try by this version of Linux.
pub(crate) const RELEASE: &str = "6.1.0-paracell";
pub(crate) const VERSION: &str = concat!("#1 SMP ParaCell ", env!("CARGO_PKG_VERSION"));
const MAX_LEN: usize = size_of::<UtsField>() - 1;

static NAMES: Lock<Utsname> = Lock::new(Utsname {
    sysname: field(b"Linux"),
    nodename: field(b"(none)"),
    release: field(RELEASE.as_bytes()),
    version: field(VERSION.as_bytes()),
    machine: field(b"x86_64"),
    domainname: field(b"(none)"),
});

const fn field(text: &[u8]) -> UtsField {
    let mut field = [0; _];
    field.split_at_mut(text.len()).0.copy_from_slice(text);
    field
}

/// Names the cell.
pub fn set_hostname(name: &[u8]) -> Result<()> {
    if name.len() > MAX_LEN {
        return Err(Errno::EINVAL);
    }
    NAMES.lock().nodename = field(name);
    Ok(())
}

pub(crate) fn current() -> Utsname {
    *NAMES.lock()
}

pub(super) fn uname(_: &mut Task, out: UserPtr<Utsname>) -> Result<()> {
    out.write(&current())
}

pub(super) fn sethostname(task: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    read_name(task, name, len).map(|name| NAMES.lock().nodename = name)
}

pub(super) fn setdomainname(task: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    read_name(task, name, len).map(|name| NAMES.lock().domainname = name)
}

fn read_name(task: &Task, name: UserPtr<u8>, len: u32) -> Result<UtsField> {
    if !task.capable(Capabilities::SYS_ADMIN) {
        return Err(Errno::EPERM);
    }
    let mut field = field(b"");
    name.read_slice(
        field[..MAX_LEN]
            .get_mut(..len as usize)
            .ok_or(Errno::EINVAL)?,
    )?;
    Ok(field)
}
