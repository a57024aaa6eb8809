//! The monitor's main loop: it sleeps until a carrier, a signal or a deadline needs it.

mod wishes;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use hypercall::boot::BootConfig;
use hypercall::device::Command;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::boot::Booted;
use crate::devices::control::Control;
use crate::devices::stdio::Streams;
use crate::devices::terminal::UserTerminal;
use crate::error::{Context, Result};
use crate::net::NetDevice;
use crate::notices::Outlet;
use crate::outcome::{End, explain};
use crate::registry::Desk;
use crate::signals::{ACTIVITY, FORWARDED, Origin, Signals};
use crate::warden::Warden;

/// How long the output of a cell that has been killed may wait for its reader.
const GRACE: Duration = Duration::from_secs(1);

pub struct Monitor<'a> {
    pub boot_config: &'a BootConfig,
    pub deadline: Option<Instant>,
    pub cell: Booted,
    pub streams: Streams,
    pub network: Option<NetDevice>,
    pub control: Control,
    pub warden: Warden,
    pub desk: Option<Desk>,
    pub errors: Outlet,
    /// Its first process is yet to be started.
    pub is_held: bool,
    pub terminal: UserTerminal,
    /// It is readable once the program that embeds the cell has let go of it.
    pub tether: Option<OwnedFd>,
    /// A bit for each signal that has gone to the cell, at its number.
    pub forwarded: u128,
    /// Dropped last, when nothing is left to raise one.
    pub signals: Signals,
}

impl Monitor<'_> {
    /// Serves the cell until it must end.
    pub fn supervise(&mut self) -> Result<End> {
        // When to take clients again, after one had to wait.
        let mut reopening = None;
        // The end of the respite since carriers were last reaped, and whether any has retired since.
        let (mut reaping, mut has_retirees) = (Instant::now(), false);
        loop {
            let cell = &mut self.cell;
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
                time_left(has_retirees.then_some(reaping)),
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
                self.desk.as_ref().map_or(self.streams.as_fd(), Desk::bell),
                self.tether
                    .as_ref()
                    .map_or(self.streams.as_fd(), AsFd::as_fd),
            ];
            // The listener is here for its hang-up alone.
            let listener = PollFd::new(&cell.carriers.listener, PollFlags::empty());
            let all = std::array::from_fn(|index| {
                fds.get(index).copied().map_or(listener.clone(), readable)
            });
            let [
                news,
                signalled,
                finished,
                stepped,
                broken,
                asked,
                wished,
                cut,
                listener,
            ] = wait(all, timeouts.into_iter().flatten().min())?;

            if listener.contains(PollFlags::HUP) {
                let death = cell.carriers.reap(true).expect("it waits for the end");
                return explain(death, self.control.report(), cell, self.boot_config);
            } else if !news.is_empty() {
                cell.files.collect()?;
                self.warden.wake();
            }
            if self.tether.is_some() && !cut.is_empty() {
                self.forwarded |= 1 << libc::SIGKILL;
                return Ok(End::Killed(libc::SIGKILL as u8));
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
                } else {
                    has_retirees = true;
                }
            }
            if has_retirees && reaping <= Instant::now() {
                if let Some(death) = cell.carriers.reap(false) {
                    return explain(death, self.control.report(), cell, self.boot_config);
                }
                (reaping, has_retirees) = (Instant::now() + cell.carriers.census.respite(), false);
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
            if let Some(end) = (!wished.is_empty()).then(|| self.grant_wishes()).flatten() {
                return Ok(end);
            }
        }
    }

    /// Delivers the output and the packets that the cell has left. A native program would still be
    /// writing them, so a signal or the timeout that cuts this short is what has ended the run.
    pub fn drain(&mut self, end: &End) -> Result<Option<End>> {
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
