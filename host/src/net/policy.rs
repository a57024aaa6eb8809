//! What a cell may reach. It judges the address that the monitor is about to connect to, so nothing
//! that a guest kernel puts in a packet gets round it. It touches no socket.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use hypercall::net::Services;

use super::rule::{ALL_PORTS, Hosts, Rule};
use crate::lock;

/// For how many addresses names are remembered, and how many for each. The oldest make way.
const ADDRESSES: usize = 16_384;
const NAMES: usize = 8;

/// What kind of address one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Public,
    Loopback,
    /// Clouds keep their metadata, and with it credentials, there.
    LinkLocal,
    /// With what else is reserved.
    Private,
    /// It would be public or private, but it is the host's.
    Own,
    /// No one host has it, so it is never reached. To Linux, the wildcard means loopback.
    Nobody,
}

impl Reach {
    /// That of an address, whoever has it.
    pub fn of(address: IpAddr) -> Self {
        let embedded = |high: u16, low: u16| match Self::of(
            Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into(),
        ) {
            Self::Loopback => Self::Private,
            reach => reach,
        };
        match address {
            IpAddr::V4(address) => match address.octets() {
                [0 | 224..=239, ..] | [255, 255, 255, 255] => Self::Nobody,
                [127, ..] => Self::Loopback,
                [169, 254, ..] => Self::LinkLocal,
                // The metadata services of Azure, Alibaba and Oracle.
                [168, 63, 129, 16] | [100, 100, 100, 200] | [192, 0, 0, 192] => Self::LinkLocal,
                [10 | 240..=255, ..] | [100, 64..=127, ..] | [172, 16..=31, ..] => Self::Private,
                [192, 168, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                [0, 0, 0, 0, 0, 0, 0, 1] => Self::Loopback,
                [0, 0, 0, 0, 0, 0 | 0xffff, _, _] | [0xff00..=0xffff, ..] => Self::Nobody,
                // With the metadata services of Amazon and Google.
                [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::LinkLocal,
                // NAT64 and 6to4 lead to the IPv4 address that they hold.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    embedded(high, low)
                }
                // Teredo.
                [0x2001, 0, ..] => Self::Private,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Private,
            },
        }
    }
}

/// Why a destination is refused.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reach: Reach,
    /// The name that the cell last looked up to get it.
    pub name: Option<String>,
}

pub struct Policy {
    rules: Vec<Rule>,
    /// It has no rule of the user's, so that giving one would take the rest away.
    pub is_default: bool,
    answers: Mutex<Answers>,
}

/// The names that the monitor has resolved for the cell.
#[derive(Default)]
struct Answers {
    names: HashMap<IpAddr, VecDeque<String>>,
    order: VecDeque<IpAddr>,
}

impl Hosts {
    fn has_name(&self, name: &str) -> bool {
        match self {
            Self::Public => true,
            Self::Name(own) => own == name,
            Self::Suffix(suffix) => name.ends_with(suffix),
            Self::Addresses(_) => false,
        }
    }

    fn has(&self, address: IpAddr, reach: Reach, names: &VecDeque<String>) -> bool {
        let is_named = || names.iter().any(|name| self.has_name(name));
        match self {
            Self::Public => reach == Reach::Public,
            Self::Name(_) => is_named(),
            // Others may choose what some name beneath a domain leads to.
            Self::Suffix(_) => matches!(reach, Reach::Public | Reach::Private) && is_named(),
            Self::Addresses(ranges) => {
                let mut holding = ranges.iter().filter(|range| range.contains(&address));
                holding.any(|range| range.prefix_len() > 0 || reach == Reach::Public)
            }
        }
    }
}

impl Policy {
    /// With no rules, an `is_open` one allows all that is public, and any other nothing.
    pub fn new(rules: &[Rule], is_open: bool) -> Self {
        let is_default = rules.is_empty() && is_open;
        Self {
            rules: if is_default {
                vec![Rule::PUBLIC]
            } else {
                rules.into()
            },
            is_default,
            answers: Mutex::default(),
        }
    }

    /// Whether it has no rule at all.
    pub fn allows_nothing(&self) -> bool {
        self.rules.is_empty()
    }

    /// Whether a name, in lower case and without a final dot, may be looked up.
    pub fn allows_name(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| rule.hosts.has_name(name))
    }

    /// Notes that a name has led to an address.
    pub fn learn(&self, name: &str, address: IpAddr) {
        let Answers { names, order } = &mut *lock(&self.answers);
        if !names.contains_key(&address) {
            order.push_back(address);
            if let Some(oldest) = (order.len() > ADDRESSES)
                .then(|| order.pop_front())
                .flatten()
            {
                names.remove(&oldest);
            }
        }
        let known = names.entry(address).or_default();
        known.retain(|other| other != name);
        known.truncate(NAMES - 1);
        known.push_front(name.into());
    }

    /// Judges a destination. Port 0 stands for a ping, which needs a rule for all ports.
    pub fn check(&self, to: SocketAddr, is_own: impl Fn(IpAddr) -> bool) -> Result<(), Refusal> {
        let reach = match Reach::of(to.ip()) {
            Reach::Public | Reach::Private if is_own(to.ip()) => Reach::Own,
            reach => reach,
        };
        let (answers, none) = (lock(&self.answers), VecDeque::new());
        let names = answers.names.get(&to.ip()).unwrap_or(&none);
        let allows =
            |rule: &Rule| rule.ports.contains(&to.port()) && rule.hosts.has(to.ip(), reach, names);
        if reach != Reach::Nobody && self.rules.iter().any(allows) {
            return Ok(());
        }
        let name = names.front().cloned();
        Err(Refusal { reach, name })
    }

    /// What it allows by number on the host's loopback.
    pub fn host_services(&self) -> Vec<Services> {
        let mut all = Vec::new();
        for Rule { hosts, ports } in &self.rules {
            if let Hosts::Addresses(ranges) = hosts {
                let on_loopback = ranges.iter().filter(|it| it.network().is_loopback());
                all.extend(on_loopback.map(|&addresses| Services {
                    addresses,
                    ports: ports.clone(),
                }));
            }
        }
        all
    }
}

const _: () = assert!(*ALL_PORTS.start() == 0, "a rule for all ports allows pings");

#[cfg(test)]
mod tests;
