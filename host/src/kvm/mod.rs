//! The host's side of the `kvm` platform.
//!
//! A fork of the monitor, the *runner*, has the virtual machine and a thread for each vCPU. It stands
//! where the carriers stand on `process`: it has their confinement, their descriptors and their limits,
//! and the monitor serves the same devices through the same memory file.

mod calls;
mod filter;
mod machine;
mod registers;
mod runner;
mod statistics;
mod vcpu;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use hypercall::kvm::found;

#[cfg(feature = "seams")]
pub use self::machine::seam::Runner;
use crate::config::Isolation;
use crate::error::{Context, Error, Result};
use crate::process::reports::Reports;
use crate::process::spawn::{self, Plan, Spawned};

/// For how long the monitor waits to hear what the kernel has found.
const PATIENCE: Duration = Duration::from_secs(20);

/// The monitor's hold on a virtual machine.
pub struct Vm {
    reports: Reports,
    /// The bits of [`found`], once the kernel has said them.
    findings: Option<u64>,
    /// KVM's counters for each vCPU.
    statistics: Vec<OwnedFd>,
}

/// Starts a runner for a cell with this memory limit.
/// Once the monitor says that guest memory is ready, it enters the image at `entry`.
pub fn start(plan: &Plan, limit: u64, entry: usize) -> Result<(Spawned, Vm)> {
    let device = File::options().read(true).write(true).open("/dev/kvm");
    let device = device.context("open /dev/kvm, which --platform kvm needs")?;
    let (spawned, reports) = spawn::fork(plan, device.as_fd(), |device, reports| {
        runner::main(device, reports, plan, limit, entry)
    })?;
    Ok((
        spawned,
        Vm {
            reports,
            findings: None,
            statistics: Vec::new(),
        },
    ))
}

impl Vm {
    /// Waits until the kernel has tried what the host enforces, or has ended.
    pub fn await_findings(&mut self, patience: Option<Duration>) -> Result<()> {
        if let Some((facts, files)) = self
            .reports
            .receive(Some(PATIENCE.min(patience.unwrap_or(PATIENCE))))?
        {
            (self.findings, self.statistics) = (facts.first().map(|&bits| bits.into()), files);
        }
        match self.has(found::ADDRESS_SPACE) && !self.has(found::RINGS_ENFORCED) {
            true => Err(Error::Config(
                "this KVM lets ring 3 read ring 0's pages, so it can't isolate by address space"
                    .into(),
            )),
            false => Ok(()),
        }
    }

    /// Whether the kernel has said anything.
    pub fn has_findings(&self) -> bool {
        self.findings.is_some()
    }

    /// Whether it has said this one of the bits of [`found`].
    pub fn has(&self, finding: u64) -> bool {
        self.findings.is_some_and(|bits| bits & finding != 0)
    }

    /// What to tell a user who asked for `wanted`.
    pub fn remark(&self, wanted: Isolation) -> Option<&'static str> {
        match wanted {
            _ if !self.has_findings() || self.has(found::KEYS_ENFORCED) => None,
            Isolation::Auto => Some(
                "note: this KVM doesn't enforce protection keys, so the cell has --isolation address-space, and its syscalls trap",
            ),
            Isolation::Mpk => Some(
                "warning: this KVM doesn't enforce protection keys, so the program can corrupt its own cell; the host is no less safe",
            ),
            Isolation::AddressSpace => None,
        }
    }

    /// Fails if the runner has said why it ended.
    pub fn check(&self) -> Result<()> {
        while self.reports.receive(Some(Duration::ZERO))?.is_some() {}
        Ok(())
    }

    /// How often its vCPUs have left the guest, by KVM's own count.
    pub fn exits(&self) -> Option<u64> {
        self.count("exits")
    }

    /// How many of those were page faults that KVM didn't pass on to the guest.
    pub fn faults(&self) -> Option<u64> {
        Some(
            self.count("pf_taken")?
                .saturating_sub(self.count("pf_guest")?),
        )
    }

    fn count(&self, name: &str) -> Option<u64> {
        let counts = self
            .statistics
            .iter()
            .map(|file| statistics::read(file, name));
        counts.reduce(|sum, count| Some(sum? + count?))?
    }
}

/// What is behind `/dev/kvm`, by the host's modules.
pub fn kind() -> &'static str {
    let is_on = |path: &str| {
        fs::read(format!("/sys/module/{path}"))
            .ok()
            .map(|it| matches!(it.first(), Some(b'Y' | b'1')))
    };
    match (
        is_on("kvm_intel/parameters/ept"),
        is_on("kvm_amd/parameters/npt"),
    ) {
        _ if fs::exists("/sys/module/kvm_pvm").unwrap_or(false) => "PVM",
        (Some(true), _) => "VMX with EPT",
        (Some(false), _) => "VMX with shadow paging",
        (_, Some(true)) => "SVM with NPT",
        (_, Some(false)) => "SVM with shadow paging",
        (None, None) => "of an unknown kind",
    }
}
