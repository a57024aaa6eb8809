//! A terminal's line discipline, which behaves as Linux's `N_TTY` does on a pseudo-terminal.
//!
//! ```text
//!             type_in                           read_input
//!  master  ------------> backlog --> input  ------------------>  slave
//!                               \ echoes
//!          <------------ output <-------------------------------
//!           read_output                        write_output
//! ```
//!
//! It is pure logic, which never waits and knows no process. What its owner must do in turn, such
//! as wake a reader or send a signal, collects as [`News`].

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

extern crate alloc;

mod erase;
mod flow;
mod input;
mod output;
mod receive;
mod settings;
mod text;

use alloc::collections::VecDeque;

use bitflags::bitflags;
use linux_abi::terminal::{LocalModes, Termios};

use self::input::Input;
use self::output::Output;

/// The most input that is ready to read at once, and so the longest line, with its end.
pub const INPUT_LIMIT: usize = 4096;
/// The most that waits in each direction besides.
pub const BACKLOG_LIMIT: usize = 16 << 10;

bitflags! {
    /// What has happened.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct News: u8 {
        /// The slave has more to read.
        const INPUT = 1;
        /// The master has more to read.
        const OUTPUT = 1 << 1;
        /// The master has a status to read, in packet mode.
        const STATUS = 1 << 2;
        /// The foreground group is due `SIGINT`.
        const INTERRUPT = 1 << 3;
        /// It is due `SIGQUIT`.
        const QUIT = 1 << 4;
        /// It is due `SIGTSTP`.
        const SUSPEND = 1 << 5;
    }
}

/// Both directions of one terminal.
pub struct Discipline {
    termios: Termios,
    /// What has been typed, and waits for room in `input`.
    backlog: VecDeque<u8>,
    input: Input,
    /// The next character has no special meaning.
    literal: bool,
    /// `ECHOPRT` has opened a run of erased characters.
    erasing: bool,
    output: Output,
    flow: flow::Flow,
    /// `tcflow` has stopped the master's writes.
    input_held: bool,
    /// In packet mode, the `TIOCPKT_*` bits that the master has yet to read.
    status: Option<u8>,
    news: News,
}

impl Default for Discipline {
    /// A new pseudo-terminal's.
    fn default() -> Self {
        Self {
            termios: settings::initial(),
            backlog: VecDeque::new(),
            input: Input::default(),
            literal: false,
            erasing: false,
            output: Output::default(),
            flow: flow::Flow::Running,
            input_held: false,
            status: None,
            news: News::empty(),
        }
    }
}

impl Discipline {
    /// What has happened since the last call.
    pub fn take_news(&mut self) -> News {
        core::mem::take(&mut self.news)
    }

    fn is(&self, modes: LocalModes) -> bool {
        self.termios.local.contains(modes)
    }
}

/// Offers the first `len` bytes to `take`, which says how many it took, and removes those.
fn hand_over<E>(
    bytes: &mut VecDeque<u8>,
    len: usize,
    take: impl FnOnce(&[u8]) -> Result<usize, E>,
) -> Result<usize, E> {
    let taken = take(&bytes.make_contiguous()[..len])?;
    bytes.drain(..taken);
    Ok(taken)
}
