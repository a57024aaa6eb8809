//! `cargo xtask footprint`: what the host holds for a cell, counted from the host's side.
//! `docs/footprint.md` explains the method.

mod crowd;
mod held;
mod job;
mod sharing;
mod stages;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::report::Machine;
use super::rows::Row;
use super::run::Run;
use super::runner::Runner;
use super::stage::Stage;
use super::tree;
use crate::shell;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// How long any one sandbox may take.
const TIMEOUT: Duration = Duration::from_secs(300);

/// What a program needs that uses the host's system software, and works in the volume.
const WITH_VOLUME: Row = Row {
    name: "",
    group: "volumes",
    title: "",
    required: None,
    goal: None,
};

type Experiment = fn(&mut Bench) -> Result<()>;
const EXPERIMENTS: [(&str, Experiment); 5] = [
    ("job", job::run),
    ("idle", crowd::idle),
    ("density", crowd::density),
    ("turns", crowd::turns),
    ("sharing", sharing::run),
];

fn names() -> Vec<&'static str> {
    let staged = stages::ROWS.iter().map(|row| row.name);
    EXPERIMENTS.iter().map(|it| it.0).chain(staged).collect()
}

#[derive(clap::Args)]
pub struct Args {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW", value_delimiter = ',', value_parser = names())]
    rows: Vec<String>,
    /// Where the plot of the job goes [default: target/footprint.svg]
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Fail unless every selected target is met
    #[arg(long)]
    check: bool,
    /// Measure this `paracell` instead of building one
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
    /// gVisor's `runsc` [default: the one on PATH]
    #[arg(long, value_name = "FILE", env = "RUNSC")]
    runsc: Option<PathBuf>,
}

/// What the experiments share.
struct Bench {
    stage: Stage,
    /// The other sandboxes that are installed.
    peers: Vec<Runner>,
    plot: PathBuf,
    /// The targets that have been missed.
    unmet: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let paracell = args
        .paracell
        .map_or_else(|| shell::build_paracell(true), Ok)?;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    // The user's other cells would take shares of the files, and count as left behind.
    let names = tempfile::tempdir()?;
    // SAFETY: no other thread has started yet.
    unsafe { env::set_var("PARACELL_RUNTIME_DIR", names.path()) };
    tree::supervise()?;

    let mut stage = Stage::new(&[])?;
    stage.add(Runner::Cell, Some(&paracell))?;
    let mut peers = Vec::new();
    for (runner, program) in [
        (Runner::Runc, None),
        (Runner::Gvisor, args.runsc.as_deref()),
    ] {
        match stage.add(runner, program) {
            Ok(_) => peers.push(runner),
            Err(error) => println!("{} is left out: {error:#}.", runner.title()),
        }
    }
    let sources = shell::workspace().join("tests/bench/footprint");
    for name in ["agent.py", "redis-fork.sh"] {
        fs::copy(sources.join(name), stage.volume().join(name))?;
    }
    let plot = args
        .plot
        .unwrap_or_else(|| shell::target_dir().join("footprint.svg"));
    let mut bench = Bench {
        stage,
        peers,
        plot,
        unmet: Vec::new(),
    };

    let Machine {
        cpu,
        kernel,
        transparent_huge_pages,
        ..
    } = Machine::here();
    println!("{cpu}, Linux {kernel}, transparent huge pages `{transparent_huge_pages}`.");
    let is_wanted = |name: &str| args.rows.is_empty() || args.rows.iter().any(|it| it == name);
    for (name, experiment) in EXPERIMENTS.into_iter().filter(|it| is_wanted(it.0)) {
        (bench.stage.limit, bench.stage.number) = (None, 0);
        println!("\n### {name}\n");
        experiment(&mut bench).with_context(|| format!("{name} failed"))?;
    }
    for row in stages::ROWS.iter().filter(|row| is_wanted(row.name)) {
        println!("\n### {}\n", row.name);
        row.run(&mut bench)
            .with_context(|| format!("{} failed", row.name))?;
    }
    ensure!(
        !args.check || bench.unmet.is_empty(),
        "targets not met: {}",
        bench.unmet.join("; ")
    );
    Ok(())
}

impl Bench {
    /// Starts the benchmark program, and waits for its first pause.
    fn start(&self, runner: Runner, row: Option<&Row>, arguments: &[&str]) -> Result<Run> {
        let mut run = Run::start(&self.stage, runner, row, None, arguments)?;
        run.next_pause()?;
        Ok(run)
    }

    /// Runs `job` with each runner that is there. A peer's failure is only reported.
    fn each<T>(
        &mut self,
        runners: &[Runner],
        job: impl Fn(&mut Self, Runner) -> Result<T>,
    ) -> Result<Vec<(Runner, T)>> {
        let mut results = Vec::new();
        for &runner in runners {
            if runner.is_peer() && !self.peers.contains(&runner) {
                continue;
            }
            let result = tree::within(TIMEOUT, || job(self, runner));
            for number in (0..=self.stage.number).rev().filter(|_| result.is_err()) {
                self.stage.number = number;
                self.stage.clean_up_after(runner);
            }
            tree::check_interrupt()?;
            match result {
                Ok(result) => results.push((runner, result)),
                Err(error) if runner.is_peer() => {
                    println!("{} **FAILED**: {error:#}\n", runner.title())
                }
                Err(error) => return Err(error.context(runner.title())),
            }
        }
        Ok(results)
    }

    /// Prints a figure, which must not exceed what is required.
    fn judge(&mut self, what: &str, figure: f64, required: f64, unit: &str) {
        let verdict = if figure <= required {
            "met"
        } else {
            "**MISSED**"
        };
        println!("\n{what}: {figure:.2}{unit}. Required: at most {required}{unit}, {verdict}.");
        self.unmet.extend((figure > required).then(|| what.into()));
    }
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

/// By how many percent `amount` exceeds `base`.
fn excess(amount: f64, base: f64) -> f64 {
    (amount / base - 1.0) * 100.0
}

fn print_row(cells: impl IntoIterator<Item: AsRef<str>>) {
    let cells: String = cells
        .into_iter()
        .map(|it| format!(" {} |", it.as_ref()))
        .collect();
    println!("|{cells}");
}

fn print_head(cells: &[&str]) {
    print_row(cells);
    println!("|{}", "---|".repeat(cells.len()));
}
