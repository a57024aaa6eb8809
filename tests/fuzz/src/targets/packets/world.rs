//! What is on the host's side of the relay: the policy as it is meant, a service that it allows,
//! canaries that it doesn't, and clients. All of it is on the jail's loopback.

use std::io::{Read, Write};
use std::net::{
    IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket,
};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use paracell::Network;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::jail::OWN_ADDRESS;
use crate::{Input, Jail, reach};

pub const SERVICE: u16 = 7000;
pub const CANARY: u16 = 7001;
/// The host's port that leads to the cell.
pub const DOOR: u16 = 7002;
pub const GATEWAYS: [IpAddr; 2] = own(2);
pub const CELL: [IpAddr; 2] = own(15);
pub const LOCALHOST: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

const fn own(last: u8) -> [IpAddr; 2] {
    let v6 = Ipv6Addr::new(0xfd70, 0x6365, 0x6c6c, 0, 0, 0, 0, last as u16);
    [IpAddr::V4(Ipv4Addr::new(10, 0, 2, last)), IpAddr::V6(v6)]
}

/// What every stream has from this offset on, so that whoever reads one can tell if it is right.
pub fn pattern(offset: u32, len: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..2 << 16).map(|at: u32| (at ^ at >> 8) as u8).collect());
    &BYTES[usize::from(offset as u16)..][..len]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Listed,
    Public,
    Mirror,
}

impl Policy {
    pub fn network(self) -> Option<Network> {
        let rules: &[_] = match self {
            Self::Listed => &["localhost:7000", "198.51.100.0/24:7000", "127.0.0.2"],
            Self::Public => &["localhost:7000", "*"],
            Self::Mirror => return None,
        };
        let mut network = Network::default();
        network.allow = rules.iter().map(|it| it.parse().unwrap()).collect();
        network.publish = ["tcp", "udp"]
            .map(|it| format!("{}:80/{it}", self.door()).parse().unwrap())
            .into();
        // Nothing listens there.
        network.dns = vec![(Ipv4Addr::LOCALHOST, 9).into()];
        Some(network)
    }

    /// Where clients reach the cell. A mirror's door can leave its address in use for a minute, so
    /// the published port has another.
    fn door(self) -> SocketAddr {
        ([127, 0, 0, if self == Self::Mirror { 1 } else { 3 }], DOOR).into()
    }

    /// Whether the cell may have a socket made for what it knows by this address.
    pub fn allows(self, to: SocketAddr) -> bool {
        let address = match to.ip() {
            it if GATEWAYS.contains(&it) && to.port() == 53 => return true,
            it if GATEWAYS.contains(&it) => LOCALHOST[usize::from(it.is_ipv6())],
            IpAddr::V4(it) if let [240, a, b, c] = it.octets() => [127, a, b, c].into(),
            it => it,
        };
        match (self, address) {
            (Self::Mirror, _) => true,
            _ if LOCALHOST.contains(&address) => to.port() == SERVICE,
            (Self::Listed, IpAddr::V4(it)) => {
                matches!(
                    (it.octets(), to.port()),
                    ([198, 51, 100, _], SERVICE) | ([127, 0, 0, 2], _)
                )
            }
            (Self::Listed, IpAddr::V6(_)) => false,
            (Self::Public, IpAddr::V4(it)) => {
                let is_inward = it.is_loopback() || it.is_private() || it.is_link_local();
                !(is_inward || it.is_multicast() || it.octets()[0] == 0 || it == OWN_ADDRESS)
            }
            (Self::Public, IpAddr::V6(it)) => matches!(it.segments()[0], 0x64 | 0x2000..=0x3fff),
        }
    }
}

struct Port(TcpListener, UdpSocket);

impl Port {
    fn bind(address: IpAddr, port: u16) -> Option<Self> {
        let listener = TcpListener::bind((address, port)).ok()?;
        let socket = UdpSocket::bind((address, port)).ok()?;
        listener
            .set_nonblocking(true)
            .and(socket.set_nonblocking(true))
            .unwrap();
        // So that the monitor soon has to keep what the cell sends.
        sockopt::set_socket_recv_buffer_size(&listener, 4096).unwrap();
        sockopt::set_socket_linger(&listener, Some(Duration::ZERO)).unwrap();
        Some(Self(listener, socket))
    }

    /// Returns whether anything had come.
    fn drain(&self) -> bool {
        let connections = std::iter::from_fn(|| self.0.accept().ok()).count();
        connections + std::iter::from_fn(|| self.1.recv(&mut [0]).ok()).count() > 0
    }
}

struct Peer {
    stream: TcpStream,
    read: u32,
    written: u32,
}

pub struct World {
    services: &'static [Port],
    canaries: &'static [Port],
    peers: Vec<Peer>,
    client: UdpSocket,
}

impl World {
    /// A host without IPv6 has only the sockets of IPv4.
    pub fn new(_: &Jail) -> Self {
        static PORTS: OnceLock<[Vec<Port>; 2]> = OnceLock::new();
        let addresses = [LOCALHOST[0], LOCALHOST[1], OWN_ADDRESS.into()];
        let bind = |port| {
            addresses
                .iter()
                .filter_map(|&it| Port::bind(it, port))
                .collect()
        };
        let [services, canaries] = PORTS.get_or_init(|| [SERVICE, CANARY].map(bind));
        assert!(services.len() >= 2 && canaries.len() >= 2);
        Self {
            services,
            canaries,
            peers: Vec::new(),
            client: UdpSocket::bind((LOCALHOST[0], 0)).unwrap(),
        }
    }

    fn add(&mut self, stream: TcpStream) {
        stream.set_nonblocking(true).unwrap();
        let (read, written) = (0, 0);
        self.peers.push(Peer {
            stream,
            read,
            written,
        });
    }

    /// A client comes to the cell's port.
    pub fn visit(&mut self, policy: Policy, input: &mut Input) {
        let door = policy.door();
        if input.one_in(3) {
            _ = self.client.send_to(&input.bytes(8), door);
            return;
        }
        let (kind, flags) = (SocketType::STREAM, SocketFlags::NONBLOCK);
        let socket = rustix::net::socket_with(AddressFamily::INET, kind, flags, None).unwrap();
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        _ = rustix::net::connect(&socket, &door);
        self.add(socket.into());
    }

    /// The services take what has come, and one peer does something. If the cell `is_honest`, what
    /// it sends is the [`pattern`].
    pub fn act(&mut self, is_honest: bool, input: &mut Input) {
        let mut buffer = vec![0; 1 << 16];
        for Port(listener, socket) in self.services {
            while let Ok((stream, _)) = listener.accept() {
                self.add(stream);
            }
            while let Ok((len, from)) = socket.recv_from(&mut buffer) {
                _ = socket.send_to(&buffer[..len], from);
            }
        }
        let index = input.below(self.peers.len());
        let Some(peer) = self.peers.get_mut(index) else {
            return;
        };
        match input.below(8) {
            0..=2 => {
                while let Ok(len @ 1..) = peer.stream.read(&mut buffer) {
                    assert!(
                        !is_honest || buffer[..len] == *pattern(peer.read, len),
                        "a stream is wrong"
                    );
                    peer.read += len as u32;
                    reach("sent");
                }
            }
            3..=5 => {
                let bytes = pattern(peer.written, input.pick(&[1, 1000, 1 << 16]));
                peer.written += peer.stream.write(bytes).unwrap_or(0) as u32;
            }
            6 => _ = peer.stream.shutdown(Shutdown::Write),
            _ => drop(self.peers.remove(index)),
        }
    }

    /// Clears up after a run, and returns whether a canary has heard anything.
    pub fn finish(self) -> bool {
        self.services.iter().for_each(|it| _ = it.drain());
        self.canaries.iter().filter(|it| it.drain()).count() > 0
    }
}
