//! The `ioctl`s about interfaces, as netdevice(7) describes them. Any socket answers them.

use core::net::IpAddr;

use ipnet::IpNet;
use linux_abi::socket::{InterfaceList, InterfaceRequest, sockios as raw};
use linux_abi::{Errno, Result};
use mm::UserPtr;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::inet::Family;
use crate::interfaces::{self, Interface};

/// The length of `struct sockaddr`.
const ADDRESS: usize = 16;

fn put(request: &mut InterfaceRequest, value: &[u8]) {
    request.value[..value.len()].copy_from_slice(value);
}

fn put_address(request: &mut InterfaceRequest, address: IpAddr) {
    put(request, Family::V4.encode((address, 0).into()).bytes());
}

fn put_name(request: &mut InterfaceRequest, interface: Interface) {
    request.name.zero();
    request.name[..interface.name().len()].copy_from_slice(interface.name().as_bytes());
}

fn v4_addresses(interface: Interface) -> impl Iterator<Item = &'static IpNet> {
    interface
        .addresses()
        .iter()
        .filter(|it| it.addr().is_ipv4())
}

pub(crate) fn interface_ioctl(command: u32, argument: usize) -> Result<()> {
    let pointer = UserPtr::<InterfaceRequest>::new(argument);
    let mut request = match command {
        raw::SIOCGIFCONF => return list(UserPtr::new(argument)),
        // They need `CAP_NET_ADMIN`, which no task has.
        _ if raw::CHANGES.contains(&command) => return Err(Errno::EPERM),
        _ if raw::QUESTIONS.contains(&command) => pointer.read()?,
        _ => return Err(Errno::ENOTTY),
    };
    if command == raw::SIOCGIFNAME {
        let interface =
            Interface::numbered(u32::read_from_prefix(&request.value).map_or(0, |it| it.0))?;
        put_name(&mut request, interface);
        return pointer.write(&request);
    }
    let interface = Interface::named(&request.name)?;
    let own = v4_addresses(interface).next().ok_or(Errno::EADDRNOTAVAIL);
    let answer = &mut request;
    match command {
        raw::SIOCGIFINDEX => put(answer, interface.index().as_bytes()),
        raw::SIOCGIFFLAGS => put(answer, (interface.flags() as u16).as_bytes()),
        raw::SIOCGIFMTU => put(answer, interface.mtu().as_bytes()),
        raw::SIOCGIFTXQLEN => put(answer, Interface::QUEUE_LEN.as_bytes()),
        raw::SIOCGIFADDR | raw::SIOCGIFDSTADDR => put_address(answer, own?.addr()),
        raw::SIOCGIFNETMASK => put_address(answer, own?.netmask()),
        raw::SIOCGIFBRDADDR => put_address(
            answer,
            match interface {
                Interface::Loopback => interfaces::unspecified(own?.addr()),
                Interface::Ethernet(_) => own?.broadcast(),
            },
        ),
        raw::SIOCGIFHWADDR => {
            put(answer, &[0; ADDRESS]);
            put(
                answer,
                &[interface.kind().as_bytes(), &interface.mac()].concat(),
            );
        }
        // There is no metric, and no hardware to map.
        _ => answer.value.zero(),
    }
    pointer.write(&request)
}

/// `SIOCGIFCONF`. Without a buffer, it says how long one must be.
fn list(pointer: UserPtr<InterfaceList>) -> Result<()> {
    let mut list = pointer.read()?;
    let (out, size) = (
        UserPtr::<InterfaceRequest>::new(list.buffer),
        size_of::<InterfaceRequest>(),
    );
    let room = if out.is_null() {
        usize::MAX
    } else {
        list.len.max(0) as usize / size
    };
    let all = Interface::all().flat_map(|it| v4_addresses(it).map(move |own| (it, own.addr())));
    list.len = 0;
    for (index, (interface, address)) in all.take(room).enumerate() {
        let mut entry = InterfaceRequest::new_zeroed();
        put_name(&mut entry, interface);
        put_address(&mut entry, address);
        if !out.is_null() {
            out.add(index).write(&entry)?;
        }
        list.len += size as i32;
    }
    pointer.write(&list)
}
