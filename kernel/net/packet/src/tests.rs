use std::net::IpAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::icmp::{self, Message, Problem};
use crate::{Fragment, Header, Packet, Protocol, Reassembly, udp};

fn headers() -> impl Strategy<Value = Header> {
    let pairs = prop_oneof![
        any::<[[u8; 4]; 2]>().prop_map(|pair| pair.map(IpAddr::from)),
        any::<[[u8; 16]; 2]>().prop_map(|pair| pair.map(IpAddr::from)),
    ];
    (pairs, any::<[u8; 2]>()).prop_map(|([source, destination], [hops, class])| Header {
        hops,
        class,
        ..Header::new(source, destination, Protocol::Udp)
    })
}

fn build(header: &Header, fragment: Option<Fragment>, payload: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0xaa; header.size(fragment.is_some()) + payload.len()];
    let rest = header.emit(&mut bytes, payload.len(), fragment);
    rest.copy_from_slice(payload);
    bytes
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::with_cases(128) })]

    #[test]
    fn fragments_make_their_datagram_in_any_order(
        header in headers(),
        len in 0..20_000usize,
        mtu in 576..3000usize,
        first in 0..64usize,
    ) {
        let payload: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
        let parts = header.cut(&payload, mtu, 7);
        let mut packets: Vec<_> = parts.map(|(part, bytes)| build(&header, part, bytes)).collect();
        let count = packets.len();
        packets.rotate_left(first % count);
        let (mut reassembly, mut whole) = (Reassembly::default(), Vec::new());
        for bytes in &packets {
            let packet = Packet::parse(bytes).unwrap();
            prop_assert!(bytes.len() <= mtu && packet.is_whole());
            prop_assert_eq!(packet.header, header);
            whole.extend(match packet.fragment {
                None => Some(packet.payload.to_vec()),
                Some(_) => reassembly.add(&packet, 0),
            });
        }
        prop_assert_eq!(whole, [payload]);
    }

    #[test]
    fn a_damaged_packet_stays_within_its_bytes(
        header in headers(),
        damage in vec((0..56usize, any::<u8>()), 0..4),
        kept in 0..120usize,
    ) {
        let (_, error) = icmp::error(header.destination, Problem::Port, &header, &[0; 16]);
        let mut bytes = build(&header, Some(Fragment { id: 1, offset: 8, more: true }), &error);
        damage.iter().for_each(|&(at, byte)| bytes[at] = byte);
        bytes.truncate(kept);
        if let Some(packet) = Packet::parse(&bytes) {
            prop_assert!(packet.start + packet.payload.len() <= bytes.len());
            prop_assert!(packet.payload.len() <= packet.len);
            Message::parse(&packet.header, packet.payload);
            udp::data(&packet.header, packet.payload, true);
        }
    }

    #[test]
    fn an_error_names_its_problem_and_its_packet(header in headers(), index in 0..6usize) {
        use Problem::*;
        let problem = [Network, Host, Port, Prohibited, TooLong, Expired][index];
        let mut datagram = vec![0; 2000];
        udp::emit(&mut datagram, 1234, 53);
        let (outer, message) = icmp::error(header.destination, problem, &header, &datagram);
        prop_assert_eq!(outer.checksum(&message), 0);
        let Some(Message::Error(parsed, quoted)) = Message::parse(&outer, &message) else {
            panic!("it is no error");
        };
        let (source, destination) = quoted.header.endpoints(quoted.payload).unwrap();
        prop_assert_eq!((parsed, quoted.header, quoted.len), (problem, header, 2000));
        prop_assert_eq!((source.port(), destination.port()), (1234, 53));
    }
}

#[test]
fn fragments_that_overlap_or_come_late_make_nothing() {
    let header = Header::new([1, 1, 1, 1].into(), [2, 2, 2, 2].into(), Protocol::Udp);
    let run = |parts: &[(usize, bool, u64)]| {
        let mut reassembly = Reassembly::default();
        parts.iter().find_map(|&(offset, more, now)| {
            let bytes = build(
                &header,
                Some(Fragment {
                    id: 1,
                    offset,
                    more,
                }),
                &[1; 16],
            );
            reassembly.add(&Packet::parse(&bytes).unwrap(), now)
        })
    };
    assert_eq!(
        run(&[(0, true, 0), (0, true, 0), (16, false, 0)]),
        Some(vec![1; 32])
    );
    assert_eq!(run(&[(0, true, 0), (8, true, 0), (16, false, 0)]), None);
    assert_eq!(run(&[(0, true, 0), (16, false, 31_000_000_000)]), None);
    assert_eq!(run(&[(0, true, 0), (65_528, false, 0)]), None);
}
