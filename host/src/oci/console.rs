//! The terminal that an engine is given. It is a pseudo-terminal of the host's in raw mode, which only
//! carries bytes and a size: the line discipline is the cell's.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use oci_spec::runtime::Box as Size;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use super::bad;
use crate::config::Terminal;
use crate::error::{Context, Result, printable};

/// Where a process's streams are to lead.
pub enum Console {
    /// Where the command's do. They are no terminal to the process.
    None,
    /// To the terminal that the command is on.
    Inherited,
    /// To this slave, whose master the engine has.
    Own(OwnedFd),
}

impl Console {
    /// Sends the master to the engine, if it has asked for one.
    pub fn new(
        is_wanted: bool,
        size: Option<Size>,
        socket: Option<&Path>,
        is_detached: bool,
    ) -> Result<Self> {
        match (is_wanted, socket) {
            (false, None) => Ok(Self::None),
            (false, Some(_)) => Err(bad(
                "process.terminal",
                "it must be true for --console-socket",
            )),
            (true, None) if is_detached => {
                Err(bad("process.terminal", "it needs --console-socket"))
            }
            (true, None) if !rustix::termios::isatty(io::stdin()) => {
                Err(bad("process.terminal", "standard input is not a terminal"))
            }
            (true, None) => Ok(Self::Inherited),
            (true, Some(path)) => {
                let (master, slave) = open(size.unwrap_or_default()).context("open /dev/ptmx")?;
                send(&master, path)
                    .context(format_args!("send a terminal to {}", printable(path)))?;
                Ok(Self::Own(slave))
            }
        }
    }

    /// For the process that stands for the guest's: leaves the caller's session, unless that has the
    /// terminal, and takes its own terminal for its streams.
    pub fn adopt(self) -> Result<Terminal> {
        let adopt = || match self {
            Self::Inherited => Ok(Terminal::Interactive),
            Self::None => setsid().and(Ok(Terminal::None)),
            Self::Own(slave) => {
                setsid().and_then(|_| ioctl_tiocsctty(&slave))?;
                dup2_stdin(&slave)
                    .and(dup2_stdout(&slave))
                    .and(dup2_stderr(&slave))?;
                Ok(Terminal::Interactive)
            }
        };
        adopt().context("start a session")
    }
}

/// Returns a master and its slave.
fn open(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let slave = ioctl_tiocgptpeer(&master, flags)?;
    let mut settings = tcgetattr(&slave)?;
    settings.make_raw();
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    let [ws_row, ws_col] =
        [size.height(), size.width()].map(|it| it.try_into().unwrap_or(u16::MAX));
    tcsetwinsize(
        &slave,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )?;
    Ok((master, slave))
}

fn send(master: &OwnedFd, socket: &Path) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [master.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let name = ptsname(master, Vec::new())?;
    let name = [IoSlice::new(name.as_bytes())];
    sendmsg(
        UnixStream::connect(socket)?,
        &name,
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}
