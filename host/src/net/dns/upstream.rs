//! Where answers come from: the host's `/etc/hosts`, and its name servers.
//!
//! A query is made afresh from a name and a type, so nothing else of the cell's leaves with it.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use simple_dns::rdata::OPT;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE};

use super::PORT;

/// The host's own table of names.
pub const HOSTS_FILE: &str = "/etc/hosts";
/// How long each server is waited for, in turn.
const WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// The longest answer that is asked for over UDP: one that needs no fragments.
const DATAGRAM: u16 = 1232;

#[derive(Default)]
pub struct Upstream {
    pub servers: Vec<SocketAddr>,
    /// The domains in which a name without a dot is looked for.
    pub search: Vec<String>,
    /// The text of [`HOSTS_FILE`] at the start.
    pub hosts: String,
}

/// The words of each line of a file of settings.
fn lines(text: &str) -> impl Iterator<Item = (&str, impl Iterator<Item = &str>)> {
    text.lines().filter_map(|line| {
        let mut words = line.split(['#', ';']).next()?.split_whitespace();
        Some((words.next()?, words))
    })
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

impl Upstream {
    /// The addresses that the host's own file has for a name.
    pub fn listed(&self, name: &str) -> Vec<IpAddr> {
        let text = match fs::read(HOSTS_FILE) {
            // A confined monitor can't open a file that has replaced the one that it started with.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.hosts.clone(),
            bytes => String::from_utf8_lossy(&bytes.unwrap_or_default()).into(),
        };
        let found = lines(&text).filter_map(|(address, mut names)| {
            names
                .any(|it| it.eq_ignore_ascii_case(name))
                .then(|| address.parse().ok())?
        });
        found.collect()
    }

    /// These servers, or without any the host's.
    pub fn new(servers: &[SocketAddr]) -> Self {
        let mut this = Self::parse(&read("/etc/resolv.conf"));
        this.hosts = read(HOSTS_FILE);
        if !servers.is_empty() {
            this.servers = servers.into();
        }
        this
    }

    fn parse(text: &str) -> Self {
        let (mut servers, mut search) = (Vec::new(), Vec::new());
        for (keyword, words) in lines(text) {
            match keyword {
                "nameserver" => servers.extend(
                    words
                        .take(1)
                        .filter_map(|it| Some(SocketAddr::new(it.parse().ok()?, PORT))),
                ),
                "search" | "domain" => {
                    search = words.map(|it| it.trim_matches('.').into()).collect()
                }
                _ => {}
            }
        }
        search.retain(|domain: &String| !domain.is_empty());
        servers.truncate(3);
        if servers.is_empty() {
            servers.push((Ipv4Addr::LOCALHOST, PORT).into());
        }
        Self {
            servers,
            search,
            ..Self::default()
        }
    }

    /// The first reply that either answers or says that there is no such name.
    pub fn ask(&self, name: &str, kind: QTYPE) -> Option<Vec<u8>> {
        let mut id = [0; 2];
        getrandom(&mut id, GetRandomFlags::empty()).ok()?;
        let mut query = Packet::new_query(u16::from_ne_bytes(id));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(Question::new(
            Name::new_unchecked(name),
            kind,
            CLASS::IN.into(),
            false,
        ));
        *query.opt_mut() = Some(OPT {
            opt_codes: Vec::new(),
            udp_packet_size: DATAGRAM,
            version: 0,
        });
        let mut tries = WAITS
            .iter()
            .flat_map(|&wait| self.servers.iter().map(move |&it| (it, wait)));
        tries.find_map(|(server, wait)| {
            let mut reply = over_udp(server, &query, wait).ok()?;
            if is_truncated(&reply) {
                reply = over_tcp(server, &query, wait)
                    .ok()
                    .filter(|it| answers(it, &query))?;
            }
            let code = Packet::parse(&reply).ok()?.rcode();
            matches!(code, RCODE::NoError | RCODE::NameError).then_some(reply)
        })
    }
}

fn is_truncated(reply: &[u8]) -> bool {
    simple_dns::header_buffer::has_flags(reply, PacketFlag::TRUNCATION).unwrap_or(false)
}

/// Whether a reply is to this query. One that was cut short need only have its number.
fn answers(reply: &[u8], query: &Packet) -> bool {
    let key = |it: &Question| (it.qname.to_string().to_ascii_lowercase(), it.qtype);
    let asks_the_same = |it: Packet| {
        it.questions
            .iter()
            .map(key)
            .eq(query.questions.iter().map(key))
    };
    reply.starts_with(&query.id().to_be_bytes())
        && (is_truncated(reply) || Packet::parse(reply).is_ok_and(asks_the_same))
}

fn encode(query: &Packet) -> io::Result<Vec<u8>> {
    query.build_bytes_vec().map_err(io::Error::other)
}

fn over_udp(server: SocketAddr, query: &Packet, wait: Duration) -> io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let (socket, deadline) = (UdpSocket::bind((any, 0))?, Instant::now() + wait);
    socket.connect(server)?;
    socket.send(&encode(query)?)?;
    let mut reply = [0; 4096];
    loop {
        // A timeout of zero is an error, which ends the wait.
        socket.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let len = socket.recv(&mut reply)?;
        if answers(&reply[..len], query) {
            return Ok(reply[..len].into());
        }
    }
}

fn over_tcp(server: SocketAddr, query: &Packet, wait: Duration) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, wait)?;
    stream.set_read_timeout(Some(wait))?;
    write_framed(&mut stream, &encode(query)?)?;
    read_framed(&mut stream)
}

/// On a stream, a message follows its length.
pub fn write_framed(stream: &mut impl Write, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat())
}

pub fn read_framed(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut message = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut message).and(Ok(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_settings_are_read_as_its_resolver_reads_them() {
        let text = "# nameserver 9.9.9.9\r\nnameserver\t192.0.2.1 # ours\r\nnameserver nonsense\n\
                    domain old\nsearch a.example. b.example .\noptions ndots:5\n nameserver 2001:db8::1";
        let upstream = Upstream::parse(text);
        let servers = ["192.0.2.1:53", "[2001:db8::1]:53"].map(|it| it.parse().unwrap());
        assert_eq!(upstream.servers, servers);
        assert_eq!(upstream.search, ["a.example", "b.example"]);
        assert_eq!(
            Upstream::parse("").servers,
            ["127.0.0.1:53".parse().unwrap()]
        );
    }
}
