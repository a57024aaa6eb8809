//! What the system calls itself.

use linux_abi::system::{UtsField, Utsname};
use linux_abi::task::{PER_LINUX32, UNAME26};
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::{Namespaces, Task};

/// Programs choose which calls to try by this version of Linux.
pub(crate) const RELEASE: &str = "6.1.0-paracell";
const RELEASE_AS_2_6: &str = "2.6.61-paracell";
pub(crate) const VERSION: &str = concat!("#1 SMP ParaCell ", env!("CARGO_PKG_VERSION"));
pub(crate) const MAX_LEN: usize = size_of::<UtsField>() - 1;

const fn field(text: &[u8]) -> UtsField {
    let mut field = [0; _];
    field.split_at_mut(text.len()).0.copy_from_slice(text);
    field
}

/// Which of a namespace's names.
#[derive(Clone, Copy)]
pub(crate) enum Which {
    Host,
    Domain,
}

/// Names the cell, whose first task this is.
pub fn set_names(task: &Task, host: &[u8], domain: Option<&[u8]>) -> Result<()> {
    set(task.namespaces(), Which::Host, host)?;
    domain.map_or(Ok(()), |it| set(task.namespaces(), Which::Domain, it))
}

pub(crate) fn set(namespaces: &Namespaces, which: Which, name: &[u8]) -> Result<()> {
    if name.len() > MAX_LEN {
        return Err(Errno::EINVAL);
    }
    namespaces.names.lock()[which as usize] = field(name);
    Ok(())
}

pub(super) fn uname(task: &mut Task, out: UserPtr<Utsname>) -> Result<()> {
    let [nodename, domainname] = *task.namespaces().names.lock();
    let persona = task.settings.persona;
    let release = if persona & UNAME26 != 0 {
        RELEASE_AS_2_6
    } else {
        RELEASE
    };
    let machine = if persona & 0xff == PER_LINUX32 {
        "i686"
    } else {
        "x86_64"
    };
    let [sysname, release, version, machine] =
        ["Linux", release, VERSION, machine].map(|it| field(it.as_bytes()));
    out.write(&Utsname {
        sysname,
        nodename,
        release,
        version,
        machine,
        domainname,
    })
}

pub(super) fn sethostname(task: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    set_from_user(task, Which::Host, name, len)
}

pub(super) fn setdomainname(task: &mut Task, name: UserPtr<u8>, len: u32) -> Result<()> {
    set_from_user(task, Which::Domain, name, len)
}

fn set_from_user(task: &Task, which: Which, name: UserPtr<u8>, len: u32) -> Result<()> {
    if !task
        .credentials()
        .can_in(&task.namespaces().names.owner, Capabilities::SYS_ADMIN)
    {
        return Err(Errno::EPERM);
    }
    let mut buffer = [0; MAX_LEN];
    let text = buffer.get_mut(..len as usize).ok_or(Errno::EINVAL)?;
    name.read_slice(text)?;
    set(task.namespaces(), which, text)
}
