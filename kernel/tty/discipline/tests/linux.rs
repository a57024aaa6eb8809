//! Seeded random sessions give the same results here and on one of the host's pseudo-terminals.
//!
//! Linux receives typed characters in the background, and finishes doing so only for a reader that
//! finds nothing ready. So each step types one character, and then reads until nothing is ready.
//! Input still piles up, as the open line, or below a high `VMIN`.

use std::convert::Infallible;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use linux_abi::terminal::{InputModes as I, Key, LocalModes as L, OutputModes as O, Termios};
use paracell_discipline::{Discipline, INPUT_LIMIT};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Errno, ioctl_fionread, read, write};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Action, QueueSelector, tcflow, tcflush};

/// Each key, and one of each class of character.
const ALPHABET: &[u8] =
    b"aaZ_ 7.\t\t\r\n\0\x01\x08\x7f\x7f\x7f\x15\x17\x16\x12\x04\x03\x1a\x13\x11\x11\
      \xc3\xa9\xa9\xd7\xdf\xff\x8d";

#[derive(Clone, Debug)]
enum Step {
    Type(u8),
    Write(Vec<u8>),
    Toggle(I, O, L),
    SetKey(Key, u8),
    Hold(bool),
    FlushInput,
    /// Read the input in pieces of this size from now on.
    ReadBy(usize),
}

fn step() -> impl Strategy<Value = Step> {
    fn flag<F: bitflags::Flags + Copy + std::fmt::Debug>() -> impl Strategy<Value = F> {
        select(F::all().iter_names().map(|it| it.1).collect::<Vec<_>>())
    }
    use Key::*;
    let keys = &[EndOfLine, EndOfLine2, Erase, Kill, EraseWord, Start, Quit][..];
    prop_oneof![
        60 => select(ALPHABET).prop_map(Step::Type),
        5 => prop::collection::vec(select(ALPHABET), 1..6).prop_map(Step::Write),
        4 => flag().prop_map(|it| Step::Toggle(it, O::empty(), L::empty())),
        3 => flag().prop_map(|it| Step::Toggle(I::empty(), it, L::empty())),
        5 => flag().prop_map(|it| Step::Toggle(I::empty(), O::empty(), it)),
        1 => (select(keys), select(ALPHABET)).prop_map(|(key, byte)| Step::SetKey(key, byte)),
        1 => (1..9u8).prop_map(|count| Step::SetKey(Minimum, count)),
        1 => prop::bool::weighted(0.2).prop_map(Step::Hold),
        1 => Just(Step::FlushInput),
        1 => (1..6usize).prop_map(Step::ReadBy),
    ]
}

struct Pair {
    ours: Discipline,
    master: OwnedFd,
    slave: OwnedFd,
    piece: usize,
}

/// Gives a function that appends to `bytes`, up to `limit` in all.
fn into(bytes: &mut Vec<u8>, limit: usize) -> impl FnMut(&[u8]) -> Result<usize, Infallible> {
    move |offered| {
        let len = offered.len().min(limit - bytes.len());
        bytes.extend(&offered[..len]);
        Ok(len)
    }
}

impl Pair {
    fn new() -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        for end in [&master, &slave] {
            fcntl_setfl(end, OFlags::NONBLOCK).unwrap();
        }
        // SAFETY: the request reads an integer.
        let result = unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCPKT, &1) };
        assert_eq!(result, 0);
        let mut ours = Discipline::default();
        ours.set_packet_mode(true);
        let piece = INPUT_LIMIT;
        Self {
            ours,
            master,
            slave,
            piece,
        }
    }

    fn configure(&mut self, change: impl FnOnce(&mut Termios)) {
        let mut termios = *self.ours.termios();
        change(&mut termios);
        self.ours.set_termios(termios);
        for request in [libc::TCSETS2, libc::TCGETS2] {
            // SAFETY: both requests take a `struct termios2`.
            let result = unsafe { libc::ioctl(self.slave.as_raw_fd(), request, &raw mut termios) };
            assert_eq!(result, 0);
        }
        assert_eq!(*self.ours.termios(), termios);
    }

    fn take(&mut self, step: &Step) {
        match *step {
            // After this one Linux may lose its place among the echoes, and repeat old ones.
            Step::Type(0x16) if !self.ours.termios().local.contains(L::ECHOCTL) => {}
            Step::Type(byte) => {
                self.ours.type_in(&[byte]);
                assert_eq!(write(&self.master, &[byte]), Ok(1));
            }
            Step::Write(ref bytes) if self.ours.output_room() == 0 => {
                assert_eq!(write(&self.slave, bytes), Err(Errno::AGAIN));
            }
            Step::Write(ref bytes) => {
                self.ours.write_output(bytes);
                assert_eq!(write(&self.slave, bytes), Ok(bytes.len()));
            }
            Step::Toggle(input, output, local) => self.configure(|termios| {
                termios.input ^= input;
                termios.output ^= output;
                termios.local ^= local;
            }),
            Step::SetKey(key, byte) => self.configure(|termios| termios.keys[key as usize] = byte),
            Step::Hold(hold) => {
                self.ours.hold_output(hold);
                tcflow(&self.slave, if hold { Action::OOff } else { Action::OOn }).unwrap();
            }
            Step::FlushInput => {
                self.ours.flush_input();
                tcflush(&self.slave, QueueSelector::IFlush).unwrap();
            }
            Step::ReadBy(piece) => self.piece = piece,
        }
        self.compare_input();
        self.compare_output();
    }

    /// `poll` takes no lock, so it may report input for a moment in the middle of a flush.
    fn await_readiness(&self, ready: bool) {
        let started = Instant::now();
        let mut fds = [PollFd::new(&self.slave, PollFlags::IN)];
        while poll(&mut fds, Some(&Timespec::default())) != Ok(ready.into()) {
            assert!(!ready && started.elapsed().as_secs() < 10, "readiness");
            std::thread::yield_now();
        }
    }

    fn compare_input(&mut self) {
        loop {
            let ready = self.ours.polls_input();
            self.await_readiness(ready);
            let waiting = ioctl_fionread(&self.slave);
            assert_eq!(Ok(self.ours.input_len() as u64), waiting);
            if !ready {
                return;
            }
            let mut ours = Vec::new();
            let Ok(_) = self.ours.read_input(into(&mut ours, self.piece));
            let mut theirs = vec![0; self.piece];
            let len = read(&self.slave, &mut theirs).unwrap();
            assert_eq!(ours, theirs[..len], "input");
        }
    }

    fn compare_output(&mut self) {
        // Linux shows some echoes that waited only at the next write, if only of nothing.
        _ = write(&self.slave, b"");
        let (mut status, mut theirs, mut packet) = (0, Vec::<u8>::new(), [0; 512]);
        while let Ok(len) = read(&self.master, &mut packet) {
            status |= packet[0];
            theirs.extend(&packet[1..len]);
        }
        let mut ours = Vec::new();
        while self.ours.read_output(into(&mut ours, usize::MAX)) != Ok(0) {}
        let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
        assert_eq!(text(&ours), text(&theirs), "output");
        assert_eq!(self.ours.status(), Some(status), "status");
        self.ours.clear_status();
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    })]

    #[test]
    fn random_sessions_agree(steps in prop::collection::vec(step(), 1..200)) {
        let mut pair = Pair::new();
        steps.iter().for_each(|step| pair.take(step));
    }
}

#[test]
fn lines_around_the_limit_agree() {
    let mut pair = Pair::new();
    for (len, ending) in [
        (4095, "\n"),
        (4096, "\n"),
        (4094, "\x04"),
        (4100, "\x7f\x7fb\n"),
    ] {
        let line = std::iter::repeat_n(b'a', len).chain(ending.bytes());
        line.for_each(|byte| pair.take(&Step::Type(byte)));
    }
}

#[test]
fn speeds_and_control_modes_agree() {
    let mut pair = Pair::new();
    for control in [
        0,
        0o15,
        0o10002,
        0o10017,
        0o10000,
        0o777,
        0o15 << 16 | 0o17,
        0o10000 << 16,
    ] {
        pair.configure(|termios| {
            (termios.control, termios.input_speed, termios.output_speed) = (control, 123, 456);
        });
    }
}
