//! What happens to each character that is typed.

use linux_abi::terminal::{InputModes as I, Key, LocalModes as L, Termios};

use crate::erase::Extent;
use crate::input::END_OF_FILE;
use crate::output::Echo;
use crate::{BACKLOG_LIMIT, Discipline, INPUT_LIMIT, News, text};

const SIGNALS: [(Key, News); 3] = [
    (Key::Interrupt, News::INTERRUPT),
    (Key::Quit, News::QUIT),
    (Key::Suspend, News::SUSPEND),
];

impl Discipline {
    /// How many bytes [`type_in`](Self::type_in) is sure to have room for.
    pub fn input_room(&self) -> usize {
        match self.input_held {
            true => 0,
            false => BACKLOG_LIMIT - self.backlog.len(),
        }
    }

    /// Takes what the master writes, which must fit in [`input_room`](Self::input_room).
    pub fn type_in(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.backlog.is_empty() && self.make_room() {
                self.receive(byte, true);
            } else {
                // A program that is stuck in a write reads nothing, so the start key can't wait.
                self.control_flow(byte, true);
                self.backlog.push_back(byte);
            }
        }
        self.show_echoes();
    }

    /// Receives as much of the backlog as there is now room for.
    pub(crate) fn catch_up(&mut self) {
        while let Some(&byte) = self.backlog.front()
            && self.make_room()
        {
            self.backlog.pop_front();
            self.receive(byte, false);
        }
        self.show_echoes();
    }

    /// Whether a character can be received. One always can while a line fills the whole buffer,
    /// or that line could never be ended or erased: it then takes the place of the last.
    fn make_room(&mut self) -> bool {
        let spare = if self.does(I::PARMRK) { 3 } else { 1 };
        let overflows = self.has_lines() && !self.input.has_line();
        if overflows && self.input.len() == INPUT_LIMIT {
            self.input.retract(1);
        }
        overflows || self.input.len() + spare < INPUT_LIMIT
    }

    fn does(&self, modes: I) -> bool {
        self.termios.input.contains(modes)
    }

    fn means(&self, byte: u8, key: Key) -> bool {
        let extended = matches!(
            key,
            Key::EraseWord | Key::LiteralNext | Key::Reprint | Key::EndOfLine2
        );
        byte == self.key(key) && byte != Termios::DISABLED && (!extended || self.is(L::IEXTEN))
    }

    /// A character that isn't `fresh` has had its effect on the flow.
    fn receive(&mut self, mut byte: u8, fresh: bool) {
        if self.does(I::ISTRIP) {
            byte &= 0x7f;
        }
        if self.does(I::IUCLC) && self.is(L::IEXTEN) {
            byte = text::to_lower(byte);
        }
        if self.is(L::EXTPROC) {
            self.news |= News::INPUT;
            return self.input.push(byte);
        }
        let literal = core::mem::take(&mut self.literal);
        if !literal && (self.control_flow(byte, fresh) || self.signal(byte)) {
            return;
        }
        if self.does(I::IXON | I::IXANY) {
            self.start();
        }
        let typed = byte;
        match byte {
            _ if literal => {}
            b'\r' if self.does(I::IGNCR) => return,
            b'\r' if self.does(I::ICRNL) => byte = b'\n',
            b'\n' if self.does(I::INLCR) => byte = b'\r',
            _ => {}
        }
        if self.is(L::ICANON) && !literal && self.edit(byte) {
            return;
        }
        if self.is(L::ECHO) {
            self.finish_erasing();
            match (typed, byte) {
                (b'\r', b'\n') => self.echo_plain(b"\n"),
                _ => self.echo_in_line(byte),
            }
        }
        self.store(byte);
        if !self.is(L::ICANON) {
            self.news |= News::INPUT;
        }
    }

    /// Returns whether it is the start or the stop key, and obeys it if `obey`.
    fn control_flow(&mut self, byte: u8, obey: bool) -> bool {
        let starts = self.means(byte, Key::Start);
        let controls = self.does(I::IXON) && (starts || self.means(byte, Key::Stop));
        match (controls && obey, starts) {
            (true, true) => self.start(),
            (true, false) => self.stop(),
            (false, _) => {}
        }
        controls
    }

    /// Returns whether it is a key that sends a signal.
    fn signal(&mut self, byte: u8) -> bool {
        let mut signals = SIGNALS.into_iter().filter(|_| self.is(L::ISIG));
        let Some((_, signal)) = signals.find(|it| self.means(byte, it.0)) else {
            return false;
        };
        self.news |= signal;
        if !self.is(L::NOFLSH) {
            self.output.echoes.clear();
            self.flush_output();
            self.forget_input();
        }
        if self.does(I::IXON) {
            self.start();
        }
        if self.is(L::ECHO) {
            self.echo(byte);
        }
        true
    }

    /// Returns whether it is a key that edits or ends the line.
    fn edit(&mut self, byte: u8) -> bool {
        let echoes = self.is(L::ECHO);
        if self.means(byte, Key::Erase) {
            self.erase(Extent::Character);
        } else if self.means(byte, Key::Kill) || self.means(byte, Key::EraseWord) {
            self.erase(match byte == self.key(Key::EraseWord) {
                true => Extent::Word,
                false => Extent::Line,
            });
        } else if self.means(byte, Key::LiteralNext) {
            self.literal = true;
            if echoes {
                self.finish_erasing();
            }
            if self.is(L::ECHO | L::ECHOCTL) {
                self.echo_plain(b"^\x08");
            }
        } else if self.means(byte, Key::Reprint) && echoes {
            self.reprint();
        } else if byte == b'\n' {
            if echoes || self.is(L::ECHONL) {
                self.echo_plain(b"\n");
            }
            self.end_line(byte);
        } else if self.means(byte, Key::EndOfFile) {
            self.end_line(END_OF_FILE);
        } else if self.means(byte, Key::EndOfLine) || self.means(byte, Key::EndOfLine2) {
            if echoes {
                self.echo_in_line(byte);
            }
            self.end_line(byte);
        } else {
            return false;
        }
        true
    }

    fn echo_in_line(&mut self, byte: u8) {
        if self.input.is_at_line_start() {
            self.queue_echo(Echo::LineStart);
        }
        self.echo(byte);
    }

    /// With `PARMRK`, 255 would start the mark of a parity error, so it is doubled.
    fn store(&mut self, byte: u8) {
        if byte == u8::MAX && self.does(I::PARMRK) {
            self.input.push(byte);
        }
        self.input.push(byte);
    }

    fn end_line(&mut self, byte: u8) {
        self.store(byte);
        self.input.end_line();
        self.news |= News::INPUT;
    }
}
