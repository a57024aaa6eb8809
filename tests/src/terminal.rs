//! Plays the user at a real terminal: it types, and waits for what the screen must show.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::{guest, paracell, run};

const HANG_GUARD: Duration = Duration::from_secs(60);
const GLANCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};

/// A terminal of 24 rows and 80 columns, with a session on it. Dropping it hangs up.
pub struct Terminal {
    master: File,
    /// Held open, so that the terminal outlasts the session.
    _slave: OwnedFd,
    leader: Child,
    original: String,
    screen: Vec<u8>,
    /// How much of the screen has been matched.
    seen: usize,
}

impl Terminal {
    /// Runs a script in the host's busybox shell, in which `$RUN` is `paracell run`, and `$PARACELL` the
    /// command.
    pub fn shell(script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).expect("the host has a terminal"));
        unlockpt(&master).expect("it is a master");
        let slave = ioctl_tiocgptpeer(&master, flags).expect("it is unlocked");
        resize(&master, 24, 80);
        let original = settings(&master);

        let stream = || slave.try_clone().expect("there is a descriptor");
        let mut command = Command::new(guest::busybox());
        command.args(["sh", "-c", script]);
        command.env("RUN", format!("{} run -q", paracell().display()));
        command.env("PARACELL", paracell());
        command.env("BUSYBOX", guest::busybox());
        command.stdin(stream()).stdout(stream()).stderr(stream());
        let lead = || {
            // SAFETY: the default runs no code.
            unsafe { libc::signal(libc::SIGTSTP, libc::SIG_DFL) };
            setsid()?;
            Ok(ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: it makes only async-signal-safe calls.
        unsafe { command.pre_exec(lead) };
        Self {
            leader: run::start(&mut command).expect("busybox runs"),
            master,
            _slave: slave,
            original,
            screen: Vec::new(),
            seen: 0,
        }
    }

    /// Types.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        let typed = self.master.write_all(keys.as_bytes());
        typed.expect("the terminal is open");
        self
    }

    /// Changes the size.
    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        resize(&self.master, rows, columns);
        self
    }

    /// Waits for text to appear after the last that did.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.read_until(text);
        self
    }

    /// The same, and returns what came between the two.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        let mut from = self.seen;
        let at = self.until(&format!("{text:?}"), |it| {
            let mut windows = it.screen[from..].windows(text.len());
            let found = windows.position(|window| window == text.as_bytes());
            let found = found.map(|offset| from + offset);
            from = from.max(it.screen.len().saturating_sub(text.len()));
            found
        });
        let between = String::from_utf8_lossy(&self.screen[self.seen..at]).into();
        self.seen = at + text.len();
        between
    }

    /// Waits until it is in raw mode.
    #[track_caller]
    pub fn await_raw(&mut self) -> &mut Self {
        self.until("raw mode", |it| {
            let modes = tcgetattr(&it.master).ok()?.local_modes;
            (!modes.contains(LocalModes::ISIG)).then_some(())
        });
        self
    }

    /// Whether its settings are all as they were at first.
    pub fn is_restored(&self) -> bool {
        settings(&self.master) == self.original
    }

    /// Waits until they are.
    #[track_caller]
    pub fn await_restored(&mut self) -> &mut Self {
        self.until("the first settings", |it| it.is_restored().then_some(()));
        self
    }

    #[track_caller]
    fn until<T>(&mut self, what: &str, mut done: impl FnMut(&Self) -> Option<T>) -> T {
        let deadline = Instant::now() + HANG_GUARD * run::patience();
        loop {
            if let Some(result) = done(self) {
                return result;
            }
            let tail = self.screen[self.screen.len().saturating_sub(4096)..].escape_ascii();
            assert!(Instant::now() < deadline, "no {what} after: {tail}");
            if poll(
                &mut [PollFd::new(&self.master, PollFlags::IN)],
                Some(&GLANCE),
            ) == Ok(1)
            {
                let mut bytes = [0; 4096];
                let len = self.master.read(&mut bytes).expect("the slave is open");
                self.screen.extend(&bytes[..len]);
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The leader's end sends `SIGHUP` to the job in the foreground.
        _ = self.leader.kill();
        _ = self.leader.wait();
    }
}

fn settings(master: &File) -> String {
    format!("{:?}", tcgetattr(master).expect("it is a terminal"))
}

fn resize(master: &File, ws_row: u16, ws_col: u16) {
    let (ws_xpixel, ws_ypixel) = (0, 0);
    let size = Winsize {
        ws_row,
        ws_col,
        ws_xpixel,
        ws_ypixel,
    };
    tcsetwinsize(master, size).expect("it is a terminal");
}
