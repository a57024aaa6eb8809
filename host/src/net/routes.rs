//! Whether an address is the host's own. The host's routing table is asked each time, since
//! addresses come and go, and a route can make a whole range local.

use std::net::IpAddr;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::net::{recv, send, socket_with};
use zerocopy::IntoBytes;

/// The lengths of `struct nlmsghdr` and `struct rtmsg`, and where the latter has its type.
const HEADER: usize = 16;
const ROUTE: usize = 12;
const TYPE: usize = 7;

pub struct Routes(OwnedFd);

impl Routes {
    pub fn open() -> Result<Self> {
        socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            None,
        )
        .map(Self)
    }

    /// In doubt, it is. One that has no route isn't, and connecting to it will say so.
    pub fn is_own(&self, address: IpAddr) -> bool {
        const UNROUTED: [Errno; 4] = [
            Errno::NETUNREACH,
            Errno::HOSTUNREACH,
            Errno::ACCESS,
            Errno::OPNOTSUPP,
        ];
        match self.kind(address) {
            Ok(kind) => kind != libc::RTN_UNICAST,
            Err(errno) => !UNROUTED.contains(&errno),
        }
    }

    /// The `RTN_*` type of the route to it.
    fn kind(&self, address: IpAddr) -> Result<u8> {
        let (family, octets) = match address {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        let attribute = [4 + octets.len() as u16, libc::RTA_DST];
        let len = (HEADER + ROUTE) as u32 + u32::from(attribute[0]);
        let header = [
            len,
            (libc::NLM_F_REQUEST as u32) << 16 | u32::from(libc::RTM_GETROUTE),
            0,
            0,
        ];
        let mut route = [0; ROUTE];
        route[..2].copy_from_slice(&[family as u8, 8 * octets.len() as u8]);
        let request = [header.as_bytes(), &route, attribute.as_bytes(), &octets].concat();
        send(&self.0, &request, SendFlags::empty())?;
        let mut reply = [0u32; (HEADER + ROUTE) / 4];
        recv(&self.0, reply.as_mut_bytes(), RecvFlags::DONTWAIT)?;
        match (reply[1] as u16, reply[HEADER / 4] as i32) {
            (libc::RTM_NEWROUTE, _) => Ok(reply.as_bytes()[HEADER + TYPE]),
            (_, error @ -4095..0) => Err(Errno::from_raw_os_error(-error)),
            _ => Err(Errno::IO),
        }
    }
}
