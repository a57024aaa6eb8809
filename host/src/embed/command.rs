//! The builder.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::child::{Child, Output};
use super::mailbox::{CallError, FunctionError, Functions, Mailbox};
use super::streams::{self, Io};
use super::wire::{self, Order};
use super::{Pool, launch};
use crate::config::{Config, Root, Volume};
use crate::devices::stdio::Stdio;
use crate::error::{Context, Error, Result};
use crate::exec::Exec;
use crate::net::{Publish, Rule};
use crate::outcome::End;
use crate::registry::Remote;
use crate::snapshot::Snapshot;

/// Describes a program to run in a cell, in the manner of [`std::process::Command`].
///
/// Whatever isn't granted is denied. The cell sees the host's system software and nothing else of its files, has
/// no network, gets none of the embedder's environment, and has no input. It may use all of the host's memory and
/// CPUs unless it is given limits.
///
/// ```
/// use paracell::Command;
///
/// let output = Command::new("sh").args(["-c", "echo $((6 * 7))"]).memory(64 << 20).output()?;
/// assert!(output.end.success());
/// assert_eq!(output.stdout, b"42\n");
/// # Ok::<(), paracell::Error>(())
/// ```
pub struct Command {
    config: Config,
    target: Target,
    streams: [Option<Io>; 3],
    functions: Functions,
    output_limit: u64,
}

enum Target {
    New,
    Copy(Snapshot),
    /// In the cell of this name, unless that had ended.
    Inside(Option<String>),
}

impl From<Config> for Command {
    fn from(config: Config) -> Self {
        Self {
            config,
            target: Target::New,
            streams: Default::default(),
            functions: Functions::default(),
            output_limit: Self::OUTPUT_LIMIT,
        }
    }
}

impl Command {
    /// The default of [`output_limit`](Self::output_limit).
    pub const OUTPUT_LIMIT: u64 = 256 << 20;

    /// One that runs `program` in a new cell. That is a name on the cell's `PATH` or a path. In the default
    /// root it may also be a program of the host's.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Config::new(program.as_ref()).into()
    }

    /// One that starts a copy of a snapshot. It must be granted a root like the original's, and a volume wherever
    /// that had one. It has the original's limits unless it is given others, and no network unless it is given one.
    pub fn restore(snapshot: &Snapshot) -> Self {
        Self {
            target: Target::Copy(snapshot.clone()),
            ..Config::restored().into()
        }
    }

    pub(super) fn inside(cell: Option<String>, program: &OsStr) -> Self {
        Self {
            target: Target::Inside(cell),
            ..Self::new(program)
        }
    }

    /// Changes the cell's description, which has what the other methods leave out.
    pub fn configure(&mut self, change: impl FnOnce(&mut Config)) -> &mut Self {
        change(&mut self.config);
        self
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.configure(|it| {
            it.args
                .extend(args.into_iter().map(|arg| arg.as_ref().into()))
        })
    }

    /// Sets a variable.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.configure(|it| it.env.push((name.as_ref().into(), value.as_ref().into())))
    }

    /// Sets the working directory, by its absolute path in the cell.
    pub fn current_dir(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.configure(|it| it.workdir = Some(path.as_ref().into()))
    }

    /// Sets `USER[:GROUP]`, each a number or a name in the cell's `/etc`.
    pub fn user(&mut self, user: impl Into<String>) -> &mut Self {
        self.configure(|it| it.user = Some(user.into()))
    }

    /// Gives the cell a name, by which `paracell ps` and the other commands know it.
    pub fn name(&mut self, name: impl Into<String>) -> &mut Self {
        self.configure(|it| it.name = Some(name.into()))
    }

    /// Uses a directory as the root. The cell's changes to it stay in the cell.
    pub fn rootfs(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.configure(|it| it.root = Root::Directory(path.as_ref().into()))
    }

    /// Uses an image as the root: an OCI layout, a `docker save` archive, or a registry's name for it.
    pub fn image(&mut self, reference: impl AsRef<OsStr>) -> &mut Self {
        self.configure(|it| it.root = Config::image(reference.as_ref()).root)
    }

    /// Shares a directory or a file of the host's.
    pub fn volume(&mut self, volume: Volume) -> &mut Self {
        self.configure(|it| it.volumes.push(volume))
    }

    /// Lets the cell reach something, such as `"example.com:443".parse()?`.
    pub fn allow(&mut self, rule: Rule) -> &mut Self {
        self.configure(|it| it.network.allow.push(rule))
    }

    /// Lets the host reach a port of the cell's, such as `"0:80".parse()?`. See [`Child::ports`].
    pub fn publish(&mut self, ports: Publish) -> &mut Self {
        self.configure(|it| it.network.publish.push(ports))
    }

    /// Limits its memory, in bytes.
    pub fn memory(&mut self, bytes: u64) -> &mut Self {
        self.configure(|it| it.memory = Some(bytes))
    }

    /// Limits it to so many CPUs' worth of time.
    pub fn cpus(&mut self, count: f64) -> &mut Self {
        self.configure(|it| it.cpus = Some(count))
    }

    /// Limits its processes and threads.
    pub fn pids_limit(&mut self, count: u32) -> &mut Self {
        self.configure(|it| it.pids_limit = Some(count))
    }

    /// Kills it after so long. In a [`Pool`], that holds for each call.
    pub fn timeout(&mut self, time: Duration) -> &mut Self {
        self.configure(|it| it.timeout = Some(time))
    }

    /// Sets the standard input, which is otherwise [`Io::Null`].
    pub fn stdin(&mut self, io: impl Into<Io>) -> &mut Self {
        self.streams[0] = Some(io.into());
        self
    }

    /// Sets the standard output. Otherwise [`output`](Self::output) collects it, and the others inherit it.
    pub fn stdout(&mut self, io: impl Into<Io>) -> &mut Self {
        self.streams[1] = Some(io.into());
        self
    }

    /// Sets standard error, likewise.
    pub fn stderr(&mut self, io: impl Into<Io>) -> &mut Self {
        self.streams[2] = Some(io.into());
        self
    }

    /// Sets how many bytes are collected of its output and errors together, or read of one of its files. More is an error.
    pub fn output_limit(&mut self, bytes: u64) -> &mut Self {
        self.output_limit = bytes;
        self
    }

    /// Lets the program call `function` by this name, through `/dev/hostcall`, during
    /// [`snapshot`](Self::snapshot) and in a [`Pool`]'s calls. It runs on the thread that waits for those, with
    /// input that the cell chooses. If it fails, the program's `read` gives `EIO`.
    pub fn function(
        &mut self,
        name: impl Into<String>,
        function: impl Fn(&[u8]) -> Result<Vec<u8>, FunctionError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.functions.insert(name.into(), Arc::new(function));
        self
    }

    /// Starts it, and returns once its program has started.
    pub fn spawn(&mut self) -> Result<Child> {
        self.start(&Io::Inherit, None)
    }

    /// Runs it to its end.
    pub fn status(&mut self) -> Result<End> {
        let mut child = self.spawn()?;
        child.stdin = None;
        child.wait()
    }

    /// Runs it to its end, and collects what it writes.
    pub fn output(&mut self) -> Result<Output> {
        self.start(&Io::Piped, None)?.wait_with_output()
    }

    /// Runs it until a program in it first reads `/dev/call`, takes a snapshot there, and ends it.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.check_callable()?;
        let mailbox = Mailbox::new()?;
        let child = self.start(&Io::Inherit, Some(mailbox.as_fd()))?;
        let waited = mailbox.await_program(&self.functions, child.tether(), None);
        waited
            .map_err(CallError::before_call)
            .and_then(|()| child.snapshot())
    }

    /// Starts `size` copies, and returns when they all wait for a call. Unless this [restores](Self::restore) a
    /// snapshot, it [takes](Self::snapshot) one first.
    pub fn pool(&mut self, size: usize) -> Result<Pool> {
        self.check_callable()?;
        if !(1..=Pool::MAX_SIZE).contains(&size) || self.config.name.is_some() {
            let most = Pool::MAX_SIZE;
            return Err(Error::Config(format!(
                "a pool has from 1 to {most} cells, and they have no name"
            )));
        }
        let mut config = self.config.clone();
        let snapshot = match &self.target {
            Target::Copy(snapshot) => snapshot.clone(),
            _ => {
                (
                    config.program,
                    config.entrypoint,
                    config.workdir,
                    config.user,
                ) = Default::default();
                (config.args, config.env, config.kernel, config.read_only) = Default::default();
                self.snapshot()?
            }
        };
        let timeout = config.timeout.take();
        let (stdio, _) = self.open_streams(&Io::Inherit)?;
        let nursery = order(config, Some(&snapshot), stdio, None, true)?;
        Pool::new(nursery, size, self.functions.clone(), timeout)
    }

    fn check_callable(&self) -> Result<()> {
        let why = if matches!(self.target, Target::Inside(_)) {
            "only a whole cell can have a snapshot"
        } else if self.streams.iter().any(|it| matches!(it, Some(Io::Piped))) {
            "nobody would have the other end of a pipe: give a file, or the end of one"
        } else if self.config.platform != crate::Platform::Process {
            "snapshots need the process platform"
        } else {
            return Ok(());
        };
        Err(Error::Config(why.into()))
    }

    fn open_streams(&self, output: &Io) -> Result<(Stdio, streams::Pipes)> {
        let usual = [&Io::Null, output, output];
        let streams =
            std::array::from_fn(|index| self.streams[index].as_ref().unwrap_or(usual[index]));
        streams::open(streams).context("open the standard streams")
    }

    fn start(&self, output: &Io, mailbox: Option<BorrowedFd>) -> Result<Child> {
        let (stdio, pipes) = self.open_streams(output)?;
        let snapshot = match &self.target {
            Target::New => None,
            Target::Copy(snapshot) => Some(snapshot),
            Target::Inside(name) => {
                let name = name.clone().ok_or_else(Child::ended)?;
                let process = Remote::named(&name)?.exec_quietly(&self.as_exec()?, stdio)?;
                return Child::of_process(
                    name,
                    process,
                    self.config.timeout,
                    pipes,
                    self.output_limit,
                );
            }
        };
        let socket = order(self.config.clone(), snapshot, stdio, mailbox, false)?;
        Child::of_cell(socket, pipes, self.output_limit)
    }

    fn as_exec(&self) -> Result<Exec> {
        let config = self.config.clone();
        let mut exec = Exec::new(config.program.clone().unwrap_or_default());
        let mut rest = Config::new(&exec.program);
        (rest.args, rest.env, rest.timeout) =
            (config.args.clone(), config.env.clone(), config.timeout);
        (rest.workdir, rest.user) = (config.workdir.clone(), config.user.clone());
        if postcard::to_allocvec(&rest) != postcard::to_allocvec(&config) {
            let why =
                "a process in a running cell has that cell's root, volumes, network and limits";
            return Err(Error::Config(why.into()));
        }
        (exec.args, exec.env, exec.workdir, exec.user) =
            (rest.args, rest.env, rest.workdir, rest.user);
        Ok(exec)
    }
}

/// Starts a helper, and gives it its order.
fn order(
    mut config: Config,
    snapshot: Option<&Snapshot>,
    stdio: Stdio,
    mailbox: Option<BorrowedFd>,
    is_nursery: bool,
) -> Result<UnixStream> {
    (config.confine_monitor, config.quiet) = (true, true);
    let order = Order {
        config,
        snapshot: snapshot.map(|it| it.name().into()),
        is_nursery,
    };
    let streams = [&stdio.stdin, &stdio.stdout, &stdio.stderr].map(AsFd::as_fd);
    let files: Vec<_> = streams
        .into_iter()
        .chain(snapshot.map(AsFd::as_fd))
        .chain(mailbox)
        .collect();
    let socket = launch::start()?;
    // If it has gone already, it may have said why.
    if wire::send(&socket, &order, &files).is_err() {
        _ = socket.shutdown(std::net::Shutdown::Write);
    }
    Ok(socket)
}
