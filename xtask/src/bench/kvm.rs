//! What the `kvm` runners run on, and how often a syscall makes them leave the guest.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::runner::Runner;
use super::stage::Stage;
use crate::shell;

/// A whole run of a second of `getppid`, from its start, as `--stats` has it.
#[derive(Deserialize, Serialize)]
pub struct VirtualMachine {
    /// The kind of KVM.
    #[serde(default)]
    pub kind: String,
    pub isolation: String,
    pub syscalls_gated: u64,
    pub syscalls_trapped: u64,
    pub vm_exits: Option<u64>,
}

impl VirtualMachine {
    pub fn measure(stage: &Stage, runner: Runner) -> Result<Self> {
        let (stats, mut run) = (stage.path("stats.json"), stage.tool(runner));
        run.args(["run", "--quiet"])
            .args(runner.options())
            .arg("--stats")
            .arg(&stats);
        shell::output(run.arg(stage.path("root/bench")).args(["getppid", "1000"]))?;
        let doctor = shell::output(stage.tool(runner).arg("doctor"))?;
        let kind = doctor.lines().find_map(|line| line.split_once(" KVM: "));
        let kind = kind.context("`paracell doctor` names no KVM")?.1.into();
        Ok(Self {
            kind,
            ..serde_json::from_slice(&fs::read(stats)?)?
        })
    }
}
