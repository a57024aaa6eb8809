//! The server's state, and the way from a request to its handler. It knows nothing of queues.

use std::os::fd::OwnedFd;

use foldhash::HashMap;
use hypercall::share::{ForgetOne, InHeader, Opcode};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, getrlimit};
use zerocopy::{IntoBytes, TryFromBytes};

use super::locks::Locks;
use super::message::{Body, Reply};
use super::nodes::{Id, Node, Nodes, Realm};
use super::owners::{Caller, Owner};
use super::resolve::Anchors;
use super::watch::Watcher;
use super::{Kind, Share, Status};

/// The file server of one cell.
pub struct Server {
    pub(super) shares: Vec<Share>,
    pub(super) nodes: Nodes,
    pub(super) directories: Anchors,
    /// The files that the cell has removed and still uses.
    pub(super) kept: Anchors,
    /// The directory in which a name has last been found to lead elsewhere, and for how many more
    /// lookups there the file is kept.
    pub(super) contested: (Id, u8),
    pub(super) watcher: Watcher,
    pub(super) locks: Locks,
    pub(super) caller: Caller,
    /// The number by which the kernel knows each of the host's filesystems.
    pub(super) devices: HashMap<(u32, u32), u32>,
    pub(super) next_device: u32,
    /// `/proc/self/fd`.
    pub(super) own_descriptors: OwnedFd,
    /// A process that has the cell's descriptors.
    pub(super) cell: Pid,
}

/// What is left to do for a request that hasn't failed.
pub enum Outcome {
    Done,
    /// This file goes with the reply.
    Attach(OwnedFd),
    /// This may take long, and its result is the reply.
    Later(Box<dyn FnOnce() -> Result<()> + Send>),
}

impl Server {
    /// One for a cell that runs as `user`. It tells `announce` whether it holds events.
    pub fn new(
        shares: Vec<Share>,
        user: Owner,
        cell: Pid,
        announce: impl Fn(bool) + Send + 'static,
    ) -> Result<Self> {
        let mut nodes = Nodes::default();
        for (index, share) in (0..).zip(&shares) {
            nodes.add(Node {
                parent: None,
                name: None,
                identity: share.status.identity(),
                birth: share.status.birth(),
                realm: Realm {
                    share: index,
                    writable: share.is_writable(),
                },
                filesystem: share.filesystem,
                view: share.view(),
                key: paracell_image::Key::ROOT,
                lookups: 0,
                children: 0,
            });
        }
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(Self {
            nodes,
            directories: Anchors::new((descriptors / 4).min(256)),
            contested: (0, 0),
            kept: Anchors::new((descriptors / 8).min(256)),
            watcher: Watcher::new(shares.iter().any(Share::is_volume), Box::new(announce)),
            locks: Locks::new((descriptors / 4).min(4096)),
            caller: Caller::new(user),
            devices: HashMap::default(),
            next_device: 0,
            own_descriptors: open(c"/proc/self/fd", flags, Mode::empty())?,
            shares,
            cell,
        })
    }

    /// Serves one request, whatever its bytes are.
    pub fn serve(&mut self, request: &[u8], reply: &mut Reply) -> Result<Outcome> {
        while let Some(id) = self.nodes.bereft.pop() {
            self.prune(id);
        }
        let mut body = Body(request);
        let header: InHeader = body.take()?;
        let opcode = Opcode::try_read_from_bytes(header.opcode.as_bytes()).or(Err(Errno::NOSYS))?;
        let (id, body) = (header.nodeid, &mut body);
        let owner = Owner {
            uid: header.uid,
            gid: header.gid,
        };
        let is_constant = |node: &Node| !self.share(node).is_volume();
        if !self.nodes.get(id).is_ok_and(is_constant) {
            self.catch_up();
        }
        match opcode {
            Opcode::Lookup => reply.put(&self.lookup(id, body.name()?)?),
            Opcode::BatchForget => {
                while let Ok(one) = body.take() {
                    self.forget(one);
                }
                Ok(())
            }
            Opcode::Getattr => reply.put(&self.getattr(id, body.take()?)?),
            Opcode::Setattr => reply.put(&self.setattr(id, body.take()?)?),
            Opcode::Readlink => reply.put(self.readlink(id)?.as_bytes()),
            Opcode::Statfs => reply.put(&self.statfs(id)?),
            Opcode::Readdir => self.list(id, body.take()?, false, reply),
            Opcode::Readdirplus => self.list(id, body.take()?, true, reply),
            Opcode::Symlink => reply.put(&self.symlink(id, body.name()?, body.string()?, owner)?),
            Opcode::Mknod => reply.put(&self.mknod(id, body.take()?, body.name()?, owner)?),
            Opcode::Mkdir => reply.put(&self.mkdir(id, body.take()?, body.name()?, owner)?),
            Opcode::Link => reply.put(&self.link(id, body.take()?, body.name()?)?),
            Opcode::Unlink => self.remove(id, body.name()?, false),
            Opcode::Rmdir => self.remove(id, body.name()?, true),
            Opcode::Rename2 => self.rename(id, body.take()?, body.name()?, body.name()?),
            Opcode::Getxattr => reply.put(&self.getxattr(id, body.take()?, body.string()?)?[..]),
            Opcode::Listxattr => reply.put(&self.listxattr(id, body.take()?)?[..]),
            Opcode::Setxattr => self.setxattr(id, body.take()?, body.string()?, body.0),
            Opcode::Removexattr => self.removexattr(id, body.take()?, body.string()?),
            Opcode::Getlk => reply.put(&self.getlk(id, body.take()?)?),
            Opcode::Setlk => self.setlk(id, body.take()?),
            Opcode::Keep => self.keep(id),
            Opcode::Watch => self.watch_node(id, body.take()?),
            Opcode::Events => self.watcher.deliver(body.take()?, reply),
            Opcode::Watcher => return self.watcher.descriptor().map(Outcome::Attach),
            Opcode::Fsync => return self.fsync(id, body.take()?),
            Opcode::Fallocate => return self.fallocate(id, body.take()?),
            Opcode::Open => {
                let (attributes, file) = self.open(id, body.take()?)?;
                return reply.put(&attributes).and(Ok(Outcome::Attach(file)));
            }
            Opcode::Create | Opcode::Tmpfile => {
                let how = body.take()?;
                let name = (opcode == Opcode::Create).then(|| body.name());
                let (entry, file) = self.create(id, how, name.transpose()?, owner)?;
                return reply.put(&entry).and(Ok(Outcome::Attach(file)));
            }
        }
        .and(Ok(Outcome::Done))
    }

    /// Lets go of its watches and the cell's locks, as the cell has gone.
    pub fn release(&mut self) {
        (self.watcher, self.locks) = (Watcher::new(false, Box::new(drop)), Locks::new(0));
    }

    pub(super) fn share(&self, node: &Node) -> &Share {
        &self.shares[node.realm.share as usize]
    }

    /// Whether a file is the root of a read-only volume, which no other share may change.
    pub(super) fn is_shielded(&self, status: &Status) -> bool {
        self.shares.iter().any(|share| {
            matches!(share.kind, Kind::Volume { read_only: true })
                && share.status.identity().inode == status.identity().inode
        })
    }

    fn forget(&mut self, ForgetOne { nodeid, nlookup }: ForgetOne) {
        if let Ok(node) = self.nodes.get(nodeid) {
            self.nodes[nodeid].lookups = node.lookups.saturating_sub(nlookup);
            self.prune(nodeid);
        }
    }

    /// Lets go of a node if nothing needs it, and likewise of its ancestors.
    fn prune(&mut self, mut id: Id) {
        while let Some(parent) = self.nodes.prune(id) {
            self.directories.remove(id);
            self.kept.remove(id);
            self.watcher.remove(id);
            self.locks.release(id);
            id = parent;
        }
    }

    /// Notes that a node's file has been removed.
    pub(super) fn retire(&mut self, id: Id) {
        self.nodes.retire(id);
        self.directories.remove(id);
        self.watcher.remove(id);
    }
}
