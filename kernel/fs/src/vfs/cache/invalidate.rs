//! What a store calls when others have changed it. None of this parks or makes a request.
//!
//! A dentry is only marked. If the next lookup finds the same file, the dentry stays, and with it
//! the working directories and mounts beneath.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::known::Cached;
use super::{FileId, Mirror, NameIn};
use crate::Inode;
use crate::vfs::tree::{Dentry, Standing, Tree};

impl Tree {
    fn expire(&mut self, dentry: &Dentry) {
        if let Standing::Cached(_) = self.standing(dentry) {
            self.key.rw(&dentry.links).set_standing(Standing::Cached(0));
        }
    }

    /// Stops trusting what is known of a name, and returns the dentry that has it.
    pub(super) fn doubt(&mut self, directory: &Arc<Dentry>, name: &[u8]) -> Option<Arc<Dentry>> {
        let child = self.child(directory, name).cloned();
        self.forget_miss(directory, name);
        let cached = &mut self.learn(directory).cached;
        cached.amended = true;
        match &child {
            Some(child) => self.expire(child),
            None => cached.listing = None,
        }
        child
    }

    fn doubt_all(&mut self, directory: &Arc<Dentry>) {
        self.learn(directory).cached = Cached::default();
        // The table is borrowed out, so that its dentries can be changed.
        let children = core::mem::take(&mut self.children_mut(directory).by_name);
        children.iter().for_each(|child| self.expire(&child.1));
        self.children_mut(directory).by_name = children;
    }
}

fn expire(inode: &Inode, bytes: bool) {
    if let Some(stored) = inode.live() {
        stored.expire(bytes);
    }
}

impl Mirror {
    /// Stamps a directory, and returns its dentry if it has one.
    fn touch(&self, tree: &Tree, directory: FileId) -> Option<Arc<Dentry>> {
        self.stamp(directory);
        self.inode(directory)?.live()?.dentry(tree)
    }

    /// A name has been made, removed, or moved in or out.
    pub fn invalidate_name(&self, directory: FileId, name: &[u8]) {
        let mut tree = Tree::write();
        if let Some(directory) = self.touch(&tree, directory) {
            directory.inode.note_modification();
            if let Some(child) = tree.doubt(&directory, name) {
                expire(&child.inode, false);
            }
        }
    }

    /// A name has been moved. What is open beneath it, working directories included, follows.
    pub fn invalidate_move(&self, from: NameIn, to: NameIn) {
        let mut tree = Tree::write();
        if let (Some(old), Some(new)) = (self.touch(&tree, from.0), self.touch(&tree, to.0))
            && let Some(moved) = tree.child(&old, from.1).cloned()
            && tree.child(&new, to.1).is_none()
            && !tree.is_covered(&moved)
            && !tree.is_within(&new, &moved)
            && tree.reserve(&new).is_ok()
        {
            tree.detach(&moved);
            tree.attach(&new, to.1, Standing::Cached(0), &moved);
        }
        drop(tree);
        self.invalidate_name(from.0, from.1);
        self.invalidate_name(to.0, to.1);
    }

    /// A file's attributes have changed, and perhaps its bytes.
    pub fn invalidate_file(&self, id: FileId, bytes: bool) {
        self.stamp(id);
        if let Some(inode) = self.inode(id) {
            expire(&inode, bytes);
        }
    }

    /// The same, for the file that has this name.
    pub fn invalidate_child(&self, directory: FileId, name: &[u8], bytes: bool) {
        let tree = Tree::read();
        if let Some(directory) = self.touch(&tree, directory)
            && let Some(child) = tree.child(&directory, name)
        {
            expire(&child.inode, bytes);
        }
    }

    /// Any of a directory's names may have changed.
    pub fn invalidate_directory(&self, id: FileId) {
        let mut tree = Tree::write();
        if let Some(directory) = self.touch(&tree, id) {
            tree.doubt_all(&directory);
        }
    }

    /// Anything may have changed.
    pub fn invalidate_all(&self) {
        self.stamp_all();
        // Without memory for one list of them all, the inodes are taken a share at a time.
        let (mut ids, mut shares) = (Vec::new(), 1);
        let count = self.inodes.lock().len();
        while ids.try_reserve(count / shares as usize).is_err() {
            shares *= 2;
        }
        for share in 0..shares {
            let inodes = self.inodes.lock();
            let all = inodes.iter().map(|it| it.0);
            ids.extend(all.filter(|id| id % shares == share));
            drop(inodes);
            for id in ids.drain(..) {
                self.invalidate_file(id, true);
                self.invalidate_directory(id);
            }
        }
    }
}
