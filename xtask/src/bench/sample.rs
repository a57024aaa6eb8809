//! Taking one sample, by the host's clocks alone.
//!
//! The benchmark program pauses before and after its timed loop, so both clocks are read while the
//! sandbox stands still, and cover neither its start nor its warm-up. Start-up is the exception:
//! there, whole runs are timed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::rows::Row;
use super::run::Run;
use super::runner::Runner;
use super::stage::Stage;
use super::tree;
use super::wiring::Wiring;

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
            let run = Run::start(&self.stage, runner, Some(row), None, &["true"])?;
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
