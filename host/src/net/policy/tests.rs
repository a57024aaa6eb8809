//! The refused ranges are checked here, where nothing is sent.

use super::*;

const HOST: &str = "203.0.113.9";

fn with(rules: &[&str]) -> Policy {
    let rules: Vec<Rule> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Policy::new(&rules, true)
}

fn judge(policy: &Policy, address: &str, port: u16) -> Result<(), Reach> {
    let to = SocketAddr::new(address.parse().unwrap(), port);
    let verdict = policy.check(to, |address| address.to_string() == HOST);
    verdict.map_err(|refusal| refusal.reach)
}

/// The first and the last of each range, and addresses that are there for a reason of their own.
const RESTRICTED: [(Reach, &str); 5] = [
    (Reach::Own, HOST),
    (Reach::Loopback, "127.0.0.0 127.0.0.1 127.255.255.255 ::1"),
    (
        Reach::LinkLocal,
        "169.254.0.0 169.254.169.254 169.254.255.255 168.63.129.16 fe80::1 febf::1 fd00:ec2::254 \
         64:ff9b::a9fe:a9fe 100.100.100.200 192.0.0.192 fd20:ce::254",
    ),
    (
        Reach::Private,
        "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.0 192.168.255.255 100.64.0.0 \
         100.127.255.255 192.0.0.0 198.18.0.0 198.19.255.255 240.0.0.1 fc00::1 \
         fdff::1 fec0::1 64:ff9b::10.0.0.1 64:ff9b::127.0.0.1 64:ff9b:1::1 2002:c0a8:101::1 2001::1",
    ),
    (
        Reach::Nobody,
        "0.0.0.0 0.255.255.255 224.0.0.1 239.255.255.255 255.255.255.255 :: ff02::1 \
         ::ffff:127.0.0.1 ::ffff:1.1.1.1 ::10.0.0.1",
    ),
];

fn restricted() -> impl Iterator<Item = (Reach, &'static str)> {
    let each = |(reach, all): (Reach, &'static str)| all.split(' ').map(move |it| (reach, it));
    RESTRICTED.into_iter().flat_map(each)
}

#[test]
fn a_rule_for_everything_leaves_out_what_is_not_public() {
    for policy in [with(&[]), with(&["*"]), with(&["0.0.0.0/0", "::/0"])] {
        for (reach, address) in restricted() {
            policy.learn("rebound.example", address.parse().unwrap());
            assert_eq!(judge(&policy, address, 80), Err(reach), "{address}");
        }
        let beside = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 \
            128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 \
            192.169.0.0 223.255.255.255 2000::1 2606:4700::1 64:ff9b::1.1.1.1";
        for address in beside.split(' ') {
            assert_eq!(judge(&policy, address, 80), Ok(()), "{address}");
        }
    }
}

#[test]
fn a_number_or_a_name_opens_just_itself() {
    for (reach, address) in restricted() {
        let expected = if reach == Reach::Nobody {
            Err(reach)
        } else {
            Ok(())
        };
        let by_name = with(&["inside.example:80"]);
        assert_eq!(judge(&by_name, address, 80), Err(reach));
        by_name.learn("inside.example", address.parse().unwrap());
        let by_number = (reach != Reach::Nobody).then(|| with(&[&format!("[{address}]:80")]));
        for policy in by_number.into_iter().chain([by_name]) {
            assert_eq!(judge(&policy, address, 80), expected, "{address}");
            assert_eq!(judge(&policy, address, 81), Err(reach));
            assert_eq!(judge(&policy, address, 0), Err(reach));
            assert_eq!(judge(&policy, "1.2.3.4", 80), Err(Reach::Public));
        }
    }
}

#[test]
fn a_wildcard_has_the_names_beneath_it_but_neither_the_host_nor_metadata() {
    let policy = with(&["*.example.com", "other.org"]);
    for name in ["a.example.com", "a.b.example.com", "other.org"] {
        assert!(policy.allows_name(name), "{name}");
    }
    for name in [
        "example.com",
        "badexample.com",
        "example.com.evil.org",
        "a.other.org",
    ] {
        assert!(!policy.allows_name(name), "{name}");
    }
    for address in ["10.0.0.1", "169.254.169.254", "127.0.0.1", HOST] {
        policy.learn("a.example.com", address.parse().unwrap());
    }
    assert_eq!(judge(&policy, "10.0.0.1", 0), Ok(()));
    assert_eq!(judge(&policy, "169.254.169.254", 80), Err(Reach::LinkLocal));
    assert_eq!(judge(&policy, "127.0.0.1", 80), Err(Reach::Loopback));
    assert_eq!(judge(&policy, HOST, 80), Err(Reach::Own));
}

#[test]
fn a_range_has_its_edges_and_no_names() {
    let policy = with(&["10.1.0.0/16:80-81"]);
    assert_eq!(judge(&policy, "10.1.255.255", 81), Ok(()));
    assert_eq!(judge(&policy, "10.2.0.0", 81), Err(Reach::Private));
    assert!(!policy.allows_name("example.com"));
}

#[test]
fn a_closed_policy_allows_nothing() {
    let policy = Policy::new(&[], false);
    assert_eq!(judge(&policy, "1.2.3.4", 80), Err(Reach::Public));
    assert!(!policy.allows_name("example.com"));
}

#[test]
fn what_is_remembered_is_bounded() {
    let policy = with(&["*.example"]);
    let address = |index: usize| IpAddr::from(Ipv4Addr::from_bits(0x0100_0000 + index as u32));
    (0..=ADDRESSES).for_each(|index| policy.learn("a.example", address(index)));
    (0..100).for_each(|index| policy.learn(&format!("{index}.example"), address(1)));
    assert_eq!(judge(&policy, "1.0.0.0", 80), Err(Reach::Public));
    assert_eq!(judge(&policy, "1.0.0.1", 80), Ok(()));
    let answers = lock(&policy.answers);
    assert_eq!(
        (answers.names.len(), answers.names[&address(1)].len()),
        (ADDRESSES, NAMES)
    );
}
