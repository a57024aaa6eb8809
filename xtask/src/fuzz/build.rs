//! Builds what runs in the cells.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell;

const TARGET: &str = "x86_64-unknown-linux-gnu";
/// A callback in every basic block, none pruned, and before every comparison.
const FLAGS: [&str; 6] = [
    "-Cforce-frame-pointers=yes",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=2",
    "-Cllvm-args=-sanitizer-coverage-prune-blocks=0",
    "-Cllvm-args=-sanitizer-coverage-trace-pc",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

/// Builds the fuzzing kernel, and returns its path.
pub fn kernel() -> Result<PathBuf> {
    let (mut cargo, target) = (shell::cargo(), shell::target_dir().join("kernel"));
    cargo.args(["build", "--package=paracell-kernel", "--features=fuzz"]);
    cargo.args(["--profile=kernel-fuzz", "--target", TARGET, "--target-dir"]);
    cargo.arg(&target);
    shell::run(cargo.env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f")))?;
    Ok(target.join(TARGET).join("kernel-fuzz/paracell-kernel"))
}

/// Builds their first process and the reproducers.
pub fn programs(folder: &Path) -> Result<()> {
    ["init", "reproducers"].iter().try_for_each(|name| {
        let mut gcc = Command::new("gcc");
        gcc.args(["-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-static", "-o"]);
        let source = super::sources().join(name).with_extension("c");
        shell::run(gcc.arg(folder.join(name)).arg(source))
    })
}
