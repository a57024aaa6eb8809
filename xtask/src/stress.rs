//! `cargo xtask stress`: whole classes of stress-ng, one stressor after another in a single cell, whose
//! memory must then be back where it began.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::conformance::Expected;
use crate::shell;

const CLASSES: [&str; 7] = [
    "vm",
    "memory",
    "filesystem",
    "pipe",
    "signal",
    "scheduler",
    "network",
];
/// They refuse to run as root.
const UNPRIVILEGED: [&str; 2] = ["exec", "spawn"];
/// A stressor that stress-ng had to kill leaves its processes, files and System V objects.
const TIDY: &str =
    "kill -KILL -1 2>&-; cd /; umount -l /work; ipcrm --all; rm -rf /dev/shm/* /tmp/*";
/// How many seconds a stressor may run over.
const PATIENCE: u64 = 120;
/// The status when `timeout` has had to kill it.
const HUNG: u8 = 128 + 9;
/// That of a run that passed, but killed one of its own workers while that was counting.
const UNCOUNTED: u8 = 7;
/// How far above its start the cell's memory may end: slabs that are partly used, and tables that
/// have grown.
const SLACK: u64 = 2 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run in all, such as 90s or 30m. Each stressor gets a second at least
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Only these stressors
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Run this guest kernel, such as the one that `cargo xtask fuzz --build` makes
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// Test this binary, instead of a release build
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
}

fn stressors() -> Result<Vec<String>> {
    let program = shell::which("stress-ng").context("stress-ng is not on PATH: install it")?;
    let mut names = BTreeSet::new();
    for class in CLASSES {
        let mut query = Command::new(&program);
        let output = query.args(["--class", &format!("{class}?")]).output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        match text.split_once("stressors:") {
            Some((_, list)) => names.extend(list.split_whitespace().map(String::from)),
            // Debian 12's has no such class yet, but has its members.
            None if class == "signal" => {
                let all = shell::output(Command::new(&program).arg("--stressors"))?;
                let members = all.split_whitespace().filter(|it| it.starts_with("sig"));
                names.extend(members.map(String::from));
            }
            None => bail!("stress-ng has no class {class}: {text}"),
        }
    }
    Ok(names.into_iter().collect())
}

/// A cell whose first process is a shell that reads our commands.
struct Cell {
    paracell: PathBuf,
    name: String,
    monitor: Child,
    answers: BufReader<ChildStdout>,
}

impl Cell {
    fn start(paracell: PathBuf, kernel: Option<&Path>, timeout: u64, log: File) -> Result<Self> {
        let name = format!("stress-{}", std::process::id());
        let mut run = Command::new(&paracell);
        run.args(["run", "--quiet", "--name", &name, "--platform=process"]);
        run.args(["--cap-add=ALL", "--memory=2g", "--pids-limit=1000"]);
        run.arg(format!("--timeout={timeout}s"));
        run.args(kernel.iter().flat_map(|it| ["--kernel".as_ref(), *it]));
        run.arg("/bin/sh").stdin(Stdio::piped());
        let mut monitor = run.stdout(Stdio::piped()).stderr(log).spawn()?;
        let answers = BufReader::new(monitor.stdout.take().expect("it is piped"));
        Ok(Self {
            paracell,
            name,
            monitor,
            answers,
        })
    }

    /// Returns the script's status.
    fn run(&mut self, script: &str) -> Result<u8> {
        let input = self.monitor.stdin.as_mut().expect("it is piped");
        writeln!(input, "{{ {script}; }} >&2 </dev/null; echo $?")?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        answer.trim().parse().ok().context("the cell has ended")
    }

    fn stress(&mut self, name: &str, seconds: u64) -> Result<u8> {
        let user = match UNPRIVILEGED.contains(&name) {
            true => "setpriv --reuid=65534",
            false => "",
        };
        let status = self.run(&format!(
            "mkdir -p /work; mount -t tmpfs work /work; cd /work
            timeout -s KILL {} setsid --wait {user} stress-ng --{name} 2 --verify --pathological -t {seconds}",
            seconds + PATIENCE
        ))?;
        self.run(TIDY)?;
        Ok(status)
    }

    /// What the guest says it uses, and the frames that the host holds, once it has been idle a while.
    fn memory(&self) -> Result<[u64; 2]> {
        std::thread::sleep(Duration::from_secs(3));
        let stats =
            shell::output(Command::new(&self.paracell).args(["stats", "--json", &self.name]))?;
        let stats: serde_json::Value = serde_json::from_str(&stats)?;
        let [used, held] = ["used_bytes", "frame_bytes"].map(|key| stats[key].as_u64());
        Ok(used.zip(held).context("the monitor doesn't answer")?.into())
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut names = stressors()?;
    if let Some(name) = args.names.iter().find(|it| !names.contains(it)) {
        bail!("those classes have no stressor {name}");
    }
    names.retain(|it| args.names.is_empty() || args.names.contains(it));
    let expected = Expected::load("stress-ng")?;
    let paracell = (args.paracell).map_or_else(|| shell::build_paracell(true), Ok)?;
    let log = shell::target_dir().join("stress.log");
    println!("Stressing. {} shows how it goes.", log.display());
    // In case the kernel itself hangs.
    let timeout = 2 * args.duration.as_secs() + 5 * (names.len() as u64 + PATIENCE);
    let mut cell = Cell::start(
        paracell,
        args.kernel.as_deref(),
        timeout,
        File::create(&log)?,
    )?;

    // `resources` signals pids that it hasn't initialised, and relies on the first process's immunity.
    cell.run("trap : ALRM")?;
    // That loads all the programs that the others need.
    ensure!(
        cell.stress("null", 1)? == 0,
        "stress-ng doesn't run: see the log"
    );
    let (before, start) = (cell.memory()?, Instant::now());
    let (mut excused, mut failed) = (Vec::new(), Vec::new());
    // Those that end at once leave their time to the others, and what the last leave goes round again.
    let more = names
        .iter()
        .cycle()
        .take_while(|_| start.elapsed() < args.duration);
    for (index, name) in names.iter().chain(more).enumerate() {
        let left = args.duration.saturating_sub(start.elapsed()).as_secs();
        let seconds = left
            .div_ceil(names.len().saturating_sub(index).max(1) as u64)
            .max(1);
        let status = cell.stress(name, seconds);
        match status.with_context(|| format!("in {name}: see the log"))? {
            0 | UNCOUNTED => {}
            HUNG => bail!("{name} has hung: see the log"),
            _ if expected.excuses(name) => excused.push(name.as_str()),
            _ => failed.push(name.as_str()),
        }
    }
    let (seconds, after) = (start.elapsed().as_secs(), cell.memory()?);
    println!("{} stressors in {seconds} s", names.len());
    println!("failed, for a listed reason: {}", excused.join(" "));
    for (index, what) in ["used by the guest", "held by the host"].iter().enumerate() {
        let [before, after] = [before, after].map(|it| it[index] >> 10);
        println!("KiB {what}: {before} before, {after} after");
    }
    ensure!(cell.monitor.wait()?.success(), "the cell didn't end well");
    ensure!(failed.is_empty(), "these failed: {}", failed.join(" "));
    let is_back = (0..2).all(|index| after[index] <= before[index] + SLACK);
    ensure!(is_back, "the cell's memory has not come back");
    Ok(())
}
