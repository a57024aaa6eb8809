//! One `smoltcp` socket, with an interface of its own, so that nothing is ever scanned or shared.
//!
//! Its two rings have a fixed size, but only the parts that hold bytes need frames. Its clock runs
//! fast, which turns its least retransmission timeout of a second into Linux's 200 ms.

use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result};
use mm::{Sink, Source};
use pager::{Backing, Charge, Sparse};
use self_cell::{MutBorrow, self_cell};
use smoltcp::iface::{Interface, PollResult, SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{TcpControl, TcpRepr, TcpSeqNumber};

use super::port::{Port, rebuild};
use super::stream::Manner;
use crate::link::Link;

/// How many times as fast as ours its clock runs.
const HASTE: u64 = 5;
/// The bounds of a ring's size.
const SMALLEST: usize = 16 << 10;
const LARGEST: usize = 512 << 10;
/// The most that one peek sees, or one write copies before it is sent on its way.
const PIECE: usize = 128 << 10;
/// For how many nanoseconds an acknowledgement waits for data to go with.
const ACK_DELAY: u64 = 40_000_000;

static ENGINES: AtomicUsize = AtomicUsize::new(0);

struct Parts<'a> {
    sockets: SocketSet<'a>,
    backing: Backing<'a>,
}

self_cell!(
    struct Housed {
        owner: MutBorrow<Sparse>,
        #[not_covariant]
        dependent: Parts,
    }
);

pub(super) struct Engine {
    housed: Housed,
    interface: Interface,
    port: Port<'static>,
    /// The size of the ring for receiving, which comes first.
    window: usize,
    /// The sequence number of the peer's first byte.
    origin: TcpSeqNumber,
    /// How many bytes have been read, and how many may have been put in the ring.
    read: usize,
    covered: usize,
    owes_fin: bool,
    /// How many bytes have been written.
    pub written: usize,
}

fn instant(nanos: u64) -> Instant {
    Instant::from_micros((nanos * HASTE / 1000) as i64)
}

fn duration(nanos: u64) -> Duration {
    Duration::from_micros(nanos * HASTE / 1000)
}

/// The size of a ring. Together they can't hold much more than the cell may, however many there are.
fn ring_size(wanted: usize) -> usize {
    let share = pager::usage().limit as usize / (16 * (ENGINES.load(Relaxed) + 4));
    1 << wanted.min(share).clamp(SMALLEST, LARGEST).ilog2()
}

/// Where a stretch of the stream is in a ring.
fn places(stretch: Range<usize>, ring: usize) -> [Range<usize>; 2] {
    let (start, len) = (stretch.start % ring, stretch.len());
    [
        start..ring.min(start + len),
        0..(start + len).saturating_sub(ring),
    ]
}

impl Engine {
    /// A closed socket whose packets go to `hop`. The buffers are `SO_RCVBUF` and `SO_SNDBUF`.
    pub fn new(link: &'static Link, hop: IpAddr, buffers: [usize; 2]) -> Option<Self> {
        let [window, outgoing] = buffers.map(ring_size);
        let memory = MutBorrow::new(Sparse::new(window + outgoing)?);
        let housed = Housed::new(memory, |memory| {
            let (bytes, backing) = memory.borrow_mut().split();
            let (incoming, outgoing) = bytes.split_at_mut(window);
            let mut socket = Socket::new(SocketBuffer::new(incoming), SocketBuffer::new(outgoing));
            socket.set_ack_delay(Some(duration(ACK_DELAY)));
            socket.set_congestion_control(match link.network.is_relayed {
                true => CongestionControl::None,
                false => CongestionControl::Reno,
            });
            let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
            sockets.add(socket);
            Parts { sockets, backing }
        });
        let mut port = Port::new(link, hop, None);
        ENGINES.fetch_add(1, Relaxed);
        Some(Self {
            housed,
            interface: port.interface(),
            port,
            window,
            origin: TcpSeqNumber(0),
            read: 0,
            covered: 0,
            owes_fin: false,
            written: 0,
        })
    }

    fn socket<R>(&self, look: impl FnOnce(&Socket) -> R) -> R {
        let handle = SocketHandle::default();
        self.housed
            .with_dependent(|_, parts| look(parts.sockets.get(handle)))
    }

    fn change<R>(&mut self, change: impl FnOnce(&mut Socket, &mut Backing) -> R) -> R {
        self.housed
            .with_dependent_mut(|_, Parts { sockets, backing }| {
                change(sockets.get_mut(SocketHandle::default()), backing)
            })
    }

    pub fn connect(&mut self, local: SocketAddr, peer: SocketAddr) -> Result<()> {
        let context = self.interface.context();
        let connected = self.housed.with_dependent_mut(|_, parts| {
            let socket: &mut Socket = parts.sockets.get_mut(SocketHandle::default());
            socket.connect(context, peer, local)
        });
        connected.or(Err(Errno::EADDRNOTAVAIL))
    }

    pub fn listen(&mut self, port: u16) {
        _ = self.change(|socket, _| socket.listen(port));
    }

    /// `probes` is the interval of keep-alive probes, in nanoseconds, while they are wanted.
    pub fn tune(&mut self, no_delay: bool, hops: u8, probes: Option<u64>) {
        let no_delay = no_delay || self.port.link.network.is_relayed;
        self.change(|socket, _| {
            socket.set_nagle_enabled(!no_delay);
            socket.set_hop_limit(Some(hops.max(1)));
            if socket.keep_alive() != probes.map(duration) {
                socket.set_keep_alive(probes.map(duration));
            }
        });
    }

    pub fn state(&self) -> State {
        self.socket(|socket| socket.state())
    }

    /// Whether it has nothing more to say, not even a reset.
    pub fn is_spent(&self) -> bool {
        self.socket(|it| it.local_endpoint().is_none() || it.state() == State::TimeWait)
    }

    pub fn unread(&self) -> usize {
        self.socket(|socket| socket.recv_queue())
    }

    /// How much hasn't been acknowledged.
    pub fn unsent(&self) -> usize {
        self.socket(|socket| socket.send_queue())
    }

    /// The most that can be unread.
    pub fn window(&self) -> usize {
        self.window
    }

    /// As on Linux, it counts as writable while a third of its room is free.
    pub fn has_room(&self) -> bool {
        self.socket(|socket| socket.send_queue() <= socket.send_capacity() / 3 * 2)
    }

    /// Has a FIN follow what has been written.
    pub fn finish(&mut self) {
        self.owes_fin = true;
    }

    pub fn abort(&mut self) {
        self.change(|socket, _| socket.abort());
    }

    /// Queues what there is room for in one piece, which may be nothing.
    pub fn write(&mut self, source: &mut Source) -> Result<usize> {
        let len = self.change(|socket, backing| {
            let copied = socket.send(|room| {
                let len = room.len().min(source.len()).min(PIECE);
                let room = &mut room[..len];
                let covered = backing.cover(backing.place_of(room), Charge::Within);
                let copied = covered
                    .ok_or(Errno::ENOBUFS)
                    .and_then(|()| source.copy_to(room));
                (copied.unwrap_or(0), copied)
            });
            copied.or(Err(Errno::EPIPE))?
        })?;
        self.written += len;
        Ok(len)
    }

    pub fn read(&mut self, sink: &mut Sink, manner: Manner) -> Result<usize> {
        let wanted = self.unread().min(sink.len());
        let mut give = |bytes: &[u8]| match manner.skips {
            true => {
                sink.skip(bytes.len());
                Ok(bytes.len())
            }
            false => sink.copy_from(bytes),
        };
        if manner.peeks {
            let mut bytes: Vec<u8> = vec![0; wanted.min(PIECE)];
            _ = self.change(|socket, _| socket.peek_slice(&mut bytes));
            return give(&bytes);
        }
        let mut done = 0;
        while done < wanted {
            let given = self.change(|socket, _| {
                socket.recv(|bytes| {
                    let given = give(&bytes[..bytes.len().min(wanted - done)]);
                    (given.unwrap_or(0), given)
                })
            });
            match given.unwrap_or(Err(Errno::ENOTCONN)) {
                Ok(len) => (done, self.read) = (done + len, self.read + len),
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(done)
    }

    /// Takes a packet, of which `segment` is the parsed payload.
    ///
    /// `smoltcp`'s idea of its window can differ from its ring, and from what it has told the peer.
    /// It then cuts data short, but still takes a FIN that came with that.
    pub fn take(&mut self, segment: &TcpRepr, packet: &[u8], now: u64) {
        let is_new = matches!(self.state(), State::Listen | State::SynSent);
        if is_new {
            self.origin = segment.seq_number + 1;
        }
        let head = TcpSeqNumber(self.origin.0.wrapping_add(self.read as i32));
        let len = segment.payload.len();
        let end = (segment.seq_number + len).0.wrapping_sub(head.0).max(0) as usize;
        if is_new || len == 0 {
            return self.feed(packet, now);
        } else if end > self.window {
            // As an old byte, it gets the acknowledgement that a probe is after.
            let old = TcpRepr {
                seq_number: head - 2,
                control: TcpControl::None,
                payload: &[0],
                ..*segment
            };
            return self.feed(&rebuild(packet, &old), now);
        } else if self.cover(self.read + end).is_none() {
            return self.abort();
        }
        let plain = TcpRepr {
            control: TcpControl::None,
            ..*segment
        };
        let has_fin = segment.control == TcpControl::Fin;
        let without_fin = has_fin.then(|| rebuild(packet, &plain));
        // The monitor never sends it again. The second try corrects the window, and the third fits.
        for _ in 0..if self.port.link.network.is_relayed {
            3
        } else {
            1
        } {
            self.feed(without_fin.as_deref().unwrap_or(packet), now);
            if self.unread() >= end {
                let fin = TcpRepr {
                    seq_number: segment.seq_number + len,
                    payload: &[],
                    ..*segment
                };
                has_fin.then(|| self.feed(&rebuild(packet, &fin), now));
                return;
            }
        }
    }

    /// Gives the ring frames up to a place in the stream. The window bounds the overdraft.
    fn cover(&mut self, end: usize) -> Option<()> {
        let mut places = places(self.covered..end.max(self.covered), self.window).into_iter();
        self.change(|_, backing| places.try_for_each(|it| backing.cover(it, Charge::Overdraw)))?;
        self.covered = self.covered.max(end);
        Some(())
    }

    fn feed(&mut self, packet: &[u8], now: u64) {
        let mut port = Port::new(self.port.link, self.port.hop, Some(packet));
        self.housed.with_dependent_mut(|_, parts| {
            self.interface
                .poll_ingress_single(instant(now), &mut port, &mut parts.sockets)
        });
    }

    /// Sends what is due. Returns when more will be, or `EAGAIN` if the link has no room.
    pub fn flush(&mut self, now: u64) -> Result<Option<u64>> {
        // In LAST-ACK, `smoltcp` doesn't notice a window that opens.
        if self.owes_fin && (self.state() != State::CloseWait || self.unsent() == 0) {
            self.owes_fin = false;
            self.change(|socket, _| socket.close());
        }
        // Nothing will come to go with the last acknowledgement.
        let is_last = self.state() == State::TimeWait;
        let now = instant(now + if is_last { ACK_DELAY } else { 0 });
        let (interface, port) = (&mut self.interface, &mut self.port);
        port.is_blocked = false;
        self.housed.with_dependent_mut(|_, Parts { sockets, .. }| {
            let mut due = interface.poll_at(now, sockets);
            while due.is_some_and(|time| time <= now) {
                let outcome = interface.poll_egress(now, port, sockets);
                due = interface.poll_at(now, sockets);
                if outcome == PollResult::None {
                    break;
                }
            }
            let due = due.map(|time| time.max(now).total_micros() as u64 * 1000 / HASTE + 1000);
            if port.is_blocked {
                Err(Errno::EAGAIN)
            } else {
                Ok(due)
            }
        })
    }

    /// Frees the frames that hold nothing.
    pub fn trim(&mut self) {
        let (incoming, window) = (places(self.read..self.covered, self.window), self.window);
        self.change(|socket, backing| {
            let outgoing =
                (socket.send_queue() > 0).then(|| window..window + socket.send_capacity());
            backing.trim(incoming.into_iter().chain(outgoing));
        });
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        ENGINES.fetch_sub(1, Relaxed);
    }
}
