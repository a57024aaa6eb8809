//! Open directories.
//!
//! Positions 0 and 1 are `.` and `..`. In a resident volume the rest are the tree's, and stay
//! valid while other names come and go. Elsewhere they index a list that the node makes whenever a
//! listing starts.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_abi::fs::FileType;
use linux_abi::{Errno, Result};
use mm::Sink;
use platform::Lock;

use crate::vfs::Tree;
use crate::{Addressing, DirEntry, File, FileOps, Io, Listed, Seek};

const DOTS: u64 = 2;

pub(crate) struct Directory {
    snapshot: Lock<Option<Arc<Vec<DirEntry>>>>,
}

impl Directory {
    pub fn new() -> Self {
        Self {
            snapshot: Lock::new(None),
        }
    }

    fn snapshot(&self, io: &Io) -> Result<Arc<Vec<DirEntry>>> {
        if let Some(entries) = self.snapshot.lock().clone().filter(|_| io.offset > DOTS) {
            return Ok(entries);
        }
        let entries = Arc::new(io.file.inode().node.list(io.caller)?);
        *self.snapshot.lock() = Some(entries.clone());
        Ok(entries)
    }
}

impl FileOps for Directory {
    fn addressing(&self) -> Addressing {
        Addressing::Offsets
    }

    fn read(&self, _: &mut Io, _: &mut Sink) -> Result<usize> {
        Err(Errno::EISDIR)
    }

    fn seek(&self, _: &File, position: u64, to: Seek) -> Result<u64> {
        to.count(position, None)
    }

    fn list(&self, io: &Io, take: &mut dyn FnMut(Listed) -> bool) -> Result<()> {
        let directory = &io.file.location().dentry;
        let snapshot = match directory.inode.volume().resident {
            true => None,
            false => Some(self.snapshot(io)?),
        };
        let tree = Tree::read();
        if tree.is_removed(directory) {
            return Err(Errno::ENOENT);
        }
        io.file.note_access();

        let parent = tree.parent(directory).unwrap_or(directory);
        let dots = [(".", directory), ("..", parent)]
            .into_iter()
            .zip(1..)
            .skip(io.offset as usize);
        let dots = dots.map(|((name, dentry), next)| Listed {
            name: name.as_bytes(),
            number: dentry.inode.number(),
            kind: FileType::Directory,
            next,
        });
        let resident = tree
            .children(directory, io.offset)
            .map(|(position, child)| Listed {
                name: tree.name(child),
                number: child.inode.number(),
                kind: child.inode.kind(),
                next: position + 1,
            });
        let made = snapshot
            .iter()
            .flat_map(|entries| entries.iter())
            .zip(DOTS + 1..);
        let made = made
            .skip(io.offset.saturating_sub(DOTS) as usize)
            .map(|(entry, next)| Listed {
                name: &entry.name,
                number: entry.number,
                kind: entry.kind,
                next,
            });
        dots.chain(resident).chain(made).all(take);
        Ok(())
    }
}
