//! Making, removing and moving names on a writable volume.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use hypercall::share::{CreateIn, EntryOut, LinkIn, MkdirIn, MknodIn, RenameIn};
use libc::{IN_ATTRIB, IN_CREATE, IN_DELETE, IN_MOVE_SELF, IN_MOVED_FROM, IN_MOVED_TO};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::contents::is_privileged;
use super::filesystem::Status;
use super::nodes::Id;
use super::owners::Owner;
use super::resolve::{Anchor, anchor, open_beneath, path_of};
use super::server::Server;
use super::watch::Echo;

/// The bits that a new file may have: neither setuid nor setgid.
const PLAIN: u32 = 0o1777;

impl Server {
    /// A directory that is about to gain a name.
    fn nursery(&mut self, parent: Id) -> Result<Anchor> {
        self.check_writable(parent)?;
        self.nodes.check_room()?;
        self.directory(parent)
    }

    /// Makes a regular file, with a name or without.
    pub(super) fn create(
        &mut self,
        parent: Id,
        how: CreateIn,
        name: Option<&CStr>,
        owner: Owner,
    ) -> Result<(EntryOut, OwnedFd)> {
        let (directory, mode) = (self.nursery(parent)?, how.mode & PLAIN);
        let asked = OFlags::from_bits_retain(how.flags);
        let (path, flags) = match name {
            Some(name) => (name, OFlags::CREATE | OFlags::EXCL),
            None => (c".", OFlags::TMPFILE | asked & OFlags::EXCL),
        };
        let flags = flags | OFlags::RDWR | asked & OFlags::APPEND;
        let file = open_beneath(&directory, path, flags, Mode::from_raw_mode(mode))?;
        let name = name.unwrap_or_default();
        let entry = self.adopt(parent, &directory, name, &file, mode, owner)?;
        Ok((entry, file))
    }

    pub(super) fn mkdir(
        &mut self,
        parent: Id,
        how: MkdirIn,
        name: &CStr,
        owner: Owner,
    ) -> Result<EntryOut> {
        let mode = how.mode & PLAIN;
        self.make(
            parent,
            name,
            FileType::Directory,
            mode,
            owner,
            |directory| fs::mkdirat(directory, name, Mode::from_raw_mode(mode)),
        )
    }

    pub(super) fn mknod(
        &mut self,
        parent: Id,
        how: MknodIn,
        name: &CStr,
        owner: Owner,
    ) -> Result<EntryOut> {
        let (kind, mode) = (FileType::from_raw_mode(how.mode), how.mode & PLAIN);
        self.make(parent, name, kind, mode, owner, |directory| match kind {
            FileType::RegularFile | FileType::Fifo | FileType::Socket => {
                fs::mknodat(directory, name, kind, Mode::from_raw_mode(mode), 0)
            }
            _ => Err(Errno::PERM),
        })
    }

    pub(super) fn symlink(
        &mut self,
        parent: Id,
        name: &CStr,
        target: &CStr,
        owner: Owner,
    ) -> Result<EntryOut> {
        self.make(parent, name, FileType::Symlink, 0, owner, |directory| {
            fs::symlinkat(target, directory, name)
        })
    }

    fn make(
        &mut self,
        parent: Id,
        name: &CStr,
        kind: FileType,
        mode: u32,
        owner: Owner,
        call: impl FnOnce(&OwnedFd) -> Result<()>,
    ) -> Result<EntryOut> {
        let directory = self.nursery(parent)?;
        call(&directory)?;
        let file = anchor(&directory, name)?;
        // Someone else may have put another file there already.
        let status = Status::of(&file)?;
        if status.kind() != kind || self.is_shielded(&status) {
            return Err(Errno::EXIST);
        }
        self.adopt(parent, &directory, name, &file, mode, owner)
    }

    /// Gives a new file its owner, and the bits that the monitor's umask took, and makes its node.
    fn adopt(
        &mut self,
        parent: Id,
        directory: &OwnedFd,
        name: &CStr,
        file: &OwnedFd,
        mode: u32,
        mut owner: Owner,
    ) -> Result<EntryOut> {
        let mut echoes = IN_CREATE;
        if self.caller.must_give(owner) {
            if Status::of(directory)?.mode() & libc::S_ISGID != 0 {
                owner.gid = Owner::KEEP;
            }
            // Some filesystems have no owners or no modes, and the file is made all the same.
            _ = self.caller.give(file, owner);
            echoes |= IN_ATTRIB;
        }
        if mode & self.caller.umask() != 0 {
            let status = Status::of(file)?;
            _ = self.set_mode(
                parent,
                file,
                &status,
                status.mode() | mode & self.caller.umask(),
            );
            echoes |= IN_ATTRIB;
        }
        self.settle(&[(parent, name, echoes)]);
        let status = Status::of(file)?;
        // Whatever had this number is gone.
        let realm = self.nodes[parent].realm;
        if let Some(former) = self.nodes.find(realm, status.identity()) {
            self.retire(former);
        }
        let id = self.remember(parent, directory, name, &status)?;
        Ok(self.entry(id, parent, &status))
    }

    pub(super) fn link(&mut self, parent: Id, how: LinkIn, name: &CStr) -> Result<EntryOut> {
        let directory = self.nursery(parent)?;
        if self.nodes.get(how.oldnodeid)?.realm != self.nodes[parent].realm {
            return Err(Errno::XDEV);
        }
        let (file, status) = self.locate_writable(how.oldnodeid, how.fh)?;
        if is_privileged(&file, &status) && (status.is_device() || !self.allows_setid(parent)) {
            return Err(Errno::PERM);
        }
        fs::linkat(
            CWD,
            path_of(&file),
            &directory,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?;
        self.settle(&[(parent, name, IN_CREATE), (how.oldnodeid, c"", IN_ATTRIB)]);
        let status = Status::of(&file)?;
        let id = self.remember(parent, &directory, name, &status)?;
        Ok(self.entry(id, parent, &status))
    }

    pub(super) fn remove(&mut self, parent: Id, name: &CStr, is_directory: bool) -> Result<()> {
        self.check_writable(parent)?;
        let directory = self.directory(parent)?;
        let status = self.movable(&directory, name)?;
        let mut flags = AtFlags::empty();
        flags.set(AtFlags::REMOVEDIR, is_directory);
        fs::unlinkat(&directory, name, flags)?;
        let survivor = self.note_removal(parent, &status);
        let echoes = [(parent, name, IN_DELETE)].into_iter().chain(survivor);
        self.settle(&echoes.collect::<Vec<_>>());
        Ok(())
    }

    pub(super) fn rename(&mut self, from: Id, how: RenameIn, old: &CStr, new: &CStr) -> Result<()> {
        let (to, flags) = (how.newdir, RenameFlags::from_bits_retain(how.flags));
        // The other flag, for a whiteout, would make a device.
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let realm = self.nodes.get(from)?.realm;
        if realm != self.nodes.get(to)?.realm {
            return Err(Errno::XDEV);
        }
        self.check_writable(from)?;
        let (source, target) = (self.directory(from)?, self.directory(to)?);
        let moved = self.movable(&source, old)?;
        let other = match self.movable(&target, new) {
            Err(Errno::NOENT) => None,
            other => Some(other?),
        };
        fs::renameat_with(&source, old, &target, new, flags)?;
        if other.is_some_and(|it| it.identity() == moved.identity()) {
            return Ok(());
        }
        let mut echoes = Vec::new();
        let mut moves = vec![(moved, (from, old), (to, new))];
        match other {
            Some(other) if flags == RenameFlags::EXCHANGE => {
                moves.push((other, (to, new), (from, old)));
            }
            Some(other) => echoes.extend(self.note_removal(to, &other)),
            None => {}
        }
        for (status, (from, old), (to, new)) in moves {
            // What is kept beneath it may now have an ancestor whose move we would not hear of.
            if status.kind() == FileType::Directory && from != to {
                self.directories.clear();
            }
            echoes.extend([(from, old, IN_MOVED_FROM), (to, new, IN_MOVED_TO)]);
            if let Some(id) = self.nodes.find(realm, status.identity()) {
                echoes.push((id, c"", IN_MOVE_SELF));
                _ = self.nodes.place(id, to, new);
            }
        }
        self.settle(&echoes);
        Ok(())
    }

    /// What a name stands for, unless it must stay where it is.
    fn movable(&self, directory: &OwnedFd, name: &CStr) -> Result<Status> {
        let status = Status::at(directory, name)?;
        match self.is_shielded(&status) {
            true => Err(Errno::BUSY),
            false => Ok(status),
        }
    }

    /// Notes that a file has lost one name in `parent`. If it has others, that has an echo.
    fn note_removal(&mut self, parent: Id, before: &Status) -> Option<Echo<'static>> {
        let was_last = before.kind() == FileType::Directory || before.0.stx_nlink <= 1;
        let id = self
            .nodes
            .find(self.nodes[parent].realm, before.identity())?;
        if was_last {
            self.retire(id);
        }
        (!was_last).then_some((id, c"", IN_ATTRIB))
    }
}
