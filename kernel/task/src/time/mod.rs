//! Clocks, sleeping and timers. All times are in nanoseconds.

mod queue;
mod timer;
mod timers;

use alloc::sync::Arc;

use linux_abi::general as raw;
use linux_abi::{Errno, Result};
use platform::{WaitError, clock};

pub use self::queue::fire_timers;
pub use self::timer::{Notice, Setting, TimerId};
pub(crate) use self::timers::Timers;
use crate::{Process, Task, Thread, find_process};

/// The shortest wait for a CPU clock, which has to be polled.
const CPU_POLL: u64 = 1_000_000;

/// Something that tells a time.
#[derive(Clone)]
pub enum Clock {
    /// Time since the epoch.
    Real,
    /// Time since some moment before the cell began.
    Monotonic,
    /// A process's CPU time.
    Process(Arc<Process>),
    /// A thread's CPU time.
    Thread(Arc<Thread>),
}

impl Clock {
    /// The clock that a `clockid_t` names.
    #[inline]
    pub fn from_id(task: &Task, id: i32) -> Result<Self> {
        match id as u32 {
            raw::CLOCK_REALTIME | raw::CLOCK_REALTIME_COARSE | raw::CLOCK_TAI => Ok(Self::Real),
            raw::CLOCK_MONOTONIC
            | raw::CLOCK_MONOTONIC_RAW
            | raw::CLOCK_MONOTONIC_COARSE
            | raw::CLOCK_BOOTTIME => Ok(Self::Monotonic),
            raw::CLOCK_PROCESS_CPUTIME_ID => Ok(Self::Process(task.process().clone())),
            raw::CLOCK_THREAD_CPUTIME_ID => Ok(Self::Thread(task.thread.clone())),
            _ => Self::of_other(task, id).ok_or(Errno::EINVAL),
        }
    }

    /// A negative id holds a complemented pid, a bit for "thread", and two bits for the kind of
    /// CPU time, of which there are three.
    fn of_other(task: &Task, id: i32) -> Option<Self> {
        if id >= 0 || id & 3 == 3 {
            return None;
        }
        match (!(id >> 3) as u32, id & 4 != 0) {
            (0, false) => Some(Self::Process(task.process().clone())),
            (0, true) => Some(Self::Thread(task.thread.clone())),
            (pid, false) => find_process(task.find_pid(pid)).map(Self::Process),
            (tid, true) => task
                .find_thread(tid)
                .filter(|thread| thread.process.pid == task.pid())
                .map(Self::Thread),
        }
    }

    /// Its time.
    #[inline]
    pub fn now(&self) -> u64 {
        match self {
            Self::Real => clock::realtime(),
            Self::Monotonic => clock::monotonic(),
            Self::Process(process) => process.cpu_time(),
            Self::Thread(thread) => thread.cpu_time(),
        }
    }

    /// The monotonic time at which it can first show `time`.
    pub fn deadline(&self, time: u64) -> u64 {
        let left = || time.saturating_sub(self.now());
        let wait = match self {
            Self::Monotonic => return time,
            Self::Real => left(),
            Self::Process(_) => (left() / platform::cpus() as u64).max(CPU_POLL),
            Self::Thread(_) => left().max(CPU_POLL),
        };
        clock::monotonic().saturating_add(wait)
    }

    /// Sleeps until it shows `time`. Returns false if the task is interrupted first.
    pub fn sleep_until(&self, time: u64) -> bool {
        while self.now() < time {
            if platform::park(Some(self.deadline(time))) == Err(WaitError::Interrupted) {
                return false;
            }
        }
        true
    }
}
