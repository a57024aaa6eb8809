//! The input that a program reads: in canonical mode a line at a time, and else as it comes.

use alloc::collections::VecDeque;

use linux_abi::terminal::{Key, LocalModes};

use crate::{Discipline, INPUT_LIMIT, hand_over};

/// Ends a line in place of the end-of-file key. It is never read.
pub(crate) const END_OF_FILE: u8 = 0;

/// Finished lines, and then the open one.
#[derive(Default)]
pub(crate) struct Input {
    bytes: VecDeque<u8>,
    /// The length of each finished line, with its end.
    lines: VecDeque<u16>,
    /// How many bytes have come since the last line ended.
    open: usize,
}

impl Input {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_line(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn is_at_line_start(&self) -> bool {
        self.open == 0
    }

    /// The open line. Only canonical mode has one.
    pub fn line(&self) -> impl DoubleEndedIterator<Item = u8> + ExactSizeIterator {
        self.bytes.range(self.len() - self.open..).copied()
    }

    pub fn push(&mut self, byte: u8) {
        if self.len() == INPUT_LIMIT {
            self.retract(1);
        }
        self.bytes.push_back(byte);
        self.open += 1;
    }

    pub fn end_line(&mut self) {
        self.lines.push_back(core::mem::take(&mut self.open) as u16);
    }

    /// Takes back the open line's last bytes.
    pub fn retract(&mut self, count: usize) {
        self.bytes.truncate(self.len() - count);
        self.open -= count;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.regroup(false);
    }

    /// Forgets where lines end, and perhaps makes one line of everything.
    pub fn regroup(&mut self, as_line: bool) {
        self.lines.clear();
        self.open = self.len();
        if as_line && self.open > 0 {
            self.end_line();
        }
    }

    fn read_line<E>(&mut self, take: impl FnOnce(&[u8]) -> Result<usize, E>) -> Result<usize, E> {
        let Some(left) = self.lines.front_mut() else {
            return Ok(0);
        };
        let len = usize::from(*left);
        let text = len - usize::from(self.bytes[len - 1] == END_OF_FILE);
        let taken = hand_over(&mut self.bytes, text, take)?;
        *left -= taken as u16;
        if taken == text {
            self.bytes.drain(..len - text);
            self.lines.pop_front();
        }
        Ok(taken)
    }
}

impl Discipline {
    /// Whether input is read by lines.
    pub(crate) fn has_lines(&self) -> bool {
        self.is(LocalModes::ICANON) && !self.is(LocalModes::EXTPROC)
    }

    /// Whether a read would find anything, if only end-of-file.
    pub fn has_input(&self) -> bool {
        match self.has_lines() {
            true => self.input.has_line(),
            false => self.input.len() > 0,
        }
    }

    /// Whether `poll` reports input. Without a timer, that takes `VMIN` bytes.
    pub fn polls_input(&self) -> bool {
        let counts = !self.has_lines() && self.key(Key::Time) == 0;
        self.has_input() && (!counts || self.input.len() >= self.key(Key::Minimum).into())
    }

    /// How many bytes reads would give.
    pub fn input_len(&self) -> usize {
        let Input { bytes, lines, .. } = &self.input;
        if !self.has_lines() {
            return bytes.len();
        }
        let (mut end, mut unread) = (0, 0);
        for &len in lines {
            end += usize::from(len);
            unread += usize::from(bytes[end - 1] == END_OF_FILE);
        }
        end - unread
    }

    /// Offers the input, or its first line, to `take`, which says how much it took. If there
    /// [is input](Self::has_input), 0 means end-of-file.
    pub fn read_input<E>(
        &mut self,
        take: impl FnOnce(&[u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let len = self.input.len();
        let taken = if self.has_lines() {
            self.input.read_line(take)?
        } else if self.is(LocalModes::ICANON) && self.input.bytes == [self.key(Key::EndOfFile)] {
            // With `EXTPROC` the master edits the lines, and sends this key by itself.
            self.input.clear();
            0
        } else {
            hand_over(&mut self.input.bytes, len, take)?
        };
        self.catch_up();
        Ok(taken)
    }
}
