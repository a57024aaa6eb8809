//! `paracell run`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::FalseyValueParser;
use paracell::{Backing, Cell, Cgroup, Config, End, Error, Gate, Outcome, Pull, Root, Stdio};
use paracell::{Capabilities, Isolation, Platform, Terminal, printable, signal_name};

use super::detach::Detached;
use super::output::{Output, identity};
use super::trace::Trace;
use super::{capabilities, network, say_last, units, volume};

/// The version of the format of `--stats`.
const STATS_VERSION: u32 = 1;

#[derive(clap::Args)]
#[command(
    args_override_self = true,
    override_usage = "paracell run [OPTIONS] PROGRAM [ARGS...]\n       \
                      paracell run [OPTIONS] --image REF [PROGRAM [ARGS...]]",
    after_help = "The exit status is the program's, or 128+signal; 124 for a timeout, 125 for a \
                  failure of paracell's own,\n126 if PROGRAM can't be executed, and 127 if it \
                  isn't found."
)]
pub struct Args {
    /// Run it in the background, throw its output away, and print its name
    #[arg(short, long)]
    detach: bool,
    /// What the other subcommands call the cell [default: twelve random hexadecimal digits]
    #[arg(long)]
    name: Option<String>,
    /// Share a host directory or file, such as .:/work or ~/data:/data:ro
    #[arg(short, long, value_name = "HOST[:GUEST][:ro]")]
    volume: Vec<OsString>,
    /// Use this directory as the root [default: the host's system software]
    #[arg(long, value_name = "DIR", conflicts_with = "image")]
    rootfs: Option<PathBuf>,
    /// Use an image as the root: an OCI layout, a `docker save` archive or a registry reference
    #[arg(long, value_name = "REF")]
    image: Option<OsString>,
    /// When to ask the image's registry: missing, always or never
    #[arg(long, value_name = "WHEN", default_value_t, requires = "image")]
    pull: Pull,
    /// Replace the image's entrypoint, and drop its command
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<OsString>,
    /// Make the root read-only, instead of copy-on-write
    #[arg(long)]
    read_only: bool,
    /// Accepted as in `docker run`; a cell is always removed
    #[arg(long = "rm")]
    _remove: bool,
    /// Set a variable, or with NAME alone, pass on the caller's
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// The working directory in the cell, made if it is missing [default: the image's, or /]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// The user in the cell, by name or number [default: the image's, or root]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Let root in the cell have a capability, or ALL. None reaches the host
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = capabilities::parse)]
    cap_add: Vec<Capabilities>,
    /// Take one away, or ALL
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = capabilities::parse)]
    cap_drop: Vec<Capabilities>,
    /// Run the program on a terminal
    #[arg(short, long)]
    tty: bool,
    /// With -t, type on that terminal from this one. Without -t, input is always connected
    #[arg(short, long)]
    interactive: bool,
    /// The memory limit, such as 512m, 1G or 1.5GiB [default: the host's memory]
    #[arg(short, long, value_name = "SIZE", value_parser = units::size)]
    #[arg(allow_hyphen_values = true)]
    memory: Option<u64>,
    /// How many CPUs' worth of time the cell may use, such as 2 or 0.5 [default: all]
    #[arg(long, value_name = "N", value_parser = units::cpus, allow_hyphen_values = true)]
    cpus: Option<f64>,
    /// The most processes and threads at once [default: a third of the host's, up to 16000]
    #[arg(long, value_name = "N", value_parser = units::pids, allow_hyphen_values = true)]
    pids_limit: Option<u32>,
    /// Kill the cell after this long, such as 30, 30s or 2m
    #[arg(long, value_name = "TIME", value_parser = units::duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// What runs the guest kernel [default: PARACELL_PLATFORM, or process]
    #[arg(long, value_enum)]
    platform: Option<Platform>,
    /// What keeps programs from it [default: PARACELL_ISOLATION, or auto]
    #[arg(long, value_enum)]
    isolation: Option<Isolation>,
    /// How syscalls reach the guest kernel
    #[arg(long, value_enum, default_value_t)]
    gate: Gate,
    /// Decode the guest's syscalls on standard error
    #[arg(long)]
    strace: bool,
    /// Write the cell's statistics to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Record the memory in use and the memory held, as CSV, or as a plot if FILE ends in .svg
    #[arg(long, value_name = "FILE")]
    memory_trace: Option<PathBuf>,
    /// Don't warn of a missing host feature
    #[arg(short, long, env = "PARACELL_QUIET", value_parser = FalseyValueParser::new())]
    quiet: bool,
    /// What holds guest memory [default: PARACELL_BACKING, or auto]
    #[arg(long, value_enum)]
    backing: Option<Backing>,
    /// Back the limits up with new cgroups, with none, or with an empty one of v2 [default: PARACELL_CGROUP, or auto]
    #[arg(long, value_name = "auto|none|DIR")]
    cgroup: Option<OsString>,
    /// Boot this image instead of the built-in guest kernel
    #[arg(long, value_name = "FILE")]
    kernel: Option<PathBuf>,
    /// A name on PATH or a path, and then its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    #[arg(required_unless_present_any = ["image", "entrypoint"])]
    command: Vec<OsString>,
    #[command(flatten)]
    network: network::Args,
}

/// Runs the cell, and returns the exit status.
pub fn main(args: Args) -> u8 {
    let timeout = args.timeout;
    conclude(run(args).unwrap_or_else(End::Failed), timeout)
}

/// Says what there is to say of an end, and returns its status.
pub fn conclude(end: End, timeout: Option<Duration>) -> u8 {
    say_last(match &end {
        End::Failed(error) => error.to_string(),
        End::TimedOut => format!("timed out after {:?}", timeout.unwrap_or_default()),
        End::OutOfMemory => "out of memory: the cell reached its limit (see --memory)".into(),
        End::Overran(what) => format!("killed the cell: its {what} outgrew the memory limit"),
        End::KilledByHost => "the host killed the cell: it may be out of memory".into(),
        // Shells are silent about these two as well.
        &End::Killed(signal) if ![libc::SIGINT, libc::SIGPIPE].contains(&signal.into()) => {
            format!("the program was killed by {}", signal_name(signal))
        }
        _ => return end.status(),
    });
    end.status()
}

/// What `-t` and `-i` come to.
pub fn terminal(tty: bool, interactive: bool) -> Terminal {
    match (tty, interactive) {
        (false, _) => Terminal::None,
        (true, false) => Terminal::Output,
        (true, true) => Terminal::Interactive,
    }
}

fn run(args: Args) -> Result<End, Error> {
    let config = args.config()?;
    let detached = args.detach.then(Detached::fork).transpose()?;
    let mut cell = Cell::new(config)?;
    let [stats, trace] = args.outputs(&cell)?;
    let trace = trace.map(|it| Trace::start(&mut cell, it)).transpose()?;
    let stdio = match detached {
        Some(detached) => {
            cell.chosen_ports().into_iter().for_each(super::say);
            let line = format!("{}\n", cell.name());
            cell.on_start(move || detached.started(&line));
            Detached::stdio(args.interactive)?
        }
        None => Stdio::take()?,
    };
    let outcome = cell.run(stdio)?;
    let traced = trace.map_or(Ok(()), Trace::finish);
    if let Some(mut output) = stats {
        output.write(&format!("{:#}\n", stats_json(&outcome)))?;
    }
    traced?;
    Ok(outcome.end)
}

impl Args {
    /// As for `docker run` and `timeout`, a limit of 0 is no limit.
    fn config(&self) -> Result<Config, Error> {
        let mut config = Config::new("");
        config.name = self.name.clone();
        config.program = self.command.first().cloned();
        config.args = self.command.iter().skip(1).cloned().collect();
        config.entrypoint = self.entrypoint.clone();
        config.root = self.root();
        config.read_only = self.read_only;
        for text in &self.volume {
            config.volumes.push(volume::parse(text)?);
        }
        for text in &self.env {
            config.env.extend(variable(text)?);
        }
        config.workdir = self.workdir.clone();
        config.user = self.user.clone();
        config.capabilities =
            capabilities::apply(config.capabilities, &self.cap_add, &self.cap_drop);
        config.network = self.network.config();
        config.memory = self.memory.filter(|&bytes| bytes > 0);
        config.cpus = self.cpus.filter(|&count| count > 0.0);
        config.pids_limit = self.pids_limit;
        config.timeout = self.timeout.filter(|time| !time.is_zero());
        config.terminal = terminal(self.tty, self.interactive && !self.detach);
        config.gate = self.gate;
        config.strace = self.strace;
        config.stats = self.stats.is_some();
        config.backing = choice(self.backing, "PARACELL_BACKING")?;
        config.platform = choice(self.platform, "PARACELL_PLATFORM")?;
        config.isolation = choice(self.isolation, "PARACELL_ISOLATION")?;
        config.quiet = self.quiet;
        config.cgroup = self.cgroup();
        config.kernel = self.kernel.clone();
        config.confine_monitor = true;
        Ok(config)
    }

    /// The empty files of `--stats` and `--memory-trace`.
    fn outputs(&self, cell: &Cell) -> Result<[Option<Output>; 2], Error> {
        let kernel = self.kernel.as_deref().and_then(|it| it.metadata().ok());
        let is_precious = |file: &Metadata| {
            cell.runs(file) || kernel.as_ref().map(identity) == Some(identity(file))
        };
        let open = |option, path: &Option<PathBuf>| {
            path.as_ref()
                .map(|it| Output::open(option, it, is_precious))
                .transpose()
        };
        let mut outputs = [
            open("--stats", &self.stats)?,
            open("--memory-trace", &self.memory_trace)?,
        ];
        if matches!(&outputs, [Some(one), Some(other)] if one.clashes_with(other)) {
            return Err(Error::Config(
                "--stats and --memory-trace name the same file".into(),
            ));
        }
        outputs.iter_mut().flatten().try_for_each(Output::empty)?;
        Ok(outputs)
    }

    fn cgroup(&self) -> Cgroup {
        match self
            .cgroup
            .clone()
            .or_else(|| env::var_os("PARACELL_CGROUP"))
        {
            Some(text) if text == "none" => Cgroup::None,
            Some(text) if text != "auto" && !text.is_empty() => Cgroup::Existing(text.into()),
            _ => Cgroup::Auto,
        }
    }

    fn root(&self) -> Root {
        match (&self.rootfs, &self.image) {
            (Some(path), _) => Root::Directory(volume::expand_home(path)),
            (_, Some(reference)) => Root::Image {
                reference: volume::expand_home(reference.as_ref()).into(),
                pull: self.pull,
                progress: !self.quiet,
            },
            (None, None) => Root::Host,
        }
    }
}

/// A choice that was made on the command line, or else in a variable. Empty is the same as unset.
fn choice<T: ValueEnum + Default>(given: Option<T>, variable: &str) -> Result<T, Error> {
    let (None, Some(text)) = (&given, env::var_os(variable).filter(|it| !it.is_empty())) else {
        return Ok(given.unwrap_or_default());
    };
    let text = printable(text);
    T::from_str(&text, false).map_err(|_| {
        let mut names: Vec<_> = T::value_variants().iter().map(name_of).collect();
        let last = names.pop().unwrap_or_default();
        Error::Config(format!(
            "{variable} is '{text}': expected {} or {last}",
            names.join(", ")
        ))
    })
}

fn name_of(choice: &impl ValueEnum) -> String {
    choice
        .to_possible_value()
        .map(|it| it.get_name().into())
        .unwrap_or_default()
}

/// Reads `NAME=VALUE`, or looks up `NAME`.
pub fn variable(text: &OsStr) -> Result<Option<(OsString, OsString)>, Error> {
    let parts = text.as_bytes().splitn(2, |&byte| byte == b'=');
    let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| {
        let text = printable(text);
        Error::Config(format!("--env '{text}' has no name: expected NAME=VALUE"))
    })?;
    let value = parts.next().or_else(|| env::var_os(&name));
    Ok(value.map(|value| (name, value)))
}

fn stats_json(Outcome { end, stats }: &Outcome) -> serde_json::Value {
    let mut json = serde_json::json!({
        "version": STATS_VERSION,
        "exit_status": end.status(),
        "wall_time_ns": stats.wall_time.as_nanos() as u64,
        "backing": name_of(&stats.backing),
        "platform": name_of(&stats.platform),
        "isolation": name_of(&stats.isolation),
        "vm_exits": stats.vm_exits,
        "vm_faults": stats.vm_faults,
        "unimplemented": stats.unimplemented,
        "protection_keys": stats.keys,
    });
    for &(name, value) in &stats.counters {
        json[name] = value.into();
    }
    json
}
