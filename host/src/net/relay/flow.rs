//! One TCP connection: the cell's segments on one side, and a socket of the host's on the other.
//!
//! The link loses nothing, so this is much less than a TCP. It never sends anything twice, and so
//! keeps nothing: bytes go from the socket straight into a frame, as far as the cell's window
//! allows. The other way they go from the frame straight to the socket, and only what that won't
//! take yet is kept. A kernel that breaks the protocol only stalls its own connection.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::time::Duration;

use hypercall::net::MAX_MTU;
use packet::ethernet;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown, sockopt};
use smoltcp::wire::{TCP_HEADER_LEN, TcpControl, TcpRepr, TcpSeqNumber};
use vm_memory::{Bytes, ReadVolatile, VolatileMemoryError, VolatileSlice, WriteVolatile};

use super::outbox;
use super::segments::{Ends, emit, header, segment};
use super::timers::Timer;

/// How much the cell may send that the host hasn't taken.
const WINDOW: usize = 512 << 10;
const SCALE: u8 = 4;
/// An acknowledgement waits for data to go with, unless it is for this many bytes.
const WORTH_AN_ACK: usize = 8 << 10;
/// Room for the headers of any segment.
pub const HEADERS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The host is connecting, for the cell.
    Dialing,
    /// The cell is being asked to take a connection from the host.
    Knocking,
    Open,
}

/// How far one direction has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Course {
    Flowing,
    /// Its source has finished, but not all has been passed on.
    Ending,
    Ended,
}

pub struct Flow {
    pub socket: OwnedFd,
    pub ends: Ends,
    pub stage: Stage,
    /// What to send next, before any data.
    pub owed: Option<TcpControl>,
    /// Nothing more is to be sent.
    pub is_over: bool,
    pub is_queued: bool,
    pub timer: Timer,
    /// How often it has knocked, and whether it has tried the other version of IP.
    pub knocks: u32,
    pub has_switched: bool,
    /// The number of the cell's SYN.
    pub origin: TcpSeqNumber,

    inward: Course,
    next: TcpSeqNumber,
    /// The end of the cell's window.
    edge: TcpSeqNumber,
    scale: Option<u8>,
    /// The cell has itself said that it has no room.
    is_full: bool,
    /// The cell has dropped its end, having sent all that it had to.
    is_deserted: bool,
    is_readable: bool,
    /// A short read doesn't then mean that there is nothing more to find.
    has_hung_up: bool,

    outward: Course,
    expected: TcpSeqNumber,
    pub unacknowledged: usize,
    /// What its FIN acknowledged.
    heard_at_fin: TcpSeqNumber,
    /// The window that the cell has last been told.
    promised: usize,
    pub kept: VecDeque<u8>,
    /// Writing has failed with this. What can be read still goes to the cell, before the reset.
    failure: Option<Errno>,
}

fn errno_of(error: VolatileMemoryError) -> Errno {
    match error {
        VolatileMemoryError::IOError(error) => Errno::from_io_error(&error).unwrap_or(Errno::IO),
        _ => Errno::IO,
    }
}

impl Flow {
    /// `first` is the number of our SYN.
    pub fn new(socket: OwnedFd, ends: Ends, stage: Stage, first: TcpSeqNumber) -> Self {
        Self {
            socket,
            ends,
            stage,
            owed: None,
            is_over: false,
            is_queued: false,
            timer: Timer::default(),
            knocks: 0,
            has_switched: false,
            origin: TcpSeqNumber(0),
            inward: Course::Flowing,
            next: first + 1,
            edge: first + 1,
            scale: Some(0),
            is_full: false,
            is_deserted: false,
            is_readable: false,
            has_hung_up: false,
            outward: Course::Flowing,
            expected: TcpSeqNumber(0),
            unacknowledged: 0,
            heard_at_fin: first,
            promised: 0,
            kept: VecDeque::new(),
            failure: None,
        }
    }

    /// Whether a segment answers our SYN.
    pub fn is_answered_by(&self, segment: &TcpRepr) -> bool {
        segment.ack_number == Some(self.next)
    }

    /// Takes the cell's SYN, whoever began.
    pub fn take_syn(&mut self, syn: &TcpRepr) {
        (self.origin, self.expected) = (syn.seq_number, syn.seq_number + 1);
        self.scale = syn.window_scale.map(|scale| scale.min(14));
        self.edge = self.next + usize::from(syn.window_len);
    }

    /// Takes a segment of an open connection. It keeps data only if that is no more than `may_keep`.
    pub fn take(&mut self, segment: &TcpRepr, data: VolatileSlice, may_keep: usize) {
        if let Some(acknowledged) = segment.ack_number {
            // The window is rounded down, so its edge can step back by less than one unit.
            let unit = 1 << self.scale.unwrap_or(0);
            self.edge = acknowledged + usize::from(segment.window_len) * unit - (unit - 1);
            self.is_full = segment.window_len == 0;
        }
        let is_fin = segment.control == TcpControl::Fin;
        if data.is_empty() && !is_fin {
            return;
        }
        // The cell sends again what we are slow to acknowledge, and probes with a byte that is old.
        let old = usize::try_from(self.expected.0.wrapping_sub(segment.seq_number.0));
        let fresh = old
            .ok()
            .and_then(|old| data.offset(old).ok())
            .filter(|_| self.outward == Course::Flowing);
        let taken = fresh.map(|fresh| self.pass_on(fresh, may_keep));
        self.expected += taken.unwrap_or(0);
        self.unacknowledged += taken.unwrap_or(0);
        if is_fin && taken.is_some() && taken == fresh.map(|it| it.len()) {
            (self.outward, self.expected) = (Course::Ending, self.expected + 1);
            self.heard_at_fin = segment.ack_number.unwrap_or(self.next);
            self.write_kept();
        }
        if is_fin || taken != Some(data.len()) || self.unacknowledged >= WORTH_AN_ACK {
            self.owed.get_or_insert(TcpControl::None);
        }
    }

    /// Takes a reset. What came before a FIN has been acknowledged, and is still passed on, unless
    /// the peer has caused the reset by writing since.
    pub fn take_reset(&mut self) {
        let written = self.next.0.wrapping_sub(self.heard_at_fin.0);
        match self.outward {
            _ if written > i32::from(self.inward == Course::Ended) => self.cut(),
            Course::Flowing => self.cut(),
            Course::Ending | Course::Ended => {
                (self.inward, self.is_deserted) = (Course::Ended, true)
            }
        }
    }

    /// The cell has been stopped without warning, and may have had more to send.
    pub fn abandon(&mut self) {
        if self.outward == Course::Flowing {
            self.cut();
        }
    }

    /// Returns how much the host has taken, or has been kept for it.
    fn pass_on(&mut self, data: VolatileSlice, may_keep: usize) -> usize {
        let written = match self.failure {
            Some(_) => data.len(),
            None if data.is_empty() || !self.kept.is_empty() => 0,
            None => match self.socket.write_volatile(&data).map_err(errno_of) {
                Ok(written) => written,
                Err(Errno::AGAIN | Errno::INTR) => 0,
                Err(errno) => self.fail(errno, data.len()),
            },
        };
        let left = data.len() - written;
        if left == 0 || left > may_keep || self.kept.len() + left > WINDOW + (1 << SCALE) {
            return written;
        }
        let mut rest = vec![0; left];
        _ = data.read(&mut rest, written);
        self.kept.extend(&rest);
        data.len()
    }

    pub fn fail(&mut self, errno: Errno, lost: usize) -> usize {
        (self.failure, self.kept) = (Some(errno), VecDeque::new());
        (self.is_readable, self.has_hung_up) = (true, true);
        self.is_over |= self.is_deserted;
        lost
    }

    fn write_kept(&mut self) {
        while !self.kept.is_empty() {
            let (front, back) = self.kept.as_slices();
            match rustix::io::writev(&self.socket, &[IoSlice::new(front), IoSlice::new(back)]) {
                Ok(written) if written == self.kept.len() => self.kept = VecDeque::new(),
                Ok(written) => drop(self.kept.drain(..written)),
                Err(Errno::AGAIN) => break,
                Err(errno) => _ = self.fail(errno, 0),
            }
        }
        if self.kept.len() < self.kept.capacity() / 4 {
            self.kept.shrink_to_fit();
        }
        if self.outward == Course::Flowing && self.window() >= self.promised + WINDOW / 8 {
            self.owed.get_or_insert(TcpControl::None);
        }
        if self.kept.is_empty() && self.outward == Course::Ending {
            _ = shutdown(&self.socket, Shutdown::Write);
            self.outward = Course::Ended;
        }
    }

    /// Notes what has happened to the socket.
    pub fn note(&mut self, events: EventFlags) {
        self.has_hung_up |=
            events.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        self.is_readable |= self.has_hung_up || events.contains(EventFlags::IN);
        if !self.kept.is_empty() {
            self.write_kept();
        }
        // Nothing will be read that could tell us.
        if events.contains(EventFlags::ERR) && self.inward == Course::Ended {
            self.fail(Errno::PIPE, 0);
        }
    }

    fn window(&self) -> usize {
        WINDOW.saturating_sub(self.kept.len())
    }

    /// How much the cell has room for.
    fn room(&self) -> usize {
        self.edge.0.wrapping_sub(self.next.0).max(0) as usize
    }

    /// A cell that reads nothing must still learn that what it writes is lost.
    fn must_reset(&self) -> bool {
        self.failure.is_some()
            && (self.inward == Course::Ended || self.is_full || !self.is_readable)
    }

    /// Whether it has a segment for the cell.
    pub fn has_news(&self) -> bool {
        let can_read = self.inward == Course::Flowing && self.is_readable && self.room() > 0;
        let has_more = self.stage == Stage::Open && (can_read || self.must_reset());
        !self.is_over && !self.is_deserted && (self.owed.is_some() || has_more)
    }

    /// Whether both directions have ended, or one has been reset.
    pub fn is_done(&self) -> bool {
        self.is_over
            || self.inward == Course::Ended && self.outward == Course::Ended && !self.has_news()
    }

    /// Writes its next segment, if it turns out to have one, and returns the frame's length.
    pub fn speak(&mut self, frame: VolatileSlice) -> Option<usize> {
        let header = header(self.ends);
        let start = ethernet::HEADER + header.size(false) + TCP_HEADER_LEN;
        let (control, len) = match self.owed.take() {
            Some(control @ (TcpControl::Syn | TcpControl::Rst)) => (control, 0),
            owed => self
                .read(frame.offset(start).ok()?)
                .or(owed.map(|control| (control, 0)))?,
        };
        let mut segment = segment(self.ends, control, self.next);
        segment.ack_number = Some(self.expected).filter(|_| self.stage != Stage::Knocking);
        let shift = self
            .scale
            .filter(|_| control != TcpControl::Syn)
            .map_or(0, |_| SCALE);
        segment.window_len = (self.window() >> shift).try_into().unwrap_or(u16::MAX);
        match control {
            TcpControl::Syn => {
                segment.seq_number = self.next - 1;
                segment.window_scale = self.scale.and(Some(SCALE));
                segment.max_seg_size = Some(MAX_MTU - (start - ethernet::HEADER) as u16);
            }
            TcpControl::Fin => self.next += 1,
            TcpControl::Rst => self.is_over = true,
            TcpControl::None | TcpControl::Psh => self.next += len,
        }
        (self.promised, self.unacknowledged) = (self.window(), 0);
        let (mut headers, size) = ([0; HEADERS], segment.header_len());
        emit(
            &segment,
            self.ends,
            &mut outbox::emit(&mut headers, &header, size + len, None)[..size],
        );
        Some(
            frame
                .write(&headers[..start - TCP_HEADER_LEN + size], 0)
                .ok()?
                + len,
        )
    }

    /// Reads what there is room for, and says what the segment is to be.
    fn read(&mut self, room: VolatileSlice) -> Option<(TcpControl, usize)> {
        let wanted = room.len().min(self.room());
        if self.inward != Course::Flowing || !self.is_readable || wanted == 0 {
            return self.must_reset().then_some((TcpControl::Rst, 0));
        }
        match self
            .socket
            .read_volatile(&mut room.subslice(0, wanted).ok()?)
            .map_err(errno_of)
        {
            // Writing has taken the error that reading would have given.
            Ok(0) if self.failure.is_some_and(|errno| errno != Errno::PIPE) => {
                Some((TcpControl::Rst, 0))
            }
            Ok(0) => {
                self.inward = Course::Ended;
                Some((TcpControl::Fin, 0))
            }
            Ok(len) => {
                self.is_readable = len == wanted || self.has_hung_up;
                Some((TcpControl::Psh, len))
            }
            Err(Errno::AGAIN) => {
                self.is_readable = false;
                None
            }
            Err(_) => Some((TcpControl::Rst, 0)),
        }
    }

    /// Has closing the socket reset the connection.
    pub fn cut(&mut self) {
        _ = sockopt::set_socket_linger(&self.socket, Some(Duration::ZERO));
        self.is_over = true;
    }
}

impl Drop for Flow {
    /// The peer must not take a stream that was cut short for a whole one.
    fn drop(&mut self) {
        if !self.kept.is_empty() {
            self.cut();
        }
    }
}
