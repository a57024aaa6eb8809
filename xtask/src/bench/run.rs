//! One sandbox, and the pauses of the program in it.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::rows::Row;
use super::runner::Runner;
use super::stage::Stage;
use super::wiring::Wiring;

/// How many of a failed run's last lines are reported.
const LAST_WORDS: usize = 4;

/// A sandbox that is running the benchmark program.
pub struct Run {
    runner: Runner,
    pub started: Instant,
    pub child: Child,
    /// Its standard output and error together.
    output: BufReader<PipeReader>,
    lines: Vec<String>,
}

impl Run {
    pub fn start(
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
    pub fn next_pause(&mut self) -> Result<u64> {
        while let Some(line) = self.next_line()? {
            match line.strip_prefix("paused ") {
                Some(count) => return count.parse().context("it printed a bad count"),
                None => self.lines.push(line),
            }
        }
        let status = self.child.wait()?;
        bail!("it ended early ({status}){}", self.last_words())
    }

    pub fn resume(&mut self) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("it has no input")?;
        stdin.write_all(b"\n").context("it ended while paused")
    }

    /// Waits for the sandbox to end, and returns what it printed if the program succeeded.
    pub fn finish(mut self) -> Result<Vec<String>> {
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
