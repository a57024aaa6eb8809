//! Who a task acts as. The rules for changing that are the task layer's.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::socket::Ucred;
use linux_abi::{Capabilities, SecureBits};

use crate::{IdKind, Pids, Users};

/// A task's four user ids, or its four group ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    /// Who started it.
    pub real: u32,
    /// Who it acts as.
    pub effective: u32,
    /// Who it may act as again.
    pub saved: u32,
    /// Who it acts as towards files.
    pub fs: u32,
}

impl Ids {
    /// Four times the same id.
    pub const fn all(id: u32) -> Self {
        Self {
            real: id,
            effective: id,
            saved: id,
            fs: id,
        }
    }
}

/// A task's identity and privileges, as credentials(7) and capabilities(7) describe them.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user ids.
    pub user: Ids,
    /// The group ids.
    pub group: Ids,
    /// The supplementary groups, sorted.
    pub groups: Arc<Vec<u32>>,
    /// The capabilities in force.
    pub effective: Capabilities,
    /// Those that may be put in force.
    pub permitted: Capabilities,
    /// Those that a program may be given by its file.
    pub inheritable: Capabilities,
    /// The most that `execve` can grant.
    pub bounding: Capabilities,
    /// Those that survive an ordinary `execve`.
    pub ambient: Capabilities,
    /// What being root, or ceasing to be, does to them.
    pub secure_bits: SecureBits,
    /// The user namespace in which it has them, and by whose names it knows users and groups.
    pub users: Users,
    /// The PID namespace by whose ids it knows tasks.
    pub pids: Pids,
}

impl Credentials {
    /// The credentials that a cell's first task starts with.
    pub fn new(uid: u32, gid: u32) -> Self {
        Self::bounded(uid, gid, Capabilities::USUAL)
    }

    /// The same, with another bounding set than the usual.
    pub fn bounded(uid: u32, gid: u32, bounding: Capabilities) -> Self {
        let held = if uid == 0 {
            bounding
        } else {
            Capabilities::empty()
        };
        Self {
            user: Ids::all(uid),
            group: Ids::all(gid),
            groups: Arc::default(),
            effective: held,
            permitted: held,
            inheritable: Capabilities::empty(),
            bounding,
            ambient: Capabilities::empty(),
            secure_bits: SecureBits::empty(),
            users: Users::default(),
            pids: Pids::default(),
        }
    }

    /// Whether a capability is in force in the whole cell.
    #[inline]
    pub fn can(&self, capability: Capabilities) -> bool {
        self.can_here(capability) && self.users.is_first()
    }

    /// Whether it is in the task's own user namespace.
    #[inline]
    pub fn can_here(&self, capability: Capabilities) -> bool {
        self.effective.contains(capability)
    }

    /// Whether it is over what has this owner and group.
    pub fn can_on(&self, uid: u32, gid: u32, capability: Capabilities) -> bool {
        self.can_here(capability) && self.users.maps(uid, gid)
    }

    /// Whether it is in a user namespace. Whoever has made one has every capability there.
    pub fn can_in(&self, users: &Users, capability: Capabilities) -> bool {
        let is_own = |it: &Users| it.number() == self.users.number();
        let has_made =
            |it: &Users| it.parent().is_some_and(is_own) && it.maker() == self.user.effective;
        users
            .lineage()
            .any(|it| has_made(it) || is_own(it) && self.can_here(capability))
    }

    /// A process, user and group, by the ids that it knows them by.
    pub fn show(&self, Ucred { pid, uid, gid }: Ucred) -> Ucred {
        let (uid, gid) = (
            self.users.show(IdKind::User, uid),
            self.users.show(IdKind::Group, gid),
        );
        Ucred {
            pid: self.pids.show(pid),
            uid,
            gid,
        }
    }

    /// Whether it acts as another user or group than the one that started it.
    pub fn is_set_id(&self) -> bool {
        self.user.real != self.user.effective || self.group.real != self.group.effective
    }

    /// Whether files of this group count as the task's group's.
    pub fn in_group(&self, gid: u32) -> bool {
        self.group.fs == gid || self.groups.binary_search(&gid).is_ok()
    }

    /// The credentials that `access` checks with: those of whoever started the task.
    pub fn as_real(&self) -> Self {
        let mut real = self.clone();
        real.user.fs = self.user.real;
        real.group.fs = self.group.real;
        if !self.secure_bits.contains(SecureBits::NO_SETUID_FIXUP) {
            real.effective = if self.users.is_root(self.user.real) {
                self.permitted
            } else {
                Capabilities::empty()
            };
        }
        real
    }
}
