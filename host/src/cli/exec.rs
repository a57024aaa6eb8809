//! `paracell exec`.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

use paracell::registry::Remote;
use paracell::{End, Error, Exec, Stdio};

use super::detach::Detached;
use super::options::{conclude, terminal};
use super::run::variable;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "paracell exec [OPTIONS] NAME PROGRAM [ARGS...]"
)]
pub struct Args {
    /// Return once it has started, and throw its output away
    #[arg(short, long)]
    detach: bool,
    /// Set a variable, or with NAME alone, pass on the caller's
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// The working directory in the cell [default: the first process's]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The user in the cell, by name or number [default: the first process's]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Run the program on a new terminal
    #[arg(short, long)]
    tty: bool,
    /// Give it this command's input
    #[arg(short, long)]
    interactive: bool,
    /// The cell's name
    name: String,
    /// A name on the cell's PATH or a path there, and then its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the process, and returns the exit status.
pub fn main(args: &Args) -> u8 {
    conclude(run(args).unwrap_or_else(End::Failed), None)
}

fn run(args: &Args) -> Result<End, Error> {
    let mut exec = Exec::new(&args.command[0]);
    exec.args = args.command[1..].into();
    for text in &args.env {
        exec.env.extend(variable(text)?);
    }
    (exec.workdir, exec.user) = (args.workdir.clone(), args.user.clone());
    exec.terminal = terminal(args.tty, args.interactive && !args.detach);
    let cell = Remote::named(&args.name)?;
    let detached = args.detach.then(Detached::fork).transpose()?;
    let mut stdio = match detached {
        Some(_) => Detached::stdio(args.interactive)?,
        None => Stdio::take()?,
    };
    if !args.interactive {
        stdio.stdin = File::open("/dev/null").map_or(stdio.stdin, Into::into);
    }
    let process = cell.exec(&exec, stdio)?;
    detached.into_iter().for_each(|it| it.started(""));
    process.wait(None)
}
