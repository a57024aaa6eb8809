//! Output processing, and echoes.
//!
//! Echoes wait in a queue of their own while output is stopped or full. How a tab is rubbed out
//! depends on the cursor's column, so they become bytes only as they leave it.

use alloc::collections::VecDeque;

use linux_abi::terminal::{Key, LocalModes, OutputModes, Termios};

use crate::flow::Flow;
use crate::{BACKLOG_LIMIT, Discipline, INPUT_LIMIT, News, hand_over, text};

const TAB_WIDTH: usize = 8;
/// Beyond so many waiting echoes, the oldest are lost.
const ECHO_LIMIT: usize = 4096;

/// One step of an echo.
#[derive(Clone, Copy)]
pub(crate) enum Echo {
    /// A byte, which is processed as output is.
    Plain(u8),
    /// A byte that isn't processed, and takes a column.
    Bare(u8),
    /// A control character, as `^C`.
    Caret(u8),
    /// Note that the open line starts in this column.
    LineStart,
    /// The last byte took no column.
    Uncount,
    /// Go back over a tab that came so many columns, modulo its width, after another.
    BackToTab(u8),
    /// The same, for the line's first tab.
    BackToStart(u8),
}

#[derive(Default)]
pub(crate) struct Output {
    pub bytes: VecDeque<u8>,
    pub echoes: VecDeque<Echo>,
    column: usize,
    /// The column where the open line of input starts.
    line_column: usize,
}

impl Output {
    fn put(&mut self, byte: u8, termios: &Termios) {
        let is = |modes| termios.output.contains(modes);
        let mut byte = byte;
        match byte {
            _ if !is(OutputModes::OPOST) => {}
            b'\n' => {
                if is(OutputModes::ONLCR) {
                    self.bytes.push_back(b'\r');
                }
                if is(OutputModes::ONLCR) || is(OutputModes::ONLRET) {
                    self.column = 0;
                }
                self.line_column = self.column;
            }
            b'\r' if is(OutputModes::ONOCR) && self.column == 0 => return,
            b'\r' => {
                if is(OutputModes::OCRNL) {
                    byte = b'\n';
                }
                if byte == b'\r' || is(OutputModes::ONLRET) {
                    (self.column, self.line_column) = (0, 0);
                }
            }
            b'\t' => {
                let width = TAB_WIDTH - self.column % TAB_WIDTH;
                self.column += width;
                if is(OutputModes::XTABS) {
                    return self.bytes.extend(&[b' '; TAB_WIDTH][..width]);
                }
            }
            b'\x08' => self.column = self.column.saturating_sub(1),
            _ if byte.is_ascii_control() => {}
            _ => {
                if is(OutputModes::OLCUC) {
                    byte = text::to_upper(byte);
                }
                self.column += usize::from(!text::continues(byte, termios));
            }
        }
        self.bytes.push_back(byte);
    }

    fn put_echo(&mut self, echo: Echo, termios: &Termios) {
        match echo {
            Echo::Plain(byte) => self.put(byte, termios),
            Echo::Bare(byte) => self.put_columns(&[byte]),
            Echo::Caret(byte) => self.put_columns(&[b'^', byte ^ 0x40]),
            Echo::LineStart => self.line_column = self.column,
            Echo::Uncount => self.column = self.column.saturating_sub(1),
            Echo::BackToTab(columns) => self.rub_out_tab(columns.into()),
            Echo::BackToStart(columns) => self.rub_out_tab(self.line_column + usize::from(columns)),
        }
    }

    fn put_columns(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.column += bytes.len();
    }

    fn rub_out_tab(&mut self, start: usize) {
        let width = TAB_WIDTH - start % TAB_WIDTH;
        self.bytes.extend(&[b'\x08'; TAB_WIDTH][..width]);
        self.column = self.column.saturating_sub(width);
    }
}

impl Discipline {
    /// How many bytes [`write_output`](Self::write_output) is sure to have room for.
    pub fn output_room(&self) -> usize {
        self.output_room_within(BACKLOG_LIMIT)
    }

    /// The same, if the output must not grow beyond `limit` bytes.
    pub fn output_room_within(&self, limit: usize) -> usize {
        let free = limit.saturating_sub(self.output.bytes.len());
        match self.termios.output {
            _ if self.flow != Flow::Running => 0,
            modes if !modes.contains(OutputModes::OPOST) => free,
            modes if modes.contains(OutputModes::XTABS) => free / TAB_WIDTH,
            _ => free / 2,
        }
    }

    /// Takes what a program writes, which must fit in [`output_room`](Self::output_room).
    pub fn write_output(&mut self, bytes: &[u8]) {
        match self.termios.output.contains(OutputModes::OPOST) {
            true => (bytes.iter()).for_each(|&byte| self.output.put(byte, &self.termios)),
            false => self.output.bytes.extend(bytes),
        }
        self.news |= News::OUTPUT;
    }

    /// Sends the start or the stop key to the master, even while output is stopped.
    pub fn send_key(&mut self, key: Key) {
        let (byte, has_room) = (self.key(key), self.output.bytes.len() < BACKLOG_LIMIT);
        if byte != Termios::DISABLED && self.flow != Flow::Held && has_room {
            self.output.bytes.push_back(byte);
            self.news |= News::OUTPUT;
        }
    }

    /// How many bytes have reached the master.
    pub fn output_len(&self) -> usize {
        self.output.bytes.len().min(INPUT_LIMIT - 1)
    }

    /// Offers the output to `take`, which says how much it took.
    pub fn read_output<E>(
        &mut self,
        take: impl FnOnce(&[u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let len = self.output.bytes.len();
        let taken = hand_over(&mut self.output.bytes, len, take)?;
        self.show_echoes();
        Ok(taken)
    }

    pub(crate) fn queue_echo(&mut self, echo: Echo) {
        if self.output.echoes.len() == ECHO_LIMIT {
            self.show_echoes();
        }
        if self.output.echoes.len() == ECHO_LIMIT {
            self.output.echoes.pop_front();
        }
        self.output.echoes.push_back(echo);
    }

    /// Echoes a character as it would be shown when typed.
    pub(crate) fn echo(&mut self, byte: u8) {
        let carets = self.is(LocalModes::ECHOCTL) && byte != b'\t';
        match carets && byte.is_ascii_control() {
            true => self.queue_echo(Echo::Caret(byte)),
            false => self.echo_plain(&[byte]),
        }
    }

    pub(crate) fn echo_plain(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.queue_echo(match byte {
                u8::MAX => Echo::Bare(byte),
                _ => Echo::Plain(byte),
            });
        }
    }

    /// Moves echoes to the output, as far as there is room.
    pub(crate) fn show_echoes(&mut self) {
        while self.output_room() > 0
            && let Some(echo) = self.output.echoes.pop_front()
        {
            self.output.put_echo(echo, &self.termios);
            self.news |= News::OUTPUT;
        }
    }
}
