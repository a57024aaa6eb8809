//! Extended attributes. Of the host's, a cell has only `user.*`: the other namespaces hold
//! capabilities, labels and access lists, or steer an overlay.

use std::ffi::CStr;

use hypercall::share::{GetattrIn, MAX_REPLY, SetxattrIn};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, XattrFlags};
use rustix::io::{Errno, Result};

use super::nodes::Id;
use super::resolve::path_of;
use super::server::Server;

fn is_shared(name: &[u8]) -> bool {
    name.starts_with(b"user.")
}

/// What a call puts in a buffer as large as a reply.
fn fetch(call: impl FnOnce(&mut Vec<u8>) -> Result<usize>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(MAX_REPLY);
    match call(&mut bytes) {
        Err(Errno::RANGE) => Err(Errno::TOOBIG),
        result => result.and(Ok(bytes)),
    }
}

impl Server {
    pub(super) fn getxattr(&mut self, id: Id, how: GetattrIn, name: &CStr) -> Result<Vec<u8>> {
        if let Some(xattrs) = self.listed_xattrs(id)? {
            let found = xattrs.into_iter().find(|it| it.0 == name.to_bytes());
            return Ok(found.ok_or(Errno::NODATA)?.1);
        } else if !is_shared(name.to_bytes()) || self.nodes[id].is_sealed() {
            return Err(Errno::NODATA);
        }
        let (file, _) = self.locate(id, how.fh)?;
        fetch(|value| fs::getxattr(path_of(&file), name, spare_capacity(value)))
    }

    pub(super) fn listxattr(&mut self, id: Id, how: GetattrIn) -> Result<Vec<u8>> {
        if let Some(xattrs) = self.listed_xattrs(id)? {
            let names = xattrs.into_iter().map(|it| it.0.into_iter().chain([0]));
            return Ok(names.flatten().collect());
        } else if self.nodes[id].is_sealed() {
            return Ok(Vec::new());
        }
        let (file, _) = self.locate(id, how.fh)?;
        let names = fetch(|names| fs::listxattr(path_of(&file), spare_capacity(names)))?;
        let names = names.split_inclusive(|&byte| byte == 0);
        Ok(names
            .filter(|it| is_shared(it))
            .flatten()
            .copied()
            .collect())
    }

    pub(super) fn setxattr(
        &mut self,
        id: Id,
        how: SetxattrIn,
        name: &CStr,
        value: &[u8],
    ) -> Result<()> {
        let flags = XattrFlags::from_bits_retain(how.flags);
        self.change_xattr(id, how.fh, name, |path| {
            fs::setxattr(path, name, value, flags)
        })
    }

    pub(super) fn removexattr(&mut self, id: Id, how: GetattrIn, name: &CStr) -> Result<()> {
        self.change_xattr(id, how.fh, name, |path| fs::removexattr(path, name))
    }

    fn change_xattr(
        &mut self,
        id: Id,
        handle: u64,
        name: &CStr,
        call: impl FnOnce(&CStr) -> Result<()>,
    ) -> Result<()> {
        let (file, _) = self.locate_writable(id, handle)?;
        if !is_shared(name.to_bytes()) {
            return Err(Errno::OPNOTSUPP);
        }
        call(&path_of(&file))?;
        self.settle_node(id, libc::IN_ATTRIB);
        Ok(())
    }
}
