//! `cargo xtask fuzz-targets`: the targets of `tests/fuzz`, each for a while under `cargo fuzz`.

use std::fs::{self, File};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, cargo, workspace};

const PACKAGE: &str = "tests/fuzz";
/// How many of a failed run's last lines are shown.
const QUOTED: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// How long each runs
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The targets [default: all]
    names: Vec<String>,
}

/// Stable Rust has no sanitizer. The dev profile has the assertions and overflow checks.
fn cargo_fuzz(verb: &str, name: &str) -> Command {
    let mut command = cargo();
    command.args([
        "fuzz",
        verb,
        "--fuzz-dir",
        PACKAGE,
        "--sanitizer=none",
        "--dev",
        "--codegen-units=1",
        name,
    ]);
    command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1");
    command
}

fn all_names() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(workspace().join(PACKAGE).join("fuzz_targets"))? {
        names.extend(entry?.path().file_stem().map(|it| it.display().to_string()));
    }
    names.sort();
    Ok(names)
}

/// The executions and the covered edges in libFuzzer's last line of progress.
fn figures(log: &str) -> Option<(&str, &str)> {
    let mut lines = log.lines().rev().filter_map(|it| it.strip_prefix('#'));
    let mut words = lines.find(|it| it.contains(" cov: "))?.split_whitespace();
    Some((words.next()?, words.skip_while(|it| *it != "cov:").nth(1)?))
}

/// Returns whether it ran clean.
fn run_one(name: &str, duration: Duration) -> Result<bool> {
    shell::run(&mut cargo_fuzz("build", name))?;
    let path = shell::target_dir().join(format!("fuzz-{name}.log"));
    let mut command = cargo_fuzz("run", name);
    // To libFuzzer, no time means no limit.
    command
        .arg("--")
        .arg(format!("-max_total_time={}", duration.as_secs().max(1)));
    command.args(["-max_len=2048", "-len_control=0", "-timeout=30"]);
    let status = command.stderr(File::create(&path)?).status();
    let is_clean = status.context("cannot start cargo")?.success();
    let log = String::from_utf8_lossy(&fs::read(&path)?).into_owned();
    if !is_clean {
        let lines = Vec::from_iter(log.lines());
        eprintln!("{}", lines[lines.len().saturating_sub(QUOTED)..].join("\n"));
    }
    let (executions, edges) = figures(&log).unwrap_or(("0", "0"));
    let verdict = if is_clean { "ok" } else { "FAILED" };
    println!(
        "{verdict:7} {name:11} {executions:>10} executions {edges:>6} edges  {}",
        path.display()
    );
    Ok(is_clean)
}

pub fn run(args: Args) -> Result<()> {
    let known = all_names()?;
    for name in &args.names {
        ensure!(
            known.contains(name),
            "there is no target {name}: expected {}",
            known.join(", ")
        );
    }
    if shell::which("cargo-fuzz").is_none() {
        shell::run(cargo().args(["install", "--locked", "cargo-fuzz"]))?;
    }
    let mut failed = Vec::new();
    for name in if args.names.is_empty() {
        known
    } else {
        args.names
    } {
        if !run_one(&name, args.duration)? {
            failed.push(name);
        }
    }
    ensure!(
        failed.is_empty(),
        "these found a fault: {}",
        failed.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_figures_are_the_last_that_libfuzzer_gave() {
        let log = "#2\tINITED cov: 5 ft: 6\n#90\tDONE   cov: 71 ft: 80\n###### End\nDone 90 runs\n";
        assert_eq!(super::figures(log), Some(("90", "71")));
        assert_eq!(super::figures("error: no such target"), None);
    }
}
