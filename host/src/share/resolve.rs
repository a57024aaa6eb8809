//! From a node to its host file, without leaving the share.
//!
//! Each step opens one name, which is never `..`, follows no link, and must find the file that the
//! node stands for. What it gets is an `O_PATH` descriptor, which opens no device. Everything else
//! is done through that descriptor, so a name that changes afterwards changes nothing.

use std::ffi::{CStr, CString};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use foldhash::HashMap;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fcntl_getfl, open, openat, openat2};
use rustix::io::{Errno, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::contents::is_privileged;
use super::filesystem::{Filesystem, Status};
use super::nodes::{Id, Node};
use super::server::Server;
use crate::process::accounts::folder;

/// For how many lookups a directory counts as contested.
const CONTESTED_LOOKUPS: u8 = 32;

/// An `O_PATH` descriptor.
pub type Anchor = Arc<OwnedFd>;

/// The files that were used last. When the young ones are many, the old ones go.
pub struct Anchors {
    young: HashMap<Id, Anchor>,
    old: HashMap<Id, Anchor>,
    most: usize,
}

impl Anchors {
    /// A cache of at most this many.
    pub fn new(most: usize) -> Self {
        Self {
            young: HashMap::default(),
            old: HashMap::default(),
            most,
        }
    }

    fn get(&mut self, id: Id) -> Option<Anchor> {
        if let Some(anchor) = self.young.get(&id) {
            return Some(anchor.clone());
        }
        let anchor = self.old.remove(&id)?;
        self.insert(id, anchor.clone());
        Some(anchor)
    }

    pub fn insert(&mut self, id: Id, anchor: Anchor) {
        if self.young.len() >= self.most / 2 {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(id, anchor);
    }

    pub fn remove(&mut self, id: Id) {
        self.young.remove(&id);
        self.old.remove(&id);
    }

    pub fn clear(&mut self) {
        self.young.clear();
        self.old.clear();
    }
}

/// Opens one name in a directory, and never follows it.
pub fn open_beneath(
    directory: &OwnedFd,
    name: &CStr,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_MAGICLINKS;
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(directory, name, flags, mode, resolve)
}

/// An `O_PATH` descriptor for one name in a directory.
pub fn anchor(directory: &OwnedFd, name: &CStr) -> Result<OwnedFd> {
    open_beneath(directory, name, OFlags::PATH, Mode::empty())
}

/// A path to exactly what a descriptor stands for, for calls that take no `O_PATH` descriptor.
pub fn path_of(file: impl AsFd) -> CString {
    let path = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
    CString::new(path).expect("digits are not NUL")
}

impl Server {
    /// A directory in which names may be used.
    pub(super) fn directory(&mut self, id: Id) -> Result<Anchor> {
        let node = self.nodes.get(id)?;
        if !node.is_directory() {
            return Err(Errno::NOTDIR);
        } else if node.filesystem == Filesystem::Kernel {
            return Err(Errno::ACCESS);
        }
        let (mut missing, mut next) = (Vec::new(), id);
        let mut directory = loop {
            let node = &self.nodes[next];
            let Some(parent) = node.parent else {
                break self.share(node).root.clone();
            };
            if let Some(directory) = self.directories.get(next) {
                break directory;
            }
            missing.push(next);
            next = parent;
        };
        // A directory is kept only if we would hear of its leaving the share.
        let mut keep = self.watch(next, &directory);
        for &id in missing.iter().rev() {
            let name = self.nodes[id].name.as_deref().ok_or(Errno::STALE)?;
            let child = Arc::new(anchor(&directory, name).map_err(stale)?);
            self.confirm(id, Status::of(&child)?)?;
            directory = child;
            keep &= self.watch(id, &directory);
            if keep {
                self.directories.insert(id, directory.clone());
            }
        }
        Ok(directory)
    }

    /// Any node's file. If its name no longer leads there, the cell's descriptor `handle` may.
    pub(super) fn locate(&mut self, id: Id, handle: u64) -> Result<(Anchor, Status)> {
        let by_name = self.locate_unaided(id);
        by_name.or_else(|errno| self.locate_by_handle(id, handle).ok_or(errno))
    }

    /// The same, for a request that changes the file.
    pub(super) fn locate_writable(&mut self, id: Id, handle: u64) -> Result<(Anchor, Status)> {
        self.check_writable(id)?;
        self.locate_unaided(id).or_else(|errno| {
            // A stale node proves nothing: its number may now be that of a file in a read-only
            // share. So the cell must be able to write to the file already, unless that is gone.
            let (file, status) = self.locate_by_handle(id, handle).ok_or(errno)?;
            let is_gone = status.0.stx_nlink == 0 && status.birth() == self.nodes[id].birth;
            match is_gone || self.cell_writes(handle, &status) == Some(true) {
                true => Ok((file, status)),
                false => Err(errno),
            }
        })
    }

    /// Holds a file that is about to be removed.
    pub(super) fn keep(&mut self, id: Id) -> Result<()> {
        self.check_writable(id)?;
        let (file, _) = self.locate_by_name(id)?;
        self.kept.insert(id, file);
        Ok(())
    }

    /// A kept file that still has a name may have left the share. So it counts only if the cell
    /// could as well have held it by a hard link.
    fn locate_unaided(&mut self, id: Id) -> Result<(Anchor, Status)> {
        self.locate_by_name(id).or_else(|errno| {
            if let (
                Errno::STALE,
                Ok(&Node {
                    parent: Some(parent),
                    ..
                }),
            ) = (errno, self.nodes.get(id))
            {
                self.contested = (parent, CONTESTED_LOOKUPS);
            }
            let file = self.kept.get(id).ok_or(errno)?;
            let status = Status::of(&file)?;
            let is_linkable =
                || status.kind() != FileType::Directory && !is_privileged(&file, &status);
            match status.0.stx_nlink == 0 || is_linkable() {
                true => Ok((file, status)),
                false => Err(errno),
            }
        })
    }

    fn locate_by_handle(&self, id: Id, handle: u64) -> Option<(Anchor, Status)> {
        if handle == 0 || self.nodes.get(id).ok()?.kind() != FileType::RegularFile {
            return None;
        }
        let path = format!("{}/fd/{handle}", folder(self.cell));
        let file = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let status = self.confirm(id, Status::of(&file).ok()?).ok()?;
        Some((Arc::new(file), status))
    }

    /// Whether one of the cell's descriptors is writable, and is of this file. The cell may replace
    /// it at any moment, so both are learnt from one reading.
    pub(super) fn cell_writes(&self, handle: u64, status: &Status) -> Option<bool> {
        let path = format!("{}/fdinfo/{handle}", folder(self.cell));
        let text = std::fs::read_to_string(path).ok()?;
        let field = |name, radix| {
            let digits = text.lines().find_map(|line| line.strip_prefix(name))?;
            u64::from_str_radix(digits.trim(), radix).ok()
        };
        let file = (field("mnt_id:", 10)?, field("ino:", 10)?);
        let writes = field("flags:", 8)? & libc::O_RDWR as u64 != 0;
        Some(writes && file == (status.0.stx_mnt_id, status.0.stx_ino))
    }

    /// What to use if the opening of a file has failed. Landlock keeps a confined monitor from one that
    /// the host has moved out of the shares, so it takes the cell's own descriptor `handle`, provided
    /// that this is of that file, and allows `access`.
    pub(super) fn borrow(
        &self,
        failure: Errno,
        handle: u64,
        status: &Status,
        access: OFlags,
    ) -> Result<OwnedFd> {
        let take = || {
            let cell = pidfd_open(self.cell, PidfdFlags::empty()).ok()?;
            let file = pidfd_getfd(cell, handle.try_into().ok()?, PidfdGetfdFlags::empty()).ok()?;
            let is_it = Status::of(&file).ok()?.identity() == status.identity();
            let flags = fcntl_getfl(&file).ok()?;
            (is_it && flags.contains(access) && !flags.contains(OFlags::PATH)).then_some(file)
        };
        let may_help =
            failure == Errno::ACCESS && handle != 0 && status.kind() == FileType::RegularFile;
        may_help.then(take).flatten().ok_or(failure)
    }

    fn locate_by_name(&mut self, id: Id) -> Result<(Anchor, Status)> {
        let node = self.nodes.get(id)?;
        let file = match node.parent {
            None => {
                let root = self.share(node).root.clone();
                self.watch(id, &root);
                root
            }
            Some(_) if node.is_directory() && node.filesystem != Filesystem::Kernel => {
                self.directory(id)?
            }
            Some(parent) => {
                let directory = self.directory(parent)?;
                let name = self.nodes[id].name.as_deref().ok_or(Errno::STALE)?;
                Arc::new(anchor(&directory, name).map_err(stale)?)
            }
        };
        let status = self.confirm(id, Status::of(&file)?)?;
        Ok((file, status))
    }

    pub(super) fn check_writable(&self, id: Id) -> Result<()> {
        match self.nodes.get(id)?.realm.writable {
            true => Ok(()),
            false => Err(Errno::ROFS),
        }
    }

    /// A node's attributes, with no descriptor if its name will do.
    pub(super) fn status(&mut self, id: Id, handle: u64) -> Result<Status> {
        let node = self.nodes.get(id)?;
        if let Some(parent) = node.parent.filter(|_| !node.is_directory())
            && let Ok(directory) = self.directory(parent)
            && let Some(name) = &self.nodes[id].name
            && let Ok(status) = Status::at(&directory, name).and_then(|it| self.confirm(id, it))
        {
            return Ok(status);
        }
        Ok(self.locate(id, handle)?.1)
    }

    fn confirm(&self, id: Id, status: Status) -> Result<Status> {
        match self.nodes[id].identity == status.identity() {
            true => Ok(status),
            false => Err(Errno::STALE),
        }
    }

    /// Really opens a node's file, provided that it is a regular file or a directory.
    pub(super) fn reopen(&self, id: Id, file: &OwnedFd, flags: OFlags) -> Result<OwnedFd> {
        let node = &self.nodes[id];
        let is_ordinary = matches!(node.kind(), FileType::RegularFile | FileType::Directory);
        if !is_ordinary || node.is_sealed() {
            return Err(Errno::ACCESS);
        }
        // It doesn't wait for whoever has a lease on the file.
        let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let name = rustix::path::DecInt::from_fd(file);
        openat(&self.own_descriptors, name, flags, Mode::empty())
    }
}

fn stale(errno: Errno) -> Errno {
    match errno {
        Errno::NOENT => Errno::STALE,
        errno => errno,
    }
}
