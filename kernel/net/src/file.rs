//! A socket as an open file.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

use fs::{Caller, Credentials, File, FileOps, Hidden, Io, Node, Volume};
use linux_abi::fs::{FileType, OpenFlags, PollEvents};
use linux_abi::general::SOCKFS_MAGIC;
use linux_abi::ioctl::TIOCOUTQ;
use linux_abi::socket::sockios::SIOCATMARK;
use linux_abi::socket::{MessageFlags, SocketFlags};
use linux_abi::time::NANOS_PER_SEC;
use linux_abi::{Errno, Result};
use mm::{Sink, Source, UserPtr};
use platform::{WaitQueue, clock};

use crate::ioctl::interface_ioctl;
use crate::{Call, Envelope, Received, Socket};

/// The open file of a socket, which closes with it.
pub struct SocketFile(Arc<dyn Socket>);

/// A socket can't be opened again, even through `/proc`.
struct Unopenable;

impl Node for Unopenable {}

impl SocketFile {
    /// Gives a new socket its file.
    pub fn open(who: &Credentials, socket: Arc<dyn Socket>, flags: SocketFlags) -> Arc<File> {
        static VOLUME: Hidden = Hidden::new(|| Volume::new("sockfs", SOCKFS_MAGIC));
        let inode = VOLUME.inode(who, FileType::Socket, 0o777, Unopenable);
        socket.options().inode.store(inode.number(), Relaxed);
        let description = format!("socket:[{}]", inode.number());
        File::new(
            VOLUME.described(inode, description.as_bytes()),
            OpenFlags::RDWR | OpenFlags::from_bits_retain(flags.bits()),
            Box::new(Self(socket)),
        )
    }

    /// Lets go of a file that `close` has taken from its table. If that closes a socket, it waits as
    /// `SO_LINGER` says.
    #[inline]
    pub fn release(file: Arc<File>) {
        let socket = Self::of(&file)
            .ok()
            .filter(|_| Arc::strong_count(&file) == 1);
        let lingering = socket.and_then(|it| Some((it.options().linger()?, it.0.clone())));
        drop(file);
        if let Some((seconds, socket)) = lingering {
            socket.linger(clock::monotonic() + u64::from(seconds) * NANOS_PER_SEC);
        }
    }

    /// The socket behind a file.
    #[inline]
    pub fn of(file: &File) -> Result<&Self> {
        file.downcast().ok_or(Errno::ENOTSOCK)
    }
}

impl Deref for SocketFile {
    type Target = Arc<dyn Socket>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[inline]
fn call<'a>(io: &Io<'a>) -> Call<'a> {
    let mut flags = MessageFlags::empty();
    flags.set(MessageFlags::DONTWAIT, io.nonblocking);
    Call::new(io.caller, io.file, flags)
}

impl FileOps for SocketFile {
    fn read(&self, io: &mut Io, sink: &mut Sink) -> Result<usize> {
        if sink.is_empty() {
            return Ok(0);
        }
        self.receive(&mut call(io), sink, &mut Received::default())
    }

    fn write(&self, io: &mut Io, source: &mut Source) -> Result<usize> {
        Arc::clone(self).send(&mut call(io), source, Envelope::default())
    }

    fn poll_for(&self, wanted: PollEvents) -> PollEvents {
        self.0.poll(wanted)
    }

    fn poll(&self) -> PollEvents {
        self.0.poll(PollEvents::all())
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(self.0.queue())
    }

    fn available(&self, _: &File) -> Result<u64> {
        Ok(self.unread()? as u64)
    }

    fn ioctl(&self, _: &dyn Caller, command: u32, argument: usize) -> Result<usize> {
        match command {
            // `SIOCOUTQ` is another name for it.
            TIOCOUTQ => UserPtr::new(argument).write(&(self.unsent() as i32))?,
            // No urgent byte is ever set aside.
            SIOCATMARK if self.identity().kind == linux_abi::net::SOCK_STREAM => {
                UserPtr::new(argument).write(&0i32)?
            }
            _ => interface_ioctl(command, argument)?,
        }
        Ok(0)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        Arc::clone(self).close();
    }
}
