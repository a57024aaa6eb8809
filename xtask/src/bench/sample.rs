//! Taking one sample, by the host's clocks alone.
//!
//! The benchmark program pauses before and after its timed loop, so both clocks are read while the
//! sandbox stands still, and cover neither its start nor its warm-up. Start-up is the exception:
//! there, whole runs are timed.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::rows::Row;
use super::runner::Runner;
use super::stage::Stage;
use super::tree;
use super::wiring::Wiring;

/// How many of a failed run's last lines are reported.
const LAST_WORDS: usize = 4;

/// The cost of one operation, in nanoseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    pub wall_ns: f64,
    pub cpu_ns: f64,
}

impl Sample {
    fn of(operations: u64, wall: Duration, cpu: Duration) -> Sample {
        let each = |time: Duration| time.as_nanos() as f64 / operations as f64;
        Sample {
            wall_ns: each(wall),
            cpu_ns: each(cpu),
        }
    }
}

/// Runs the benchmark program under any runner.
pub struct Sampler {
    pub stage: Stage,
    /// How long a sample repeats its operation.
    pub duration: Duration,
    /// How much longer than that a run may take.
    pub timeout: Duration,
}

impl Sampler {
    /// Checks that a runner works, and returns any warnings.
    pub fn probe(&self, runner: Runner) -> Result<Vec<String>> {
        self.guarded(runner, || {
            let mut run = Run::start(&self.stage, runner, None, None, &["idle"])?;
            run.next_pause()?;
            let warning = runner.check_backing()?;
            run.resume()?;
            let mut printed = run.finish()?;
            // A peer's boot messages say nothing about the figures.
            printed.retain(|line| runner.is_cell() && !line.is_empty());
            printed.extend(warning.map(String::from));
            Ok(printed)
        })
    }

    /// Measures a row in a new sandbox.
    pub fn sample(&self, runner: Runner, row: &Row) -> Result<Sample> {
        self.guarded(runner, || match row.is_start_up() {
            true => self.time_runs(runner, row),
            false if row.is_wired() => self.time_client(runner, row),
            false => self.time_loop(runner, row, None),
        })
    }

    fn guarded<T>(&self, runner: Runner, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = tree::within(self.duration + self.timeout, job);
        result.inspect_err(|_| self.stage.clean_up_after(runner))
    }

    /// Starts a row's server on one side of the sandbox, and times its client on the other.
    fn time_client(&self, runner: Runner, row: &Row) -> Result<Sample> {
        let wiring = Wiring::new(runner, row.is_inbound())?;
        let (serving, asking) = match row.is_inbound() {
            true => (runner, Runner::Native),
            false => (Runner::Native, runner),
        };
        let arguments = ["--serve", row.name];
        let mut server = Run::start(&self.stage, serving, Some(row), Some(&wiring), &arguments)?;
        server.next_pause()?;
        server.resume()?;
        let sample = self.time_loop(asking, row, Some(&wiring))?;
        server.finish().and(Ok(sample))
    }

    fn time_loop(&self, runner: Runner, row: &Row, wiring: Option<&Wiring>) -> Result<Sample> {
        let milliseconds = self.duration.as_millis().to_string();
        let arguments = ["--paced", row.name, &milliseconds];
        let mut run = Run::start(&self.stage, runner, Some(row), wiring, &arguments)?;
        run.next_pause()?;
        tree::check_confinement()?;

        let (cpu_before, start) = (tree::cpu_time()?, Instant::now());
        run.resume()?;
        let operations = run.next_pause()?;
        let (wall, cpu_after) = (start.elapsed(), tree::cpu_time()?);

        run.resume()?;
        run.finish()?;
        ensure!(operations > 0, "it timed nothing");
        Ok(Sample::of(
            operations,
            wall,
            cpu_after.saturating_sub(cpu_before),
        ))
    }

    fn time_runs(&self, runner: Runner, row: &Row) -> Result<Sample> {
        let (cpu_before, start) = (tree::cpu_time()?, Instant::now());
        let (mut runs, mut wall) = (0, Duration::ZERO);
        while runs == 0 || start.elapsed() < self.duration {
            let run = Run::start(&self.stage, runner, Some(row), None, &[row.name])?;
            let started = run.started;
            run.finish()?;
            wall += started.elapsed();
            runs += 1;
            tree::reap_all();
        }
        Ok(Sample::of(
            runs,
            wall,
            tree::cpu_time()?.saturating_sub(cpu_before),
        ))
    }
}

/// A sandbox that is running the benchmark program.
struct Run {
    runner: Runner,
    started: Instant,
    child: Child,
    /// Its standard output and error together.
    output: BufReader<PipeReader>,
    lines: Vec<String>,
}

impl Run {
    fn start(
        stage: &Stage,
        runner: Runner,
        row: Option<&Row>,
        wiring: Option<&Wiring>,
        arguments: &[&str],
    ) -> Result<Run> {
        let first = wiring.map(Wiring::arguments);
        let first = first.iter().flatten().map(String::as_str);
        let arguments: Vec<_> = first.chain(arguments.iter().copied()).collect();
        let mut command = stage.command(runner, row, wiring, &arguments)?;
        let (reader, writer) = io::pipe()?;
        command
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        // User-Mode Linux signals its whole process group as it halts.
        command.process_group(0);
        let started = Instant::now();
        let child = command.spawn();
        let child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Run {
            runner,
            started,
            child,
            output: BufReader::new(reader),
            lines: Vec::new(),
        })
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        let length = self.output.read_until(b'\n', &mut line)?;
        Ok((length > 0).then(|| {
            String::from_utf8_lossy(&line)
                .trim()
                .replace(char::is_control, " ")
        }))
    }

    /// Waits for the program to pause, and returns how many operations it has timed.
    fn next_pause(&mut self) -> Result<u64> {
        while let Some(line) = self.next_line()? {
            match line.strip_prefix("paused ") {
                Some(count) => return count.parse().context("it printed a bad count"),
                None => self.lines.push(line),
            }
        }
        let status = self.child.wait()?;
        bail!("it ended early ({status}){}", self.last_words())
    }

    fn resume(&mut self) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("it has no input")?;
        stdin.write_all(b"\n").context("it ended while paused")
    }

    /// Waits for the sandbox to end, and returns what it printed if the program succeeded.
    fn finish(mut self) -> Result<Vec<String>> {
        while let Some(line) = self.next_line()? {
            self.lines.push(line);
        }
        let status = self.child.wait()?;
        ensure!(status.success(), "{status}{}", self.last_words());
        let confirmed =
            self.runner != Runner::Uml || self.lines.iter().any(|line| line == "exited 0");
        ensure!(confirmed, "the program failed{}", self.last_words());
        Ok(self.lines)
    }

    fn last_words(&self) -> String {
        let lines: Vec<_> = self.lines.iter().filter(|line| !line.is_empty()).collect();
        let last = &lines[lines.len().saturating_sub(LAST_WORDS)..];
        last.iter().flat_map(|line| ["; ", line]).collect()
    }
}
