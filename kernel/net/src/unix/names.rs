//! The names of Unix sockets: files, and abstract names.
//!
//! The table's lock is also held to change what a socket is linked to. That makes `bind`, `listen`
//! and `connect` each one step, although they lock one socket after another.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::sync::Arc;

use fs::{Follow, Inode, NewFile, Path};
use linux_abi::fs::{Access, FileType};
use linux_abi::net::AF_UNIX;
use linux_abi::socket::MAX_UNIX_ADDRESS;
use linux_abi::{Errno, Result};
use platform::Lock;

use super::{Kind, Unix};
use crate::{Address, Call};

/// How many names of five hexadecimal digits there are.
const AUTOMATIC: u32 = 1 << 20;

pub(super) static NAMES: Lock<Names> = Lock::new(Names {
    sockets: BTreeMap::new(),
    last_automatic: 0,
});

pub(super) struct Names {
    sockets: BTreeMap<Key, Arc<Unix>>,
    last_automatic: u32,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The address of an inode.
    File(usize),
    /// Each kind of socket has abstract names of its own.
    Abstract(Kind, Address),
}

/// A socket's place in the table.
pub(super) struct Binding {
    key: Key,
    /// Keeps the key from passing to another file.
    _inode: Option<Arc<Inode>>,
}

enum Name<'a> {
    Unnamed,
    Abstract,
    File(&'a [u8]),
}

impl<'a> Name<'a> {
    fn of(address: &'a Address) -> Result<Self> {
        match address.split() {
            _ if address.bytes().len() > MAX_UNIX_ADDRESS => Err(Errno::EINVAL),
            Some((AF_UNIX, [])) => Ok(Self::Unnamed),
            Some((AF_UNIX, [0, ..])) => Ok(Self::Abstract),
            Some((AF_UNIX, text)) => {
                let len = text.iter().position(|&byte| byte == 0);
                Ok(Self::File(&text[..len.unwrap_or(text.len())]))
            }
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Key {
    fn file(inode: &Arc<Inode>) -> Self {
        Self::File(Arc::as_ptr(inode).addr())
    }
}

impl Names {
    fn add(
        &mut self,
        socket: &Arc<Unix>,
        address: Address,
        inode: Option<&Arc<Inode>>,
    ) -> Result<()> {
        let key = inode.map_or_else(|| Key::Abstract(socket.kind, address.clone()), Key::file);
        if socket.name.get().is_some() {
            return Err(Errno::EINVAL);
        }
        if self.sockets.contains_key(&key) {
            return Err(Errno::EADDRINUSE);
        }
        self.sockets.insert(key.clone(), socket.clone());
        socket.name.get_or_init(|| address);
        let _inode = inode.cloned();
        socket.state.lock().binding = Some(Binding { key, _inode });
        Ok(())
    }
}

impl Binding {
    /// Frees the name. A file stays, and refuses connections.
    pub fn remove(self) {
        NAMES.lock().sockets.remove(&self.key);
    }
}

pub(super) fn bind(socket: &Arc<Unix>, call: &Call, address: &Address) -> Result<()> {
    let text = match Name::of(address)? {
        Name::Unnamed => return bind_automatically(socket),
        Name::Abstract => return NAMES.lock().add(socket, address.clone(), None),
        Name::File(text) => text,
    };
    let (path, mode) = (|| Path { from: None, text }, call.file.inode().mode());
    let file = match fs::create(call.caller, path(), NewFile::Socket, mode) {
        Err(Errno::EEXIST) => return Err(Errno::EADDRINUSE),
        result => result?,
    };
    let address = Address::in_family(AF_UNIX, &[text, &[0]].concat());
    let added = NAMES.lock().add(socket, address, Some(file.inode()));
    added.inspect_err(|_| _ = fs::unlink(call.caller, path()))
}

/// Gives a socket an abstract name, unless it has a name.
pub(super) fn bind_automatically(socket: &Arc<Unix>) -> Result<()> {
    let mut names = NAMES.lock();
    for _ in 0..=AUTOMATIC {
        if socket.name.get().is_some() {
            return Ok(());
        }
        names.last_automatic = (names.last_automatic + 1) % AUTOMATIC;
        let text = format!("\0{:05x}", names.last_automatic);
        let _ = names.add(socket, Address::in_family(AF_UNIX, text.as_bytes()), None);
    }
    Err(Errno::ENOSPC)
}

/// The socket of this kind that has a name.
pub(super) fn find(call: &Call, kind: Kind, address: &Address) -> Result<Arc<Unix>> {
    let file;
    let key = match Name::of(address)? {
        Name::Unnamed => return Err(Errno::EINVAL),
        Name::Abstract => Key::Abstract(kind, address.clone()),
        Name::File(text) => {
            file = fs::resolve(call.caller, Path { from: None, text }, Follow::Yes)?;
            let inode = file.inode();
            inode.check(call.caller.credentials(), Access::WRITE)?;
            if inode.kind() != FileType::Socket {
                return Err(Errno::ECONNREFUSED);
            }
            Key::file(inode)
        }
    };
    let found = NAMES.lock().sockets.get(&key).cloned();
    match found.ok_or(Errno::ECONNREFUSED)? {
        socket if socket.kind == kind => Ok(socket),
        _ => Err(Errno::EPROTOTYPE),
    }
}
