//! The calls that send and receive.

use alloc::sync::Arc;
use core::mem::offset_of;

use linux_abi::fs::{Fd, IOV_MAX};
use linux_abi::socket::{BatchEntry, MAX_ADDRESS, MessageFlags, MessageHeader};
use linux_abi::time::Timespec;
use linux_abi::{Errno, Result};
use mm::{IoVec, Sink, Source, UserPtr};
use net::{Address, Call, Envelope, Received, SocketFile};
use platform::clock;
use task::Task;

use super::{control, length, read_address, with_socket, write_address};
use crate::fs::with_vectors;

/// A pointer to a field of the struct that `$pointer` points to.
macro_rules! field {
    ($pointer:expr, $type:ty, $field:ident) => {
        $pointer.cast::<u8>().add(offset_of!($type, $field)).cast()
    };
}

pub(super) fn sendto(
    task: &mut Task,
    fd: Fd,
    buffer: UserPtr<u8>,
    len: usize,
    flags: MessageFlags,
    address: UserPtr<u8>,
    address_len: i32,
) -> Result<usize> {
    let source = &mut Source::user(buffer.addr(), len)?;
    with_socket(task, fd, flags, |socket, call| {
        let envelope = addressed(address, address_len)?;
        Arc::clone(socket).send(call, source, envelope)
    })
}

pub(super) fn recvfrom(
    task: &mut Task,
    fd: Fd,
    buffer: UserPtr<u8>,
    len: usize,
    flags: MessageFlags,
    address: UserPtr<u8>,
    address_len: UserPtr<i32>,
) -> Result<usize> {
    let sink = &mut Sink::user(buffer.addr(), len)?;
    with_socket(task, fd, flags, |socket, call| {
        let mut received = Received::default();
        let len = socket.receive(call, sink, &mut received)?;
        write_sender(&received, address, address_len).and(Ok(len))
    })
}

#[inline]
fn addressed(address: UserPtr<u8>, len: i32) -> Result<Envelope> {
    let is_given = !address.is_null() && len != 0;
    Ok(Envelope {
        to: is_given.then(|| read_address(address, len)).transpose()?,
        ..Envelope::default()
    })
}

#[inline]
fn write_sender(received: &Received, address: UserPtr<u8>, len: UserPtr<i32>) -> Result<()> {
    if address.is_null() {
        return Ok(());
    }
    let sender = received.from.as_ref().map_or(&[][..], Address::bytes);
    write_address(sender, address, len)
}

/// Calls `action` with a message's header and its vectors.
fn with_message<R>(
    pointer: UserPtr<MessageHeader>,
    action: impl FnOnce(&MessageHeader, &[IoVec]) -> Result<R>,
) -> Result<R> {
    let header = pointer.read()?;
    if header.name != 0 {
        length(header.name_len)?;
    }
    if header.vector_count > IOV_MAX {
        return Err(Errno::EMSGSIZE);
    }
    let (vectors, count) = (UserPtr::new(header.vectors), header.vector_count as u32);
    with_vectors(vectors, count, |vectors| action(&header, vectors))
}

/// Returns how much it sent, and whether that was all.
fn send(
    task: &Task,
    socket: &SocketFile,
    call: &mut Call,
    message: UserPtr<MessageHeader>,
) -> Result<(usize, bool)> {
    with_message(message, |header, vectors| {
        let name_len = header.name_len.min(MAX_ADDRESS as i32);
        let mut envelope = addressed(UserPtr::new(header.name), name_len)?;
        let source = &mut Source::vectored(vectors)?;
        control::read(task, header, &mut envelope)?;
        let whole = source.len();
        let len = Arc::clone(socket).send(call, source, envelope)?;
        Ok((len, len == whole))
    })
}

fn receive(
    task: &Task,
    socket: &SocketFile,
    call: &mut Call,
    message: UserPtr<MessageHeader>,
) -> Result<usize> {
    with_message(message, |header, vectors| {
        let mut received = Received::default();
        let len = socket.receive(call, &mut Sink::vectored(vectors)?, &mut received)?;
        let name_len = field!(message, MessageHeader, name_len);
        write_sender(&received, UserPtr::new(header.name), name_len)?;
        let mut flags = received.flags | call.flags & MessageFlags::CMSG_CLOEXEC;
        let mut control = control::Writer::new(header);
        control.write(task, received, call.flags);
        flags.set(MessageFlags::CTRUNC, control.is_truncated);
        field!(message, MessageHeader, flags).write(&flags.bits())?;
        field!(message, MessageHeader, control_len).write(&control.used)?;
        Ok(len)
    })
}

pub(super) fn sendmsg(
    task: &mut Task,
    fd: Fd,
    message: UserPtr<MessageHeader>,
    flags: MessageFlags,
) -> Result<usize> {
    with_socket(task, fd, flags, |socket, call| {
        Ok(send(task, socket, call, message)?.0)
    })
}

pub(super) fn recvmsg(
    task: &mut Task,
    fd: Fd,
    message: UserPtr<MessageHeader>,
    flags: MessageFlags,
) -> Result<usize> {
    with_socket(task, fd, flags, |socket, call| {
        receive(task, socket, call, message)
    })
}

/// Handles messages until `step`, which returns a length and whether to go on, says not to. An
/// error counts only if it is the first message's.
fn batch(
    entries: UserPtr<BatchEntry>,
    count: usize,
    mut step: impl FnMut(UserPtr<MessageHeader>) -> Result<(usize, bool)>,
) -> Result<usize> {
    for index in 0..count {
        let entry = entries.add(index);
        let goes_on = step(entry.cast()).and_then(|(len, goes_on)| {
            field!(entry, BatchEntry, len).write(&(len as u32))?;
            Ok(goes_on)
        });
        match goes_on {
            Ok(true) => {}
            Ok(false) => return Ok(index + 1),
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}

pub(super) fn sendmmsg(
    task: &mut Task,
    fd: Fd,
    entries: UserPtr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
) -> Result<usize> {
    with_socket(task, fd, flags, |socket, call| {
        batch(entries, IOV_MAX.min(count as usize), |message| {
            call.renew_timeout();
            send(task, socket, call, message)
        })
    })
}

/// As on Linux, the timeout is only looked at after each message.
pub(super) fn recvmmsg(
    task: &mut Task,
    fd: Fd,
    entries: UserPtr<BatchEntry>,
    count: u32,
    flags: MessageFlags,
    timeout: UserPtr<Timespec>,
) -> Result<usize> {
    let nanos = timeout.read_optional()?.map(Timespec::to_nanos);
    let deadline = (nanos.transpose()?).map(|nanos| nanos.saturating_add(clock::monotonic()));
    let left = || deadline.map(|deadline| deadline.saturating_sub(clock::monotonic()));
    let count = with_socket(task, fd, flags, |socket, call| {
        batch(entries, count as usize, |message| {
            call.renew_timeout();
            let len = receive(task, socket, call, message)?;
            if flags.contains(MessageFlags::WAITFORONE) {
                call.flags |= MessageFlags::DONTWAIT;
            }
            Ok((len, left() != Some(0) && !platform::interrupted()))
        })
    })?;
    if let Some(left) = left() {
        timeout.write(&Timespec::from_nanos(left))?;
    }
    Ok(count)
}
