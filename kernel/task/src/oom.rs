//! The OOM killer. When the cell runs out of memory, the process with the most resident is killed,
//! as weighted by `oom_score_adj`, and whoever needed memory waits for it to go.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, Release};

use linux_abi::task::{Pid, Signal};
use platform::{Lock, clock, counters};

use crate::tree::TREE;
use crate::{Process, Task};

/// How long a task waits for a victim before it looks again, in nanoseconds.
const PATIENCE: u64 = 10_000_000;

/// The last process that was killed, until it is known to have gone.
static VICTIM: Lock<Option<Arc<Process>>> = Lock::new(None);

/// How many processes have been killed for memory.
pub fn oom_kills() -> u64 {
    counters().oom_kills.load(Relaxed)
}

/// The process that was last killed for memory, for as long as it is ending.
pub fn oom_victim() -> Option<Pid> {
    VICTIM.lock().as_ref().map(|victim| victim.pid)
}

impl Task {
    /// Answers the kernel's having taken more memory than the cell may use.
    #[cold]
    pub fn repay_overdraft(&mut self) {
        mm::reclaim();
        if pager::overdrawn() {
            self.out_of_memory();
        }
    }

    /// Answers a lack of memory. The task should then try again, if it is still alive.
    #[cold]
    pub fn out_of_memory(&mut self) {
        if self.thread.is_killed() {
            return;
        }
        let mut slot = VICTIM.lock();
        slot.take_if(|victim| victim.is_zombie());
        // The failure may be older than the last victim's end, so each task retries once per kill.
        if slot.is_none()
            && core::mem::replace(&mut self.oom_kills_seen, oom_kills()) == oom_kills()
        {
            *slot = worst_process();
            if let Some(victim) = slot.as_ref().filter(|victim| !victim.is_ending()) {
                victim.report_kill();
                victim.kill(Signal::SIGKILL);
            }
        }
        let victim = slot.clone();
        drop(slot);
        if let Some(victim) = victim {
            let _ = victim
                .ended
                .wait_until(Some(clock::monotonic() + PATIENCE), || {
                    victim.is_zombie().then_some(())
                });
        }
    }
}

impl Process {
    /// Counts it as killed, and leaves its name for the monitor.
    fn report_kill(&self) {
        let victim = &platform::status().victim;
        let name = self
            .next_thread(0)
            .map_or([0; 16], |thread| thread.name().0);
        victim.pid.store(self.pid, Relaxed);
        for (slot, byte) in victim.name.iter().zip(name) {
            slot.store(byte, Relaxed);
        }
        counters().oom_kills.fetch_add(1, Release);
    }

    /// Its resident bytes, plus its `oom_score_adj` in thousandths of the cell's memory.
    fn badness(&self) -> i64 {
        let resident = self.memory().map_or(0, |memory| memory.resident_bytes());
        resident as i64 + i64::from(self.oom_adjustment.load(Relaxed)) * thousandth()
    }

    /// How likely it is to be killed, on Linux's scale.
    pub fn oom_score(&self) -> i64 {
        (1000 + self.badness() / thousandth()) * 2 / 3
    }
}

fn thousandth() -> i64 {
    (pager::usage().limit / 1000) as i64
}

fn worst_process() -> Option<Arc<Process>> {
    let tree = TREE.lock();
    let processes = tree
        .nodes
        .values()
        .map(|node| &node.process)
        .filter(|process| !process.is_zombie());
    // One that is ending already is about to free its memory, so nobody else need die yet.
    processes
        .max_by_key(|process| (process.is_ending(), process.badness()))
        .cloned()
}
