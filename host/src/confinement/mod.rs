//! What the monitor gives up, so that a guest kernel that finds a bug in it gains little.
//!
//! It goes in two steps. Landlock comes just before the first carrier, while there is no other
//! thread: the monitor can inspect and signal only processes that it starts afterwards. The
//! capabilities and the seccomp filter follow once that carrier has started, and before the monitor
//! reads anything of the guest's. Whatever else shares the monitor's memory, which is the janitor
//! and a keeper's first thread, has confined itself by then.

mod filter;
mod paths;
mod refusal;

use std::fs;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

use crate::config::Terminal;
use crate::error::{Context, Error, Result};
use crate::process::cgroup::Cgroups;
use crate::process::confine;
use crate::process::janitor::Bounds;
use crate::process::landlock::{self, Ruleset, tcp};
use crate::registry::Entry;
use crate::share::Share;

const ACTION: &str = "confine the monitor";

/// The sockets that the monitor makes for a cell's network while that runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sockets {
    /// It has no network.
    None,
    /// None, as its frames go to a tap.
    Tap,
    /// Only those that its published ports accept.
    Inbound,
    /// It connects, and looks up names.
    Outbound,
    /// It binds and listens too, and reads the namespace's addresses.
    Mirror,
}

/// What of a configuration decides the host calls that its monitor makes.
#[derive(Clone, Copy)]
struct Needs {
    sockets: Sockets,
    terminal: Terminal,
    /// The cell has a writable volume.
    writes: bool,
    /// Landlock is in force.
    has_landlock: bool,
}

/// A monitor's confinement, while that is being arranged.
pub struct Confinement {
    needs: Needs,
    ruleset: Option<Ruleset>,
    /// It ends when the janitor is confined, or gone.
    janitor: Option<PipeReader>,
    bystander: Option<mpsc::Receiver<()>>,
}

/// The one other thread that a confined monitor's process may have. It only waits and logs.
pub struct Bystander(mpsc::Sender<()>);

impl Bystander {
    /// With what the monitor waits on, before it serves the cell.
    pub fn new() -> (Self, mpsc::Receiver<()>) {
        let (sender, receiver) = mpsc::channel();
        (Self(sender), receiver)
    }

    /// Takes every path and capability from the calling thread. The monitor's filter may hold for it
    /// from now on.
    pub fn step_aside(self) -> Result<()> {
        confine::drop_privileges()
            .and_then(|()| landlock::deny_all())
            .context(ACTION)?;
        _ = self.0.send(());
        Ok(())
    }
}

impl Confinement {
    /// Nothing is given up yet.
    pub fn new(
        shares: &[Share],
        sockets: Sockets,
        terminal: Terminal,
        bystander: Option<mpsc::Receiver<()>>,
    ) -> Result<Self> {
        check_threads(1 + u64::from(bystander.is_some()))?;
        let writes = shares.iter().any(Share::is_writable);
        let spared = match sockets {
            Sockets::None | Sockets::Tap | Sockets::Inbound => 0,
            Sockets::Outbound => tcp::CONNECT,
            Sockets::Mirror => tcp::CONNECT | tcp::BIND,
        };
        let version = landlock::version().ok();
        let version = version.filter(|&it| it >= landlock::REFERRING || !writes);
        let ruleset = version.map(|it| Ruleset::new(it, spared)).transpose();
        let ruleset = ruleset.context(ACTION)?;
        Ok(Self {
            needs: Needs {
                sockets,
                terminal,
                writes,
                has_landlock: ruleset.is_some(),
            },
            ruleset,
            janitor: None,
            bystander,
        })
    }

    /// Allows the removal of a name and of cgroups, and returns what their janitor is to be held to.
    /// Start that before anything else is done with this.
    pub fn for_janitor(&mut self, entry: Option<&Entry>, cgroups: &[PathBuf]) -> Result<Bounds> {
        if let Some(ruleset) = &self.ruleset {
            paths::allow_chores(ruleset, entry, cgroups).context(ACTION)?;
        }
        let (reader, pledge) = io::pipe().context(ACTION)?;
        self.janitor = Some(reader);
        Ok(Bounds {
            ruleset: self.ruleset.as_ref().map(|it| it.as_fd().as_raw_fd()),
            pledge,
        })
    }

    /// The first step: the ruleset that is to be enforced just before the first carrier starts.
    pub fn ruleset(&mut self, shares: &[Share], cgroups: &Cgroups) -> Result<Option<Ruleset>> {
        let fill = |ruleset| {
            paths::allow_shares(&ruleset, shares)?;
            paths::allow_accounts(&ruleset, cgroups)?;
            if self.needs.sockets == Sockets::Outbound {
                paths::allow_names(&ruleset)?;
            }
            io::Result::Ok(ruleset)
        };
        self.ruleset.take().map(fill).transpose().context(ACTION)
    }

    /// The second step, for a cell whose carriers are in `group`.
    pub fn seal(self, group: Pid) -> Result<()> {
        let program = filter::allow_list(self.needs, group);
        drop_capabilities().context(ACTION)?;
        if let Some(mut janitor) = self.janitor {
            janitor.read_to_end(&mut Vec::new()).context(ACTION)?;
        }
        if self.bystander.is_some_and(|it| it.recv().is_err()) {
            return Err(io::Error::other("its other thread has failed")).context(ACTION);
        }
        refusal::install_handler();
        let flags = libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
        set_no_new_privs(true)
            .and_then(|()| confine::install(&program, flags))
            .context(ACTION)?;
        Ok(())
    }
}

/// Fails if the process has a thread that Landlock would miss. One that is ending gets time to.
fn check_threads(expected: u64) -> Result<()> {
    const TRIES: u32 = 1000;
    // The directory has a link for each thread, and two more. Without `/proc`, no cell runs.
    let count = || fs::metadata("/proc/self/task").map_or(0, |it| it.nlink().saturating_sub(2));
    for _ in 0..TRIES {
        if count() <= expected {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(Error::Config(format!(
        "cannot {ACTION}: its process has other threads"
    )))
}

/// Keeps only those that a monitor which is root uses for its cell.
fn drop_capabilities() -> rustix::io::Result<()> {
    // A share's files, whoever owns them, and the removal of their capabilities.
    let files = CapabilitySet::CHOWN
        | CapabilitySet::DAC_OVERRIDE
        | CapabilitySet::DAC_READ_SEARCH
        | CapabilitySet::FOWNER
        | CapabilitySet::FSETID
        | CapabilitySet::SETFCAP;
    // Low ports, and pings.
    let network = CapabilitySet::NET_BIND_SERVICE | CapabilitySet::NET_RAW;
    // The carriers' descriptors, and files that are on their way to those.
    let cell = CapabilitySet::SYS_PTRACE | CapabilitySet::SYS_RESOURCE;
    let mut sets = capabilities(None)?;
    sets.effective &= files | network | cell;
    (sets.permitted, sets.inheritable) = (sets.effective, CapabilitySet::empty());
    set_capabilities(None, sets)
}
