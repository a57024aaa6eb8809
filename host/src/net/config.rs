//! What a cell's network is to be.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::publish::Publish;
use super::rule::Rule;
use crate::error::{Error, Result, printable};

/// The longest name of an interface.
const MAX_NAME: usize = 15;

/// A cell's network. The default is loopback alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Network {
    /// Where its frames go. Without it, [`Mode::User`] if anything is allowed, or else nowhere.
    pub mode: Option<Mode>,
    /// If there are any, all that it may reach.
    pub allow: Vec<Rule>,
    /// Its ports that the host may reach.
    pub publish: Vec<Publish>,
    /// The name servers to use, in place of the host's.
    pub dns: Vec<SocketAddr>,
    /// Its addresses on a tap. Without any, the ones after the tap's own.
    pub addresses: Vec<IpNet>,
    /// Its default routes there. Without any, the tap's own addresses.
    pub gateways: Vec<IpAddr>,
}

/// Where a cell's frames go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Nowhere: it has only loopback.
    None,
    /// To the monitor, which makes the host's own sockets of the flows that its policy allows.
    User,
    /// To the tap device of this name, which must exist.
    Tap(String),
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name =
            |name: &str| (1..=MAX_NAME).contains(&name.len()) && !name.contains(['/', '\0', '%']);
        match text.split_once(':') {
            None if text == "none" => Ok(Self::None),
            None if text == "user" => Ok(Self::User),
            None if ["bridge", "host"].contains(&text) => {
                Err("a cell has no such network; 'user' lets it reach the internet".into())
            }
            Some(("tap", name)) if is_name(name) => Ok(Self::Tap(name.into())),
            Some(("tap", name)) => Err(format!("'{}' is no name for a device", printable(name))),
            _ => Err("expected none, user or tap:NAME".into()),
        }
    }
}

impl Network {
    pub(crate) fn validate(&self) -> Result<()> {
        let is_tap = matches!(self.mode, Some(Mode::Tap(_)));
        let is_relayed = !self.allow.is_empty() || !self.publish.is_empty();
        let can_reach = is_tap || self.mode == Some(Mode::User) || !self.allow.is_empty();
        let is_addressed = !self.addresses.is_empty() || !self.gateways.is_empty();
        let versions = self.gateways.iter().filter(|it| it.is_ipv4()).count();
        let problem = if is_relayed && is_tap {
            "--allow and --publish can't go with a tap, whose frames the monitor doesn't look at"
        } else if is_relayed && self.mode == Some(Mode::None) {
            "--allow and --publish can't go with --net none"
        } else if is_addressed && !is_tap {
            "--ip and --gateway need --net tap:NAME"
        } else if !can_reach && !self.dns.is_empty() {
            "--dns needs --net or --allow"
        } else if is_tap
            && self
                .dns
                .iter()
                .any(|server| server.port() != super::dns::PORT)
        {
            "on a tap, --dns can't have a port"
        } else if versions > 1 || self.gateways.len() - versions > 1 {
            "there can be only one --gateway for each version of IP"
        } else {
            return Ok(());
        };
        Err(Error::Config(problem.into()))
    }
}
