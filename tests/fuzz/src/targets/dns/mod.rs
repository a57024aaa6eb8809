//! The cell's name server, between queries that are anything and an [upstream] whose answers are too.
//! Only names that the rules allow may leave, and only those may open addresses.

mod upstream;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use paracell::seams::NameServer;
use simple_dns::Packet;
use simple_dns::rdata::RData;

use self::upstream::{Answer, HEADER, OPTIONS};
use crate::observe::{assert_notices, file_of};
use crate::{Input, Jail, Target, reach};

pub const TARGET: Target = Target {
    name: "dns",
    rounds: 400,
    goals: "asked searched answered truncated refused unparsed opened",
    body,
};

const RULES: [&str; 4] = [
    "a.example:80",
    "short:80",
    "listed.example:80",
    "*.wild.example:81",
];
const DOMAIN: &str = "corp.example";
const NAMES: &str = "a.example A.Example short b.wild.example c.b.wild.example listed.example \
                     wild.example other.example a.example.evil host.paracell.internal 1.in-addr.arpa";
/// A, AAAA, CNAME, TXT, MX, SRV, SOA, PTR, HTTPS, NSEC, CAA, OPT and ANY.
const KINDS: [u16; 16] = [1, 1, 1, 28, 28, 5, 16, 15, 33, 6, 12, 65, 47, 257, 41, 255];
/// With whether a name that others control may lead there.
const ADDRESSES: [(IpAddr, bool); 6] = [
    (IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1)), true),
    (IpAddr::V4(Ipv4Addr::new(10, 9, 8, 7)), true),
    (IpAddr::V4(Ipv4Addr::LOCALHOST), false),
    (IpAddr::V4(Ipv4Addr::new(127, 1, 2, 3)), false),
    (IpAddr::V6(Ipv6Addr::LOCALHOST), false),
    (
        IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1)),
        false,
    ),
];
/// A pointer to the question's name.
const SAME_NAME: [u8; 2] = [0xc0, HEADER as u8];

/// The port that the rules give a name.
fn port_for(labels: &[Vec<u8>]) -> Option<u16> {
    let labels = Vec::from_iter(labels.iter().map(|it| it.to_ascii_lowercase()));
    match Vec::from_iter(labels.iter().map(|it| &it[..]))[..] {
        [b"a" | b"listed", b"example"] | [b"short"] | [b"short", b"corp", b"example"] => Some(80),
        [_, .., b"wild", b"example"] => Some(81),
        _ => None,
    }
}

/// The labels of a message's first name, which has no pointer, and what follows that.
fn first_name(message: &[u8]) -> (Vec<Vec<u8>>, &[u8]) {
    let (mut labels, mut rest) = (Vec::new(), &message[HEADER..]);
    while let Some((&len @ 1.., tail)) = rest.split_first() {
        labels.push(tail[..len.into()].to_vec());
        rest = &tail[len.into()..];
    }
    (labels, &rest[1..])
}

fn name(input: &mut Input) -> Vec<u8> {
    let mut labels = Vec::from_iter(input.word(NAMES).split('.').map(Vec::from));
    match input.below(16) {
        13 => labels.insert(0, input.bytes(8)),
        14 => labels = vec![labels.join(&b'.')],
        15 => labels = [vec![vec![b'x'; 57 + input.below(8)]; 4], labels].concat(),
        _ => {}
    }
    let framed = labels.into_iter().flat_map(|it| [vec![it.len() as u8], it]);
    framed.flatten().chain([0]).collect()
}

fn kind(input: &mut Input) -> u16 {
    let likely = input.pick(&KINDS);
    if input.one_in(8) {
        input.below(256) as u16
    } else {
        likely
    }
}

fn query(input: &mut Input) -> Vec<u8> {
    let room = input
        .one_in(3)
        .then(|| input.near(&[1232, 0, 4096, 65535]) as u16);
    let header = [
        input.any(),
        input.mostly(0x100, 16),
        1,
        0,
        0,
        room.is_some().into(),
    ];
    let mut query = header.map(u16::to_be_bytes).concat();
    query.extend(name(input));
    query.extend(
        [kind(input), input.mostly(1, 32)]
            .map(u16::to_be_bytes)
            .concat(),
    );
    if let Some(room) = room {
        // An option that a careless monitor would pass on.
        query.push(0);
        query.extend(
            [41, room, 0, 0, 6, 10, 2, 0xabcd]
                .map(u16::to_be_bytes)
                .concat(),
        );
    }
    input.damage(&mut query, 8);
    query
}

fn record(input: &mut Input) -> Vec<u8> {
    let kind = kind(input);
    let data = match (kind, input.pick(&ADDRESSES).0) {
        (1, IpAddr::V4(address)) => address.octets().into(),
        (28, IpAddr::V4(address)) => address.to_ipv6_mapped().octets().into(),
        (1, _) => vec![198, 51, 100, 2],
        (28, IpAddr::V6(address)) => address.octets().into(),
        _ => {
            let field = |input: &mut Input| match input.below(4) {
                0 => SAME_NAME.into(),
                1 => name(input),
                _ => input.bytes(20),
            };
            [field(input), input.list(2, field).concat()].concat()
        }
    };
    let fields = [
        kind,
        input.mostly(1, 32),
        0,
        60,
        input.mostly(data.len() as u16, 32),
    ];
    [
        &SAME_NAME[..],
        &fields.map(u16::to_be_bytes).concat(),
        &data,
    ]
    .concat()
}

fn answer(input: &mut Input) -> Answer {
    let (records, copies) = (input.list(3, record), input.pick(&[1, 1, 1, 40]));
    let flags = input.pick(&[0x8180, 0x8180, 0x8180, 0x8183, 0x8380]);
    let count = input.mostly((records.len() * copies) as u16, 32);
    let header = [
        input.mostly(flags, 32),
        1,
        count,
        input.mostly(0, 32),
        input.mostly(0, 32),
    ];
    let mut records = records.concat().repeat(copies);
    input.damage(&mut records, 8);
    let header = header.map(u16::to_be_bytes).concat().try_into().unwrap();
    Answer { header, records }
}

/// Nothing of a query leaves but its name and its type.
fn check_asked(query: &[u8]) {
    let (labels, rest) = first_name(query);
    assert!(
        port_for(&labels).is_some(),
        "{} has left",
        query.escape_ascii()
    );
    assert_eq!(query[2..HEADER], [1, 0, 0, 1, 0, 0, 0, 0, 0, 1]);
    assert_eq!((rest.len(), &rest[2..4]), (4 + OPTIONS, &[0, 1][..]));
    reach(if labels.len() == 3 && labels[0] == b"short" {
        "searched"
    } else {
        "asked"
    });
}

/// Returns the port that it may have opened.
fn check_reply(query: &[u8], reply: &[u8], is_stream: bool) -> Option<u16> {
    const NAME_ERROR: u8 = 3;
    assert!(reply[..2] == query[..2] && reply[2] & 0x80 != 0);
    let (has_options, code) = (query[HEADER - 1] != 0, reply[3] & 15);
    assert!(is_stream || code != 0 || reply.len() <= if has_options { 4096 } else { 512 });
    if code != 0 {
        assert_eq!(reply[6..8], [0, 0]);
        reach(if code == NAME_ERROR {
            "refused"
        } else {
            "unparsed"
        });
        return None;
    }
    reach(if reply[2] & 2 != 0 {
        "truncated"
    } else {
        "answered"
    });
    // In the cell, such an address would be the cell's own.
    for record in Packet::parse(reply).iter().flat_map(|it| &it.answers) {
        if let RData::A(it) = &record.rdata {
            assert!(!Ipv4Addr::from(it.address).is_loopback());
        }
    }
    let labels = first_name(reply).0;
    let is_hosts = labels
        .last()
        .is_some_and(|it| it.eq_ignore_ascii_case(b"internal"));
    assert!(
        is_hosts || port_for(&labels).is_some(),
        "{labels:?} was looked up"
    );
    port_for(&labels)
}

fn body(jail: &Jail, input: &mut Input) {
    std::fs::write("/etc/hosts", "10.9.8.7 listed.example other.example\n").unwrap();
    let (rules, notices) = (RULES.map(|it| it.parse().unwrap()), file_of(&[]));
    let errors = notices.try_clone().unwrap();
    let (server, mut ports) = (
        NameServer::new(&rules, upstream::start(jail), DOMAIN, errors),
        Vec::new(),
    );
    for _ in 0..=input.below(3) {
        let (query, is_stream) = (query(input), input.one_in(4));
        let answers = [answer(input), answer(input)];
        let (reply, heard) = upstream::with_answers(answers, || server.answer(&query, is_stream));
        heard.iter().for_each(|it| check_asked(it));
        ports.extend(reply.and_then(|reply| check_reply(&query, &reply, is_stream)));
    }
    for (address, is_outward) in ADDRESSES {
        for port in [80, 81, 82]
            .into_iter()
            .filter(|&it| server.allows((address, it).into()))
        {
            assert!(
                ports.contains(&port) && (is_outward || port == 80),
                "{address}:{port} is open"
            );
            reach("opened");
        }
    }
    drop(server);
    assert_notices(&notices);
}
