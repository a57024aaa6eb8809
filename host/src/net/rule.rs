//! The rules of `--allow`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::policy::Reach;

/// The names that stand for the host's own loopback.
pub const HOST_NAMES: [&str; 2] = ["host.paracell.internal", "host.docker.internal"];
pub const ALL_PORTS: RangeInclusive<u16> = 0..=u16::MAX;

/// Something that a cell may reach: `HOST[:PORT]`, where `HOST` is a name, `*.name`, an address, a
/// range of addresses or `*`, and `PORT` may be a range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub(super) hosts: Hosts,
    pub(super) ports: RangeInclusive<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Hosts {
    /// Every name, and every public address.
    Public,
    /// This name, in lower case and without a final dot.
    Name(String),
    /// The names that end in this, which starts with a dot.
    Suffix(String),
    Addresses(Vec<IpNet>),
}

impl Rule {
    /// What `--net user` allows by itself.
    pub(super) const PUBLIC: Self = Self {
        hosts: Hosts::Public,
        ports: ALL_PORTS,
    };
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (text, usual) = match text.split_once("://") {
            None => (&text[..], ALL_PORTS),
            Some((_, rest)) if rest.trim_end_matches('/').contains('/') => {
                return Err("a rule can't be limited to a path: give the host alone".into());
            }
            Some(("http", rest)) => (rest.trim_end_matches('/'), 80..=80),
            Some(("https", rest)) => (rest.trim_end_matches('/'), 443..=443),
            Some(_) => return Err("expected HOST[:PORT], without a scheme".into()),
        };
        let (host, ports) = split_host(text)?;
        Ok(Self {
            hosts: parse_hosts(host)?,
            ports: match ports {
                None => usual,
                Some("*") => ALL_PORTS,
                Some(ports) => parse_ports(ports, 1)?,
            },
        })
    }
}

/// Takes the host from the front. An IPv6 address needs brackets if anything follows it.
fn split_host(text: &str) -> Result<(&str, Option<&str>), String> {
    match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
        Some(Some((host, ""))) => Ok((host, None)),
        Some(Some((host, rest))) if rest.starts_with(':') => Ok((host, Some(&rest[1..]))),
        Some(_) => Err("expected [ADDRESS]:PORT or [ADDRESS/LENGTH]:PORT".into()),
        None if text.matches(':').count() > 1 => Ok((text, None)),
        None => Ok(text
            .split_once(':')
            .map_or((text, None), |(host, ports)| (host, Some(ports)))),
    }
}

/// Reads `PORT` or `FIRST-LAST`.
pub(super) fn parse_ports(text: &str, least: u16) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let parse = |port: &str| {
        let number = port
            .parse()
            .ok()
            .filter(|&it| it >= least && !port.starts_with('+'));
        number.ok_or_else(|| format!("a port is a number from {least} to {}", u16::MAX))
    };
    let ports = parse(first)?..=parse(last)?;
    match ports.is_empty() {
        true => Err("a range of ports must start with the lower".into()),
        false => Ok(ports),
    }
}

fn parse_hosts(text: &str) -> Result<Hosts, String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    if let Ok(address) = text.parse::<IpAddr>() {
        return match Reach::of(address.to_canonical()) {
            Reach::Nobody => {
                Err("no one host has that address; for all that is public, write *".into())
            }
            _ => Ok(Hosts::Addresses(vec![address.to_canonical().into()])),
        };
    } else if let Ok(range) = text.parse::<IpNet>() {
        return Ok(Hosts::Addresses(vec![range.trunc()]));
    } else if text.contains(':') {
        return Err("it is no IPv6 address or range; with a port, write [ADDRESS]:PORT".into());
    } else if text.contains('/') {
        return Err("it is no range of addresses, such as 10.1.0.0/16".into());
    } else if name == "localhost" || HOST_NAMES.contains(&name) {
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        return Ok(Hosts::Addresses(loopback.map(IpNet::from).into()));
    }
    match name.strip_prefix('*') {
        Some("") => Ok(Hosts::Public),
        Some(suffix) if suffix.starts_with('.') => {
            check_name(&suffix[1..]).and(Ok(Hosts::Suffix(suffix.into())))
        }
        _ => check_name(name).and(Ok(Hosts::Name(name.into()))),
    }
}

/// Whether it is a label of a name that a rule can match.
pub(super) fn is_label(label: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    (1..=63).contains(&label.len()) && label.iter().all(is_allowed)
}

fn check_name(name: &str) -> Result<(), String> {
    let last = name.rsplit('.').next().unwrap_or(name);
    Err(if name.is_empty() {
        "expected a name, *.name, an address or a range of addresses"
    } else if name.contains('*') || name.starts_with('.') {
        "a wildcard is written *.name"
    } else if !name.is_ascii() {
        "give an international name in its xn-- form"
    } else if name.len() > 253 || !name.split('.').all(|label| is_label(label.as_bytes())) {
        "it is no name of a host"
    } else if name.parse::<u16>().is_ok() {
        "a port needs its host before it, as in a.example:80,a.example:443"
    } else if last.bytes().all(|byte| byte.is_ascii_digit()) {
        "it is no IPv4 address"
    } else {
        return Ok(());
    }
    .into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn rules_are_read_as_people_write_them() {
        let range = |text: &str| Hosts::Addresses(vec![text.parse().unwrap()]);
        let name = || Hosts::Name("example.com".into());
        for (text, hosts, ports) in [
            ("example.com", name(), ALL_PORTS),
            (" Example.COM.:443", name(), 443..=443),
            ("https://example.com/", name(), 443..=443),
            ("http://example.com:8080", name(), 8080..=8080),
            (
                "*.example.com:80-90",
                Hosts::Suffix(".example.com".into()),
                80..=90,
            ),
            ("*:443", Hosts::Public, 443..=443),
            ("10.1.2.3:*", range("10.1.2.3/32"), ALL_PORTS),
            ("10.1.2.3/16:22", range("10.1.0.0/16"), 22..=22),
            ("::ffff:10.1.2.3", range("10.1.2.3/32"), ALL_PORTS),
            ("fd00::1", range("fd00::1/128"), ALL_PORTS),
            ("[fd00::/8]:53", range("fd00::/8"), 53..=53),
        ] {
            assert_eq!(text.parse(), Ok(Rule { hosts, ports }), "{text}");
        }
    }

    #[test]
    fn a_malformed_rule_says_what_is_wrong() {
        for (text, why) in [
            ("", "expected a name"),
            (":80", "expected a name"),
            ("a.com:0", "from 1 to 65535"),
            ("a.com:https", "from 1 to 65535"),
            ("a.com:9-8", "the lower"),
            ("443", "needs its host"),
            ("0.0.0.0:80", "no one host"),
            ("10.0.0.256", "no IPv4 address"),
            ("10.0.0.0/33", "no range"),
            ("a.com/path", "no range"),
            ("https://a.com/path", "a path"),
            ("ftp://a.com", "scheme"),
            ("*a.com", "wildcard"),
            ("a.*.com", "wildcard"),
            (".a.com", "wildcard"),
            ("a..com", "no name"),
            ("bücher.de", "xn--"),
            ("[::1", "expected ["),
            ("::1:99999", "[ADDRESS]:PORT"),
        ] {
            let error = text.parse::<Rule>().unwrap_err();
            assert!(error.contains(why), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn only_a_star_alone_allows_everything(text in r"[\[\]*.:/0-9a-fé -]{0,12}") {
            if let Ok(rule) = text.parse::<Rule>() {
                prop_assert!(!rule.ports.is_empty());
                let is_star = text.split(':').next().unwrap().trim_matches(['[', ']', '.', ' ']) == "*";
                prop_assert_eq!(rule.hosts == Hosts::Public, is_star);
            }
        }
    }
}
