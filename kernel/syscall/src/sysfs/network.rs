//! `/sys/class/net`.

use fs::Caller;
use linux_abi::{Errno, Result};
use net::Interface;

use crate::synthetic::{Entry, Numbered, Subject, Text};

pub(super) const CLASS: Entry = Entry::numbered("net", &[Entry::directory("lo", FILES)], &ETHERNET);

static ETHERNET: Numbered = Numbered {
    prefix: "eth",
    entry: &Entry::directory("", FILES),
    next: |_, from| Interface::named(b"eth0").ok().and((from == 0).then_some(0)),
    find: |subject, number| {
        let interface = Interface::named(b"eth0").ok().filter(|_| number == 0)?;
        Some(subject.with_number(interface.index()))
    },
};

/// A file of one line about the interface.
macro_rules! fact {
    ($name:literal, $format:literal, $value:expr) => {
        Entry::file($name, |subject, _, out| {
            writeln!(out, $format, $value(interface(subject)?))
        })
    };
}

const FILES: &[Entry] = &[
    Entry::file("address", address),
    fact!("flags", "{:#x}", |it: Interface| it.flags() as u16),
    fact!("ifindex", "{}", Interface::index),
    fact!("mtu", "{}", Interface::mtu),
    fact!("operstate", "{}", |it| if it == Interface::Loopback {
        "unknown"
    } else {
        "up"
    }),
    fact!("type", "{}", Interface::kind),
];

fn interface(subject: &Subject) -> Result<Interface> {
    Interface::numbered(subject.number.max(1)).or(Err(Errno::ENOENT))
}

fn address(subject: &Subject, _: &dyn Caller, out: &mut Text) -> Result<()> {
    let [a, b, c, d, e, f] = interface(subject)?.mac();
    writeln!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
}
