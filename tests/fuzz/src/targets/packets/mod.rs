//! The relay, through its queues, with real sockets in the jail's network. The cell speaks enough TCP
//! to open connections, and then sends what it likes.
//!
//! Whatever it sends, no socket is made that the policy refuses. Until it forges a frame, every stream
//! also arrives as it was written, however its segments overlap.

mod frames;
mod world;

use std::net::SocketAddr;
use std::time::Duration;

use hypercall::device::Stream;
use hypercall::layout::{RECEIVE_BUFFERS, TRANSMIT_BUFFERS};
use hypercall::net::{DOOR_FRAMES, ETHERNET_HEADER, HEADER, MAX_MTU, decode_door};
use packet::icmp::{Message, Problem};
use packet::{Packet, Protocol, ethernet};
use paracell::seams::Link;
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use self::frames::Ends;
use self::world::{CELL, Policy, World, pattern};
use crate::guest::{Guest, Ring};
use crate::observe::{assert_notices, file_of};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "packets",
    rounds: 400,
    goals: "connected knocked sent received kept reset datagram echo door Prohibited Network Port",
    body,
};

const BUFFER: usize = HEADER + ETHERNET_HEADER + MAX_MTU as usize;
/// What one connection may have the monitor keep.
const MOST_KEPT: usize = 513 << 10;
/// The numbers of the cell's SYNs, after which each byte's place in the [`pattern`] is its number.
const ORIGINS: [i32; 3] = [-1, i32::MAX, 0xffff];

/// What the cell knows of a connection.
#[derive(Clone, Copy)]
struct Connection {
    ends: Ends,
    origin: i32,
    /// The number of its next byte.
    next: i32,
    /// That of the monitor's SYN, and of its next byte.
    theirs: Option<(i32, i32)>,
    must_answer: bool,
}

struct Cell<'a> {
    policy: Policy,
    link: Link,
    outlet: Ring<'a>,
    inlet: Ring<'a>,
    connections: Vec<Connection>,
    /// The ends of the datagrams that have come.
    heard: Vec<Ends>,
    is_honest: bool,
    is_reading: bool,
    /// How many segments it has sent.
    segments: usize,
}

impl Cell<'_> {
    fn send(&mut self, mut frame: Vec<u8>, input: &mut Input) {
        if input.one_in(32) {
            frames::forge(&mut frame, input);
            self.is_honest = false;
        }
        self.outlet
            .send(TRANSMIT_BUFFERS.start, &[&[0; HEADER], &frame[..]].concat());
        self.serve();
        self.outlet.take().expect("a frame wasn't taken");
    }

    fn serve(&mut self) {
        for _ in 0..2 {
            self.link.serve().unwrap();
            while let Some((address, frame)) = self.is_reading.then(|| self.inlet.take()).flatten()
            {
                self.receive(&frame[HEADER..]);
                self.inlet.lend(address, BUFFER);
            }
        }
        assert!(self.link.unsent() <= MOST_KEPT * self.segments);
        if self.link.unsent() > 0 {
            reach("kept");
        }
    }

    fn connection(&mut self, ends: Ends) -> &mut Connection {
        let known = self.connections.iter().position(|it| it.ends == ends);
        let index = known.unwrap_or(self.connections.len());
        self.connections
            .extend(known.is_none().then_some(Connection {
                ends,
                origin: ORIGINS[0],
                next: 0,
                theirs: None,
                must_answer: false,
            }));
        &mut self.connections[index]
    }

    /// Sends a segment of one kind, mostly where the last has ended.
    fn speak(&mut self, ends: Ends, control: TcpControl, len: usize, input: &mut Input) {
        let it = self.connection(ends);
        let slip = |input: &mut Input| i32::from(input.mostly(0i16, 16));
        let mut number = it.next.wrapping_add(slip(input));
        let mut ack = it
            .theirs
            .map(|it| TcpSeqNumber(it.1.wrapping_add(slip(input))));
        if control == TcpControl::Syn {
            it.origin = input.pick(&[it.origin, ORIGINS[1], ORIGINS[2]]);
            ack = ack.filter(|_| std::mem::take(&mut it.must_answer));
            number = it.origin;
        }
        it.next = number.wrapping_add((len + control.len()) as i32);
        let segment = TcpRepr {
            src_port: ends.0.port(),
            dst_port: ends.1.port(),
            control,
            seq_number: TcpSeqNumber(number),
            ack_number: ack,
            window_len: input.pick(&[u16::MAX, u16::MAX, 100, 0]),
            window_scale: input.pick(&[None, Some(2), Some(u8::MAX)]),
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: pattern(number as u32, len),
        };
        self.segments += 1;
        self.send(frames::segment(ends, &segment), input);
    }

    fn converse(&mut self, input: &mut Input) {
        let Some(&it) = self.connections.iter().rev().nth(input.pick(&[0, 0, 1, 2])) else {
            return;
        };
        match input.below(16) {
            0..=11 if it.must_answer => self.speak(it.ends, TcpControl::Syn, 0, input),
            0..=10 => self.speak(
                it.ends,
                TcpControl::None,
                input.pick(&[1, 0, 1000, 9000]),
                input,
            ),
            11 => (0..8).for_each(|_| self.speak(it.ends, TcpControl::None, 60_000, input)),
            12 | 13 => self.speak(it.ends, TcpControl::Fin, input.below(2), input),
            14 => self.speak(it.ends, TcpControl::Rst, 0, input),
            _ => self.speak(it.ends, TcpControl::Syn, 0, input),
        }
    }

    /// The monitor says what the host has made of a socket for this address.
    #[track_caller]
    fn note_socket(&self, to: SocketAddr) {
        assert!(self.policy.allows(to), "a socket was made for {to}");
    }

    fn receive(&mut self, frame: &[u8]) {
        let (_, kind, bytes) = ethernet::parse(frame).unwrap();
        if kind == ethernet::Kind::Unknown(DOOR_FRAMES) {
            assert!(self.policy == Policy::Mirror && decode_door::<u16>(bytes).is_some());
            return reach("door");
        }
        let packet = Packet::parse(bytes)
            .filter(Packet::is_whole)
            .expect("a frame is malformed");
        let header = &packet.header;
        assert!(self.policy == Policy::Mirror || CELL.contains(&header.destination));
        let ends = header.endpoints(packet.payload).map(|it| (it.1, it.0));
        match header.protocol {
            _ if packet.fragment.is_some() => {}
            Protocol::Tcp => self.receive_segment(ends.unwrap(), packet.payload),
            Protocol::Udp => {
                self.heard.extend(ends);
                reach("datagram");
            }
            _ => match Message::parse(header, packet.payload) {
                Some(Message::Error(problem, of)) => {
                    let is_ping = !matches!(of.header.protocol, Protocol::Tcp | Protocol::Udp);
                    let ends = of.header.endpoints(of.payload).filter(|_| !is_ping);
                    if matches!(problem, Problem::Network | Problem::Port) {
                        self.note_socket(ends.map_or((of.header.destination, 0).into(), |it| it.1));
                    }
                    reach(format_args!("{problem:?}"));
                }
                _ => reach("echo"),
            },
        }
    }

    fn receive_segment(&mut self, ends: Ends, bytes: &[u8]) {
        let segment = TcpPacket::new_checked(bytes).unwrap();
        let (number, data, is_honest) = (segment.seq_number().0, segment.payload(), self.is_honest);
        if segment.ack() && (segment.syn() || segment.rst() && number == 0) {
            self.note_socket(ends.1);
        }
        let it = self.connection(ends);
        if segment.syn() {
            (it.theirs, it.must_answer) = (Some((number, number.wrapping_add(1))), !segment.ack());
            reach(if segment.ack() {
                "connected"
            } else {
                "knocked"
            });
        } else if segment.rst() {
            reach("reset");
        } else if let Some((first, next)) = &mut it.theirs {
            if is_honest && ends.1.port() != 53 && !data.is_empty() {
                let offset = number.wrapping_sub(*first).wrapping_sub(1) as u32;
                assert!(
                    number == *next && data == pattern(offset, data.len()),
                    "a stream is wrong"
                );
                reach("received");
            }
            *next = number.wrapping_add(segment.segment_len() as i32);
        }
    }
}

fn body(jail: &Jail, input: &mut Input) {
    let (guest, notices, mut world) = (Guest::new(), file_of(&[]), World::new(jail));
    let policy = input.pick(&[Policy::Listed, Policy::Public, Policy::Mirror]);
    let (network, errors) = (policy.network(), notices.try_clone().unwrap());
    let link = Link::new(&guest.memory, network.as_ref(), errors).unwrap();
    let mut cell = Cell {
        policy,
        link,
        outlet: Ring::new(&guest, Stream::Transmit),
        inlet: Ring::new(&guest, Stream::Receive),
        connections: Vec::new(),
        heard: Vec::new(),
        is_honest: true,
        is_reading: true,
        segments: 0,
    };
    (0..3).for_each(|index| {
        cell.inlet
            .lend(RECEIVE_BUFFERS.start + index * BUFFER, BUFFER)
    });
    let mut may_wait = input.one_in(32);
    for _ in 0..64 {
        match input.below(32) {
            _ if input.is_spent() => break,
            0..=3 => cell.speak(frames::ends(input), TcpControl::Syn, 0, input),
            4..=12 => cell.converse(input),
            13..=20 => world.act(cell.is_honest, input),
            21..=24 => {
                let known = cell.heard.last().copied().filter(|_| input.any());
                let all = frames::datagram(known.unwrap_or_else(|| frames::ends(input)), input);
                all.into_iter().for_each(|it| cell.send(it, input));
            }
            25 | 26 => frames::door(input)
                .into_iter()
                .for_each(|it| cell.send(it, input)),
            27..=29 => world.visit(policy, input),
            30 => cell.is_reading = !input.one_in(2),
            // Long enough for a knock to be repeated, and for an acknowledgement to come due.
            _ if std::mem::take(&mut may_wait) => std::thread::sleep(Duration::from_millis(21)),
            _ if input.one_in(4) => cell.link.abandon(),
            _ => {}
        }
        cell.serve();
    }
    cell.is_reading = true;
    cell.serve();
    drop(cell);
    assert!(
        !world.finish() || policy == Policy::Mirror,
        "a canary has been reached"
    );
    assert_notices(&notices);
}
