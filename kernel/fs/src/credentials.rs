//! Who a task acts as. The rules for changing that are the task layer's.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::Capabilities;

/// What root may do in a cell: the same as in a container, and mounting, which means nothing to
/// the host.
const ROOT: Capabilities = Capabilities::CHOWN
    .union(Capabilities::DAC_OVERRIDE)
    .union(Capabilities::FOWNER)
    .union(Capabilities::FSETID)
    .union(Capabilities::KILL)
    .union(Capabilities::SETGID)
    .union(Capabilities::SETUID)
    .union(Capabilities::SETPCAP)
    .union(Capabilities::NET_BIND_SERVICE)
    .union(Capabilities::NET_RAW)
    .union(Capabilities::SYS_CHROOT)
    .union(Capabilities::SYS_ADMIN)
    .union(Capabilities::MKNOD)
    .union(Capabilities::AUDIT_WRITE)
    .union(Capabilities::SETFCAP);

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
    /// `PR_SET_KEEPCAPS`: ceasing to be root leaves the permitted set alone.
    pub keep_capabilities: bool,
}

impl Credentials {
    /// The credentials that a cell's first task starts with.
    pub fn new(uid: u32, gid: u32) -> Self {
        let held = if uid == 0 {
            ROOT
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
            bounding: ROOT,
            ambient: Capabilities::empty(),
            keep_capabilities: false,
        }
    }

    /// Whether a capability is in force.
    #[inline]
    pub fn can(&self, capability: Capabilities) -> bool {
        self.effective.contains(capability)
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
        real.effective = match self.user.real {
            0 => self.permitted,
            _ => Capabilities::empty(),
        };
        real
    }
}
