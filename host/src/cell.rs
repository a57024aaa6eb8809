//! A cell from its start to its end: what is set up around it, and taken down again.

use std::fs::Metadata;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hypercall::boot::{Allowance, Start};

use crate::boot::boot;
use crate::config::{Config, Terminal};
use crate::confinement::{Confinement, Sockets};
use crate::devices::control::Control;
use crate::devices::errands::{Errands, OnStart};
use crate::devices::stdio::{Stdio, Streams};
use crate::devices::terminal::UserTerminal;
use crate::error::{Context, Error, Result};
use crate::limits::Limits;
use crate::monitor::Monitor;
use crate::net::Plan;
use crate::notices::{Notices, Outlet};
use crate::outcome::{End, Outcome, Stats};
use crate::process::cgroup;
use crate::process::janitor::Janitor;
use crate::registry::{self, Desk, Entry};
use crate::root::World;
use crate::signals::Signals;
use crate::snapshot::{Saver, Snapshot};
use crate::usage::{Meter, Observation, Observer, Usage};
use crate::warden::Warden;

/// A cell that is ready to run: its configuration is valid, and its program has been opened.
pub struct Cell {
    config: Config,
    world: World,
    network: Option<Plan>,
    limits: Limits,
    /// What tells it from every other cell, and is its name unless it was given one.
    id: String,
    entry: Option<Arc<Entry>>,
    observer: Option<Observer>,
    on_start: Option<OnStart>,
    /// It says when the other thread of a keeper is confined.
    bystander: Option<mpsc::Receiver<()>>,
    tether: Option<OwnedFd>,
}

/// An id for a cell.
pub(crate) fn new_id() -> String {
    format!("{:012x}", registry::random() >> 16)
}

impl Cell {
    /// Checks the configuration, takes the ports to be published, unpacks the image if there is one,
    /// finds and checks the program, and takes the cell's name. With a network, it raises the
    /// caller's soft limit on descriptors.
    pub fn new(config: Config) -> Result<Self> {
        Self::prepare(config, None)?.listed()
    }

    /// Likewise for a copy of a snapshot. Start `config` from [`Config::restored`]. It must grant a root
    /// like the original's, and a volume wherever that had one. The limits that it leaves open are the original's.
    pub fn restore(snapshot: &Snapshot, config: Config) -> Result<Self> {
        Self::prepare(config, Some(snapshot))?.listed()
    }

    /// Either, with no name yet.
    pub(crate) fn prepare(mut config: Config, snapshot: Option<&Snapshot>) -> Result<Self> {
        snapshot.map_or(Ok(()), |it| it.adapt(&mut config))?;
        config.validate()?;
        let has_link = snapshot.is_some_and(|it| it.description().has_link);
        let network = Plan::new(&config.network, has_link)?;
        let world = match snapshot {
            Some(snapshot) => World::restored(snapshot, &config, network.as_ref()),
            None => World::new(&config, network.as_ref()),
        };
        let this = Self::with(new_id(), config, world?, None)?;
        snapshot.map_or(Ok(()), |it| it.check_fit(&this.limits))?;
        Ok(Self { network, ..this })
    }

    /// Takes its name.
    pub(crate) fn listed(self) -> Result<Self> {
        let entry = match &self.config.name {
            Some(name) => Some(Entry::claim(name)?),
            // It can run without being listed.
            None => Entry::claim(&self.id).ok(),
        };
        let entry = entry.map(Arc::new);
        Ok(Self { entry, ..self })
    }

    /// Has it end as soon as `tether` is readable, and gives it a caller's mailbox.
    pub(crate) fn tie(&mut self, tether: OwnedFd, mailbox: Option<OwnedFd>) {
        (self.tether, self.world.mailbox) = (Some(tether), mailbox);
    }

    pub(crate) fn chosen_addresses(&self) -> Vec<(u16, SocketAddr)> {
        self.network
            .iter()
            .flat_map(Plan::chosen_addresses)
            .collect()
    }

    /// One that waits for whoever knows of `entry` to start it, and whose network then mirrors the
    /// caller's namespace. Only its limits, its platform and its terminal come from `config`. Its
    /// monitor is confined, beside one [`Bystander`](crate::confinement::Bystander).
    pub(crate) fn held(
        id: String,
        config: Config,
        world: World,
        entry: Entry,
        allowance: Allowance,
        bystander: mpsc::Receiver<()>,
    ) -> Result<Self> {
        config.validate()?;
        // Whoever starts it also removes its name.
        entry.disown();
        let mut this = Self::with(id, config, world, Some(allowance))?;
        (this.world.boot_config.start, this.entry) = (Start::Held, Some(Arc::new(entry)));
        (this.config.confine_monitor, this.bystander) = (true, Some(bystander));
        Ok(this)
    }

    fn with(
        id: String,
        config: Config,
        mut world: World,
        allowance: Option<Allowance>,
    ) -> Result<Self> {
        let limits = Limits::new(&config)?;
        world.boot_config.allowance = allowance.map_or(limits.allowance(), |it| limits.bound(it));
        Ok(Self {
            config,
            world,
            network: None,
            limits,
            id,
            entry: None,
            observer: None,
            on_start: None,
            bystander: None,
            tether: None,
        })
    }

    /// What [`registry`] knows it by.
    pub fn name(&self) -> &str {
        self.config.name.as_ref().unwrap_or(&self.id)
    }

    /// A line about each published port that the host has chosen. They also go to its standard error.
    pub fn chosen_ports(&self) -> Vec<String> {
        self.network.iter().flat_map(Plan::chosen_ports).collect()
    }

    /// Has a thread call `tell` once its program has been started. If that can't be, it is never called.
    pub fn on_start(&mut self, tell: impl FnOnce() + Send + 'static) {
        let start = &mut self.world.boot_config.start;
        if *start == Start::AtOnce {
            *start = Start::Announced;
        }
        self.on_start = Some(Box::new(tell));
    }

    /// Has a thread show its usage to `show` while it runs: at the start, and then every `period`,
    /// or less often if that would take more than a twentieth of a CPU.
    pub fn observe(&mut self, period: Duration, show: impl FnMut(&Usage) + Send + 'static) {
        let show = Box::new(show);
        self.observer = Some(Observer { period, show });
    }

    /// Whether a host file is its program, one of the program's interpreters, or its snapshot.
    pub fn runs(&self, file: &Metadata) -> bool {
        let mut own = self.world.executables.iter();
        own.any(|it| (it.st_dev, it.st_ino) == (file.dev(), file.ino()))
    }

    /// Runs it to its end.
    ///
    /// Meanwhile the monitor takes over `SIGCHLD`, `SIGVTALRM` and the signals that it forwards:
    /// `SIGHUP`, `SIGINT`, `SIGQUIT`, `SIGTERM`, `SIGUSR1` and `SIGUSR2`. So a process runs one
    /// cell at a time, and any other thread that it has must block those. With a terminal, so
    /// it is with `SIGWINCH`, `SIGCONT` and `SIGTSTP`.
    ///
    /// The process keeps its rights, unless [`Config::confine_monitor`] is set.
    pub fn run(mut self, stdio: Stdio) -> Result<Outcome> {
        let (config, started) = (&self.config, Instant::now());
        let terminal = UserTerminal::take(config.terminal, &stdio)?;
        let signals = Signals::new(terminal.signals()).context("receive signals")?;
        self.world.boot_config.console = terminal.console();
        self.world.boot_config.merge_output = stdio.is_merged();
        let shares = std::mem::take(&mut self.world.shares);
        let cgroups = cgroup::Plan::new(&config.cgroup, &self.limits, &self.id);
        let is_held = self.world.boot_config.start == Start::Held;
        let sockets = match is_held {
            true => Sockets::Mirror,
            false => self.network.as_ref().map_or(Sockets::None, Plan::sockets),
        };
        let confine = || Confinement::new(&shares, sockets, config.terminal, self.bystander);
        let mut confinement = config.confine_monitor.then(confine).transpose()?;
        let (name, litter) = (self.entry.clone().filter(|_| !is_held), cgroups.litter());
        let bounds = confinement
            .as_mut()
            .map(|it| it.for_janitor(name.as_deref(), &litter));
        let janitor = Janitor::start(name, litter, bounds.transpose()?);
        let janitor = janitor.context("start the cell's janitor")?;
        let cell = boot(
            config,
            self.limits,
            cgroups,
            &self.world,
            shares,
            confinement,
        )?;
        let errors = Outlet {
            file: Arc::new(
                stdio
                    .stderr
                    .try_clone()
                    .context("copy standard error")?
                    .into(),
            ),
            is_raw: config.terminal == Terminal::Interactive,
        };
        if let Some(remark) = cell
            .engine
            .remark(config.isolation)
            .filter(|_| !config.quiet)
        {
            let notices = Notices::new("the host", errors.clone());
            notices.say(format!("{remark} (-q hides this)"));
            notices.finish();
        }
        let network = self
            .network
            .map(|plan| plan.start(&cell.memory, errors.clone()));
        let network = network.transpose()?;
        let meter = Arc::new(Meter::new(&cell, started));
        let observation = self.observer.map(|it| it.start(meter.clone()));
        let observation = observation.transpose().context("start a thread")?;
        let errands = Errands::new(&cell.memory, self.on_start).context("start a thread")?;
        let boot_config = &self.world.boot_config;
        let desk = self.entry.map(|entry| {
            let origin = self.world.origin.clone().ok_or("it is a container");
            let saver = origin.and_then(|it| Saver::new(&cell, config, boot_config, it));
            Desk::new(
                entry,
                boot_config,
                &config.root,
                meter,
                errands.clone(),
                saver,
            )
        });
        let streams = Streams::start(&cell.memory, stdio, cell.limits.available_cpus > 1);
        let mut monitor = Monitor {
            boot_config,
            deadline: config.timeout.and_then(|it| started.checked_add(it)),
            streams: streams.context("start a thread")?,
            network,
            control: Control::new(&cell.memory),
            warden: Warden::new(
                &cell,
                boot_config.allowance.memory,
                (!is_held).then(|| errors.clone()),
            ),
            desk: desk.transpose().context("make an eventfd")?,
            errors,
            is_held,
            cell,
            terminal,
            tether: self.tether,
            forwarded: 0,
            signals,
        };
        let mut end = monitor.supervise().unwrap_or_else(End::Failed);
        // The observer is shown only a whole cell, but can't make it outlast its end.
        observation.as_ref().inspect(|it| it.stop());
        monitor.cell.carriers.group.kill();
        monitor.desk = None;
        errands.end();
        drop(janitor);
        observation.into_iter().for_each(Observation::end);
        let stats = Stats::new(&monitor.cell, started.elapsed());
        monitor.streams.end();
        let is_orderly = matches!(end, End::Exited(_) | End::Killed(_) | End::OutOfMemory)
            && monitor.forwarded & 1 << libc::SIGKILL == 0;
        monitor.network.as_ref().inspect(|it| it.end(is_orderly));
        if monitor.cell.memory.is_damaged() && !matches!(end, End::Failed(_)) {
            let why = "the guest kernel unbound memory that the monitor was using";
            end = End::Failed(Error::Kernel(why.into()));
        }
        let end = match (monitor.drain(&end), end) {
            (Ok(Some(instead)), _) => instead,
            (Err(error), End::Exited(0)) => End::Failed(error),
            (_, end) => end,
        };
        monitor.warden.finish(&monitor.cell);
        Ok(Outcome { end, stats })
    }
}
