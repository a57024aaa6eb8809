//! When the service task has to look at which timer.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use linux_abi::task::Pid;
use platform::{Lock, clock};

use super::TimerId;
use crate::Process;

static QUEUE: Lock<Queue> = Lock::new(Queue {
    visits: BTreeMap::new(),
    wake_up: None,
});

struct Queue {
    visits: BTreeMap<(u64, Pid, TimerId), Arc<Process>>,
    /// When the service task will next come by itself.
    wake_up: Option<u64>,
}

/// Moves the visit to a timer from one monotonic time to another.
pub(super) fn reschedule(process: &Arc<Process>, id: TimerId, old: Option<u64>, new: Option<u64>) {
    let mut queue = QUEUE.lock();
    if let Some(old) = old {
        queue.visits.remove(&(old, process.pid, id));
    }
    let Some(new) = new else { return };
    queue.visits.insert((new, process.pid, id), process.clone());
    if queue.wake_up.is_none_or(|wake_up| new < wake_up) {
        queue.wake_up = Some(new);
        drop(queue);
        platform::raise_interrupt();
    }
}

/// For the service task: fires the timers that are due, and says when to call again.
pub fn fire_timers() -> Option<u64> {
    let now = clock::monotonic();
    loop {
        let mut queue = QUEUE.lock();
        queue.wake_up = queue.visits.keys().next().map(|visit| visit.0);
        if queue.wake_up.is_none_or(|due| due > now) {
            return queue.wake_up;
        }
        let ((_, _, id), process) = queue.visits.pop_first()?;
        drop(queue);
        process.timers.lock().visit(&process, id);
    }
}
