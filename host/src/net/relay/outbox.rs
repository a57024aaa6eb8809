//! Frames that are ready for the cell, and wait for a buffer: all but those of open connections.

use std::collections::VecDeque;
use std::net::SocketAddr;

use hypercall::net::{MAX_MTU, RELAY_MAC};
use packet::icmp::{self, Problem};
use packet::{Fragment, Header, Protocol, ethernet, udp};
use rustix::io::Errno;
use vm_memory::Bytes;

use super::addresses::{CELL_MAC, GATEWAYS, alike};
use crate::error::Result;
use crate::net::device::Inlet;

/// How many bytes may wait. Beyond that, frames are lost.
const MOST: usize = 1 << 20;

#[derive(Default)]
pub struct Outbox {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
    last_id: u32,
}

/// Writes the headers of a frame for the cell, and returns the rest of `out`.
pub fn emit<'a>(
    out: &'a mut [u8],
    header: &Header,
    len: usize,
    part: Option<Fragment>,
) -> &'a mut [u8] {
    let kind = ethernet::kind_for(header.destination);
    header.emit(ethernet::emit(out, RELAY_MAC, CELL_MAC, kind), len, part)
}

/// What to tell the cell of an error of the host's.
pub fn problem_of(errno: Errno) -> Problem {
    match errno {
        Errno::CONNREFUSED => Problem::Port,
        Errno::NETUNREACH | Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL => Problem::Network,
        Errno::ACCESS | Errno::PERM => Problem::Prohibited,
        Errno::MSGSIZE => Problem::TooLong,
        _ => Problem::Host,
    }
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn push(&mut self, header: &Header, payload: &[u8]) {
        if self.bytes >= MOST || payload.len() > header.most_payload() {
            return;
        }
        self.last_id = self.last_id.wrapping_add(1);
        for (part, bytes) in header.cut(payload, MAX_MTU.into(), self.last_id) {
            let mut frame = vec![0; ethernet::HEADER + header.size(part.is_some()) + bytes.len()];
            emit(&mut frame, header, bytes.len(), part).copy_from_slice(bytes);
            self.bytes += frame.len();
            self.frames.push_back(frame);
        }
    }

    /// Adds a frame that the cell waits for, unless it has left far too many untaken.
    pub fn push_frame(&mut self, kind: ethernet::Kind, payload: &[u8]) {
        if self.bytes < 2 * MOST {
            let mut frame = vec![0; ethernet::HEADER + payload.len()];
            ethernet::emit(&mut frame, RELAY_MAC, CELL_MAC, kind).copy_from_slice(payload);
            self.bytes += frame.len();
            self.frames.push_back(frame);
        }
    }

    pub fn push_udp(&mut self, from: SocketAddr, to: SocketAddr, data: &[u8]) {
        let mut datagram = [&[0; udp::HEADER], data].concat();
        udp::emit(&mut datagram, from.port(), to.port());
        self.push(&Header::new(from.ip(), to.ip(), Protocol::Udp), &datagram);
    }

    /// Tells the cell what has become of a packet of its own.
    pub fn push_error(&mut self, problem: Problem, of: &Header, payload: &[u8]) {
        let (header, message) = icmp::error(alike(GATEWAYS, of.source), problem, of, payload);
        self.push(&header, &message);
    }

    /// Gives the cell what there are buffers for.
    pub fn flush(&mut self, inlet: &mut Inlet) -> Result<()> {
        while !self.is_empty()
            && inlet.has_room()?
            && let Some(frame) = self.frames.pop_front()
        {
            self.bytes -= frame.len();
            inlet.give(|room| room.write(&frame, 0).ok())?;
        }
        Ok(())
    }
}
