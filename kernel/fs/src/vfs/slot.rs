//! The last component of a path, for the calls that make, move and remove names.

use linux_abi::fs::NAME_MAX;
use linux_abi::{Errno, Result};

use super::cache::{Found, LiveName};
use super::tree::Tree;
use super::walk::{ask, walk};
use crate::{Caller, Follow, Location, Path, resolve};

/// A path's last component, which need not exist, and the directory that it would be in.
pub(super) struct Slot<'a> {
    pub directory: Location,
    /// Empty if the path is all slashes.
    pub name: &'a [u8],
    /// Slashes follow the name, so it has to be a directory's.
    pub slash: bool,
}

impl<'a> Slot<'a> {
    pub fn find(caller: &dyn Caller, path: Path<'a>) -> Result<Self> {
        let Some(last) = path.text.iter().rposition(|&byte| byte != b'/') else {
            let directory = resolve(caller, path, Follow::Yes)?;
            return Ok(Self {
                directory,
                name: b"",
                slash: true,
            });
        };
        let start = path.text[..last]
            .iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |at| at + 1);
        let directory = walk(
            caller,
            Path {
                text: &path.text[..start],
                ..path
            },
            Follow::Yes,
        )?;
        directory.check_searchable(caller.credentials())?;
        Ok(Self {
            directory,
            name: &path.text[start..=last],
            slash: last + 1 < path.text.len(),
        })
    }

    /// Whether the name is one that can be made and removed.
    pub fn is_ordinary(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }

    /// The name in its store, if changes to it are written through.
    pub fn live(&self) -> Option<LiveName<'_>> {
        Some(LiveName {
            stored: self.directory.inode().live()?,
            directory: &self.directory.dentry,
            name: self.name,
        })
    }

    /// What has the name, which must be ordinary. Mounts on it aren't followed.
    pub fn occupant(&self, caller: &dyn Caller) -> Result<Option<Location>> {
        self.occupant_unless(caller, || false)
    }

    /// The same, but a name that the tree doesn't know is taken for free if `assume_free` says so.
    pub fn occupant_unless(
        &self,
        caller: &dyn Caller,
        assume_free: impl FnOnce() -> bool,
    ) -> Result<Option<Location>> {
        if self.name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG);
        }
        let (tree, directory) = (Tree::read(), &self.directory);
        match tree.find(&directory.dentry, self.name) {
            Found::Child(dentry) => return Ok(Some(directory.beside(dentry.clone()))),
            Found::Missing => return Ok(None),
            Found::Unknown => drop(tree),
        }
        if assume_free() {
            return Ok(None);
        }
        match ask(caller, directory, self.name) {
            Err(Errno::ENOENT) => Ok(None),
            result => result.map(Some),
        }
    }
}
