//! The relay's TCP: how [`Flow`]s begin, take their turns and end.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use packet::icmp::Problem;
use packet::{Packet, Protocol};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketFlags, SocketType, acceptfrom_with, connect, sockopt};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};
use vm_memory::VolatileSlice;

use super::addresses::{GATEWAYS, alike};
use super::flow::{Flow, Stage};
use super::mirror::{name_of, plain};
use super::outbox::problem_of;
use super::segments::{self, Ends};
use super::{Relay, Token};
use crate::error::{Result, checked};
use crate::net::device::Inlet;

/// How many bytes all flows together may keep. Beyond that the cell has to send them again.
const MOST_KEPT: usize = 32 << 20;
/// How many bytes a socket of the host's may hold that it can't send yet.
static UNSENT: i32 = 256 << 10;
/// How long an acknowledgement waits for data to go with.
const ACK_DELAY: Duration = Duration::from_millis(20);
/// A cell whose backlog is full is asked again after a pause that doubles up to a second.
const FIRST_PAUSE: Duration = Duration::from_millis(8);
const DOUBLINGS: u32 = 7;
const KNOCKS: u32 = 70;
/// How many connections a published port takes at a turn.
const ACCEPTS: usize = 32;

/// Readies a socket that will carry a flow. The cell has batched what it writes, and can't notice a
/// peer that has vanished.
pub fn tune(socket: &OwnedFd) -> rustix::io::Result<()> {
    let (fd, size) = (socket.as_raw_fd(), size_of_val(&UNSENT) as u32);
    let value = (&raw const UNSENT).cast();
    // SAFETY: the option takes an integer.
    checked(unsafe {
        libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, size)
    })?;
    sockopt::set_tcp_nodelay(socket, true)?;
    sockopt::set_socket_keepalive(socket, true)
}

impl Relay {
    /// Takes a segment, whose headers are in `packet`. `payload` is all that follows IP's.
    pub(super) fn take_segment(&mut self, packet: &Packet, payload: VolatileSlice) -> Option<()> {
        let (header, ignored) = (&packet.header, ChecksumCapabilities::ignored());
        let (ends, bytes) = (
            header.endpoints(packet.payload)?,
            TcpPacket::new_checked(packet.payload).ok()?,
        );
        let segment = TcpRepr::parse(
            &bytes,
            &header.source.into(),
            &header.destination.into(),
            &ignored,
        )
        .ok()?;
        let data = payload.offset(bytes.header_len().into()).ok()?;
        let known = self.flow_tokens.get(&ends).copied();
        if segment.control == TcpControl::Syn && segment.ack_number.is_none() {
            if let Some(token) = known {
                let is_repeat = self.change(token, |flow| flow.origin == segment.seq_number)?;
                (!is_repeat).then(|| self.change(token, Flow::cut))?;
            }
            return self.dial(ends, &segment);
        }
        let Some(token) = known else {
            // The last acknowledgement comes after its flow has gone.
            let is_idle = data.is_empty() && segment.control == TcpControl::None;
            let number = segment
                .ack_number
                .filter(|_| !is_idle && segment.control != TcpControl::Rst)?;
            return self.reset(ends, segments::segment(ends, TcpControl::Rst, number));
        };
        let (may_keep, flow) = (MOST_KEPT.saturating_sub(self.kept), self.flows.get(&token)?);
        match (flow.stage, segment.control) {
            (Stage::Knocking, _) if !flow.is_answered_by(&segment) => None,
            (Stage::Knocking, TcpControl::Rst) if !flow.has_switched && self.mirror.is_none() => {
                self.switch_version(token)
            }
            (_, TcpControl::Rst) => self.change(token, Flow::take_reset),
            (Stage::Knocking, TcpControl::Syn) => self.change(token, |flow| {
                flow.take_syn(&segment);
                (flow.stage, flow.owed) = (Stage::Open, Some(TcpControl::None));
            }),
            (Stage::Open, TcpControl::Syn) | (Stage::Knocking | Stage::Dialing, _) => None,
            (Stage::Open, _) => self.change(token, |flow| flow.take(&segment, data, may_keep)),
        }
    }

    fn reset(&mut self, ends: Ends, segment: TcpRepr) -> Option<()> {
        let mut bytes = [0; TCP_HEADER_LEN];
        segments::emit(&segment, ends, &mut bytes);
        self.outbox.push(&segments::header(ends), &bytes);
        None
    }

    /// Tells the cell why its SYN has come to nothing.
    fn turn_down(&mut self, ends: Ends, origin: TcpSeqNumber, problem: Problem) -> Option<()> {
        if problem == Problem::Port {
            let mut reset = segments::segment(ends, TcpControl::Rst, TcpSeqNumber(0));
            reset.ack_number = Some(origin + 1);
            return self.reset(ends, reset);
        }
        let (theirs, mut syn) = ((ends.1, ends.0), [0; TCP_HEADER_LEN]);
        segments::emit(
            &segments::segment(theirs, TcpControl::Syn, origin),
            theirs,
            &mut syn,
        );
        self.outbox
            .push_error(problem, &segments::header(theirs), &syn);
        None
    }

    fn dial(&mut self, ends: Ends, syn: &TcpRepr) -> Option<()> {
        let open = |to: SocketAddr| {
            let socket = crate::net::socket(to.ip(), SocketType::STREAM, None)?;
            match tune(&socket).and_then(|()| connect(&socket, &to)) {
                Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
                Err(errno) => Err(errno),
            }
        };
        let socket = match ends.1 {
            _ if !self.has_room_for_a_flow() => Err(Problem::Host),
            to if self.is_name_server(to) => self.resolver.connect().or(Err(Problem::Host)),
            to => self
                .admit(Protocol::Tcp, to)
                .and_then(|to| open(to).map_err(problem_of)),
        };
        match socket.and_then(|socket| self.add(socket, ends, Stage::Dialing).ok_or(Problem::Host))
        {
            Ok(token) => self.change(token, |flow| flow.take_syn(syn)),
            Err(problem) => self.turn_down(ends, syn.seq_number, problem),
        }
    }

    fn has_room_for_a_flow(&self) -> bool {
        let most = self.most_flows;
        if self.flows.len() >= most {
            self.resolver.notices.say(format!(
                "refused a connection: the cell has {most} already, which is its limit"
            ));
        }
        self.flows.len() < most
    }

    fn add(&mut self, socket: OwnedFd, ends: Ends, stage: Stage) -> Option<Token> {
        let (token, events) = (
            self.new_token(),
            EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP,
        );
        self.poller.watch(&socket, token, events).ok()?;
        // The link has no other station to guess it. It need only differ from the last flow's.
        let first = TcpSeqNumber((token as i32).wrapping_mul(0x3779_b9b1));
        self.flows
            .insert(token, Box::new(Flow::new(socket, ends, stage, first)));
        self.flow_tokens.insert(ends, token);
        Some(token)
    }

    /// Takes connections to a published port. Returns whether more may wait.
    pub(super) fn accept(&mut self, door: Token) -> rustix::io::Result<bool> {
        for _ in 0..ACCEPTS {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let (socket, client) = match acceptfrom_with(&self.doors[&door].socket, flags) {
                // The second is for one that doesn't listen yet.
                Err(Errno::AGAIN | Errno::INVAL) => return Ok(false),
                Err(Errno::CONNABORTED) => continue,
                accepted => accepted?,
            };
            let client = client
                .and_then(|it| SocketAddr::try_from(it).ok())
                .filter(|_| self.has_room_for_a_flow());
            let is_free = |ends: &Ends| !self.flow_tokens.contains_key(ends);
            let ends = client.and_then(|it| match self.mirror {
                Some(_) => Some((name_of(&socket)?, plain(it))).filter(is_free),
                None => super::ends_for(it, self.doors[&door].guest_port, is_free),
            });
            if let Some(token) = ends.and_then(|ends| self.add(socket, ends, Stage::Knocking)) {
                self.knock(token);
            }
        }
        Ok(true)
    }

    fn knock(&mut self, token: Token) -> Option<()> {
        let flow = self.flows.get_mut(&token)?;
        self.timers.set(
            &mut flow.timer,
            token,
            FIRST_PAUSE * (1 << flow.knocks.min(DOUBLINGS)),
        );
        flow.knocks += 1;
        self.change(token, |flow| match flow.knocks {
            ..=KNOCKS => flow.owed = Some(TcpControl::Syn),
            _ => flow.cut(),
        })
    }

    /// A server may listen on only one version of IP, whichever the client has come by.
    fn switch_version(&mut self, token: Token) -> Option<()> {
        let (cell, client) = self.flows.get(&token)?.ends;
        let other = alike([GATEWAYS[1], GATEWAYS[0]], cell.ip());
        let is_free = |ends: &Ends| !self.flow_tokens.contains_key(ends);
        let Some(ends) = super::ends_for((other, client.port()).into(), cell.port(), is_free)
        else {
            return self.change(token, Flow::cut);
        };
        self.flow_tokens.remove(&(cell, client));
        self.flow_tokens.insert(ends, token);
        let flow = self.flows.get_mut(&token)?;
        (flow.ends, flow.has_switched) = (ends, true);
        self.knock(token)
    }

    pub(super) fn note_flow(&mut self, token: Token, events: EventFlags) -> Option<()> {
        let flow = self.flows.get_mut(&token)?;
        if flow.stage == Stage::Dialing {
            let is_settled = events.intersects(EventFlags::OUT | EventFlags::ERR | EventFlags::HUP);
            let failure = events
                .contains(EventFlags::ERR)
                .then(|| sockopt::socket_error(&flow.socket));
            match failure.and_then(|it| it.and_then(|error| error).err()) {
                // It opened, and the peer has reset it already.
                Some(errno @ (Errno::CONNRESET | Errno::PIPE)) => _ = flow.fail(errno, 0),
                Some(errno) => {
                    let (ends, origin) = (flow.ends, flow.origin);
                    self.change(token, Flow::cut);
                    // The cell's own patience ends when the host's does.
                    return (errno != Errno::TIMEDOUT)
                        .then(|| self.turn_down(ends, origin, problem_of(errno)))?;
                }
                None => is_settled.then_some(())?,
            }
            (flow.stage, flow.owed) = (Stage::Open, Some(TcpControl::Syn));
        }
        self.change(token, |flow| flow.note(events))
    }

    pub(super) fn time_flow(&mut self, token: Token) -> Option<()> {
        let flow = self.flows.get_mut(&token)?;
        self.timers.clear(&mut flow.timer, token);
        match flow.stage {
            Stage::Knocking => self.knock(token),
            _ if flow.unacknowledged == 0 => None,
            _ => self.change(token, |flow| _ = flow.owed.get_or_insert(TcpControl::None)),
        }
    }

    /// Changes a flow, and then queues it, sets its timer or drops it, as it has come to need.
    fn change<R>(&mut self, token: Token, change: impl FnOnce(&mut Flow) -> R) -> Option<R> {
        let flow = self.flows.get_mut(&token)?;
        self.kept -= flow.kept.len();
        let result = change(flow);
        if flow.is_done() {
            self.timers.clear(&mut flow.timer, token);
            self.flow_tokens.remove(&flow.ends);
            self.flows.remove(&token);
            return Some(result);
        }
        self.kept += flow.kept.len();
        if flow.has_news() && !std::mem::replace(&mut flow.is_queued, true) {
            self.ready.push_back(token);
        } else if flow.unacknowledged > 0 && !flow.has_news() {
            self.timers.set(&mut flow.timer, token, ACK_DELAY);
        }
        Some(result)
    }

    pub(super) fn abandon_flows(&mut self) {
        let tokens: Vec<Token> = self.flows.keys().copied().collect();
        tokens
            .into_iter()
            .for_each(|token| _ = self.change(token, Flow::abandon));
    }

    /// Lets a flow, if the token is one's, send a segment.
    pub(super) fn take_turn(&mut self, token: Token, inlet: &mut Inlet) -> Option<Result<bool>> {
        self.change(token, |flow| {
            flow.is_queued = false;
            inlet.give(|frame| flow.has_news().then(|| flow.speak(frame))?)
        })
    }
}
