//! The lines that tell the user what has been refused, and what would allow it.

use std::net::SocketAddr;

use super::policy::{Policy, Reach, Refusal};
use crate::notices::Notices;

impl Notices {
    /// `protocol` is TCP or UDP, unless the port is 0, for a ping.
    pub fn refuse(&self, policy: &Policy, protocol: &str, to: SocketAddr, refusal: &Refusal) {
        let (address, port) = (to.ip(), to.port());
        let (what, rule) = match (&refusal.name, port) {
            (None, 0) => (format!("a ping to {address}"), address.to_string()),
            (None, _) => (format!("{protocol} to {to}"), to.to_string()),
            (Some(name), 0) => (format!("a ping to {name} ({address})"), name.clone()),
            (Some(name), _) => (
                format!("{protocol} to {name}:{port} ({address})"),
                format!("{name}:{port}"),
            ),
        };
        let why = match refusal.reach {
            Reach::Public => "",
            Reach::Loopback => ", the host's loopback",
            Reach::LinkLocal => ", a link-local address",
            Reach::Private => ", a private address",
            Reach::Own => ", the host's own address",
            Reach::Nobody => {
                return self.say(format!("refused {what}, which is no one host's address"));
            }
        };
        let rest = if policy.is_default {
            "--allow '*' "
        } else {
            ""
        };
        let quote = if rule.starts_with('[') { "'" } else { "" };
        self.say(format!(
            "refused {what}{why}; {rest}--allow {quote}{rule}{quote} would allow it"
        ));
    }

    pub fn refuse_name(&self, name: &str) {
        self.say(format!(
            "refused to look up {name}; --allow {name} would allow it"
        ));
    }
}
