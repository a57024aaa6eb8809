//! Users, groups and capabilities.

use alloc::sync::Arc;
use alloc::vec::Vec;

use fs::IdKind;
use linux_abi::general::{
    _LINUX_CAPABILITY_VERSION_1, _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3,
    NGROUPS_MAX,
};
use linux_abi::task::{CapData, CapHeader};
use linux_abi::{Capabilities, Errno, Result};
use mm::UserPtr;
use task::Task;
use task::credentials::{IdChange, change_capabilities, change_group, change_user};

use super::thread_or_self;

/// The kernel's id for one that a task has named, where -1 means "unchanged".
pub(crate) fn given(task: &Task, kind: IdKind, id: u32) -> Result<Option<u32>> {
    (id != u32::MAX)
        .then(|| task.credentials().users.find(kind, id))
        .transpose()
}

#[inline]
fn shown(task: &Task, kind: IdKind, id: u32) -> u32 {
    task.credentials().users.show(kind, id)
}

/// The calls that are the same for users and for groups.
macro_rules! id_calls {
    ($ids:ident, $kind:expr, $change:ident: $get:ident $gete:ident $getres:ident
        $set:ident $setre:ident $setres:ident $setfs:ident) => {
        pub fn $get(task: &mut Task) -> Result<u32> {
            Ok(shown(task, $kind, task.credentials().$ids.real))
        }

        pub fn $gete(task: &mut Task) -> Result<u32> {
            Ok(shown(task, $kind, task.credentials().$ids.effective))
        }

        pub fn $getres(
            task: &mut Task,
            real: UserPtr<u32>,
            effective: UserPtr<u32>,
            saved: UserPtr<u32>,
        ) -> Result<()> {
            real.write(&$get(task)?)?;
            effective.write(&$gete(task)?)?;
            saved.write(&shown(task, $kind, task.credentials().$ids.saved))
        }

        pub fn $set(task: &mut Task, id: u32) -> Result<()> {
            let change = IdChange::All(given(task, $kind, id)?.ok_or(Errno::EINVAL)?);
            task.change_credentials(|new| $change(new, change))
        }

        pub fn $setre(task: &mut Task, real: u32, effective: u32) -> Result<()> {
            let given = |id| given(task, $kind, id);
            let change = IdChange::RealEffective(given(real)?, given(effective)?);
            task.change_credentials(|new| $change(new, change))
        }

        pub fn $setres(task: &mut Task, real: u32, effective: u32, saved: u32) -> Result<()> {
            let given = |id| given(task, $kind, id);
            let change =
                IdChange::RealEffectiveSaved(given(real)?, given(effective)?, given(saved)?);
            task.change_credentials(|new| $change(new, change))
        }

        /// It gives the old id, whether or not it could change it.
        pub fn $setfs(task: &mut Task, id: u32) -> Result<u32> {
            let old = task.credentials().$ids.fs;
            let change = IdChange::FileSystem(given(task, $kind, id).ok().flatten().unwrap_or(old));
            let _ = task.change_credentials(|new| $change(new, change));
            Ok(shown(task, $kind, old))
        }
    };
}

id_calls!(user, IdKind::User, change_user:
    getuid geteuid getresuid setuid setreuid setresuid setfsuid);
id_calls!(group, IdKind::Group, change_group:
    getgid getegid getresgid setgid setregid setresgid setfsgid);

pub fn getgroups(task: &mut Task, size: i32, list: UserPtr<u32>) -> Result<usize> {
    let groups = &task.credentials().groups;
    match usize::try_from(size) {
        Ok(0) => {}
        Ok(size) if size >= groups.len() => {
            let write = |(index, &gid)| list.add(index).write(&shown(task, IdKind::Group, gid));
            groups.iter().enumerate().try_for_each(write)?;
        }
        _ => return Err(Errno::EINVAL),
    }
    Ok(groups.len())
}

pub fn setgroups(task: &mut Task, size: u32, list: UserPtr<u32>) -> Result<()> {
    let who = task.credentials();
    let has_map = who.users.map(IdKind::Group, &who.users).next().is_some();
    if !(who.can_here(Capabilities::SETGID) && has_map && who.users.allows_setgroups()) {
        return Err(Errno::EPERM);
    }
    if size > NGROUPS_MAX {
        return Err(Errno::EINVAL);
    }
    let mut groups = Vec::new();
    groups
        .try_reserve_exact(size as usize)
        .or(Err(Errno::ENOMEM))?;
    groups.resize(size as usize, 0);
    list.read_slice(&mut groups)?;
    for gid in &mut groups {
        *gid = who.users.find(IdKind::Group, *gid)?;
    }
    groups.sort_unstable();
    task.change_credentials(|new| {
        new.groups = Arc::new(groups);
        Ok(())
    })
}

/// How many [`CapData`] go with a header. An unknown version is answered with the kernel's own.
fn data_len(header: UserPtr<CapHeader>) -> Result<usize> {
    match header.cast::<u32>().read()? {
        _LINUX_CAPABILITY_VERSION_1 => Ok(1),
        _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => Ok(2),
        _ => header
            .cast::<u32>()
            .write(&_LINUX_CAPABILITY_VERSION_3)
            .and(Err(Errno::EINVAL)),
    }
}

pub fn capget(task: &mut Task, header: UserPtr<CapHeader>, data: UserPtr<CapData>) -> Result<()> {
    let len = match data_len(header) {
        Ok(_) | Err(Errno::EINVAL) if data.is_null() => return Ok(()),
        len => len?,
    };
    let who = match header.read()?.pid {
        ..0 => return Err(Errno::EINVAL),
        tid => thread_or_self(task, tid)?.credentials(),
    };
    let halves = [0, 32].map(|shift| CapData {
        effective: (who.effective.bits() >> shift) as u32,
        permitted: (who.permitted.bits() >> shift) as u32,
        inheritable: (who.inheritable.bits() >> shift) as u32,
    });
    data.write_slice(&halves[..len])
}

pub fn capset(task: &mut Task, header: UserPtr<CapHeader>, data: UserPtr<CapData>) -> Result<()> {
    let len = data_len(header)?;
    if ![0, task.show_pid(task.tid()) as i32].contains(&header.read()?.pid) {
        return Err(Errno::EPERM);
    }
    let mut halves = [CapData::default(); 2];
    data.read_slice(&mut halves[..len])?;
    let set = |half: fn(&CapData) -> u32| {
        Capabilities::from_bits_truncate(
            u64::from(half(&halves[0])) | u64::from(half(&halves[1])) << 32,
        )
    };
    let (effective, permitted) = (set(|data| data.effective), set(|data| data.permitted));
    task.change_credentials(|new| {
        change_capabilities(new, effective, permitted, set(|data| data.inheritable))
    })
}
