//! Sending descriptors over Unix sockets.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::io::Result;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// Sends one, and never waits.
pub fn send(socket: &UnixDatagram, file: BorrowedFd) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file]);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    sendmsg(socket, &[IoSlice::new(&[])], &mut control, flags).map(drop)
}

/// Leaves the last close of a file to the host. That of an inotify queue waits for a grace period,
/// which is about as long as a whole short run.
///
/// The file is left in a socket that only its own queue refers to. Closing the peer starts the
/// host's collector of such cycles, which from Linux 6.9 on runs in the background.
pub fn close_in_background(file: OwnedFd) {
    if let Ok((peer, cycle)) = UnixDatagram::pair() {
        _ = send(&peer, file.as_fd()).and_then(|()| send(&peer, cycle.as_fd()));
        drop((file, cycle, peer));
    }
}
