//! A tap device as the other end of the link. Frames pass unread, so what the cell can reach is for
//! the host's own firewall to say.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;

use hypercall::net::Network;
use if_addrs::IfAddr;
use ipnet::{IpAdd, IpNet, IpSub};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketType, netdevice};
use vm_memory::{ReadVolatile, VolatileSlice, WriteVolatile};

use super::device::{Backend, Inlet};
use super::policy::Reach;
use crate::error::{Context, Error, Result, checked, printable};

/// How many frames are read at a turn.
const BATCH: usize = 64;
/// The least MTU that IPv6 allows.
const LEAST_MTU: u16 = 1280;

pub struct Tap {
    device: File,
    is_readable: bool,
}

/// Makes a request about an interface, and returns the number in the answer.
fn ask(fd: impl AsFd, command: libc::Ioctl, name: &str, number: i32) -> rustix::io::Result<i32> {
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let (_, value) = request.split_at_mut(libc::IFNAMSIZ);
    value[..4].copy_from_slice(&number.to_ne_bytes());
    // SAFETY: each caller's request takes a `struct ifreq` that holds no pointer.
    checked(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), command, &raw mut request) })?;
    Ok(i32::from_ne_bytes(
        *request[libc::IFNAMSIZ..]
            .first_chunk()
            .expect("it is longer"),
    ))
}

impl Tap {
    /// Attaches it, and says what the cell's interface is to be.
    pub fn open(name: &str, config: &super::Network) -> Result<(Self, Network)> {
        let action = format!("attach the tap device {}", printable(name));
        let refuse = |why: &str| Err(io::Error::other(why)).context(&action);
        let socket = super::socket([0; 4].into(), SocketType::DGRAM, None).context(&action)?;
        // Attaching would make it.
        if name.len() >= libc::IFNAMSIZ || netdevice::name_to_index(&socket, name).is_err() {
            return refuse("there is none; `ip tuntap add NAME mode tap` makes one");
        }
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK);
        let device = options.open("/dev/net/tun").context("open /dev/net/tun")?;
        let attach = |more| {
            ask(
                &device,
                libc::TUNSETIFF,
                name,
                libc::IFF_TAP | libc::IFF_NO_PI | more,
            )
        };
        match attach(0).or_else(|errno| attach(libc::IFF_MULTI_QUEUE).or(Err(errno))) {
            Err(Errno::INVAL) => return refuse("it is some other kind of device"),
            Err(Errno::BUSY) => return refuse("another program has it"),
            attached => attached.context(&action)?,
        };
        // SAFETY: the request takes an integer. With no offload, frames are whole and summed.
        checked(unsafe { libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, 0) })
            .context(&action)?;
        if ask(&socket, libc::SIOCGIFFLAGS, name, 0).context(&action)? & libc::IFF_UP == 0 {
            return refuse("it is down; `ip link set NAME up` brings it up");
        }
        let mtu = ask(&socket, libc::SIOCGIFMTU, name, 0).context(&action)?;
        let Some(mtu) = u16::try_from(mtu).ok().filter(|&mtu| mtu >= LEAST_MTU) else {
            return refuse("its MTU is under 1280");
        };
        let network = describe(config, &addresses_of(name).context(&action)?, mtu)?;
        let is_readable = false;
        Ok((
            Self {
                device,
                is_readable,
            },
            network,
        ))
    }

    pub fn device(&self) -> &File {
        &self.device
    }
}

/// The host's addresses on an interface, but for link-local ones of IPv6.
fn addresses_of(name: &str) -> io::Result<Vec<IpNet>> {
    let own = if_addrs::get_if_addrs()?
        .into_iter()
        .filter(|it| it.name == name);
    let nets = own.filter_map(|interface| match interface.addr {
        IfAddr::V4(own) => IpNet::new(own.ip.into(), own.prefixlen).ok(),
        IfAddr::V6(own) if own.ip.is_unicast_link_local() => None,
        IfAddr::V6(own) => IpNet::new(own.ip.into(), own.prefixlen).ok(),
    });
    Ok(nets.collect())
}

/// The address after the host's own in its network, or else the one before.
fn beside(host: &IpNet) -> Option<IpNet> {
    let choices: [IpAddr; 2] = match host.addr() {
        IpAddr::V4(own) => [own.saturating_add(1).into(), own.saturating_sub(1).into()],
        IpAddr::V6(own) => [own.saturating_add(1).into(), own.saturating_sub(1).into()],
    };
    let is_edge = |it: &IpAddr| {
        it.is_ipv4() && host.prefix_len() < 31 && [host.network(), host.broadcast()].contains(it)
    };
    let free = choices
        .into_iter()
        .find(|it| host.contains(it) && !is_edge(it))?;
    IpNet::new(free, host.prefix_len()).ok()
}

fn describe(config: &super::Network, hosts: &[IpNet], mtu: u16) -> Result<Network> {
    let firsts = [true, false].map(|is_v4| hosts.iter().find(|it| it.addr().is_ipv4() == is_v4));
    let addresses = match config.addresses.is_empty() {
        true => firsts.into_iter().flatten().filter_map(beside).collect(),
        false => config.addresses.clone(),
    };
    let is_near = |other: &IpAddr| addresses.iter().any(|own| own.contains(other));
    let gateways: Vec<IpAddr> = match config.gateways.is_empty() {
        true => firsts
            .into_iter()
            .flatten()
            .map(IpNet::addr)
            .filter(is_near)
            .collect(),
        false => config.gateways.clone(),
    };
    let is_unfit = |it: &IpAddr| matches!(Reach::of(*it), Reach::Nobody | Reach::Loopback);
    let is_taken = |it: &IpAddr| {
        is_unfit(it) || gateways.contains(it) || hosts.iter().any(|host| host.addr() == *it)
    };
    let has_version = |it: &&IpAddr| {
        addresses
            .iter()
            .any(|own| own.addr().is_ipv4() == it.is_ipv4())
    };
    let problem = if let Some(own) = addresses.iter().map(IpNet::addr).find(is_taken) {
        format!("the cell can't have the address {own}")
    } else if let Some(gateway) = gateways.iter().find(|it| is_unfit(it) || !has_version(it)) {
        format!("the cell has no address from which to reach the gateway {gateway}")
    } else if let Some(first) = addresses.first() {
        // The same from run to run, so that no neighbour's cache goes stale.
        let [.., a, b, c, d] = match first.addr() {
            IpAddr::V4(own) => own.to_ipv6_mapped().octets(),
            IpAddr::V6(own) => own.octets(),
        };
        return Ok(Network {
            mac: [0x02, 0x70, a, b, c, d],
            mtu,
            addresses,
            gateways,
            is_relayed: false,
            is_mirror: false,
            routes: Vec::new(),
            host_services: Vec::new(),
        });
    } else {
        "the tap device has no network to take an address from: give --ip ADDRESS/LENGTH".into()
    };
    Err(Error::Config(problem))
}

impl Backend for Tap {
    /// A frame that the host refuses is lost, as on a wire.
    fn transmit(&mut self, frame: VolatileSlice) {
        _ = self.device.write_volatile(&frame);
    }

    fn note(&mut self, _: u64, _: EventFlags) {
        self.is_readable = true;
    }

    fn deliver(&mut self, inlet: &mut Inlet) -> Result<bool> {
        for _ in 0..BATCH {
            if !self.is_readable || !inlet.has_room()? {
                return Ok(false);
            }
            self.is_readable = inlet.give(|mut frame| {
                let len = self.device.read_volatile(&mut frame).ok()?;
                Some(len.min(frame.len()))
            })?;
        }
        Ok(true)
    }
}
