//! Raw mode, and the way back from it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::getpgrp;
use rustix::termios::{OptionalActions, Termios, tcdrain, tcgetattr, tcgetpgrp, tcsetattr};

use super::guardian::Guardian;
use crate::signals::Blocked;

/// A terminal's settings, as they were found and as the monitor makes them.
pub struct Settings {
    found: Termios,
    raw: Termios,
}

impl Settings {
    /// Puts back those that were found, unless another program, such as the shell, has since
    /// chosen its own. Block `SIGTTOU` first. It is async-signal-safe.
    pub fn restore(&self, terminal: impl AsFd) {
        let modes = |it: &Termios| (it.input_modes, it.output_modes, it.local_modes);
        if tcgetattr(&terminal).is_ok_and(|now| modes(&now) == modes(&self.raw)) {
            _ = tcsetattr(&terminal, OptionalActions::Now, &self.found);
        }
    }
}

/// A terminal that passes on each key as it is typed, until this is dropped or the process dies.
pub struct RawMode {
    terminal: OwnedFd,
    settings: Settings,
    guardian: Guardian,
}

impl RawMode {
    pub fn new(terminal: &OwnedFd) -> io::Result<Self> {
        // This stops a job until it is in the foreground. Till then the settings are the shell's.
        rustix::io::retry_on_intr(|| tcdrain(terminal))?;
        let found = tcgetattr(terminal)?;
        let mut raw = found.clone();
        raw.make_raw();
        let (terminal, settings) = (terminal.try_clone()?, Settings { found, raw });
        let mode = Self {
            guardian: Guardian::start(&terminal, &settings)?,
            terminal,
            settings,
        };
        mode.enter()?;
        Ok(mode)
    }

    pub fn enter(&self) -> io::Result<()> {
        self.guardian.arm(true);
        Ok(tcsetattr(
            &self.terminal,
            OptionalActions::Now,
            &self.settings.raw,
        )?)
    }

    pub fn leave(&self) {
        let _blocked = Blocked::all();
        self.settings.restore(&self.terminal);
        self.guardian.arm(false);
    }

    /// Whether it is this process's controlling terminal, and another job has it.
    pub fn is_in_background(&self) -> bool {
        tcgetpgrp(&self.terminal).is_ok_and(|group| group != getpgrp())
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        self.leave();
    }
}
