//! The user's terminal, for a cell that has a console. The cell never gets its descriptor: bytes
//! cross the standard streams, and the size comes as a command.

mod guardian;
mod raw;

use std::io::IsTerminal;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hypercall::boot::Console;
use hypercall::device::Command;
use libc::{SIGCONT, SIGTSTP, SIGWINCH, c_int};
use rustix::termios::tcgetwinsize;

use self::raw::RawMode;
use super::stdio::Stdio;
use crate::config::Terminal;
use crate::error::{Context, Error, Result};
use crate::signals;

/// How often a job in the background looks whether it has been brought back. A shell doesn't say.
const BACKGROUND_POLL: Duration = Duration::from_millis(100);

/// What the monitor does with the user's terminal. Dropping this restores it.
pub struct UserTerminal {
    mode: Terminal,
    /// The terminal whose size the console follows.
    screen: Option<OwnedFd>,
    raw: Option<RawMode>,
    /// The monitor has been stopped, so raw mode must be entered again.
    lapsed: bool,
}

impl UserTerminal {
    /// Puts an interactive terminal in raw mode. A job in the background stops here.
    pub fn take(mode: Terminal, stdio: &Stdio) -> Result<Self> {
        let raw = match mode {
            Terminal::Interactive if !stdio.stdin.is_terminal() => {
                let why = "the input device is not a terminal: drop -i or -t";
                return Err(Error::Config(why.into()));
            }
            Terminal::Interactive => Some(RawMode::new(&stdio.stdin)),
            _ => None,
        };
        let mut streams = [&stdio.stdout, &stdio.stdin, &stdio.stderr].into_iter();
        let screen = streams.find(|it| mode != Terminal::None && it.is_terminal());
        let screen = screen.map(OwnedFd::try_clone).transpose();
        Ok(Self {
            mode,
            raw: raw.transpose().context("put the terminal in raw mode")?,
            screen: screen.context("keep hold of the terminal")?,
            lapsed: false,
        })
    }

    /// The signals that [`handle`](Self::handle) needs.
    pub fn signals(&self) -> &'static [c_int] {
        match self.mode {
            Terminal::None => &[],
            Terminal::Output => &[SIGWINCH, SIGCONT],
            Terminal::Interactive => &[SIGWINCH, SIGCONT, SIGTSTP],
        }
    }

    /// The console that the cell starts with.
    pub fn console(&self) -> Option<Console> {
        (self.mode != Terminal::None).then(|| Console {
            interactive: self.raw.is_some(),
            size: self.size().unwrap_or_default(),
        })
    }

    fn size(&self) -> Option<[u16; 4]> {
        let size = tcgetwinsize(self.screen.as_ref()?).ok()?;
        Some([size.ws_row, size.ws_col, size.ws_xpixel, size.ws_ypixel])
    }

    /// Acts on one of its signals, and gives the command that the cell is then due.
    pub fn handle(&mut self, signal: c_int) -> Option<Command> {
        if let Some(raw) = self.raw.as_ref().filter(|_| signal == SIGTSTP) {
            raw.leave();
            signals::suffer(SIGTSTP);
        }
        self.lapsed |= signal != SIGWINCH && self.raw.is_some();
        self.size().map(Command::Resize)
    }

    /// Enters raw mode again after a stop. If that must wait, says when to call again.
    pub fn resume(&mut self) -> Option<Duration> {
        let raw = self.raw.as_ref().filter(|_| self.lapsed)?;
        if raw.is_in_background() {
            return Some(BACKGROUND_POLL);
        }
        // It fails only if the terminal has hung up, which the cell learns from its streams.
        _ = raw.enter();
        self.lapsed = false;
        // Only the foreground is told of a new size.
        signals::raise(SIGWINCH);
        None
    }
}
