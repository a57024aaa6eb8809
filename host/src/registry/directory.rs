//! The directory that holds the sockets.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::geteuid;

use crate::error::{Context, Result, printable};

/// How long a process that has stopped can keep others from the lock.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Directory(pub File);

/// Who has a name.
pub enum Holder {
    /// A monitor, to which this is connected. It doesn't block.
    Monitor(UnixStream),
    /// One that has stopped taking connections.
    Stalled,
    /// A socket that has outlived its monitor.
    Leftover,
    Nobody,
}

/// While this lasts, no other process binds a socket or removes a leftover.
pub struct Locked<'a>(&'a File);

impl Directory {
    /// Opens it, and makes it if need be.
    pub fn open() -> Result<Self> {
        let variable = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let open = |path: PathBuf| {
            Self::at(&path).context(format_args!(
                "keep the names of cells in {}",
                printable(&path)
            ))
        };
        if let Some(path) = variable("PARACELL_RUNTIME_DIR") {
            return open(path);
        }
        let usual = [
            geteuid().is_root().then(|| "/run".into()),
            variable("XDG_RUNTIME_DIR").filter(|it| it.is_absolute()),
        ];
        let found = usual
            .into_iter()
            .flatten()
            .find_map(|it| Self::at(&it.join("paracell")).ok());
        found.map_or_else(
            || open(format!("/tmp/paracell-{}", geteuid().as_raw()).into()),
            Ok,
        )
    }

    fn at(path: &Path) -> io::Result<Self> {
        let open = || {
            File::options()
                .read(true)
                .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
                .open(path)
        };
        let file = open().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            open()
        })?;
        let status = file.metadata()?;
        if status.uid() != geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        } else if status.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write to it"));
        }
        Ok(Self(file))
    }

    /// A path that is short enough for a socket's address, wherever the directory is.
    pub fn path_of(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }

    pub fn lock(&self) -> io::Result<Locked<'_>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.0.try_lock() {
                Err(fs::TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(200))
                }
                result => return Ok(result.map(|()| Locked(&self.0))?),
            }
        }
    }

    /// The names of its sockets, in order.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.path_of(""))?.flatten();
        let sockets = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_socket()));
        let mut names: Vec<_> = sockets
            .filter_map(|it| it.file_name().into_string().ok())
            .collect();
        names.retain(|name| super::check_name(name).is_ok());
        names.sort_unstable();
        Ok(names)
    }

    pub fn holder(&self, name: &str) -> io::Result<Holder> {
        let (socket, path) = (socket()?, self.path_of(name));
        let is_socket = || {
            path.symlink_metadata()
                .is_ok_and(|it| it.file_type().is_socket())
        };
        match connect(&socket, &SocketAddrUnix::new(&path)?) {
            Ok(()) => Ok(Holder::Monitor(socket.into())),
            Err(Errno::AGAIN) => Ok(Holder::Stalled),
            Err(Errno::CONNREFUSED) if is_socket() => Ok(Holder::Leftover),
            Err(Errno::CONNREFUSED | Errno::NOENT) => Ok(Holder::Nobody),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Removes a name if it is a leftover.
    pub fn tidy(&self, name: &str) -> io::Result<()> {
        let _locked = self.lock()?;
        match self.holder(name)? {
            Holder::Leftover => fs::remove_file(self.path_of(name)),
            _ => Ok(()),
        }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

pub fn socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}
