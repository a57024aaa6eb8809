//! What an image's table says of its files. The unpacked tree belongs to the caller, and has no
//! devices, setuid bits or extended attributes, so the cell is shown the table's instead.

use std::ffi::CStr;

use hypercall::share::Attr;
use paracell_image::{Attributes, Key, Owners};
use rustix::io::{Errno, Result};

use super::Kind;
use super::nodes::Id;
use super::server::Server;

/// Names, and their values.
type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

impl Server {
    fn table(&self, id: Id) -> Option<&Owners> {
        match &self.share(&self.nodes[id]).kind {
            Kind::Image(table) => Some(table),
            _ => None,
        }
    }

    /// The key of a name in a directory. Only an image's are ever used.
    pub(super) fn key(&self, parent: Id, name: &CStr) -> Key {
        match self.table(parent) {
            Some(_) => self.nodes[parent].key.child(name.to_bytes()),
            None => Key::ROOT,
        }
    }

    fn listed(&self, id: Id, key: Key) -> Option<Attributes> {
        self.table(id)?.get(key).ok()?
    }

    /// The mode of a name in a directory, if that is an image's.
    pub(super) fn listed_mode(&self, parent: Id, name: &CStr) -> Option<u32> {
        Some(self.listed(parent, self.key(parent, name))?.mode)
    }

    /// Corrects a node's attributes, if it is an image's.
    pub(super) fn apply_table(&self, id: Id, attr: &mut Attr) {
        if let Some(listed) = self.listed(id, self.nodes[id].key) {
            (attr.mode, attr.uid, attr.gid) = (listed.mode, listed.uid, listed.gid);
            attr.rdev = rustix::fs::makedev(listed.major, listed.minor) as u32;
        }
    }

    /// A node's extended attributes, if it is an image's.
    pub(super) fn listed_xattrs(&self, id: Id) -> Result<Option<Xattrs>> {
        let key = self.nodes.get(id)?.key;
        let listed = self.table(id).zip(self.listed(id, key));
        let xattrs = listed.map(|(table, listed)| table.xattrs(&listed));
        xattrs.transpose().or(Err(Errno::IO))
    }
}
