//! The name server that the monitor asks: two threads on the jail's loopback, which say what they are
//! told to, and note what they hear.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::{Mutex, Once};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;

use crate::Jail;

pub const HEADER: usize = 12;
/// The length of the record by which the monitor asks for long answers.
pub const OPTIONS: usize = 11;
const TRUNCATED: u8 = 2;
const SERVER_FAILURE: u8 = 2;

/// All of a reply but its number and its question.
#[derive(Clone, Default)]
pub struct Answer {
    pub header: [u8; HEADER - 2],
    pub records: Vec<u8>,
}

/// What to answer over UDP and over TCP, and the queries so far.
static SCRIPT: Mutex<(Vec<Answer>, Vec<Vec<u8>>)> = Mutex::new((Vec::new(), Vec::new()));

fn reply(query: &[u8], answer: &Answer) -> Vec<u8> {
    let question = &query[HEADER..query.len() - OPTIONS];
    [&query[..2], &answer.header, question, &answer.records].concat()
}

fn hear(query: &[u8], is_stream: bool) -> Vec<u8> {
    let (answers, heard) = &mut *SCRIPT.lock().unwrap();
    heard.push(query.into());
    reply(query, &answers[usize::from(is_stream)])
}

/// The monitor waits for seconds after a reply that it can't use, so two plainer ones follow.
fn serve_datagrams(socket: UdpSocket) {
    let mut query = [0; 1024];
    while let Ok((len, client)) = socket.recv_from(&mut query) {
        _ = socket.send_to(&hear(&query[..len], false), client);
        for flags in [0x80, 0x80 | TRUNCATED] {
            let (header, records) = ([flags, SERVER_FAILURE, 0, 1, 0, 0, 0, 0, 0, 0], Vec::new());
            _ = socket.send_to(&reply(&query[..len], &Answer { header, records }), client);
        }
    }
}

fn serve_streams(listener: TcpListener) {
    for mut stream in listener.incoming().flatten() {
        // A connection that is reset leaves no port in use.
        _ = set_socket_linger(&stream, Some(Duration::ZERO));
        let mut query = [0; 1024];
        if let Ok(len @ HEADER..) = stream.read(&mut query) {
            let reply = hear(&query[2..len], true);
            _ = stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat());
            _ = stream.read(&mut query);
        }
    }
}

/// Starts it, unless it is running.
pub fn start(_: &Jail) -> SocketAddr {
    static STARTED: Once = Once::new();
    let address = (Ipv4Addr::LOCALHOST, 5300).into();
    STARTED.call_once(|| {
        let (socket, listener) = (UdpSocket::bind(address), TcpListener::bind(address));
        thread::spawn(|| serve_datagrams(socket.unwrap()));
        thread::spawn(|| serve_streams(listener.unwrap()));
    });
    address
}

/// Has it give these answers while `ask` runs. Returns what it has heard too.
pub fn with_answers<R>(answers: [Answer; 2], ask: impl FnOnce() -> R) -> (R, Vec<Vec<u8>>) {
    *SCRIPT.lock().unwrap() = (answers.into(), Vec::new());
    (ask(), std::mem::take(&mut SCRIPT.lock().unwrap().1))
}
