//! A command, as the Python package describes it.

use std::ffi::OsString;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;

use paracell::{Child, Command, Config, Error, Snapshot, Volume, printable};
use serde::Deserialize;

use super::{invoke, seconds};
use crate::cli::units;

/// Bytes that needn't be UTF-8. Each is sent as the character with its number.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Name(pub OsString);

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(
            text.chars().map(|it| it as u8).collect(),
        ))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    args: Vec<Name>,
    env: Vec<(Name, Name)>,
    cwd: Option<Name>,
    user: Option<String>,
    name: Option<String>,
    rootfs: Option<Name>,
    image: Option<Name>,
    read_only: bool,
    volumes: Vec<(Name, Option<Name>, bool)>,
    allow: Vec<String>,
    publish: Vec<String>,
    memory: Option<String>,
    cpus: Option<f64>,
    pids_limit: Option<u32>,
    timeout: Option<f64>,
    output_limit: Option<u64>,
    ignore_cpu: bool,
    functions: Vec<String>,
}

fn invalid(what: &str, text: &str, why: impl Display) -> Error {
    Error::Config(format!("invalid {what} '{}': {why}", printable(text)))
}

fn parse<T: FromStr<Err: Display>>(what: &str, text: &str) -> Result<T, Error> {
    text.parse().map_err(|why| invalid(what, text, why))
}

impl Spec {
    /// The command, for a new cell or for one that runs. `files` are its streams, and then any snapshot to restore.
    pub fn command(self, cell: Option<&Child>, files: Vec<OwnedFd>) -> Result<Command, Error> {
        let (mut files, mut args) = (files.into_iter(), self.args.into_iter().map(|it| it.0));
        let (Some(stdin), Some(stdout), Some(stderr)) = (files.next(), files.next(), files.next())
        else {
            return Err(Error::Config("the standard streams didn't arrive".into()));
        };
        let mut command = match (cell, files.next()) {
            (_, Some(snapshot)) => Command::restore(&Snapshot::from_file(snapshot.into())?),
            (Some(cell), None) => cell.exec(args.next().unwrap_or_default()),
            (None, None) => {
                let mut config = Config::new("");
                config.program = args.next();
                config.into()
            }
        };
        command
            .args(args)
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr);
        for (name, value) in self.env {
            command.env(name.0, value.0);
        }
        for (host, guest, read_only) in self.volumes {
            let mut volume = Volume::new(host.0);
            (volume.guest, volume.read_only) = (guest.map(|it| it.0.into()), read_only);
            command.volume(volume);
        }
        for text in &self.allow {
            command.allow(parse("allow", text)?);
        }
        for text in &self.publish {
            command.publish(parse("publish", text)?);
        }
        for name in self.functions {
            command.function(name.clone(), move |input| invoke(&name, input));
        }
        match (self.rootfs, self.image) {
            (Some(_), Some(_)) => {
                return Err(Error::Config("give rootfs or image, and not both".into()));
            }
            (Some(path), None) => _ = command.rootfs(path.0),
            (None, Some(reference)) => _ = command.image(reference.0),
            (None, None) => {}
        }
        if let Some(text) = &self.memory {
            command.memory(units::size(text).map_err(|why| invalid("memory", text, why))?);
        }
        command.output_limit(self.output_limit.unwrap_or(Command::OUTPUT_LIMIT));
        command.configure(|it| {
            (it.workdir, it.user, it.name) = (self.cwd.map(|it| it.0.into()), self.user, self.name);
            (it.cpus, it.pids_limit, it.timeout) =
                (self.cpus, self.pids_limit, self.timeout.map(seconds));
            (it.read_only, it.ignore_cpu) = (self.read_only, self.ignore_cpu);
        });
        Ok(command)
    }
}
