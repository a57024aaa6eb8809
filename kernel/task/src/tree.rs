//! The cell's processes, by id, with their families and groups, all under one lock.
//!
//! An id stays in use while a thread, a zombie, a process group or a session has it. Ids are given
//! out in a cycle, so that one is not reused soon.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::{Pid, Signal, WaitStatus};
use platform::{Lock, Tunable};

use crate::{Process, Thread};

/// The id of the first process.
pub const FIRST_PID: Pid = 1;
/// Linux's `kernel.pid_max`.
const PID_END: Pid = 1 << 22;
/// A lower end for the ids of the first PID namespace: `kernel.pid_max`.
pub static PID_MAX: Tunable = Tunable::new(PID_END as u64, 301..=PID_END as u64);

pub(crate) static TREE: Lock<Tree> = Lock::new(Tree::new());

/// For each id, a set of processes.
pub(crate) struct Relation(BTreeSet<(Pid, Pid)>);

impl Relation {
    const fn new() -> Self {
        Self(BTreeSet::new())
    }

    pub fn insert(&mut self, owner: Pid, pid: Pid) {
        self.0.insert((owner, pid));
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, owner: Pid, pid: Pid) -> bool {
        self.0.remove(&(owner, pid))
    }

    pub fn has(&self, owner: Pid, pid: Pid) -> bool {
        self.0.contains(&(owner, pid))
    }

    pub fn of(&self, owner: Pid) -> impl Iterator<Item = Pid> {
        self.among(owner, 0..=Pid::MAX)
    }

    pub fn among(&self, owner: Pid, ids: RangeInclusive<Pid>) -> impl Iterator<Item = Pid> {
        self.0
            .range((owner, *ids.start())..=(owner, *ids.end()))
            .map(|pair| pair.1)
    }

    pub fn first(&self, owner: Pid) -> Option<Pid> {
        self.of(owner).next()
    }
}

/// A process's place in its family.
pub(crate) struct Node {
    pub process: Arc<Process>,
    /// The thread that made it, or `None` once that has exited.
    pub creator: Option<Pid>,
    /// What its parent is sent when it ends.
    pub exit_signal: Option<Signal>,
    pub has_execed: bool,
}

pub(crate) struct Tree {
    /// A process's first thread stays here until the process is reaped.
    pub threads: BTreeMap<Pid, Arc<Thread>>,
    pub nodes: BTreeMap<Pid, Node>,
    pub children: Relation,
    /// The children that have ended.
    pub zombies: Relation,
    pub groups: Relation,
    pub sessions: Relation,
    /// By their tracer's id and their own. One that has ended stays until its tracer has waited for it.
    pub tracees: BTreeMap<(Pid, Pid), Arc<Thread>>,
    /// The PID namespace of each id that is in a nested one. An id stays there for a while after its use.
    aliases: BTreeMap<Pid, fs::Pids>,
    /// First processes that have ended, by their PID namespace's number. Each becomes a zombie after all the others.
    pub last_to_leave: BTreeMap<u64, (Pid, WaitStatus)>,
    pub last_pid: Pid,
    /// How many tasks there have been.
    pub started: u64,
    /// The CPU time of those that have exited.
    pub spent_time: u64,
    /// `--pids-limit`.
    pub task_limit: usize,
}

impl Tree {
    const fn new() -> Self {
        Self {
            threads: BTreeMap::new(),
            nodes: BTreeMap::new(),
            children: Relation::new(),
            zombies: Relation::new(),
            groups: Relation::new(),
            sessions: Relation::new(),
            tracees: BTreeMap::new(),
            aliases: BTreeMap::new(),
            last_to_leave: BTreeMap::new(),
            last_pid: FIRST_PID,
            started: 1,
            spent_time: 0,
            task_limit: 0,
        }
    }

    /// An unused id, unless the cell has all the tasks that it may.
    pub fn allocate(&mut self) -> Option<Pid> {
        if self.threads.len() >= self.task_limit {
            return None;
        }
        let end = PID_MAX.get() as Pid;
        let mut candidates = (self.last_pid + 1..end).chain(FIRST_PID..end.min(self.last_pid + 1));
        self.last_pid = candidates.find(|&pid| !self.is_in_use(pid))?;
        self.started += 1;
        Some(self.last_pid)
    }

    fn is_in_use(&self, pid: Pid) -> bool {
        self.threads.contains_key(&pid)
            || self
                .groups
                .first(pid)
                .or(self.sessions.first(pid))
                .is_some()
    }

    /// Gives a new id its place in a PID namespace, and frees the places of old ones.
    pub fn give_aliases(&mut self, pid: Pid, pids: &fs::Pids) {
        self.aliases.remove(&pid).inspect(|old| old.forget(pid));
        if self.aliases.len() > 64 + 4 * self.threads.len() + self.tracees.len() {
            let traced: BTreeSet<_> = self.tracees.keys().map(|key| key.1).collect();
            let mut aliases = core::mem::take(&mut self.aliases);
            let unused =
                aliases.extract_if(.., |pid, _| !self.is_in_use(*pid) && !traced.contains(pid));
            unused.for_each(|(pid, pids)| pids.forget(pid));
            self.aliases = aliases;
        }
        if !pids.is_first() {
            pids.admit(pid, PID_END);
            self.aliases.insert(pid, pids.clone());
        }
    }

    pub fn enrol(&mut self, tid: Pid, thread: Arc<Thread>) {
        self.threads.insert(tid, thread);
        platform::gauges().tasks.store(self.threads.len(), Relaxed);
    }

    pub fn strike_off(&mut self, tid: Pid) {
        self.threads.remove(&tid);
        platform::gauges().tasks.store(self.threads.len(), Relaxed);
    }

    pub fn process(&self, pid: Pid) -> Option<&Arc<Process>> {
        Some(&self.nodes.get(&pid)?.process)
    }

    pub fn group(&self, group: Pid) -> impl Iterator<Item = &Arc<Process>> {
        self.groups.of(group).filter_map(|pid| self.process(pid))
    }

    /// The real user of a process.
    pub fn uid(&self, pid: Pid) -> u32 {
        self.threads
            .get(&pid)
            .map_or(0, |leader| leader.credentials().user.real)
    }

    pub fn insert(&mut self, node: Node) {
        let process = &node.process;
        self.children.insert(process.parent_pid(), process.pid);
        self.groups.insert(process.group(), process.pid);
        self.sessions.insert(process.session(), process.pid);
        self.nodes.insert(process.pid, node);
    }

    pub fn for_each_child(&mut self, parent: Pid, mut visit: impl FnMut(&Process, &mut Node)) {
        for pid in self.children.of(parent) {
            if let Some(node) = self.nodes.get_mut(&pid) {
                visit(&node.process.clone(), node);
            }
        }
    }

    /// Forgets a process that has ended.
    pub fn reap(&mut self, pid: Pid) {
        if let Some(Node { process, .. }) = self.nodes.remove(&pid) {
            self.strike_off(pid);
            self.children.remove(process.parent_pid(), pid);
            self.zombies.remove(process.parent_pid(), pid);
            self.groups.remove(process.group(), pid);
            self.sessions.remove(process.session(), pid);
        }
    }
}

/// The thread with this id, which may be a zombie.
pub fn find_thread(tid: Pid) -> Option<Arc<Thread>> {
    TREE.lock().threads.get(&tid).cloned()
}

/// The process with this id, which may be a zombie.
pub fn find_process(pid: Pid) -> Option<Arc<Process>> {
    TREE.lock().process(pid).cloned()
}

/// The process with the lowest id that is at least `from`.
pub fn next_process(from: Pid) -> Option<Arc<Process>> {
    Some(TREE.lock().nodes.range(from..).next()?.1.process.clone())
}

/// Shows every thread to `visit`, which must not look up another.
pub fn for_each_thread(visit: impl FnMut(&Arc<Thread>)) {
    TREE.lock().threads.values().for_each(visit);
}

/// How many tasks there are, zombies included.
pub fn task_count() -> usize {
    TREE.lock().threads.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_wrap_around_those_of_groups_and_sessions() {
        let mut tree = Tree {
            last_pid: PID_END - 2,
            task_limit: 1,
            ..Tree::new()
        };
        tree.sessions.insert(1, 9);
        tree.groups.insert(2, 9);
        tree.groups.insert(4, 9);
        let ids = [(); 3].map(|()| tree.allocate());
        assert_eq!(ids, [PID_END - 1, 3, 5].map(Some));
    }
}
