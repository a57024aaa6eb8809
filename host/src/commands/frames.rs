//! Messages on a Unix stream socket: a length of four bytes, with any descriptors, and then the bytes.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const MOST_FILES: usize = 8;

/// Sends one that is made of `parts`. It raises no `SIGPIPE`.
pub fn send(socket: &UnixStream, parts: &[&[u8]], files: &[BorrowedFd]) -> io::Result<()> {
    let len = u32::try_from(parts.iter().map(|it| it.len()).sum::<usize>());
    let len = len.or(Err(io::ErrorKind::FileTooLarge))?.to_le_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let mut slices: Vec<_> = [&len[..]]
        .iter()
        .chain(parts)
        .map(|it| IoSlice::new(it))
        .collect();
    let mut left = &mut slices[..];
    while !left.is_empty() {
        let sent = retry_on_intr(|| sendmsg(socket, left, &mut control, SendFlags::NOSIGNAL))?;
        IoSlice::advance_slices(&mut left, sent);
        control.clear();
    }
    Ok(())
}

/// Waits for one of at most `most` bytes.
pub fn receive(mut socket: &UnixStream, most: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FILES))];
    let (mut control, mut len) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let first = retry_on_intr(|| {
        recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut len)],
            &mut control,
            flags,
        )
    })?;
    let files = control.drain().flat_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => files.collect(),
        _ => Vec::new(),
    });
    let files = files.collect();
    socket.read_exact(&mut len[first.bytes..])?;
    let len = u32::from_le_bytes(len) as usize;
    if len > most {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = vec![0; len];
    socket.read_exact(&mut bytes).and(Ok((bytes, files)))
}
