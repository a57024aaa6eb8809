//! The options of `paracell run` about the network.

use std::net::{IpAddr, SocketAddr};

use paracell::{IpNet, Mode, Network, Publish, Rule};

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
#[group(skip)]
pub struct Args {
    /// none, for loopback alone; user, to reach public addresses; or tap:NAME [default: none]
    #[arg(long = "net", alias = "network", value_name = "MODE")]
    mode: Option<Mode>,
    /// Let the cell reach only this: a name, *.name, an address, a CIDR, or * for all that is public
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allow: Vec<Rule>,
    /// Let the host reach a port of the cell's, on 127.0.0.1 unless ADDR says otherwise
    #[arg(short, long, value_name = "[ADDR:]HOST:GUEST[/udp]")]
    publish: Vec<Publish>,
    /// Use this name server [default: the host's]
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = server, value_delimiter = ',')]
    dns: Vec<SocketAddr>,
    /// The cell's address on a tap [default: the one after the tap's own]
    #[arg(long, alias = "ip6", value_name = "ADDR/LENGTH", value_parser = address)]
    ip: Vec<IpNet>,
    /// Its default route there [default: the tap's own address]
    #[arg(long, value_name = "ADDR")]
    gateway: Vec<IpAddr>,
}

impl Args {
    pub fn config(&self) -> Network {
        let mut network = Network::default();
        network.mode = self.mode.clone();
        network.allow = self.allow.clone();
        network.publish = self.publish.clone();
        network.dns = self.dns.clone();
        network.addresses = self.ip.clone();
        network.gateways = self.gateway.clone();
        network
    }
}

fn server(text: &str) -> Result<SocketAddr, &'static str> {
    let with_usual_port = |_| {
        text.trim()
            .parse()
            .map(|address| SocketAddr::new(address, 53))
    };
    text.trim()
        .parse()
        .or_else(with_usual_port)
        .or(Err("expected an IP address, perhaps with a port"))
}

/// Without a length, it has the usual one.
fn address(text: &str) -> Result<IpNet, &'static str> {
    let usual =
        |address: IpAddr| IpNet::new_assert(address, if address.is_ipv4() { 24 } else { 64 });
    text.parse()
        .or_else(|_| text.parse().map(usual))
        .or(Err("expected an address such as 192.168.7.2/24"))
}
