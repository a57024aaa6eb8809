//! How a fork of the monitor tells it what it has made or found, or why it has failed.

use std::ffi::OsStr;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

use crate::error::{Context, Result, printable};

const MAX_FILES: usize = 64;

/// One end. A message starts with an errno, which is 0 unless the rest says what couldn't be done.
pub struct Reports(OwnedFd);

impl Reports {
    /// Both ends.
    pub fn pair() -> rustix::io::Result<(Self, Self)> {
        let (one, other) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(one), Self(other)))
    }

    /// Tells of something that has been made or found. It never waits.
    pub fn send(&self, facts: &[u8], files: &[BorrowedFd]) {
        self.put(0, facts, files);
    }

    /// Tells of a failure. `action` follows "cannot".
    pub fn fail(&self, action: &str, errno: Errno) {
        self.put(errno.raw_os_error() as u8, action.as_bytes(), &[]);
    }

    fn put(&self, errno: u8, bytes: &[u8], files: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(files));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        _ = net::sendmsg(
            &self.0,
            &[IoSlice::new(&[errno]), IoSlice::new(bytes)],
            &mut control,
            flags,
        );
    }

    /// The next message, unless the sender has ended or none comes in time. A failure is an error.
    pub fn receive(&self, patience: Option<Duration>) -> Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
        let timeout = patience.and_then(|it| it.try_into().ok());
        _ = retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref()));
        let (mut bytes, mut space) = (
            [0; 512],
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))],
        );
        let (mut control, flags) = (
            RecvAncillaryBuffer::new(&mut space),
            RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
        );
        let len = net::recvmsg(
            &self.0,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            flags,
        )
        .map_or(0, |it| it.bytes);
        let files = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(files) => files.collect(),
            _ => Vec::new(),
        });
        match bytes[..len.min(bytes.len())].split_first() {
            None => Ok(None),
            Some((0, facts)) => Ok(Some((facts.into(), files.collect()))),
            Some((&errno, action)) => Err(Errno::from_raw_os_error(errno.into()))
                .context(printable(OsStr::from_bytes(action))),
        }
    }
}

impl From<OwnedFd> for Reports {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Reports {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
