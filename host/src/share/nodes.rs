//! The table of nodes: the host files that the kernel has looked up and not yet forgotten.
//!
//! A node holds no descriptor. It is a parent and a name, and the identity of what was found there,
//! which is checked at each use. It lasts while it has lookups or children, and the parents always
//! form a tree.

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use hashbrown::HashTable;
use hypercall::share::MAX_NODES;
use paracell_image::Key;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use super::filesystem::{Filesystem, Identity};
use crate::root::view::View;

/// A node's number. None is ever used again.
pub type Id = u64;

/// A part of a share with one access mode. No file is linked or moved from one to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Realm {
    pub share: u32,
    pub writable: bool,
}

/// One host file.
#[derive(Debug)]
pub struct Node {
    /// Its directory, and its name there. A share's root has neither, and a file that has been
    /// removed has no name.
    pub parent: Option<Id>,
    pub name: Option<Box<CStr>>,
    pub identity: Identity,
    pub birth: u32,
    pub realm: Realm,
    pub filesystem: Filesystem,
    pub view: View,
    /// Its place in an image's table.
    pub key: Key,
    pub lookups: u64,
    pub children: u32,
}

impl Node {
    fn place_in_index(&self) -> (Realm, Identity) {
        (self.realm, self.identity)
    }

    pub fn kind(&self) -> FileType {
        self.identity.kind()
    }

    pub fn is_directory(&self) -> bool {
        self.kind() == FileType::Directory
    }

    /// Whether the cell may have only its attributes.
    pub fn is_sealed(&self) -> bool {
        self.filesystem == Filesystem::Kernel || self.view == View::Private
    }
}

/// All of them. Indexing is for numbers that [`get`](Self::get) has accepted.
#[derive(Default)]
pub struct Nodes {
    /// Boxed, so that growing the table moves little.
    nodes: HashMap<Id, Box<Node>>,
    /// Those that aren't retired, by their realm and identity.
    index: HashTable<Id>,
    pub last: Id,
    /// Those that have lost a child. They stay until the request ends, as it may be using them.
    pub bereft: Vec<Id>,
}

impl Nodes {
    pub fn get(&self, id: Id) -> Result<&Node> {
        Ok(self.nodes.get(&id).ok_or(Errno::STALE)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Node)> {
        self.nodes.iter().map(|(&id, node)| (id, &**node))
    }

    pub fn find(&self, realm: Realm, identity: Identity) -> Option<Id> {
        let key = (realm, identity);
        let hash = self.nodes.hasher().hash_one(key);
        self.index
            .find(hash, |&id| self[id].place_in_index() == key)
            .copied()
    }

    /// Fails if no more can be added.
    pub fn check_room(&self) -> Result<()> {
        match self.nodes.len() < MAX_NODES {
            true => Ok(()),
            false => Err(Errno::NFILE),
        }
    }

    pub fn add(&mut self, node: Node) -> Id {
        self.last += 1;
        if let Some(parent) = node.parent {
            self[parent].children += 1;
        }
        self.nodes.insert(self.last, Box::new(node));
        let key = |id: &Id| self.nodes[id].place_in_index();
        let hash = |id: &Id| self.nodes.hasher().hash_one(key(id));
        let entry = self
            .index
            .entry(hash(&self.last), |id| key(id) == key(&self.last), hash);
        entry.insert(self.last);
        self.last
    }

    /// Notes that a node is now this name in `parent`.
    pub fn place(&mut self, id: Id, parent: Id, name: &CStr) -> Result<()> {
        let former = self[id].parent.ok_or(Errno::LOOP)?;
        if former != parent {
            // The host may have turned two directories inside out since we last looked.
            let mut ancestors = std::iter::successors(Some(parent), |&it| self[it].parent);
            if self[id].is_directory() && ancestors.any(|it| it == id) {
                return Err(Errno::STALE);
            }
            self[former].children -= 1;
            self[parent].children += 1;
            self.bereft.push(former);
        }
        let node = &mut self[id];
        node.parent = Some(parent);
        if node.name.as_deref() != Some(name) {
            node.name = Some(name.into());
        }
        Ok(())
    }

    /// Notes that a node's file has been removed, so that the host may use its number again.
    pub fn retire(&mut self, id: Id) {
        self[id].name = None;
        let hash = self.nodes.hasher().hash_one(self[id].place_in_index());
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
    }

    /// Removes a node if nothing needs it, and then returns its parent.
    pub fn prune(&mut self, id: Id) -> Option<Id> {
        let node = self.nodes.get(&id)?;
        let parent = node
            .parent
            .filter(|_| node.lookups == 0 && node.children == 0)?;
        self.retire(id);
        self.nodes.remove(&id);
        if self.nodes.capacity() > 8 * self.nodes.len().max(256) {
            self.nodes.shrink_to(2 * self.nodes.len());
            let hash = |id: &Id| {
                self.nodes
                    .hasher()
                    .hash_one(self.nodes[id].place_in_index())
            };
            self.index.shrink_to(2 * self.index.len(), hash);
        }
        self[parent].children -= 1;
        Some(parent)
    }
}

impl Index<Id> for Nodes {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[&id]
    }
}

impl IndexMut<Id> for Nodes {
    fn index_mut(&mut self, id: Id) -> &mut Node {
        self.nodes.get_mut(&id).expect("the node has been checked")
    }
}
