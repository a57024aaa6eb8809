//! Erasing from the open line, and showing that on the screen.

use alloc::vec::Vec;

use linux_abi::terminal::{Key, LocalModes as L};

use crate::output::Echo;
use crate::{Discipline, text};

/// How much a key erases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Character,
    Word,
    Line,
}

impl Discipline {
    pub(crate) fn erase(&mut self, extent: Extent) {
        if self.input.is_at_line_start() {
            return;
        }
        if extent == Extent::Line && !self.is(L::ECHO | L::ECHOE | L::ECHOK | L::ECHOKE) {
            return self.abandon_line();
        }
        let mut in_word = false;
        while let Some((first, len)) = self.last_character() {
            if extent == Extent::Word && in_word && !text::is_in_word(first) {
                break;
            }
            in_word = text::is_in_word(first);
            if self.is(L::ECHO) {
                self.show_erasure(first, len, extent);
            }
            self.input.retract(len);
            if extent == Extent::Character {
                break;
            }
        }
        if self.input.is_at_line_start() && self.is(L::ECHO) {
            self.finish_erasing();
        }
    }

    /// Erases the line, but leaves it on the screen.
    fn abandon_line(&mut self) {
        let len = self.input.line().len();
        self.input.retract(len);
        if self.is(L::ECHO) {
            self.finish_erasing();
            self.echo(self.key(Key::Kill));
        }
        if self.is(L::ECHO | L::ECHOK) {
            self.echo_plain(b"\n");
        }
    }

    /// Its first byte, and its length.
    fn last_character(&self) -> Option<(u8, usize)> {
        let mut backwards = self.input.line().rev().zip(1..);
        backwards.find(|&(byte, _)| !text::continues(byte, &self.termios))
    }

    fn show_erasure(&mut self, first: u8, len: usize, extent: Extent) {
        if self.is(L::ECHOPRT) {
            if !core::mem::replace(&mut self.erasing, true) {
                self.echo_plain(b"\\");
            }
            self.echo(first);
            let rest: Vec<u8> = self.input.line().rev().take(len - 1).collect();
            for &byte in rest.iter().rev() {
                self.echo_plain(&[byte]);
                self.queue_echo(Echo::Uncount);
            }
        } else if extent == Extent::Character && !self.is(L::ECHOE) {
            self.echo(self.key(Key::Erase));
        } else if first == b'\t' {
            self.queue_echo(self.way_back_over_tab(len));
        } else {
            (0..self.width(first)).for_each(|_| self.echo_plain(b"\x08 \x08"));
        }
    }

    /// The echo that undoes the tab which starts `len` bytes before the line's end.
    fn way_back_over_tab(&self, len: usize) -> Echo {
        let mut columns = 0u8;
        for byte in self.input.line().rev().skip(len) {
            if byte == b'\t' {
                return Echo::BackToTab(columns);
            }
            columns = columns.wrapping_add(self.width(byte));
        }
        Echo::BackToStart(columns)
    }

    /// How many columns a byte's echo takes.
    fn width(&self, byte: u8) -> u8 {
        match byte.is_ascii_control() {
            true => 2 * u8::from(self.is(L::ECHOCTL)),
            false => u8::from(!text::continues(byte, &self.termios)),
        }
    }

    /// Closes the run of erased characters that `ECHOPRT` shows.
    pub(crate) fn finish_erasing(&mut self) {
        if core::mem::take(&mut self.erasing) {
            self.echo_plain(b"/");
        }
    }

    /// Shows the open line again, on a line of its own.
    pub(crate) fn reprint(&mut self) {
        self.finish_erasing();
        self.echo(self.key(Key::Reprint));
        self.echo_plain(b"\n");
        let line: Vec<u8> = self.input.line().collect();
        line.into_iter().for_each(|byte| self.echo(byte));
    }
}
