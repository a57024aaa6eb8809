//! A name server with a few names, which notes what it is asked.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use simple_dns::rdata::{CNAME, RData, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, RCODE, ResourceRecord};

use crate::internet::{HOST, NAME_SERVER, OTHER, WWW, WWW6};

/// How many addresses `many.example` has: too many for a datagram.
pub const MANY: usize = 120;

#[derive(Clone, Default)]
pub struct NameServer(Arc<Mutex<Vec<String>>>);

fn address(text: &str) -> RData<'static> {
    match text.parse().unwrap() {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

fn records(name: &str) -> Vec<ResourceRecord<'static>> {
    let data = match name {
        "www.example" => vec![
            address(WWW),
            address(WWW6),
            RData::TXT(TXT::try_from("text").unwrap()),
        ],
        "pkg.mirror.example" => vec![RData::CNAME(CNAME(Name::new_unchecked("www.example")))],
        "db.corp.example" => vec![address(WWW)],
        "other.example" => vec![address(OTHER)],
        "host.example" => vec![address(HOST)],
        "many.example" => (0..MANY)
            .map(|index| address(&format!("198.51.100.{}", 100 + index)))
            .collect(),
        _ => Vec::new(),
    };
    let record =
        |data| ResourceRecord::new(Name::new_unchecked(name), CLASS::IN, 60, data).into_owned();
    data.into_iter().map(record).collect()
}

impl NameServer {
    /// Starts it in the calling thread's namespace.
    pub fn start() -> Self {
        let this = Self::default();
        let (socket, server) = (UdpSocket::bind((NAME_SERVER, 53)).unwrap(), this.clone());
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((len, client)) = socket.recv_from(&mut query) {
                socket
                    .send_to(&server.answer(&query[..len], 1232), client)
                    .unwrap();
            }
        });
        let (listener, server) = (TcpListener::bind((NAME_SERVER, 53)).unwrap(), this.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut len = [0; 2];
                stream.read_exact(&mut len).unwrap();
                let mut query = vec![0; u16::from_be_bytes(len).into()];
                stream.read_exact(&mut query).unwrap();
                let reply = server.answer(&query, usize::MAX);
                stream
                    .write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())
                    .unwrap();
            }
        });
        this
    }

    /// The names that it has been asked for, in order and each once.
    pub fn asked(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn answer(&self, query: &[u8], room: usize) -> Vec<u8> {
        let query = Packet::parse(query).unwrap();
        let (question, mut reply) = (&query.questions[0], Packet::new_reply(query.id()));
        let (name, mut asked) = (question.qname.to_string(), self.0.lock().unwrap());
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        let mut all = records(&name);
        match all.first().map(|record| record.rdata.clone()) {
            None => *reply.rcode_mut() = RCODE::NameError,
            Some(RData::CNAME(CNAME(target))) => {
                reply.answers = std::mem::replace(&mut all, records(&target.to_string()))
            }
            Some(_) => {}
        }
        reply
            .answers
            .extend(all.into_iter().filter(|it| it.match_qtype(question.qtype)));
        if !asked.contains(&name) {
            asked.push(name);
        }
        if reply.build_bytes_vec_compressed().unwrap().len() > room {
            reply.answers.clear();
            reply.set_flags(PacketFlag::TRUNCATION);
        }
        reply.build_bytes_vec_compressed().unwrap()
    }
}
