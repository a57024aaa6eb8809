//! The tree that the layers have made so far, kept in memory and mirrored on disk.
//!
//! Paths are resolved against this model, as if its root were `/`. Each entry knows the last layer
//! that made it or put something in it, since a whiteout hides only what lower layers made.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::FileType;

use super::disk::Disk;
use crate::archive::Time;
use crate::error::{Host, Result, fail, shown};
use crate::owners::{Attributes, Key, Table, Xattrs};

const MAX_DEPTH: usize = 256;
/// Linux's limits.
pub const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;
const MAX_LINKS: usize = 40;
/// The memory that the model may take, which is enough for about three million files.
const MAX_MEMORY: usize = 1 << 30;
const ENTRY_COST: usize = 256;

pub const WRITE: &str = "write to the image cache";

/// A file, which hard links share.
#[derive(Default)]
pub struct Node {
    pub attributes: Attributes,
    pub xattrs: Xattrs,
    pub mtime: Time,
    /// A symbolic link's.
    pub target: Vec<u8>,
    pub len: u64,
}

impl Node {
    /// A directory that no member describes.
    fn implied() -> Rc<Self> {
        let mut node = Self::default();
        node.attributes.mode = FileType::Directory.as_raw_mode() | 0o755;
        node.into()
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.attributes.mode)
    }
}

struct Entry {
    node: Rc<Node>,
    layer: usize,
}

/// The root's path is empty, and no other has a slash at either end.
pub struct Tree {
    pub disk: Disk,
    entries: BTreeMap<Vec<u8>, Entry>,
    layer: usize,
    /// Directories in which nothing is left of the layers below this one.
    opaque: HashSet<Vec<u8>>,
    memory: usize,
}

pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    match directory {
        b"" => name.into(),
        _ => [directory, b"/", name].concat(),
    }
}

impl Tree {
    pub fn create(root: &Path) -> Result<Self> {
        let mut tree = Self {
            disk: Disk::create(root).cannot(WRITE)?,
            entries: BTreeMap::new(),
            layer: 0,
            opaque: HashSet::new(),
            memory: 0,
        };
        tree.insert(b"", Node::implied())?;
        Ok(tree)
    }

    pub fn next_layer(&mut self) {
        self.layer += 1;
        self.opaque.clear();
    }

    pub fn get(&self, path: &[u8]) -> Option<&Rc<Node>> {
        self.entries.get(path).map(|entry| &entry.node)
    }

    /// Whether the current layer made this entry, or something in it.
    pub fn is_new(&self, path: &[u8]) -> bool {
        (self.entries.get(path)).is_some_and(|entry| entry.layer == self.layer)
    }

    /// Follows the links in a path. What it leads to needn't exist.
    pub fn resolve(&self, names: &[&[u8]]) -> Result<Vec<u8>> {
        let mut pending: Vec<_> = names.iter().rev().copied().collect();
        let (mut path, mut links) = (Vec::new(), 0);
        while let Some(name) = pending.pop() {
            match name {
                b"" | b"." => continue,
                b".." => path.truncate(split(&path).0.len()),
                _ => path = join(&path, name),
            }
            check(&path)?;
            if let Some(link) = self.get(&path).filter(|node| node.kind().is_symlink()) {
                links += 1;
                if links > MAX_LINKS {
                    fail!("too many levels of symbolic links");
                }
                let absolute = link.target.starts_with(b"/");
                path.truncate(if absolute { 0 } else { split(&path).0.len() });
                pending.extend(link.target.rsplit(|&byte| byte == b'/'));
            }
        }
        Ok(path)
    }

    /// Makes a resolved path a directory of this layer, and those above it too.
    pub fn make_directories(&mut self, path: &[u8]) -> Result<()> {
        let slashes = (0..path.len()).filter(|&at| path[at] == b'/');
        for path in slashes.map(|at| &path[..at]).chain([path]) {
            match self.entries.get_mut(path) {
                Some(entry) if entry.node.kind().is_dir() => entry.layer = self.layer,
                Some(entry) if entry.layer == self.layer => {
                    fail!("{} is not a directory", shown(path))
                }
                _ => {
                    self.remove(path)?;
                    self.insert(path, Node::implied())?;
                    self.disk.directory(path).cannot(WRITE)?;
                }
            }
        }
        Ok(())
    }

    /// Changes the model alone.
    pub fn insert(&mut self, path: &[u8], node: Rc<Node>) -> Result<()> {
        check(path)?;
        let xattrs = node.xattrs.iter();
        let xattrs: usize = xattrs.map(|it| ENTRY_COST + it.0.len() + it.1.len()).sum();
        self.memory += ENTRY_COST + path.len() + node.target.len() + xattrs;
        if self.memory > MAX_MEMORY {
            fail!(
                "the image's names and attributes take over {} GiB",
                MAX_MEMORY >> 30
            );
        }
        let layer = self.layer;
        self.entries.insert(path.into(), Entry { node, layer });
        Ok(())
    }

    /// Removes an entry, if it is there, and all beneath it.
    pub fn remove(&mut self, path: &[u8]) -> Result<()> {
        self.remove_beneath(path, usize::MAX)?;
        self.remove_one(path)
    }

    /// Removes what lower layers have at a path and beneath it.
    pub fn white_out(&mut self, path: &[u8]) -> Result<()> {
        match self.is_new(path) {
            true => self.make_opaque(path),
            false => self.remove(path),
        }
    }

    /// Removes what lower layers have beneath a path.
    pub fn make_opaque(&mut self, path: &[u8]) -> Result<()> {
        if self.entries.contains_key(path) && self.opaque.insert(path.into()) {
            self.remove_beneath(path, self.layer)?;
        }
        Ok(())
    }

    fn remove_beneath(&mut self, path: &[u8], below_layer: usize) -> Result<()> {
        let prefix = join(path, b"");
        let doomed: Vec<_> = (self.entries.range(join(path, b"\x01")..))
            .take_while(|(path, _)| path.starts_with(&prefix))
            .filter(|(_, entry)| entry.layer < below_layer)
            .map(|(path, _)| path.clone())
            .collect();
        doomed
            .iter()
            .rev()
            .try_for_each(|path| self.remove_one(path))
    }

    fn remove_one(&mut self, path: &[u8]) -> Result<()> {
        match self.entries.remove(path) {
            Some(entry) => self
                .disk
                .remove(path, entry.node.kind().is_dir())
                .cannot(WRITE),
            None => Ok(()),
        }
    }

    /// Sets the times, writes the table of owners, and returns the total length of the files.
    pub fn finish(self, owners: &Path) -> Result<u64> {
        let (mut table, mut total) = (Table::default(), 0u64);
        for (path, Entry { node, .. }) in self.entries {
            self.disk.set_time(&path, node.mtime).cannot(WRITE)?;
            table.add(Key::of(&path), node.attributes, &node.xattrs);
            // Only the last of a file's names gets it.
            total = total.saturating_add(Rc::into_inner(node).map_or(0, |node| node.len));
        }
        table.write(owners).cannot(WRITE)?;
        Ok(total)
    }
}

fn check(path: &[u8]) -> Result<()> {
    if path.len() > MAX_PATH || split(path).1.len() > MAX_NAME {
        fail!("the name is too long");
    }
    if path.len() > MAX_DEPTH && path.iter().filter(|&&byte| byte == b'/').count() >= MAX_DEPTH {
        fail!("it is over {MAX_DEPTH} directories deep");
    }
    Ok(())
}
