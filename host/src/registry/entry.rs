//! A monitor's hold on its cell's name.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{AtFlags, Mode, chmodat, unlinkat};
use rustix::net::{SocketAddrUnix, bind, listen};

use super::directory::{Directory, Holder, socket};
use super::list::is_alive;
use crate::error::{Context, Error, Result};

/// How often to try for a name whose holders keep ending.
const TRIES: usize = 5;
const BACKLOG: i32 = 128;

/// A listening socket in the directory. Dropping it gives the name up.
pub struct Entry {
    directory: Directory,
    name: CString,
    pub(super) listener: UnixListener,
    is_removed: AtomicBool,
}

impl Entry {
    /// Takes a valid name.
    pub fn claim(name: &str) -> Result<Self> {
        let (directory, action) = (Directory::open()?, format!("name a cell {name}"));
        for _ in 0..TRIES {
            // Until it listens, it looks like a leftover.
            match directory
                .lock()
                .and_then(|_locked| listen_at(&directory, name))
            {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                listener => {
                    return listener
                        .and_then(|it| Self::new(directory, name, it))
                        .context(&action);
                }
            }
            let is_taken = match directory.holder(name).context(&action)? {
                Holder::Monitor(stream) => is_alive(stream),
                Holder::Stalled => true,
                Holder::Leftover | Holder::Nobody => {
                    directory.tidy(name).and(Ok(false)).context(&action)?
                }
            };
            if is_taken {
                return Err(Error::Config(format!(
                    "a cell named {name} is running already"
                )));
            }
        }
        Err(io::Error::other("something that is no cell has that name")).context(&action)
    }

    /// Takes a name in a directory that the caller has to itself.
    pub fn listen_in(directory: Directory, name: &str) -> io::Result<Self> {
        let listener = listen_at(&directory, name)?;
        Self::new(directory, name, listener)
    }

    fn new(directory: Directory, name: &str, listener: UnixListener) -> io::Result<Self> {
        Ok(Self {
            listener,
            name: CString::new(name)?,
            directory,
            is_removed: AtomicBool::new(false),
        })
    }

    /// What [`remove`](Self::remove) needs. While the listener is open, nobody else takes the name.
    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.directory.0.as_raw_fd(), self.listener.as_raw_fd()]
    }

    /// Where the name is.
    pub fn directory(&self) -> BorrowedFd<'_> {
        self.directory.0.as_fd()
    }

    /// Leaves the removal of the name to another process.
    pub fn disown(&self) {
        self.is_removed.store(true, SeqCst);
    }

    /// Gives the name up. It doesn't allocate.
    pub fn remove(&self) {
        if !self.is_removed.swap(true, SeqCst) {
            _ = unlinkat(&self.directory.0, self.name.as_c_str(), AtFlags::empty());
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.remove();
    }
}

fn listen_at(directory: &Directory, name: &str) -> io::Result<UnixListener> {
    let (socket, address) = (socket()?, SocketAddrUnix::new(directory.path_of(name))?);
    bind(&socket, &address)?;
    chmodat(
        &directory.0,
        name,
        Mode::RUSR | Mode::WUSR,
        AtFlags::empty(),
    )?;
    listen(&socket, BACKLOG)?;
    Ok(socket.into())
}
