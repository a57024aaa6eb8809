//! Runs a bundle's hooks. Each is given the container's state, and its output is shown only if it fails.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use oci_spec::runtime::{Hook, Hooks};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use serde_json::Value;

use super::bad;
use crate::config::Terminal;
use crate::devices::stdio::Stdio;
use crate::error::{Context, Result, printable};
use crate::outcome::End;
use crate::registry::Remote;
use crate::root::bytes;

/// How much of its output an error quotes.
const QUOTED: u64 = 2048;

#[derive(Clone, Copy)]
pub enum Stage {
    Prestart,
    CreateRuntime,
    CreateContainer,
    StartContainer,
    Poststart,
    Poststop,
}

pub const NAMES: [&str; 6] = [
    "prestart",
    "createRuntime",
    "createContainer",
    "startContainer",
    "poststart",
    "poststop",
];

fn lists(hooks: &Hooks) -> [&Option<Vec<Hook>>; 6] {
    [
        hooks.prestart(),
        hooks.create_runtime(),
        hooks.create_container(),
        hooks.start_container(),
        hooks.poststart(),
        hooks.poststop(),
    ]
}

fn named(hooks: &Hooks, stage: usize) -> impl Iterator<Item = (String, &Hook)> {
    let all = lists(hooks)[stage].iter().flatten().enumerate();
    all.map(move |(index, hook)| (format!("hooks.{}[{index}]", NAMES[stage]), hook))
}

pub fn check(hooks: Option<&Hooks>) -> Result<()> {
    for (field, hook) in hooks
        .into_iter()
        .flat_map(|it| (0..NAMES.len()).flat_map(|stage| named(it, stage)))
    {
        if hook.path().is_relative() {
            return Err(bad(field + ".path", "it must be an absolute path"));
        } else if hook.timeout().is_some_and(|seconds| seconds <= 0) {
            return Err(bad(field + ".timeout", "it must be above 0"));
        }
    }
    Ok(())
}

/// Runs those of a stage on the host, until one fails.
pub fn run(hooks: &Hooks, stage: Stage, state: &Value) -> Result<()> {
    named(hooks, stage as usize).try_for_each(|(field, hook)| {
        judge(&field, hook, state, |stdio| {
            on_host(hook, stdio).context(format_args!("run {}", printable(hook.path())))
        })
    })
}

/// Runs those of `startContainer`, in the cell.
pub fn run_inside(hooks: &Hooks, cell: &Remote, state: &Value) -> Result<()> {
    named(hooks, Stage::StartContainer as usize).try_for_each(|(field, hook)| {
        judge(&field, hook, state, |stdio| {
            let (mut launch, list) = (cell.first_launch()?, |it: &Option<Vec<String>>| {
                Vec::from_iter(it.iter().flatten().map(bytes))
            });
            (launch.program, launch.args, launch.env) =
                (bytes(hook.path()), list(hook.args()), list(hook.env()));
            if launch.args.is_empty() {
                launch.args.push(launch.program.clone());
            }
            let (stdio, copier) = abridged(stdio).context("make a hook's streams")?;
            let end =
                (cell.start(launch, Terminal::None, stdio)).and_then(|it| it.wait(timeout(hook)));
            _ = copier.join();
            end
        })
    })
}

/// Lets no more output through than is quoted, since a program of the container's could fill the host.
fn abridged(stdio: Stdio) -> io::Result<(Stdio, JoinHandle<()>)> {
    let ((mut reader, writer), mut kept) = (io::pipe()?, File::from(stdio.stdout));
    let (stdout, stderr) = (writer.try_clone()?.into(), writer.into());
    let copier = thread::Builder::new().spawn(move || {
        _ = io::copy(&mut (&mut reader).take(QUOTED), &mut kept);
        _ = io::copy(&mut reader, &mut io::sink());
    })?;
    let stdin = stdio.stdin;
    Ok((
        Stdio {
            stdin,
            stdout,
            stderr,
        },
        copier,
    ))
}

fn timeout(hook: &Hook) -> Option<Duration> {
    hook.timeout()
        .map(|it| Duration::from_secs(it.unsigned_abs()))
}

fn judge(
    field: &str,
    hook: &Hook,
    state: &Value,
    run: impl FnOnce(Stdio) -> Result<End>,
) -> Result<()> {
    let files = || -> io::Result<_> {
        let new = || memfd_create("hook", MemfdFlags::CLOEXEC).map(File::from);
        let (mut input, output) = (new()?, new()?);
        input
            .write_all(state.to_string().as_bytes())
            .and_then(|()| input.rewind())?;
        let (stdout, stderr) = (output.try_clone()?.into(), output.try_clone()?.into());
        Ok((
            Stdio {
                stdin: input.into(),
                stdout,
                stderr,
            },
            output,
        ))
    };
    let (stdio, mut output) = files().context("make a hook's streams")?;
    let how = match run(stdio).map_err(|error| bad(field, error))? {
        End::Exited(0) => return Ok(()),
        End::TimedOut => "timed out".into(),
        end => format!("ended with status {}", end.status()),
    };
    let mut said = Vec::new();
    _ = output
        .rewind()
        .and_then(|()| output.take(QUOTED).read_to_end(&mut said));
    let said = printable(String::from_utf8_lossy(&said).trim());
    Err(bad(
        field,
        format!("{} {how}: {said}", printable(hook.path())).trim_end_matches([':', ' ']),
    ))
}

fn on_host(
    hook: &Hook,
    Stdio {
        stdin,
        stdout,
        stderr,
    }: Stdio,
) -> io::Result<End> {
    use std::os::unix::process::ExitStatusExt;
    let mut command = Command::new(hook.path());
    if let Some((name, args)) = hook.args().as_ref().and_then(|it| it.split_first()) {
        command.arg0(name).args(args);
    }
    if let Some(variables) = hook.env() {
        command
            .env_clear()
            .envs(variables.iter().filter_map(|it| it.split_once('=')));
    }
    let mut child = command
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0)
        .spawn()?;
    let (pid, timeout) = (
        Pid::from_child(&child),
        timeout(hook).and_then(|it| it.try_into().ok()),
    );
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
    if rustix::io::retry_on_intr(|| {
        poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], timeout.as_ref())
    })? == 0
    {
        _ = kill_process_group(pid, Signal::KILL);
        return child.wait().and(Ok(End::TimedOut));
    }
    let status = child.wait()?;
    Ok(status
        .code()
        .map_or(End::Killed(status.signal().unwrap_or(0) as u8), |it| {
            End::Exited(it as u8)
        }))
}
