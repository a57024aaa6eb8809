//! PID namespaces. A task has an id of the cell's, and one in each such namespace from its own outwards.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::fmt;

use linux_abi::task::Pid;
use linux_abi::{Errno, Result};
use platform::Lock;

use super::{MAX_LEVEL, Namespace, Users};

/// A PID namespace. The default is the cell's first, whose ids are the kernel's own.
#[derive(Clone, Default)]
pub struct Pids(Option<Arc<Namespace<Nested>>>);

struct Nested {
    parent: Pids,
    table: Lock<Table>,
}

#[derive(Default)]
struct Table {
    outer: BTreeMap<Pid, Pid>,
    inner: BTreeMap<Pid, Pid>,
    last: Pid,
    /// Its first process has ended.
    is_closed: bool,
}

impl fmt::Debug for Pids {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "pid:[{}]", self.number())
    }
}

impl Pids {
    /// An id that no task has.
    const NOBODY: Pid = i32::MAX as Pid;

    /// A new one within this.
    pub fn nested(&self, owner: Users) -> Result<Self> {
        if self.lineage().count() > MAX_LEVEL {
            return Err(Errno::ENOSPC);
        }
        let nested = Nested {
            parent: self.clone(),
            table: Lock::default(),
        };
        Ok(Self(Some(Arc::new(Namespace::new(owner, nested)))))
    }

    /// Its inode's number.
    pub fn number(&self) -> u64 {
        self.0.as_ref().map_or(0xefff_fffc, |it| it.number)
    }

    /// The user namespace in which it was made.
    pub fn owner(&self) -> Users {
        self.0
            .as_ref()
            .map(|it| it.owner.clone())
            .unwrap_or_default()
    }

    /// Whether it is the cell's first.
    #[inline]
    pub fn is_first(&self) -> bool {
        self.0.is_none()
    }

    /// This one, and then those that it is within.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |it| Some(&it.0.as_ref()?.parent))
    }

    /// Whether it is `outer`, or lies within that.
    pub fn is_within(&self, outer: &Self) -> bool {
        self.lineage().any(|it| it.number() == outer.number())
    }

    /// What it calls one of the kernel's ids, or 0 if that is outside it.
    #[inline]
    pub fn show(&self, pid: Pid) -> Pid {
        self.0.as_ref().map_or(pid, |it| {
            it.table.lock().inner.get(&pid).copied().unwrap_or(0)
        })
    }

    /// The kernel's id for one of its own. 0 stays 0, and one that isn't in use becomes another such.
    #[inline]
    pub fn find(&self, pid: Pid) -> Pid {
        let nested = self.0.as_ref().filter(|_| pid != 0);
        nested.map_or(pid, |it| {
            it.table
                .lock()
                .outer
                .get(&pid)
                .copied()
                .unwrap_or(Self::NOBODY)
        })
    }

    /// The id that it gave last, unless it is the cell's first.
    pub fn last(&self) -> Option<Pid> {
        Some(self.tables().next()?.lock().last)
    }

    fn tables(&self) -> impl Iterator<Item = &Lock<Table>> {
        self.lineage().filter_map(|it| Some(&it.0.as_ref()?.table))
    }

    /// Whether no task can be added any more.
    pub fn is_closed(&self) -> bool {
        self.tables().any(|table| table.lock().is_closed)
    }

    /// Makes that so.
    pub fn close(&self) {
        self.tables()
            .take(1)
            .for_each(|table| table.lock().is_closed = true);
    }

    /// Gives a new task an id below `end` at each level.
    pub fn admit(&self, pid: Pid, end: Pid) {
        for mut table in self.tables().map(Lock::lock) {
            let mut candidates = (table.last + 1..end).chain(2..=table.last);
            table.last = candidates
                .find(|id| !table.outer.contains_key(id))
                .unwrap_or(end);
            let own = table.last;
            table.outer.insert(own, pid);
            table.inner.insert(pid, own);
        }
    }

    /// Frees them.
    pub fn forget(&self, pid: Pid) {
        for mut table in self.tables().map(Lock::lock) {
            table
                .inner
                .remove(&pid)
                .and_then(|own| table.outer.remove(&own));
        }
    }
}
