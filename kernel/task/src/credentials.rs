//! The rules by which a task's ids and capabilities change, from credentials(7) and
//! capabilities(7). Each rule edits a copy, which [`Task::change_credentials`] puts in place.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use fs::{IdKind, Ids};
use linux_abi::{Capabilities, Errno, Result, SecureBits};

use crate::{Credentials, Task};

/// The capabilities that follow the file-system user.
const FILE_POWERS: Capabilities = Capabilities::CHOWN
    .union(Capabilities::DAC_OVERRIDE)
    .union(Capabilities::DAC_READ_SEARCH)
    .union(Capabilities::FOWNER)
    .union(Capabilities::FSETID)
    .union(Capabilities::LINUX_IMMUTABLE)
    .union(Capabilities::MAC_OVERRIDE)
    .union(Capabilities::MKNOD);

/// A request to change a task's user ids or its group ids. `None` leaves an id alone.
#[derive(Clone, Copy, Debug)]
pub enum IdChange {
    /// `setuid`.
    All(u32),
    /// `setreuid`.
    RealEffective(Option<u32>, Option<u32>),
    /// `setresuid`.
    RealEffectiveSaved(Option<u32>, Option<u32>, Option<u32>),
    /// `setfsuid`.
    FileSystem(u32),
}

impl IdChange {
    fn apply(self, old: Ids, privileged: bool) -> Result<Ids> {
        let among = |id: Option<u32>, allowed: &[u32]| {
            privileged || id.is_none_or(|id| allowed.contains(&id))
        };
        let held = [old.real, old.effective, old.saved];
        let with = |real: Option<u32>, effective: Option<u32>, saved: Option<u32>| {
            let effective = effective.unwrap_or(old.effective);
            Ids {
                real: real.unwrap_or(old.real),
                effective,
                saved: saved.unwrap_or(old.saved),
                fs: effective,
            }
        };
        let new = match self {
            Self::All(id) if privileged => Some(Ids::all(id)),
            Self::All(id) => {
                among(Some(id), &[old.real, old.saved]).then(|| with(None, Some(id), None))
            }
            Self::RealEffective(real, effective) => {
                let saves = real.is_some() || effective.is_some_and(|id| id != old.real);
                let saved = saves.then(|| effective.unwrap_or(old.effective));
                (among(real, &held[..2]) && among(effective, &held))
                    .then(|| with(real, effective, saved))
            }
            Self::RealEffectiveSaved(real, effective, saved) => [real, effective, saved]
                .iter()
                .all(|&id| among(id, &held))
                .then(|| with(real, effective, saved)),
            Self::FileSystem(fs) => {
                (fs == old.fs || among(Some(fs), &held)).then_some(Ids { fs, ..old })
            }
        };
        new.ok_or(Errno::EPERM)
    }
}

/// Changes the user ids, and the capabilities that go with being root.
pub fn change_user(credentials: &mut Credentials, change: IdChange) -> Result<()> {
    let old = credentials.user;
    let new = change.apply(old, credentials.can_here(Capabilities::SETUID))?;
    credentials.user = new;
    if credentials
        .secure_bits
        .contains(SecureBits::NO_SETUID_FIXUP)
    {
        return Ok(());
    }
    let root = credentials.users.find(IdKind::User, 0).unwrap_or(u32::MAX);
    let has_root = |ids: Ids| [ids.real, ids.effective, ids.saved].contains(&root);
    if has_root(old) && !has_root(new) {
        credentials.ambient = Capabilities::empty();
        if !credentials.secure_bits.contains(SecureBits::KEEP_CAPS) {
            (credentials.permitted, credentials.effective) = Default::default();
        }
    }
    let (was_root, is_root, powers) = match change {
        IdChange::FileSystem(_) => (old.fs == root, new.fs == root, FILE_POWERS),
        _ => (
            old.effective == root,
            new.effective == root,
            Capabilities::all(),
        ),
    };
    if was_root != is_root {
        credentials
            .effective
            .set(powers & credentials.permitted, is_root);
    }
    Ok(())
}

/// Changes the group ids.
pub fn change_group(credentials: &mut Credentials, change: IdChange) -> Result<()> {
    credentials.group = change.apply(
        credentials.group,
        credentials.can_here(Capabilities::SETGID),
    )?;
    Ok(())
}

/// `capset`.
pub fn change_capabilities(
    old: &mut Credentials,
    effective: Capabilities,
    permitted: Capabilities,
    inheritable: Capabilities,
) -> Result<()> {
    let may_add = if old.can_here(Capabilities::SETPCAP) {
        old.bounding
    } else {
        old.bounding & old.permitted
    };
    if !((old.inheritable | may_add).contains(inheritable)
        && old.permitted.contains(permitted)
        && permitted.contains(effective))
    {
        return Err(Errno::EPERM);
    }
    (old.effective, old.permitted, old.inheritable) = (effective, permitted, inheritable);
    old.ambient &= permitted & inheritable;
    Ok(())
}

/// Sets the secure bits. One that is locked can't change, nor can its lock.
pub fn change_secure_bits(credentials: &mut Credentials, new: SecureBits) -> Result<()> {
    let locks = (credentials.secure_bits & SecureBits::LOCKS).bits();
    if (credentials.secure_bits ^ new).bits() & (locks | locks >> 1) != 0 {
        return Err(Errno::EPERM);
    }
    credentials.secure_bits = new;
    Ok(())
}

/// The credentials after `execve` of a file that may be set-user-ID or set-group-ID.
pub fn after_exec(old: &Credentials, set_uid: Option<u32>, set_gid: Option<u32>) -> Credentials {
    let renew = |ids: Ids, set: Option<u32>| Ids {
        real: ids.real,
        ..Ids::all(set.unwrap_or(ids.effective))
    };
    let (user, group) = (renew(old.user, set_uid), renew(old.group, set_gid));
    let same = user.effective == old.user.effective && group.effective == old.group.effective;
    let ambient = if same {
        old.ambient
    } else {
        Capabilities::empty()
    };
    let is_root = |uid| old.users.is_root(uid) && !old.secure_bits.contains(SecureBits::NOROOT);
    let permitted = match is_root(user.real) || is_root(user.effective) {
        true => old.bounding | old.inheritable,
        false => ambient,
    };
    let effective = if is_root(user.effective) {
        permitted
    } else {
        ambient
    };
    Credentials {
        user,
        group,
        effective,
        permitted,
        ambient,
        secure_bits: old.secure_bits - SecureBits::KEEP_CAPS,
        ..old.clone()
    }
}

impl Task {
    /// Edits the task's credentials. If `change` fails, they stay as they were.
    pub fn change_credentials(
        &mut self,
        change: impl FnOnce(&mut Credentials) -> Result<()>,
    ) -> Result<()> {
        let mut new = Credentials::clone(&self.credentials);
        change(&mut new)?;
        self.set_credentials(new);
        Ok(())
    }

    pub(crate) fn set_credentials(&mut self, new: Credentials) {
        let acting = |who: &Credentials| {
            [
                who.user.effective,
                who.user.fs,
                who.group.effective,
                who.group.fs,
            ]
        };
        if acting(&new) != acting(&self.credentials) {
            self.process().dumpable.store(false, Relaxed);
            self.process().parent_death_signal.store(0, Relaxed);
        }
        self.credentials = Arc::new(new);
        self.thread.attributes.lock().credentials = self.credentials.clone();
    }
}
