//! The arguments of the socket calls.

use alloc::string::String;
use core::fmt::Write;
use core::net::{IpAddr, SocketAddr};

use linux_abi::net as raw;
use linux_abi::socket::{MAX_UNIX_ADDRESS, MessageHeader, SOCK_TYPE_MASK, SocketFlags};
use mm::UserPtr;

use super::names::{Names, names};
use super::shape::{Shape, show_parts};
use super::text::show_bytes;
use crate::args::{Arg, show_address};

pub(super) const FAMILIES: Names =
    names!(raw: AF_UNSPEC AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET);
pub(super) const DIRECTIONS: Names = names!(raw: SHUT_RD SHUT_WR SHUT_RDWR);
pub(super) const LEVELS: Names = names!(raw: SOL_SOCKET SOL_IP SOL_IPV6 SOL_TCP SOL_UDP);
pub(super) const OPTIONS: Names = names!(raw:
    SO_REUSEADDR SO_TYPE SO_ERROR SO_SNDBUF SO_RCVBUF SO_KEEPALIVE SO_LINGER SO_REUSEPORT
    SO_PASSCRED SO_PEERCRED SO_RCVLOWAT SO_RCVTIMEO SO_SNDTIMEO SO_ACCEPTCONN SO_PROTOCOL SO_DOMAIN);
const TYPES: Names = names!(raw: SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET);

pub(super) fn show_type(raw: u64, out: &mut String) {
    let kind = raw & u64::from(SOCK_TYPE_MASK);
    Shape::Named(TYPES).show_before(&[kind], out);
    if raw as u32 != kind as u32 {
        out.push('|');
        SocketFlags::show(raw - kind, out);
    }
}

/// The address in what follows a port.
fn ip_address(family: u32, rest: &[u8]) -> Option<IpAddr> {
    match family {
        raw::AF_INET => Some((*rest.first_chunk::<4>()?).into()),
        raw::AF_INET6 => Some((*rest.get(4..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}

/// An abstract name is shown after `@`.
pub(super) fn show_name(address: u64, len: u64, out: &mut String) {
    let mut bytes = [0; MAX_UNIX_ADDRESS];
    let bytes = &mut bytes[..MAX_UNIX_ADDRESS.min(len as u32 as usize)];
    let is_read = UserPtr::new(address as usize).read_slice(bytes).is_ok();
    let Some((family, path)) = bytes.split_first_chunk().filter(|_| is_read) else {
        return show_address(address, out);
    };
    let family = u16::from_ne_bytes(*family);
    out.push('{');
    Shape::Named(FAMILIES).show_before(&[family.into()], out);
    match path {
        [high, low, rest @ ..] if let Some(ip) = ip_address(family.into(), rest) => {
            _ = write!(
                out,
                ", {}",
                SocketAddr::new(ip, u16::from_be_bytes([*high, *low]))
            );
        }
        _ if u32::from(family) != raw::AF_UNIX => {}
        [] => {}
        [0, name @ ..] => {
            out.push_str(", @");
            show_bytes(address + 3, name.len(), out);
        }
        _ => {
            out.push_str(", ");
            let len = path.iter().position(|&byte| byte == 0);
            show_bytes(address + 2, len.unwrap_or(path.len()), out);
        }
    }
    out.push('}');
}

pub(super) fn show_message(address: u64, out: &mut String) {
    let Ok(header) = UserPtr::<MessageHeader>::new(address as usize).read() else {
        return show_address(address, out);
    };
    out.push_str("{msg_name=");
    show_name(header.name as u64, header.name_len as u64, out);
    out.push_str(", msg_iov=");
    show_parts(header.vectors as u64, header.vector_count as u64, out);
    let _ = write!(out, ", msg_controllen={}}}", header.control_len);
}
