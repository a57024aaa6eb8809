//! Finding names, singly and by listing a directory, and making nodes of what is found.

use std::ffi::CStr;
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::OwnedFd;

use hypercall::share::{Dirent, DirentPlus, EntryOut, FOREVER, MAX_REPLY, ReadIn};
use rustix::fs::{FileType, Mode, OFlags, RawDir, SeekFrom, seek};
use rustix::io::{Errno, Result};
use zerocopy::IntoBytes;

use super::Kind;
use super::filesystem::{Filesystem, Status};
use super::message::Reply;
use super::nodes::{Id, Node, Realm};
use super::resolve::{anchor, open_beneath};
use super::server::Server;
use crate::root::view::View;

impl Server {
    pub(super) fn lookup(&mut self, parent: Id, name: &CStr) -> Result<EntryOut> {
        let miss = |entry_valid| EntryOut {
            entry_valid,
            ..EntryOut::default()
        };
        let node = self.nodes.get(parent)?;
        if node.is_sealed() || node.view.child(name.to_bytes()).is_none() {
            return Ok(miss(FOREVER));
        }
        let directory = self.directory(parent)?;
        // The host may replace a file faster than the cell can look it up and then use it.
        let is_contested = self.contested.0 == parent && self.contested.1 > 0;
        self.contested.1 -= u8::from(is_contested);
        let held = is_contested
            .then(|| anchor(&directory, name).ok())
            .flatten();
        let status = match held
            .as_ref()
            .map_or_else(|| Status::at(&directory, name), Status::of)
        {
            Err(Errno::NOENT) => return Ok(miss(self.validity(parent))),
            status => status?,
        };
        let entry = self.found(parent, &directory, name, status)?;
        if let Some(file) = held.filter(|_| status.kind() != FileType::Directory) {
            self.kept.insert(entry.nodeid, file.into());
        }
        Ok(entry)
    }

    /// Counts a lookup of a name that has been found, and describes it.
    fn found(
        &mut self,
        parent: Id,
        directory: &OwnedFd,
        name: &CStr,
        mut status: Status,
    ) -> Result<EntryOut> {
        let id = self.remember(parent, directory, name, &status)?;
        // A directory's attributes last only once it is watched, and it is likely to be used.
        if self.nodes[id].is_directory() && self.validity(id) != FOREVER {
            status = self.status(id, 0).unwrap_or(status);
        }
        Ok(self.entry(id, parent, &status))
    }

    /// What the kernel is told of a node that it has found in `parent`.
    pub(super) fn entry(&mut self, id: Id, parent: Id, status: &Status) -> EntryOut {
        let attributes = self.describe(id, status);
        EntryOut {
            nodeid: id,
            entry_valid: self.validity(parent),
            attr_valid: attributes.attr_valid,
            attr: attributes.attr,
            ..EntryOut::default()
        }
    }

    /// The realm of a file in `parent`.
    pub(super) fn realm(&self, parent: Id, status: &Status) -> Realm {
        let Realm { share, writable } = self.nodes[parent].realm;
        let writable = writable && !self.is_shielded(status);
        Realm { share, writable }
    }

    /// Counts a lookup of what has been found under a visible name, and makes its node if need be.
    pub(super) fn remember(
        &mut self,
        parent: Id,
        directory: &OwnedFd,
        name: &CStr,
        status: &Status,
    ) -> Result<Id> {
        let (identity, mut realm) = (status.identity(), self.realm(parent, status));
        let mut filesystem = self.nodes[parent].filesystem;
        if identity.mount != self.nodes[parent].identity.mount {
            let mounted = anchor(directory, name)?;
            if Status::of(&mounted)?.identity() != identity {
                return Err(Errno::STALE);
            }
            filesystem = Filesystem::of(&mounted, status)?;
            realm.writable &= filesystem != Filesystem::Kernel;
        }
        let view = match self.share(&self.nodes[parent]).kind {
            Kind::Constant(top) if top.withholds(status.0.stx_mode.into()) => Some(View::Private),
            _ => self.nodes[parent].view.child(name.to_bytes()),
        };
        let view = view.ok_or(Errno::NOENT)?;
        if let Some(id) = self.nodes.find(realm, identity) {
            // An overlay gives a directory a new birth when it copies it up.
            if self.nodes[id].birth == status.birth() || self.nodes[id].is_directory() {
                self.nodes.place(id, parent, name)?;
                self.nodes[id].view = view;
                self.nodes[id].lookups = self.nodes[id].lookups.saturating_add(1);
                return Ok(id);
            }
            self.retire(id);
        }
        self.nodes.check_room()?;
        let key = self.key(parent, name);
        Ok(self.nodes.add(Node {
            parent: Some(parent),
            name: (!name.is_empty()).then(|| name.into()),
            identity,
            birth: status.birth(),
            realm,
            filesystem,
            view,
            key,
            lookups: 1,
            children: 0,
        }))
    }

    /// Lists as much of a directory as fits. With `plus`, it looks each name up too.
    pub(super) fn list(&mut self, id: Id, how: ReadIn, plus: bool, out: &mut Reply) -> Result<()> {
        if self.nodes.get(id)?.is_sealed() || how.offset == Dirent::END {
            return Ok(());
        }
        let directory = self.directory(id)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let stream = open_beneath(&directory, c".", flags, Mode::empty())?;
        if how.offset != 0 {
            seek(&stream, SeekFrom::Start(how.offset))?;
        }
        // Not much more is read than will fit, since the rest must be read again.
        let mut buffer = [MaybeUninit::uninit(); MAX_REPLY];
        let buffer = &mut buffer[..if plus { MAX_REPLY / 5 } else { MAX_REPLY }];
        let (mut entries, view) = (RawDir::new(&stream, buffer), self.nodes[id].view);
        let mut last = None;
        while let Some(entry) = entries.next().transpose().or_else(ends_listing)? {
            let name = entry.file_name();
            if matches!(name.to_bytes(), b"." | b"..") || view.child(name.to_bytes()).is_none() {
                continue;
            }
            let has_room = match plus {
                true => out.has_room::<DirentPlus>(name, how.size as usize),
                false => out.has_room::<Dirent>(name, how.size as usize),
            };
            if !has_room {
                return last.map(drop).ok_or(Errno::INVAL);
            }
            let mut dirent = Dirent {
                ino: entry.ino(),
                off: entry.next_entry_cookie(),
                namelen: name.count_bytes() as u32,
                kind: match entry.file_type() {
                    FileType::Unknown => libc::DT_UNKNOWN.into(),
                    kind => kind.as_raw_mode() >> 12,
                },
            };
            if !plus {
                dirent.kind = self
                    .listed_mode(id, name)
                    .map_or(dirent.kind, |it| it >> 12);
                last = Some(out.0.len());
                out.put_record(&dirent, name);
                continue;
            }
            let found = Status::at(&directory, name)
                .and_then(|status| self.found(id, &directory, name, status));
            let entry = match found {
                Err(Errno::NOENT) => continue,
                found => found.unwrap_or_default(),
            };
            if entry.nodeid != 0 {
                dirent.kind = entry.attr.mode >> 12;
            }
            last = Some(out.0.len() + offset_of!(DirentPlus, dirent));
            out.put_record(&DirentPlus { entry, dirent }, name);
        }
        if let Some(last) = last {
            out.0[last + offset_of!(Dirent, off)..][..8].copy_from_slice(Dirent::END.as_bytes());
        }
        Ok(())
    }
}

/// A directory that has been removed is empty.
fn ends_listing<T>(errno: Errno) -> Result<Option<T>> {
    match errno {
        Errno::NOENT => Ok(None),
        errno => Err(errno),
    }
}
