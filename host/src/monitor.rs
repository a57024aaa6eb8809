//! The monitor's main loop: it sleeps until a carrier, a signal or a deadline needs it.

use std::fs::Metadata;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hypercall::boot::BootConfig;
use hypercall::device::Command;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::boot::{Booted, boot};
use crate::config::{Config, Terminal};
use crate::devices::control::Control;
use crate::devices::stdio::{Stdio, Streams};
use crate::devices::terminal::UserTerminal;
use crate::error::{Context, Error, Result};
use crate::limits::Limits;
use crate::net::{NetDevice, Plan};
use crate::notices::{Notices, Outlet};
use crate::outcome::{End, Outcome, Stats, explain};
use crate::process::cgroup;
use crate::process::janitor::Janitor;
use crate::registry::{self, Desk, Entry};
use crate::root::World;
use crate::signals::{ACTIVITY, FORWARDED, Origin, Signals};
use crate::usage::{Meter, Observation, Observer, Usage};
use crate::warden::Warden;

/// How long the output of a cell that has been killed may wait for its reader.
const GRACE: Duration = Duration::from_secs(1);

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
}

impl Cell {
    /// Checks the configuration, takes the ports to be published, unpacks the image if there is one,
    /// finds and checks the program, and takes the cell's name. With a network, it raises the
    /// caller's soft limit on descriptors.
    pub fn new(config: Config) -> Result<Self> {
        config.validate()?;
        let network = Plan::new(&config.network)?;
        let (mut world, limits) = (
            World::new(&config, network.as_ref())?,
            Limits::new(&config)?,
        );
        world.boot_config.pids_limit = limits.tasks;
        let id = format!("{:012x}", registry::random() >> 16);
        let entry = match &config.name {
            Some(name) => Some(Entry::claim(name)?),
            // It can run without being listed.
            None => Entry::claim(&id).ok(),
        };
        Ok(Self {
            config,
            world,
            network,
            limits,
            id,
            entry: entry.map(Arc::new),
            observer: None,
        })
    }

    /// Has a thread show its usage to `show` while it runs: at the start, and then every `period`,
    /// or less often if that would take more than a twentieth of a CPU.
    pub fn observe(&mut self, period: Duration, show: impl FnMut(&Usage) + Send + 'static) {
        let show = Box::new(show);
        self.observer = Some(Observer { period, show });
    }

    /// Whether a host file is its program, or one of the program's interpreters.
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
    pub fn run(mut self, stdio: Stdio) -> Result<Outcome> {
        let (config, started) = (&self.config, Instant::now());
        let terminal = UserTerminal::take(config.terminal, &stdio)?;
        let signals = Signals::new(terminal.signals()).context("receive signals")?;
        self.world.boot_config.console = terminal.console();
        self.world.boot_config.merge_output = stdio.is_merged();
        let shares = std::mem::take(&mut self.world.shares);
        let cgroups = cgroup::Plan::new(&config.cgroup, &self.limits, &self.id);
        let janitor = Janitor::start(self.entry.clone(), cgroups.litter());
        let janitor = janitor.context("start the cell's janitor")?;
        let cell = boot(
            config,
            self.limits,
            cgroups,
            &self.world.boot_config,
            shares,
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
        let args = &self.world.boot_config.args;
        let desk = self
            .entry
            .map(|it| Desk::new(it, args, &config.root, meter));
        let streams = Streams::start(&cell.memory, stdio, cell.limits.available_cpus > 1);
        let mut monitor = Monitor {
            boot_config: &self.world.boot_config,
            deadline: config.timeout.and_then(|it| started.checked_add(it)),
            streams: streams.context("start a thread")?,
            network,
            control: Control::new(&cell.memory),
            warden: Warden::new(&cell, errors),
            desk,
            cell,
            terminal,
            forwarded: 0,
            signals,
        };
        let mut end = monitor.supervise().unwrap_or_else(End::Failed);
        // The observer is shown only a whole cell, but can't make it outlast its end.
        observation.as_ref().inspect(|it| it.stop());
        monitor.cell.carriers.group.kill();
        monitor.desk = None;
        drop(janitor);
        observation.into_iter().for_each(Observation::end);
        let stats = Stats::new(&monitor.cell, started.elapsed());
        monitor.streams.end();
        let is_orderly = matches!(end, End::Exited(_) | End::Killed(_) | End::OutOfMemory);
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

struct Monitor<'a> {
    boot_config: &'a BootConfig,
    deadline: Option<Instant>,
    cell: Booted,
    streams: Streams,
    network: Option<NetDevice>,
    control: Control,
    warden: Warden,
    desk: Option<Desk>,
    terminal: UserTerminal,
    /// A bit for each signal that has gone to the cell, at its number.
    forwarded: u128,
    /// Dropped last, when nothing is left to raise one.
    signals: Signals,
}

impl Monitor<'_> {
    /// Serves the cell until it must end.
    fn supervise(&mut self) -> Result<End> {
        let cell = &mut self.cell;
        // When to take clients again, after one had to wait.
        let mut reopening = None;
        loop {
            let left = time_left(self.deadline);
            if left == Some(Duration::ZERO) {
                return Ok(End::TimedOut);
            }
            let retry = self.control.flush()?;
            reopening.take_if(|time| *time <= Instant::now());
            let desk = self.desk.as_ref().filter(|_| reopening.is_none());
            let timeouts = [
                left,
                retry,
                self.terminal.resume(),
                self.warden.timeout(),
                time_left(reopening),
                cell.timekeeper.timeout(),
            ];
            let fds = [
                cell.files.as_fd(),
                self.signals.as_fd(),
                self.streams.as_fd(),
                cell.timekeeper.as_fd(),
                self.network
                    .as_ref()
                    .map_or(self.streams.as_fd(), AsFd::as_fd),
                desk.map_or(self.streams.as_fd(), AsFd::as_fd),
            ];
            // The listener is here for its hang-up alone.
            let [news, signalled, finished, stepped, broken, asked] = fds.map(readable);
            let listener = PollFd::new(&cell.carriers.listener, PollFlags::empty());
            let fds = [listener, news, signalled, finished, stepped, broken, asked];
            let [listener, news, signalled, finished, stepped, broken, asked] =
                wait(fds, timeouts.into_iter().flatten().min())?;

            if listener.contains(PollFlags::HUP) {
                let death = cell.carriers.reap(true).expect("it waits for the end");
                return explain(death, self.control.report(), cell, self.boot_config);
            } else if !news.is_empty() {
                cell.files.collect()?;
                self.warden.wake();
            }
            while !signalled.is_empty()
                && let Some((signal, origin)) = self.signals.take()
            {
                if FORWARDED.contains(&signal) {
                    self.forwarded |= 1 << signal;
                    self.control.send(match origin {
                        Origin::Terminal => Command::SignalGroup(signal as u8),
                        Origin::Process => Command::Signal(signal as u8),
                    });
                } else if self.terminal.signals().contains(&signal) {
                    if let Some(command) = self.terminal.handle(signal) {
                        self.control.send(command);
                    }
                } else if signal == ACTIVITY {
                    self.warden.wake();
                } else if let Some(death) = cell.carriers.reap(false) {
                    return explain(death, self.control.report(), cell, self.boot_config);
                }
            }
            if !finished.is_empty() {
                self.streams.collect()?;
            }
            if let Some(network) = self.network.as_ref().filter(|_| !broken.is_empty()) {
                network.collect()?;
            }
            if !asked.is_empty() && desk.is_some_and(|desk| !desk.serve()) {
                reopening = Some(Instant::now() + GRACE / 20);
            }
            if !stepped.is_empty() {
                cell.timekeeper.start(cell.memory.clock());
            }
            cell.timekeeper.tick(cell.memory.clock());
            if let Some(what) = self.warden.tick(cell, &mut self.control) {
                return Ok(End::Overran(what));
            }
        }
    }

    /// Delivers the output and the packets that the cell has left. A native program would still be
    /// writing them, so a signal or the timeout that cuts this short is what has ended the run.
    fn drain(&mut self, end: &End) -> Result<Option<End>> {
        let natural = matches!(end, End::Exited(_));
        let grace = Some(Instant::now() + GRACE);
        let deadline = match end {
            End::Killed(signal) if self.forwarded & 1 << signal != 0 => grace,
            End::Exited(_) | End::Killed(_) | End::OutOfMemory => self.deadline,
            _ => grace,
        };
        while !self.is_drained()? {
            let network = self
                .network
                .as_ref()
                .map_or(self.streams.as_fd(), AsFd::as_fd);
            let fds = [self.streams.as_fd(), network, self.signals.as_fd()].map(readable);
            if wait(fds, time_left(deadline))? == [PollFlags::empty(); 3] {
                return Ok(natural.then_some(End::TimedOut));
            }
            self.streams.collect()?;
            let signal = self.signals.take().map(|(signal, _)| signal);
            if let Some(signal) = signal.filter(|it| self.terminal.signals().contains(it)) {
                self.terminal.handle(signal);
            }
            let signal = signal.filter(|it| FORWARDED.contains(it));
            if let Some(signal) = signal
                && !self.is_drained()?
            {
                return Ok(natural.then_some(End::Killed(signal as u8)));
            }
        }
        self.streams.output_error().map_or(Ok(None), Err)
    }

    fn is_drained(&self) -> Result<bool> {
        let is_sent = self.network.as_ref().map_or(Ok(true), NetDevice::collect)?;
        Ok(is_sent && self.streams.is_drained())
    }
}

fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    Some(deadline?.saturating_duration_since(Instant::now()))
}

fn readable(fd: BorrowedFd) -> PollFd {
    PollFd::from_borrowed_fd(fd, PollFlags::IN)
}

/// Sleeps until one is ready, or until the timeout, and returns the events of each.
fn wait<const N: usize>(mut fds: [PollFd; N], timeout: Option<Duration>) -> Result<[PollFlags; N]> {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    loop {
        match poll(&mut fds, timeout.as_ref()) {
            Err(Errno::INTR) => continue,
            result => result.context("wait for the cell")?,
        };
        return Ok(fds.map(|fd| fd.revents()));
    }
}
