//! What a running cell uses, and what the host holds for it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use hypercall::boot::CPU_PERIOD;
use hypercall::layout::{FRAME_SIZE, MEMORY_SIZE};
use rustix::process::Pid;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::boot::Booted;
use crate::limits::Limits;
use crate::lock;
use crate::memory::Memory;
use crate::process::accounts::{self, KERNEL_STACK};
use crate::process::carriers::Members;
use crate::process::cgroup::Controller;

/// A cell at one moment. What is marked as the guest's is a claim, which a hostile kernel can make up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The time since it started.
    pub uptime_ns: u64,
    /// Its carriers' CPU time.
    pub cpu_time_ns: u64,
    /// That of the process that the monitor runs in, which isn't limited.
    pub monitor_cpu_time_ns: u64,
    /// How many CPUs' worth of time it may use.
    pub cpu_limit: f64,
    /// The guest's: its processes and threads.
    pub tasks: u64,
    /// The most that it may have.
    pub tasks_limit: u64,
    /// The guest's: the memory that is in use, by programs, by files and by the kernel.
    pub used_bytes: u64,
    /// The guest's: the part of that which is in files.
    pub file_bytes: u64,
    /// The most that may be in use.
    pub limit_bytes: u64,
    /// The guest's: how many processes have been killed for memory.
    pub oom_kills: u64,
    /// All that the host holds for this cell alone: the sum of the next four.
    pub held_bytes: u64,
    /// The frames of guest memory.
    pub frame_bytes: u64,
    /// The page tables of its spaces.
    pub page_table_bytes: u64,
    /// The host kernel's stacks for its carriers.
    pub stack_bytes: u64,
    /// The process that the monitor runs in.
    pub monitor_bytes: u64,
    /// The controllers of its cgroups, among `memory`, `cpu` and `pids`.
    pub cgroups: Vec<String>,
}

/// Measures a cell, from any thread.
pub struct Meter {
    started: Instant,
    memory: Arc<Memory>,
    members: Members,
    limits: Limits,
    cgroups: Vec<String>,
    /// The highest reading so far.
    cpu_time: Mutex<Duration>,
}

/// A gauge of frames, in bytes.
pub fn bytes(frames: &AtomicUsize) -> u64 {
    (frames.load(Relaxed).min(MEMORY_SIZE / FRAME_SIZE) * FRAME_SIZE) as u64
}

impl Meter {
    pub fn new(cell: &Booted, started: Instant) -> Self {
        let controllers = Controller::ALL
            .into_iter()
            .filter(|&it| cell.cgroups.has(it));
        Self {
            started,
            memory: cell.memory.clone(),
            members: cell.carriers.group.members.clone(),
            limits: cell.limits,
            cgroups: controllers.map(|it| it.name().into()).collect(),
            cpu_time: Mutex::default(),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The carrier that lasts as long as the cell.
    pub fn first_carrier(&self) -> Pid {
        self.members.group
    }

    pub fn read(&self) -> Usage {
        let (status, carriers) = (
            self.memory.status(),
            self.members.list().unwrap_or_default(),
        );
        let (gauges, frame_bytes) = (&status.gauges, self.memory.bound_bytes());
        // Until the kernel has counted them, the open frames that were touched show only here.
        let touched = frame_bytes
            .saturating_sub(bytes(&gauges.bound))
            .min(bytes(&gauges.open));
        let used_bytes = bytes(&gauges.used) + touched;
        let page_table_bytes = accounts::table_bytes(&carriers);
        let (stack_bytes, monitor_bytes) =
            (carriers.len() as u64 * KERNEL_STACK, accounts::own_bytes());
        let mut cpu_time = lock(&self.cpu_time);
        *cpu_time = accounts::total_cpu_time(&self.members).max(*cpu_time);
        Usage {
            uptime_ns: self.uptime().as_nanos() as u64,
            cpu_time_ns: cpu_time.as_nanos() as u64,
            monitor_cpu_time_ns: accounts::cpu_time(rustix::process::getpid()).as_nanos() as u64,
            cpu_limit: self.limits.cpu_time() as f64 / CPU_PERIOD as f64,
            tasks: gauges.tasks.load(Relaxed) as u64,
            tasks_limit: self.limits.tasks.into(),
            used_bytes,
            file_bytes: bytes(&gauges.files),
            limit_bytes: self.limits.memory,
            oom_kills: status.counters.oom_kills.load(Relaxed),
            held_bytes: frame_bytes + page_table_bytes + stack_bytes + monitor_bytes,
            frame_bytes,
            page_table_bytes,
            stack_bytes,
            monitor_bytes,
            cgroups: self.cgroups.clone(),
        }
    }
}

/// Whom to show a cell's usage, and how often.
pub struct Observer {
    pub period: Duration,
    pub show: Box<dyn FnMut(&Usage) + Send>,
}

/// The thread that does so.
pub struct Observation {
    stop: mpsc::Sender<()>,
    /// It hangs up when that has dropped the observer.
    ended: mpsc::Receiver<()>,
}

impl Observer {
    /// A pause is at least this many times as long as the reading before it.
    const PAUSE: u32 = 20;

    pub fn start(mut self, meter: Arc<Meter>) -> io::Result<Observation> {
        let ((stop, stopped), (working, ended)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new().spawn(move || {
            for is_first in [true].into_iter().chain(std::iter::repeat(false)) {
                let began = clock_gettime(ClockId::ThreadCPUTime);
                let usage = meter.read();
                let cost = clock_gettime(ClockId::ThreadCPUTime) - began;
                if !is_first && stopped.try_recv().is_ok() {
                    break;
                }
                (self.show)(&usage);
                let pause = self
                    .period
                    .max(Duration::try_from(cost).unwrap_or_default() * Self::PAUSE);
                if stopped.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout) {
                    break;
                }
            }
            drop((self, working));
        })?;
        Ok(Observation { stop, ended })
    }
}

impl Observation {
    /// Has the thread show nothing more.
    pub fn stop(&self) {
        _ = self.stop.send(());
    }

    /// Waits for it. An observer that is stuck is left behind.
    pub fn end(self) {
        _ = self.ended.recv_timeout(Duration::from_secs(1));
    }
}
