//! The nodes in a snapshot.
//!
//! Only their numbers and names are taken from the file. A copy's server looks each up again, as it would for
//! a request, so they lead nowhere that the kernel couldn't go itself.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use foldhash::HashMap;
use hypercall::share::{GetattrIn, MAX_NODES};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use super::Kind;
use super::filesystem::Status;
use super::message::Body;
use super::nodes::Id;
use super::server::Server;
use crate::error::printable;
use crate::root::view::View;

const DAMAGED: &str = "it is damaged: its list of files can't be read";

/// It is stored by `postcard`, so its fields are fixed for this version of the file. The nodes come after it, and
/// each directory is followed by what is beneath it.
#[derive(Serialize, Deserialize)]
struct Head {
    /// The last number that a node has had, and how many filesystems have had one.
    last: Id,
    devices: u16,
    count: usize,
}

#[derive(Serialize, Deserialize)]
struct SavedNode {
    id: Id,
    /// 0 for the root of a share.
    parent: Id,
    name: Vec<u8>,
    lookups: u64,
    is_watched: bool,
    /// The numbers of its filesystem and its inode, as the kernel has been told them.
    numbers: (u16, u64),
    mark: Mark,
}

/// What tells that a file of a root is as it was.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    mode: u16,
    size: u64,
    modified: (i64, u32),
}

impl Mark {
    /// Names that a directory's view hides come and go, and change its time.
    fn of(status: &Status, view: View) -> Self {
        let (host, is_directory) = (&status.0, status.kind() == FileType::Directory);
        Self {
            mode: host.stx_mode,
            size: if is_directory { 0 } else { host.stx_size },
            modified: match is_directory && view != View::All {
                true => (0, 0),
                false => (host.stx_mtime.tv_sec, host.stx_mtime.tv_nsec),
            },
        }
    }

    fn kind(self) -> FileType {
        FileType::from_raw_mode(self.mode.into())
    }
}

impl Server {
    /// The nodes that can still be found by name.
    pub fn export(&mut self) -> Vec<u8> {
        let mut children = HashMap::<Id, Vec<Id>>::default();
        for (id, node) in self.nodes.iter() {
            children
                .entry(node.parent.unwrap_or(0))
                .or_default()
                .push(id);
        }
        let (mut left, mut nodes) = (children.remove(&0).unwrap_or_default(), Vec::new());
        while let Some(id) = left.pop() {
            if let Some(node) = self.export_one(id) {
                nodes.push(node);
                left.extend(children.remove(&id).into_iter().flatten());
            }
        }
        let head = Head {
            last: self.nodes.last,
            devices: self.next_device as u16,
            count: nodes.len(),
        };
        let bytes = postcard::to_allocvec(&head);
        let all = bytes.and_then(|it| {
            nodes
                .iter()
                .try_fold(it, |it, node| postcard::to_extend(node, it))
        });
        all.expect("a vector has room")
    }

    fn export_one(&mut self, id: Id) -> Option<SavedNode> {
        let status = self.status(id, 0).ok()?;
        let attr = self.describe(id, &status).attr;
        let node = &self.nodes[id];
        Some(SavedNode {
            id,
            parent: node.parent.unwrap_or(0),
            name: match node.parent {
                Some(_) => node.name.as_ref()?.to_bytes().into(),
                None => Vec::new(),
            },
            lookups: node.lookups,
            is_watched: self.watcher.hears(id),
            numbers: (attr.dev as u16, attr.ino),
            mark: Mark::of(&status, node.view),
        })
    }

    /// Takes them up in a new server. What a volume lacks now is stale, but a root must be as it was.
    pub fn import(&mut self, bytes: &[u8]) -> std::result::Result<(), String> {
        let (saved, mut rest): (Head, _) = postcard::take_from_bytes(bytes).or(Err(DAMAGED))?;
        let roots = self.nodes.last;
        if !(roots..1 << 62).contains(&saved.last) || saved.count > MAX_NODES {
            return Err(DAMAGED.into());
        }
        self.next_device = saved.devices.into();
        for _ in 0..saved.count {
            let (node, after): (SavedNode, _) = postcard::take_from_bytes(rest).or(Err(DAMAGED))?;
            let node = &node;
            rest = after;
            let is_root = node.id <= roots;
            if node.id == 0 || node.id > saved.last || is_root != (node.parent == 0) {
                return Err(DAMAGED.into());
            }
            let Ok(holder) = self.nodes.get(if is_root { node.id } else { node.parent }) else {
                continue;
            };
            // An image is known by its digest.
            let is_base = holder.realm.share == 0;
            let is_compared = is_base && matches!(self.share(holder).kind, Kind::Constant(_));
            let found = if is_root {
                self.status(node.id, 0)
            } else {
                self.find_again(node)
            };
            let is_same =
                |it: &Status| !is_compared || Mark::of(it, self.nodes[node.id].view) == node.mark;
            match found {
                Ok(status) if is_same(&status) => self.take_up(node, &status),
                Ok(_) => return Err(self.changed(node, "is different")),
                Err(_) if is_base => return Err(self.changed(node, "is gone")),
                Err(_) => {}
            }
        }
        self.nodes.last = saved.last;
        Ok(())
    }

    fn find_again(&mut self, node: &SavedNode) -> Result<Status> {
        let name = CString::new(&*node.name).or(Err(Errno::INVAL))?;
        let (name, parent) = (
            Body(name.as_bytes_with_nul()).name()?,
            &self.nodes[node.parent],
        );
        if parent.is_sealed()
            || parent.view.child(&node.name).is_none()
            || self.nodes.get(node.id).is_ok()
        {
            return Err(Errno::NOENT);
        }
        let directory = self.directory(node.parent)?;
        let status = Status::at(&directory, name)?;
        let is_new = self
            .nodes
            .find(self.realm(node.parent, &status), status.identity())
            .is_none();
        if !is_new || status.kind() != node.mark.kind() {
            return Err(Errno::STALE);
        }
        self.nodes.last = node.id - 1;
        if self.remember(node.parent, &directory, name, &status)? != node.id {
            return Err(Errno::STALE);
        }
        self.nodes[node.id].lookups = node.lookups;
        Ok(status)
    }

    /// A filesystem keeps its number only if its inodes do, or two files could come to seem one.
    fn take_up(&mut self, node: &SavedNode, status: &Status) {
        if node.numbers.1 == status.0.stx_ino {
            let device = status.identity().inode.device;
            self.devices.entry(device).or_insert(node.numbers.0.into());
        }
        if node.is_watched {
            _ = self.watch_node(node.id, GetattrIn::default());
        }
    }

    fn changed(&self, node: &SavedNode, how: &str) -> String {
        let above = std::iter::successors(self.nodes.get(node.parent).ok(), |it| {
            self.nodes.get(it.parent?).ok()
        });
        let mut names: Vec<_> = above
            .filter_map(|it| Some(it.name.as_ref()?.to_bytes()))
            .collect();
        names.reverse();
        names.push(&node.name);
        let path = printable(OsStr::from_bytes(&names.join(&b'/')));
        format!("its root has changed: /{path} {how}")
    }
}
