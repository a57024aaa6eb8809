//! The console: the terminal that the first process is given, if it is given one.
//!
//! Its master is the cell's standard input and output. Whoever changes the terminal also moves the
//! bytes, so output needs no second task. A write is taken only if the stream has room for it, and
//! is then the monitor's to deliver, however the cell ends. If either stream fails, or input ends,
//! the terminal hangs up.

use alloc::sync::Arc;

use discipline::Discipline;
use fs::devices::CONSOLE;
use fs::{Caller, Credentials, File, NewFile, Path};
use linux_abi::fs::{OpenFlags, PIPE_BUF};
use linux_abi::terminal::WindowSize;
use linux_abi::{Errno, Result};
use platform::Once;
use task::Process;

use crate::devpts::{self, SLAVE_MODE, TTY_GROUP};
use crate::end::End;
use crate::pty::Pty;

static PTY: Once<Arc<Pty>> = Once::new();

pub(crate) fn pty() -> Option<&'static Arc<Pty>> {
    PTY.get()
}

/// Makes the console and `/dev/console`, which belong to `owner`, and opens it. Standard input is
/// typed on it if it is `interactive`.
pub fn open(kernel: &dyn Caller, owner: &Credentials, interactive: bool) -> Result<Arc<File>> {
    let pty = devpts::allocate(owner)?;
    let mut state = pty.state.lock();
    state.unlocked = true;
    state.console = Some(Link { interactive });
    drop(state);
    let device = NewFile::CharDevice(CONSOLE);
    let node = fs::create(kernel, Path::new(b"/dev/console"), device, SLAVE_MODE)?;
    node.set_owner(kernel.credentials(), Some(owner.user.fs), Some(TTY_GROUP))?;
    let location = devpts::locate(pty.number)?;
    let flags = OpenFlags::RDWR | OpenFlags::LARGEFILE;
    let slave = End::open_slave(PTY.get_or_init(|| pty).clone(), kernel, flags)?;
    Ok(File::new(location, flags, slave))
}

/// Makes it the first process's controlling terminal, if there is a console.
pub fn attach(first: &Process) -> Result<()> {
    pty().map_or(Ok(()), |pty| first.acquire_terminal(pty.clone(), false))
}

/// Moves what the streams have become ready for. Call it after each interrupt.
pub fn serve() {
    if let Some(pty) = pty() {
        pty.change(|_| ());
    }
}

/// Follows the size of the user's terminal.
pub fn resize(size: WindowSize) {
    if let Some(pty) = pty() {
        pty.resize(size);
    }
}

/// In a new copy: says whether standard input is typed on it now.
pub fn set_interactive(interactive: bool) {
    if let Some(pty) = pty()
        && let Some(link) = &mut pty.state.lock().console
    {
        link.interactive = interactive;
    }
}

/// Writes the kernel's own line among the console's output. The user's terminal may be in raw mode.
pub fn log(line: &[u8]) {
    let text = line.strip_suffix(b"\n").unwrap_or(line);
    drivers::stdout().write_all(&[text, b"\r\n"].concat());
}

/// How much a write is sure to have room for. If the stream is full, an interrupt will come.
pub(crate) fn room(discipline: &Discipline) -> usize {
    let is_ready = discipline.output_len() == 0 && drivers::stdout().poll() != 0;
    discipline.output_room_within(if is_ready { PIPE_BUF } else { 0 })
}

/// The console's master.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    interactive: bool,
}

impl Link {
    /// Moves what can move. It fails if the user's end has gone.
    pub fn pump(self, discipline: &mut Discipline) -> Result<()> {
        while self.interactive && discipline.input_room() > 0 {
            let type_in = |bytes: &[u8]| {
                let len = bytes.len().min(discipline.input_room());
                discipline.type_in(&bytes[..len]);
                Ok(len)
            };
            match drivers::stdin().read(type_in) {
                Ok(1..) => {}
                Err(Errno::EAGAIN | Errno::ENOMEM) => break,
                _ => return Err(Errno::EIO),
            }
        }
        while discipline.output_len() > 0 {
            match discipline.read_output(send) {
                Ok(_) => {}
                Err(Errno::EAGAIN | Errno::ENOMEM) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

fn send(bytes: &[u8]) -> Result<usize> {
    drivers::stdout().write(bytes.len(), |room| {
        room.copy_from_slice(&bytes[..room.len()]);
        Ok(room.len())
    })
}
