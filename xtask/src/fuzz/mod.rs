//! `cargo xtask fuzz`: an unmodified `syz-manager` against a fuzzing build of the guest kernel.
//! `tests/syzkaller` has the adapter, the cells' first process and the seeds.

mod blocks;
pub mod build;
mod findings;
mod manager;
mod seeds;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::shell;

#[derive(clap::Args)]
pub struct Args {
    /// A copy of syzkaller in which `make manager executor execprog` has been run
    #[arg(long, value_name = "DIR", required_unless_present = "build")]
    syzkaller: Option<PathBuf>,
    /// How long to fuzz, such as 90s, 10m or 1h
    #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// How many programs run at once
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..=32))]
    procs: u32,
    /// Where the corpus is kept between runs, and the logs and crashes of the last [default: target/fuzz]
    #[arg(long, value_name = "DIR")]
    work: Option<PathBuf>,
    /// The command that runs the cells [default: a debug build, which has its own checks]
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
    /// Only build the fuzzing kernel, and print its path
    #[arg(long, conflicts_with = "syzkaller")]
    build: bool,
}

/// The files of ours that a run needs.
fn sources() -> PathBuf {
    shell::workspace().join("tests/syzkaller")
}

pub fn run(args: Args) -> Result<()> {
    let Some(syzkaller) = args.syzkaller else {
        println!("{}", build::kernel()?.display());
        return Ok(());
    };
    for program in ["bin/syz-manager", "bin/linux_amd64/syz-executor"] {
        let path = syzkaller.join(program);
        ensure!(path.is_file(), "{} is missing", path.display());
    }
    let work = args.work.unwrap_or(shell::target_dir().join("fuzz"));
    let paracell = args
        .paracell
        .map_or_else(|| shell::build_paracell(false), Ok)?;
    let work =
        prepare(&work, paracell).with_context(|| format!("cannot prepare {}", work.display()))?;
    reproduce(&work).context("a fault that was fixed is back")?;
    manager::run(&work, &syzkaller.canonicalize()?, args.procs, args.duration)?;
    blocks::report(&work)?;
    findings::report(&work)
}

/// Clears out the last run but for its corpus, and copies in what this one uses.
fn prepare(work: &Path, paracell: PathBuf) -> Result<PathBuf> {
    let programs = [("kernel", build::kernel()?), ("paracell", paracell)];
    for folder in ["blocks", "crashes", "scratch", "syzkaller"] {
        _ = fs::remove_dir_all(work.join(folder));
        fs::create_dir_all(work.join(folder))?;
    }
    let work = work.canonicalize()?;
    let is_plain = work.to_str().is_some_and(|it| !it.contains([' ', ':']));
    ensure!(is_plain, "its path can't have a space or a colon");
    fs::write(work.join("cells.log"), "")?;
    for (name, path) in programs {
        fs::copy(path, work.join(name))?;
    }
    build::programs(&work)?;
    Ok(work)
}

fn reproduce(work: &Path) -> Result<()> {
    let program = work.join("reproducers");
    let names = shell::output(Command::new(&program).arg("--list"))?;
    names.split_whitespace().try_for_each(|name| {
        let mut cell = Command::new(work.join("paracell"));
        cell.args(["run", "--quiet", "--platform=process", "--cap-add=ALL"]);
        cell.arg("--kernel").arg(work.join("kernel"));
        shell::run(cell.arg(&program).arg(name))
    })
}
