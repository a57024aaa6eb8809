//! How a process that no other has started begins: the cell's first, or an [errand](crate::errand)'s.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// A program, and what it starts with. Names and arguments are bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// A path in the cell, or a name to look for on the `PATH` of `env`.
    pub program: Vec<u8>,
    /// Its arguments, the zeroth included.
    pub args: Vec<Vec<u8>>,
    /// Its environment, as `NAME=value`.
    pub env: Vec<Vec<u8>>,
    /// Its working directory. The first process's is made if it is missing.
    pub workdir: Vec<u8>,
    /// Its user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its supplementary groups, sorted.
    pub groups: Vec<u32>,
    /// Its capabilities, before the program is executed.
    pub capabilities: CapabilitySets,
    /// `PR_SET_NO_NEW_PRIVS`.
    pub no_new_privileges: bool,
    /// Its umask, unless that is the usual one.
    pub umask: Option<u32>,
    /// The limits that aren't the usual ones: `RLIMIT_*`, the soft value and the hard one.
    pub limits: Vec<(u32, u64, u64)>,
    /// `oom_score_adj`.
    pub oom_adjustment: i32,
    /// A seccomp filter, unless it is empty: each instruction's eight bytes.
    pub filter: Vec<u64>,
}

/// The sets of capabilities(7).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as above")]
pub struct CapabilitySets {
    pub bounding: u64,
    pub permitted: u64,
    pub effective: u64,
    pub inheritable: u64,
    pub ambient: u64,
}

impl CapabilitySets {
    /// Those of a user who has all of `bounding` if it is root, and else none.
    pub fn bounded(uid: u32, bounding: u64) -> Self {
        let held = if uid == 0 { bounding } else { 0 };
        Self {
            bounding,
            permitted: held,
            effective: held,
            ..Self::default()
        }
    }
}

impl Launch {
    /// The value of one of its variables.
    pub fn variable(&self, name: &[u8]) -> Option<&[u8]> {
        let mut all = self.env.iter();
        all.find_map(|it| it.strip_prefix(name)?.strip_prefix(b"="))
    }

    /// Gives a variable this value, in place of any that it has.
    pub fn set_variable(&mut self, name: &[u8], value: &[u8]) {
        let start = [name, b"="].concat();
        self.env.retain(|it| !it.starts_with(&start));
        self.env.push([&start, value].concat());
    }
}
