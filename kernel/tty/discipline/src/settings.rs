//! The settings, and what a change of them does to input that is under way.

use linux_abi::general as raw;
use linux_abi::terminal::{InputModes, Key, LocalModes, OutputModes, Termios};

use crate::{Discipline, News};

/// The speeds that `B0` to `B38400`, and then `B57600` and up, stand for.
const SPEEDS: [u32; 31] = [
    0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19_200, 38_400, 57_600,
    115_200, 230_400, 460_800, 500_000, 576_000, 921_600, 1_000_000, 1_152_000, 1_500_000,
    2_000_000, 2_500_000, 3_000_000, 3_500_000, 4_000_000,
];

const fn control(letter: u8) -> u8 {
    letter ^ 0x40
}

pub(crate) fn initial() -> Termios {
    use LocalModes as L;
    let mut keys = [Termios::DISABLED; raw::NCCS as usize];
    for (key, byte) in [
        (Key::Interrupt, control(b'C')),
        (Key::Quit, control(b'\\')),
        (Key::Erase, control(b'?')),
        (Key::Kill, control(b'U')),
        (Key::EndOfFile, control(b'D')),
        (Key::Minimum, 1),
        (Key::Start, control(b'Q')),
        (Key::Stop, control(b'S')),
        (Key::Suspend, control(b'Z')),
        (Key::Reprint, control(b'R')),
        (Key::Discard, control(b'O')),
        (Key::EraseWord, control(b'W')),
        (Key::LiteralNext, control(b'V')),
    ] {
        keys[key as usize] = byte;
    }
    let echoes = L::ECHO | L::ECHOE | L::ECHOK | L::ECHOCTL | L::ECHOKE;
    Termios {
        input: InputModes::ICRNL | InputModes::IXON,
        output: OutputModes::OPOST | OutputModes::ONLCR,
        control: raw::B38400 | raw::CS8 | raw::CREAD,
        local: L::ISIG | L::ICANON | L::IEXTEN | echoes,
        line: 0,
        keys,
        input_speed: 38_400,
        output_speed: 38_400,
    }
}

/// The speed that a `B*` code asks for. `BOTHER` asks for `other`.
fn speed(code: u32, other: u32) -> u32 {
    match code & raw::CBAUD {
        raw::BOTHER => other,
        code if code > raw::BOTHER => SPEEDS[(code - raw::BOTHER + raw::B38400) as usize],
        code => SPEEDS[code as usize],
    }
}

/// Whether Ctrl-S and Ctrl-Q control the flow, which a remote end could then do by itself.
fn has_usual_flow(termios: &Termios) -> bool {
    termios.input.contains(InputModes::IXON)
        && termios.keys[Key::Stop as usize] == control(b'S')
        && termios.keys[Key::Start as usize] == control(b'Q')
}

impl Discipline {
    /// Its settings.
    pub fn termios(&self) -> &Termios {
        &self.termios
    }

    /// The character for a key, or the number that `VMIN` or `VTIME` is.
    pub fn key(&self, key: Key) -> u8 {
        self.termios.keys[key as usize]
    }

    /// Changes the settings. Characters always have 8 bits and no parity.
    pub fn set_termios(&mut self, mut new: Termios) {
        new.control &= !(raw::CSIZE | raw::PARENB | raw::ADDRB);
        new.control |= raw::CS8 | raw::CREAD;
        new.output_speed = speed(new.control, new.output_speed);
        new.input_speed = match new.control >> raw::IBSHIFT & raw::CBAUD {
            raw::B0 => new.output_speed,
            code => speed(code, new.input_speed),
        };
        let old = core::mem::replace(&mut self.termios, new);

        match (has_usual_flow(&old), has_usual_flow(&new)) {
            (false, true) => self.report(raw::TIOCPKT_DOSTOP, raw::TIOCPKT_NOSTOP),
            (true, false) => self.report(raw::TIOCPKT_NOSTOP, raw::TIOCPKT_DOSTOP),
            _ => {}
        }
        if (old.local | new.local).contains(LocalModes::EXTPROC) {
            self.report(raw::TIOCPKT_IOCTL, 0);
        }
        if (old.local ^ new.local).intersects(LocalModes::ICANON | LocalModes::EXTPROC) {
            self.input.regroup(self.has_lines());
            (self.literal, self.erasing) = (false, false);
        }
        if (old.input - new.input).contains(InputModes::IXON) {
            self.start();
        }
        if self.has_input() {
            self.news |= News::INPUT;
        }
        self.catch_up();
    }
}
