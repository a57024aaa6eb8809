//! Runs one program, natively or in a cell, and collects what it did.
//!
//! Both kinds of run get the same arguments and a bare environment, and start in a directory that
//! vanishes afterwards. Each has a process group of its own, which is killed when the run ends or
//! its hang guard expires. Output goes to files, so a straggler can't keep a test waiting.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fmt};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, kill_process_group, pidfd_open};
use tempfile::TempDir;

use crate::{Footprint, paracell, scratch};

/// How syscalls reach the guest kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// Sites are rewritten.
    Rewrite,
    /// Every syscall traps.
    Trap,
}

impl Gate {
    /// Both.
    pub const ALL: [Gate; 2] = [Gate::Rewrite, Gate::Trap];

    /// Its value for `--gate`.
    pub fn name(self) -> &'static str {
        match self {
            Gate::Rewrite => "rewrite",
            Gate::Trap => "trap",
        }
    }
}

/// A run that is being described.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    program: PathBuf,
    /// `None` for a native run.
    gate: Option<Gate>,
    /// The command that executes `paracell`, if any does.
    launcher: Vec<OsString>,
    options: Vec<OsString>,
    args: Vec<OsString>,
    /// Where `paracell` keeps the names of cells, unless that is the usual place.
    names: Option<PathBuf>,
    env: Vec<(String, String)>,
    /// `None` if stdin and stdout are pipes.
    input: Option<Vec<u8>>,
    timeout: Duration,
}

impl Run {
    /// Runs the program on the host's kernel.
    pub fn native(program: impl AsRef<OsStr>) -> Run {
        Run {
            program: program.as_ref().into(),
            gate: None,
            launcher: Vec::new(),
            options: Vec::new(),
            args: Vec::new(),
            names: None,
            env: Vec::new(),
            input: Some(Vec::new()),
            timeout: Duration::from_secs(60),
        }
    }

    /// Runs the program in a cell, where `PARACELL_GATE` tells it the gate.
    pub fn cell(program: impl AsRef<OsStr>) -> Run {
        Run::native(program).gate(Gate::Rewrite)
    }

    /// Runs it in a cell with this gate.
    pub fn gate(mut self, gate: Gate) -> Run {
        self.gate = Some(gate);
        self
    }

    /// Starts `paracell` by way of a command that ends by executing its further arguments.
    pub fn through(mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.launcher
            .extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Adds options of `paracell run`.
    pub fn options(mut self, options: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.options
            .extend(options.into_iter().map(|option| option.as_ref().into()));
        self
    }

    /// Adds arguments of the program.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable in the program's environment.
    pub fn env(mut self, name: &str, value: &str) -> Run {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Has `paracell` keep the names of cells in this directory.
    pub fn names_in(mut self, directory: &std::path::Path) -> Run {
        self.names = Some(directory.into());
        self
    }

    /// Gives it this input.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Run {
        self.input = Some(input.into());
        self
    }

    /// Makes stdin and stdout pipes, to talk to the program while it runs.
    pub fn piped(mut self) -> Run {
        self.input = None;
        self
    }

    /// Sets how long any one wait may last before the run counts as hung.
    /// `PARACELL_TEST_PATIENCE` multiplies it.
    pub fn timeout(mut self, timeout: Duration) -> Run {
        self.timeout = timeout;
        self
    }

    /// Runs to the end.
    pub fn output(self) -> Outcome {
        self.spawn().wait()
    }

    /// Starts the run.
    pub fn spawn(self) -> Running {
        let directory = scratch();
        let path = |name| directory.path().join(name);
        let create = |name| File::create(path(name)).expect("the scratch directory is writable");

        let mut command = self.command(&directory);
        command.envs(self.names.iter().map(|it| ("PARACELL_RUNTIME_DIR", it)));
        command.process_group(0).stderr(create("stderr"));
        if let Some(input) = &self.input {
            create("stdin").write_all(input).expect("the input fits");
            command.stdin(File::open(path("stdin")).expect("it was just written"));
            command.stdout(create("stdout"));
        } else {
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
        }
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let words = words
            .map(OsStr::to_string_lossy)
            .map(|word| {
                if word.contains('\n') {
                    "SCRIPT".into()
                } else {
                    word
                }
            })
            .filter(|word| !word.starts_with("--stats="));
        let line = words.collect::<Vec<_>>().join(" ");

        let child =
            start(&mut command).unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        let pidfd = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).expect("a pidfd");
        Running {
            child,
            pidfd,
            line,
            timeout: self.timeout * patience(),
            directory,
            reaped: false,
        }
    }

    fn command(&self, directory: &TempDir) -> Command {
        let Some(gate) = self.gate else {
            let work = directory.path().join("tmp");
            fs::create_dir(&work).expect("the scratch directory is writable");
            let mut command = Command::new(&self.program);
            command.args(&self.args).current_dir(&work).env_clear();
            command.env("TMPDIR", work).envs(self.env.iter().cloned());
            return command;
        };
        let words = [&self.launcher[..], &[paracell().into()]].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.env("PARACELL_QUIET", "1");
        command.args(["run", "--gate", gate.name()]);
        command.arg(format!(
            "--stats={}",
            directory.path().join("stats").display()
        ));
        // Where the kernel isn't mapped, there is no gate to jump to.
        let is_apart = std::env::var("PARACELL_ISOLATION").is_ok_and(|it| it == "address-space");
        let in_effect = if is_apart { Gate::Trap } else { gate };
        command.args(["-e", "PARACELL_ISOLATION", "-e"]);
        command.arg(format!("PARACELL_GATE={}", in_effect.name()));
        for (name, value) in &self.env {
            command.arg("-e").arg(format!("{name}={value}"));
        }
        command
            .args(&self.options)
            .arg(&self.program)
            .args(&self.args);
        command
    }
}

/// What hang guards are multiplied by.
pub(crate) fn patience() -> u32 {
    let factor = env::var("PARACELL_TEST_PATIENCE").map_or(Ok(1), |text| text.parse());
    factor.expect("PARACELL_TEST_PATIENCE is a whole number")
}

/// Spawns a command. A program that a test has just written is busy for as long as another
/// thread's fork holds the descriptor that wrote it.
pub(crate) fn start(command: &mut Command) -> std::io::Result<Child> {
    // Tests that were started with `&` or `nohup` would pass on their ignoring of these.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: the default runs no code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {}
            result => return result,
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    command.spawn()
}

/// A run in progress. Dropping it kills it.
#[derive(Debug)]
pub struct Running {
    /// The program, or `paracell`. Leave the waiting to [`Running::wait`].
    pub child: Child,
    pidfd: OwnedFd,
    line: String,
    timeout: Duration,
    directory: TempDir,
    reaped: bool,
}

impl Running {
    /// The host pid of the program, or of `paracell`.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What the cell holds of the host now.
    pub fn footprint(&self) -> Footprint {
        Footprint::of(self.pid())
    }

    /// The host pids of the cell's carriers, from the first on.
    pub fn carriers(&self) -> Vec<u32> {
        crate::footprint::carriers(self.pid())
    }

    /// Signals the program, or `paracell`.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the child is ours");
    }

    /// The footprint once it has stood still for a second.
    pub fn footprint_at_rest(&self) -> Footprint {
        let mut last = (self.footprint(), Instant::now());
        self.settle(|now| {
            if *now != last.0 {
                last = (*now, Instant::now());
            }
            last.1.elapsed() > Duration::from_secs(1)
        })
    }

    /// Measures until the footprint is as wanted, or for half of the hang guard. A cell returns
    /// some things only once it has been idle for a while.
    pub fn settle(&self, mut wanted: impl FnMut(&Footprint) -> bool) -> Footprint {
        let deadline = Instant::now() + self.timeout / 2;
        loop {
            let footprint = self.footprint();
            if wanted(&footprint) || Instant::now() > deadline {
                return footprint;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Writes to a piped run's stdin.
    pub fn send(&mut self, text: &str) {
        let stdin = self.child.stdin.as_mut().expect("the run is piped");
        if let Err(error) = stdin.write_all(text.as_bytes()) {
            self.fail(format_args!("took no input: {error}"));
        }
    }

    /// Reads a line, without its newline, from a piped run's stdout.
    pub fn read_line(&mut self) -> String {
        let deadline = Instant::now() + self.timeout;
        let (mut line, mut byte) = (Vec::new(), [0]);
        loop {
            match self.read(&mut byte, deadline) {
                0 => self.fail(format_args!("ended its output early")),
                _ if byte == *b"\n" => return String::from_utf8_lossy(&line).into(),
                _ => line.extend(byte),
            }
        }
    }

    /// Closes stdin, and waits for the end.
    pub fn wait(mut self) -> Outcome {
        let deadline = Instant::now() + self.timeout;
        self.child.stdin = None;
        let mut piped = Vec::new();
        while self.child.stdout.is_some() {
            let mut buffer = [0; 1 << 16];
            match self.read(&mut buffer, deadline) {
                0 => self.child.stdout = None,
                len => piped.extend(&buffer[..len]),
            }
        }
        self.await_readable(&self.pidfd, deadline);
        let status = self.end();
        let stdout_bytes = [self.file("stdout"), piped].concat();
        Outcome {
            status,
            stdout: String::from_utf8_lossy(&stdout_bytes).into(),
            stdout_bytes,
            stderr: String::from_utf8_lossy(&self.file("stderr")).into(),
            stats: serde_json::from_slice(&self.file("stats")).unwrap_or_default(),
            line: self.line.clone(),
        }
    }

    fn read(&mut self, buffer: &mut [u8], deadline: Instant) -> usize {
        self.await_readable(
            self.child.stdout.as_ref().expect("the run is piped"),
            deadline,
        );
        let stdout = self.child.stdout.as_mut().expect("the run is piped");
        stdout.read(buffer).expect("a pipe is readable")
    }

    fn await_readable(&self, fd: impl AsFd, deadline: Instant) {
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let left = Timespec::try_from(left).expect("the timeout is in range");
            if poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&left)) == Ok(1) {
                return;
            }
        }
        self.fail(format_args!("hung: nothing for {:?}", self.timeout));
    }

    /// Kills the process group, while the unreaped child still holds its number, and reaps.
    fn end(&mut self) -> i32 {
        if !std::mem::replace(&mut self.reaped, true) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.kill();
        }
        let status = self.child.wait().expect("the child is ours");
        status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .expect("it has ended")
    }

    fn file(&self, name: &str) -> Vec<u8> {
        fs::read(self.directory.path().join(name)).unwrap_or_default()
    }

    fn fail(&self, what: fmt::Arguments) -> ! {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.file(name));
        panic!("{}", report(&self.line, what, &stdout, &stderr));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}

/// What a finished run did.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The exit code, or 128 plus the signal.
    pub status: i32,
    /// The output, as text.
    pub stdout: String,
    /// The output, exactly.
    pub stdout_bytes: Vec<u8>,
    /// The errors.
    pub stderr: String,
    /// What `--stats` wrote.
    pub stats: serde_json::Value,
    line: String,
}

impl Outcome {
    /// Asserts that the status is 0.
    #[track_caller]
    pub fn success(self) -> Outcome {
        self.expect_status(0)
    }

    /// Asserts the status.
    #[track_caller]
    pub fn expect_status(self, status: i32) -> Outcome {
        assert!(self.status == status, "{self}");
        self
    }

    /// A counter from `--stats`.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        let value = self.stats[name].as_u64();
        value.unwrap_or_else(|| panic!("no {name} in the statistics {} of {self}", self.stats))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = format_args!("ended with status {}", self.status);
        f.write_str(&report(
            &self.line,
            what,
            &self.stdout_bytes,
            self.stderr.as_bytes(),
        ))
    }
}

/// The command, what became of it, and the ends of its output, with control characters escaped.
fn report(line: &str, what: fmt::Arguments, stdout: &[u8], stderr: &[u8]) -> String {
    let mut text = format!("{line}\n{what}");
    for (name, bytes) in [("stdout", stdout), ("stderr", stderr)] {
        for line in String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4096)..]).lines() {
            text += &format!("\n{name}: ");
            for character in line.chars() {
                match character.is_control() {
                    true => text.extend(character.escape_default()),
                    false => text.push(character),
                }
            }
        }
    }
    text
}
