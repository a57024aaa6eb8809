//! One test of a suite, and its run in a cell.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

/// The statuses of `paracell run` itself.
const TIMED_OUT: i32 = 124;
const CELL_FAILED: i32 = 125;

pub struct Case {
    pub name: String,
    /// For `paracell run`.
    pub options: Vec<String>,
    pub script: String,
    /// The statuses by which it says that it doesn't apply.
    pub skips: &'static [i32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
    TimedOut,
    /// The guest kernel did.
    Crashed,
}

impl Verdict {
    pub const ALL: [Self; 5] = [
        Self::Passed,
        Self::Failed,
        Self::Skipped,
        Self::TimedOut,
        Self::Crashed,
    ];
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::TimedOut => "timed out",
            Self::Crashed => "crashed the kernel",
        })
    }
}

impl Case {
    pub fn run(&self, paracell: &Path, log: &Path) -> Result<Verdict> {
        let log = File::create(log)?;
        let mut cell = Command::new(paracell);
        cell.args([
            "run",
            "--quiet",
            "--cap-add=ALL",
            "--memory=3g",
            "--workdir=/tmp",
        ]);
        // The shell stays as the first process, and keeps the test's status apart from the cell's own.
        let script = format!(
            "{}\nstatus=$?; case $status in {TIMED_OUT}|{CELL_FAILED}) exit 1;; esac; exit $status",
            self.script
        );
        cell.args(&self.options).args(["/bin/sh", "-c", &script]);
        cell.stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let status = cell
            .status()
            .with_context(|| format!("cannot start {}", paracell.display()))?;
        Ok(match status.code() {
            Some(0) => Verdict::Passed,
            Some(TIMED_OUT) => Verdict::TimedOut,
            Some(CELL_FAILED) | None => Verdict::Crashed,
            Some(code) if self.skips.contains(&code) => Verdict::Skipped,
            Some(_) => Verdict::Failed,
        })
    }
}
