//! Starting another process in a running cell, and reaching its files.

mod files;
mod link;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use hypercall::launch::{CapabilitySets, Launch};

pub(crate) use self::link::Link;
pub use self::link::Process;
#[cfg(feature = "seams")]
pub use self::link::seam::follow_news;
use crate::config::Terminal;
use crate::devices::stdio::Stdio;
use crate::error::{Error, Result};
use crate::registry::{Remote, Wish};
use crate::root::command::without_nul;
use crate::root::user::{TABLE_MAX, User};

const VERB: &str = "start a process in";

/// The description of such a process. Start from [`Exec::new`]. What it leaves open is as for the
/// cell's first process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exec {
    /// A name on its `PATH`, or a path in the cell.
    pub program: OsString,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// Variables to add, or to replace.
    pub env: Vec<(OsString, OsString)>,
    /// Its working directory, which must exist.
    pub workdir: Option<PathBuf>,
    /// `USER[:GROUP]`, each a number or a name in the cell's `/etc` as that is now.
    pub user: Option<String>,
    /// Whether it runs on a new terminal.
    pub terminal: Terminal,
}

impl Exec {
    /// A process that runs `program`.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            workdir: None,
            user: None,
            terminal: Terminal::None,
        }
    }
}

impl Remote {
    /// Starts a process in it. That is killed if the result is dropped, or the caller dies.
    ///
    /// Until then it takes over signals as [`Cell::run`](crate::Cell::run) does.
    pub fn exec(&self, exec: &Exec, stdio: Stdio) -> Result<Process> {
        self.start(self.launch_for(exec)?, exec.terminal, stdio)
    }

    /// How the cell's first process was started.
    pub(crate) fn first_launch(&self) -> Result<Launch> {
        let launch = self.ask(VERB, Some(Wish::Launch), false)?.0.launch;
        launch.ok_or_else(|| Error::Config("the cell doesn't say how it was started".into()))
    }

    pub(crate) fn launch_for(&self, exec: &Exec) -> Result<Launch> {
        let (mut launch, words) = (
            self.first_launch()?,
            [&exec.program].into_iter().chain(&exec.args),
        );
        let variables = exec.env.iter().flat_map(|(name, value)| [name, value]);
        words
            .clone()
            .chain(variables)
            .try_for_each(|it| without_nul(it))?;
        launch.program = exec.program.as_bytes().into();
        launch.args = words.map(|it| it.as_bytes().into()).collect();
        if let Some(path) = &exec.workdir {
            if path.is_relative() {
                return Err(Error::Config(
                    "the working directory must be an absolute path".into(),
                ));
            }
            launch.workdir = path.as_os_str().as_bytes().into();
        }
        if let Some(text) = &exec.user {
            let user = self.find_user(text)?;
            // One that was set on purpose stays.
            let first = self.find_user(&launch.uid.to_string());
            let usual = first.map_or("/".into(), |it| it.home);
            if launch
                .variable(b"HOME")
                .is_none_or(|it| it == usual.as_bytes())
            {
                launch.set_variable(b"HOME", user.home.as_bytes());
            }
            (launch.uid, launch.gid, launch.groups) = (user.uid, user.gid, user.groups);
            launch.capabilities = CapabilitySets::bounded(user.uid, launch.capabilities.bounding);
        }
        if exec.terminal != Terminal::None && launch.variable(b"TERM").is_none() {
            launch.set_variable(b"TERM", b"xterm");
        }
        for (name, value) in &exec.env {
            launch.set_variable(name.as_bytes(), value.as_bytes());
        }
        Ok(launch)
    }

    pub(crate) fn start(
        &self,
        launch: Launch,
        terminal: Terminal,
        stdio: Stdio,
    ) -> Result<Process> {
        Process::start(self.link(VERB)?, launch, Some(terminal), stdio)
    }

    /// As [`exec`](Self::exec), with no terminal, and leaving the caller's signals alone.
    pub(crate) fn exec_quietly(&self, exec: &Exec, stdio: Stdio) -> Result<Process> {
        Process::start(self.link(VERB)?, self.launch_for(exec)?, None, stdio)
    }

    pub(crate) fn find_user(&self, text: &str) -> Result<User> {
        User::parse(
            text,
            &self.table("/etc/passwd")?,
            &self.table("/etc/group")?,
        )
    }

    fn link(&self, verb: &str) -> Result<Link> {
        Ok(Link::new(self.ask(verb, Some(Wish::Errand), false)?.1))
    }

    /// The text of a file in the cell. One that can't be opened is empty.
    fn table(&self, path: &str) -> Result<String> {
        match self.read_file(path, TABLE_MAX) {
            Err(Error::Host { cause, .. }) if cause.raw_os_error().is_some() => Ok(String::new()),
            bytes => Ok(String::from_utf8_lossy(&bytes?).into()),
        }
    }
}
