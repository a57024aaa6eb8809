//! The requests of ioctl_tty(2). Settings, size and job control are the same from either side.

use fs::{Caller, File};
use linux_abi::fs::OpenFlags;
use linux_abi::ioctl::*;
use linux_abi::task::{Resource, Signal};
use linux_abi::terminal::{Key, Termio, Termios};
use linux_abi::{Capabilities, Errno, Result, general as raw};
use mm::UserPtr;
use task::{Terminal, Thread};
use zerocopy::{FromZeros, IntoBytes};

use crate::devpts;
use crate::end::End;
use crate::pty::Side;

/// The only line discipline.
const N_TTY: u32 = 0;
/// What `TIOCSIG` may send.
const KEY_SIGNALS: [Signal; 3] = [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP];

impl End {
    pub fn control(&self, caller: &dyn Caller, command: u32, argument: usize) -> Result<usize> {
        let (pty, side, number) = (&self.pty, self.side as usize, UserPtr::<u32>::new(argument));
        if pty.state.lock().hung_up {
            return Err(match command {
                TIOCSPGRP => Errno::ENOTTY,
                _ => Errno::EIO,
            });
        }
        if self.side == Side::Slave
            && matches!(
                command,
                TCXONC | TCFLSH | TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK | TIOCSETD
            )
        {
            self.admit(Signal::SIGTTOU)?;
        }
        match command {
            TCGETS | TCGETS2 | TCGETA => self.get_settings(command, argument),
            TCSETS | TCSETSW | TCSETSF | TCSETS2 | TCSETSW2 | TCSETSF2 | TCSETA | TCSETAW
            | TCSETAF => self.set_settings(command, argument),
            TIOCGLCKTRMIOS => {
                let fixed = pty.state.lock().fixed.unwrap_or_else(Termios::new_zeroed);
                UserPtr::new(argument).write_slice(&fixed.as_bytes()[..Termios::SHORT_SIZE])
            }
            TIOCSLCKTRMIOS if !caller.credentials().can(Capabilities::SYS_ADMIN) => {
                Err(Errno::EPERM)
            }
            TIOCSLCKTRMIOS => {
                let mut fixed = Termios::new_zeroed();
                UserPtr::new(argument)
                    .read_slice(&mut fixed.as_mut_bytes()[..Termios::SHORT_SIZE])?;
                pty.state.lock().fixed = Some(fixed);
                Ok(())
            }
            TIOCGWINSZ => UserPtr::new(argument).write(&pty.state.lock().size),
            TIOCSWINSZ => UserPtr::new(argument).read().map(|size| pty.resize(size)),
            TIOCSCTTY | TIOCNOTTY | TIOCGPGRP | TIOCSPGRP | TIOCGSID => {
                self.control_jobs(caller, command, argument)
            }
            TCXONC => self.control_flow(argument),
            TCFLSH => self.flush(argument),
            // Output has nowhere to drain to but the master, and a break means nothing to that.
            TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK => Ok(()),
            TIOCOUTQ => number.write(&0),
            TIOCEXCL | TIOCNXCL => {
                pty.state.lock().exclusive[side] = command == TIOCEXCL;
                Ok(())
            }
            TIOCGEXCL => number.write(&pty.state.lock().exclusive[side].into()),
            TIOCGDEV => number.write(&(pty.device() as u32)),
            TIOCGETD => number.write(&N_TTY),
            TIOCSETD => (number.read()? == N_TTY).then_some(()).ok_or(Errno::EINVAL),
            TIOCSTI => Err(Errno::EIO),
            TIOCGPTPEER => return self.open_peer(caller, argument as u32),
            _ if self.side == Side::Master => self.control_master(command, argument),
            _ => Err(Errno::ENOTTY),
        }
        .map(|()| 0)
    }

    fn control_master(&self, command: u32, argument: usize) -> Result<()> {
        let (mut state, number) = (self.pty.state.lock(), UserPtr::<u32>::new(argument));
        match command {
            TIOCGPTN => number.write(&self.pty.number)?,
            TIOCGPTLCK => number.write(&(!state.unlocked).into())?,
            TIOCSPTLCK => state.unlocked = number.read()? == 0,
            TIOCGPKT => number.write(&state.discipline.status().is_some().into())?,
            TIOCPKT => state.discipline.set_packet_mode(number.read()? != 0),
            TIOCSIG => {
                let signal = Signal::new(argument as u32).filter(|it| KEY_SIGNALS.contains(it));
                (self.pty.control).signal_foreground(signal.ok_or(Errno::EINVAL)?);
            }
            _ => return Err(Errno::ENOTTY),
        }
        Ok(())
    }

    fn open_peer(&self, caller: &dyn Caller, flags: u32) -> Result<usize> {
        let thread = Thread::current().filter(|_| self.side == Side::Master);
        let thread = thread.ok_or(Errno::EIO)?;
        let files = thread.files().ok_or(Errno::EIO)?;
        let limit = thread.process().limit(Resource::OpenFiles).soft;
        files.check_room(limit)?;
        let flags = OpenFlags::from_bits_truncate(flags);
        let location = devpts::locate(self.pty.number)?;
        let slave = Self::open_slave(self.pty.clone(), caller, flags)?;
        let file = File::new(
            location,
            flags & (OpenFlags::ACCMODE | OpenFlags::NONBLOCK),
            slave,
        );
        let fd = files.insert(file, flags.contains(OpenFlags::CLOEXEC), limit)?;
        Ok(fd.0 as usize)
    }

    fn get_settings(&self, command: u32, argument: usize) -> Result<()> {
        let termios = *self.pty.state.lock().discipline.termios();
        let bytes = UserPtr::<u8>::new(argument);
        match command {
            TCGETS2 => bytes.write_slice(termios.as_bytes()),
            TCGETS => bytes.write_slice(&termios.as_bytes()[..Termios::SHORT_SIZE]),
            _ => bytes.cast().write(&shorten(&termios)),
        }
    }

    fn set_settings(&self, command: u32, argument: usize) -> Result<()> {
        self.admit(Signal::SIGTTOU)?;
        let bytes = UserPtr::<u8>::new(argument);
        self.pty.change(|state| {
            let mut termios = *state.discipline.termios();
            match command {
                TCSETS2 | TCSETSW2 | TCSETSF2 => bytes.read_slice(termios.as_mut_bytes())?,
                TCSETS | TCSETSW | TCSETSF => {
                    bytes.read_slice(&mut termios.as_mut_bytes()[..Termios::SHORT_SIZE])?;
                }
                _ => overlay(&mut termios, &bytes.cast().read()?),
            }
            if let Some(fixed) = state.fixed {
                restore(&mut termios, *state.discipline.termios(), fixed);
            }
            if matches!(command, TCSETSF | TCSETSF2 | TCSETAF) {
                state.discipline.flush_input();
            }
            state.discipline.set_termios(termios);
            Ok(())
        })
    }

    fn control_jobs(&self, caller: &dyn Caller, command: u32, argument: usize) -> Result<()> {
        let thread = Thread::current().ok_or(Errno::ENOTTY)?;
        let (process, control) = (thread.process(), &self.pty.control);
        let (id, is_master) = (UserPtr::<u32>::new(argument), self.side == Side::Master);
        let pids = &process.pids;
        let may_ask = is_master || control.controls(process);
        match command {
            TIOCGPGRP if may_ask => id.write(&pids.show(control.foreground().unwrap_or(0))),
            TIOCGSID if may_ask => id.write(&pids.show(control.session().ok_or(Errno::ENOTTY)?)),
            TIOCSPGRP => {
                self.admit(Signal::SIGTTOU).map_err(|error| match error {
                    Errno::EIO => Errno::ENOTTY,
                    _ => error,
                })?;
                let group = id.cast::<i32>().read()?.try_into();
                control.set_foreground(process, pids.find(group.or(Err(Errno::EINVAL))?))
            }
            TIOCNOTTY if may_ask && !is_master => {
                process.renounce_terminal();
                Ok(())
            }
            TIOCSCTTY => {
                let is_admin = caller.credentials().can(Capabilities::SYS_ADMIN);
                let state = self.pty.state.lock();
                if state.hung_up {
                    Err(Errno::EIO)
                } else if self.reads || is_admin || control.session() == Some(process.pid()) {
                    process.acquire_terminal(self.pty.clone(), is_admin && argument as u32 == 1)
                } else {
                    Err(Errno::EPERM)
                }
            }
            _ => Err(Errno::ENOTTY),
        }
    }

    /// `tcflow`.
    fn control_flow(&self, action: usize) -> Result<()> {
        let action = action.try_into().or(Err(Errno::EINVAL))?;
        self.pty.change(|state| {
            let discipline = &mut state.discipline;
            match (action, self.side) {
                (raw::TCOOFF | raw::TCOON, Side::Slave) => {
                    discipline.hold_output(action == raw::TCOOFF);
                }
                (raw::TCOOFF | raw::TCOON, Side::Master) => {
                    discipline.hold_input(action == raw::TCOOFF);
                }
                (raw::TCIOFF, Side::Slave) => discipline.send_key(Key::Stop),
                (raw::TCION, Side::Slave) => discipline.send_key(Key::Start),
                (raw::TCIOFF | raw::TCION, Side::Master) if discipline.input_room() == 0 => {}
                (raw::TCIOFF, Side::Master) => discipline.type_in(b"\x13"),
                (raw::TCION, Side::Master) => discipline.type_in(b"\x11"),
                _ => return Err(Errno::EINVAL),
            }
            Ok(())
        })
    }

    /// `tcflush`.
    fn flush(&self, which: usize) -> Result<()> {
        let (incoming, outgoing) = match which.try_into() {
            Ok(raw::TCIFLUSH) => (true, false),
            Ok(raw::TCOFLUSH) => (false, true),
            Ok(raw::TCIOFLUSH) => (true, true),
            _ => return Err(Errno::EINVAL),
        };
        self.pty.change(|state| {
            match self.side {
                Side::Slave if incoming => state.discipline.flush_input(),
                Side::Master if incoming => state.discipline.discard_output(),
                _ => {}
            }
            match self.side {
                Side::Slave if outgoing => state.discipline.flush_output(),
                Side::Master if outgoing => state.discipline.flush_backlog(),
                _ => {}
            }
        });
        Ok(())
    }
}

fn modes(termios: &mut Termios) -> [&mut u32; 4] {
    let Termios {
        input,
        output,
        control,
        local,
        ..
    } = termios;
    [&mut input.0, &mut output.0, control, &mut local.0]
}

/// Gives the modes and keys that are marked in `fixed` their old values.
fn restore(new: &mut Termios, mut old: Termios, mut fixed: Termios) {
    for ((new, old), fixed) in modes(new)
        .into_iter()
        .zip(modes(&mut old))
        .zip(modes(&mut fixed))
    {
        *new = *new & !*fixed | *old & *fixed;
    }
    for index in (0..fixed.keys.len()).filter(|&index| fixed.keys[index] != 0) {
        new.keys[index] = old.keys[index];
    }
    if fixed.line != 0 {
        new.line = old.line;
    }
}

fn shorten(&(mut termios): &Termios) -> Termio {
    Termio {
        modes: modes(&mut termios).map(|modes| *modes as u16),
        line: termios.line,
        keys: core::array::from_fn(|index| termios.keys[index]),
        padding: 0,
    }
}

fn overlay(termios: &mut Termios, termio: &Termio) {
    for (modes, low) in modes(termios).into_iter().zip(termio.modes) {
        *modes = *modes & !0xffff | u32::from(low);
    }
    termios.line = termio.line;
    termios.keys[..termio.keys.len()].copy_from_slice(&termio.keys);
}
