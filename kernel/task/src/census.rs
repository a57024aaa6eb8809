//! Counts of all the cell's tasks, for `/proc`.

use linux_abi::Result;
use linux_abi::task::{Pid, Signal};

use crate::tree::TREE;
use crate::{Process, Thread};

/// The cell's tasks at one moment.
pub struct Census {
    /// How long they have run, those that have gone included, in nanoseconds.
    pub cpu_time: u64,
    /// How many are neither waiting nor ended.
    pub running: usize,
    /// How many there have been.
    pub started: u64,
    /// The id that was given out last.
    pub last_pid: Pid,
}

/// Takes a census. It asks each running task's carrier for its time.
pub fn census() -> Census {
    let tree = TREE.lock();
    let (mut cpu_time, mut running) = (tree.spent_time, 0);
    for node in tree.nodes.values() {
        for member in node.process.state.lock().members.values() {
            running += usize::from(!member.thread.is_sleeping());
            cpu_time += member.thread.cpu_time();
        }
    }
    Census {
        cpu_time,
        running,
        started: tree.started,
        last_pid: tree.last_pid,
    }
}

/// The most tasks that the cell may have.
pub fn task_limit() -> usize {
    TREE.lock().task_limit
}

impl Process {
    /// What its parent is sent when it ends.
    pub fn exit_signal(&self) -> Option<Signal> {
        TREE.lock().nodes.get(&self.pid)?.exit_signal
    }
}

impl Thread {
    /// Passes on the id of each child that it made. A process's first thread has the others too.
    pub fn try_for_each_child(&self, take: impl FnMut(Pid) -> Result<()>) -> Result<()> {
        let (tree, pid) = (TREE.lock(), self.process.pid);
        let maker = |child: &Pid| Some(tree.nodes.get(child)?.creator.unwrap_or(pid));
        let children = tree.children.of(pid);
        children
            .filter(|child| maker(child) == Some(self.tid()))
            .try_for_each(take)
    }
}

/// Changes it. The tasks that are beyond it stay.
pub fn set_task_limit(tasks: u32) {
    TREE.lock().task_limit = tasks as usize;
}
