//! A cell's limits, from its configuration and from what the host has. The guest kernel holds
//! programs to them, and the host holds that kernel to *caps* which are a little higher.

use std::fs;

use hypercall::boot::{Allowance, CPU_PERIOD};
use hypercall::layout::{CARRIER_BYTES, MAX_CARRIERS, memory_slack};
use hypercall::process::carrier_slack;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu};

use crate::config::{Config, Platform};
use crate::error::{Context, Result};

/// What the host's kernel may spend on a carrier, and on a space's page tables for the guest's.
pub const BYTES_PER_CARRIER: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub struct Limits {
    /// In bytes.
    pub memory: u64,
    /// Whether that was asked for, and isn't just all of the host's.
    pub is_memory_set: bool,
    pub tasks: u32,
    /// The CPUs that it runs on, and how many the caller has.
    pub cpus: CpuSet,
    pub available_cpus: u32,
    /// Its CPU time in each [`CPU_PERIOD`], in microseconds, if that is less than those CPUs have.
    pub quota: Option<u64>,
}

impl Limits {
    pub fn new(config: &Config) -> Result<Self> {
        let available = sched_getaffinity(None).context("find the CPUs")?;
        let wanted = config.cpus.unwrap_or(f64::MAX);
        let (most, most_memory) = match config.platform {
            Platform::Kvm => (hypercall::kvm::MAX_CPUS, hypercall::kvm::MAX_LIMIT),
            Platform::Process => (usize::MAX, u64::MAX),
        };
        let cpus = choose_cpus(&available, most.min(wanted.ceil() as usize));
        let quota = (wanted * CPU_PERIOD as f64).round() as u64;
        Ok(Self {
            memory: config.memory.unwrap_or_else(host_memory).min(most_memory),
            is_memory_set: config.memory.is_some(),
            tasks: config.pids_limit.unwrap_or_else(default_tasks),
            quota: (quota < u64::from(cpus.count()) * CPU_PERIOD).then_some(quota),
            cpus,
            available_cpus: available.count(),
        })
    }

    /// All that they let its programs have.
    pub fn allowance(&self) -> Allowance {
        Allowance {
            memory: self.memory,
            tasks: self.tasks,
            cpu_quota: self.cpu_time(),
        }
    }

    /// As much of `wanted` as they allow.
    pub fn bound(&self, wanted: Allowance) -> Allowance {
        Allowance {
            memory: wanted.memory.min(self.memory),
            tasks: wanted.tasks.min(self.tasks),
            cpu_quota: wanted.cpu_quota.min(self.cpu_time()),
        }
    }

    /// Its CPU time in each [`CPU_PERIOD`], whatever bounds that.
    pub fn cpu_time(&self) -> u64 {
        (self.quota).unwrap_or(u64::from(self.cpus.count()) * CPU_PERIOD)
    }

    /// The most frames that its kernel has any reason to hold, in bytes.
    pub fn memory_cap(&self) -> u64 {
        self.memory + memory_slack(self.memory)
    }

    /// The most that all of the cell has any reason to take, with the host kernel's own objects.
    pub fn total_cap(&self, carriers: usize) -> u64 {
        self.memory_cap() + memory_slack(self.memory) + BYTES_PER_CARRIER * carriers as u64
    }

    /// As many as its tasks need, if that many fit in its memory.
    pub fn carrier_cap(&self) -> usize {
        let fitting =
            (self.memory / CARRIER_BYTES).min(MAX_CARRIERS as u64) as u32 + carrier_slack(0);
        MAX_CARRIERS.min(fitting.min(self.tasks + carrier_slack(self.tasks)) as usize)
    }
}

pub fn host_memory() -> u64 {
    let host = rustix::system::sysinfo();
    (host.totalram * u64::from(host.mem_unit)).min(Config::MAX_MEMORY)
}

/// A third of what the host allows, so that even twice as many carriers leave some for others.
pub fn default_tasks() -> u32 {
    let setting = |path| fs::read_to_string(path).ok()?.trim().parse().ok();
    let bounds = [
        setting("/proc/sys/kernel/pid_max"),
        setting("/proc/sys/kernel/threads-max"),
        getrlimit(Resource::Nproc).current,
    ];
    let least = bounds.into_iter().flatten().min().unwrap_or(u64::MAX);
    (least / 3).clamp(1, Config::MAX_PIDS.into()) as u32
}

/// Up to `count` of the available CPUs, from the present one on, which spreads cells about.
fn choose_cpus(available: &CpuSet, count: usize) -> CpuSet {
    let present = sched_getcpu();
    let all = (present..CpuSet::MAX_CPU).chain(0..present);
    let mut chosen = CpuSet::new();
    let usable = all.filter(|&cpu| available.is_set(cpu));
    usable.take(count).for_each(|cpu| chosen.set(cpu));
    chosen
}
