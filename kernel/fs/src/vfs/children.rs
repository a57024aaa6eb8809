//! The children that a directory holds, by name and in the order of its listing.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use hashbrown::HashTable;
use linux_abi::{Errno, Result};

use super::tree::{Dentry, Standing};

/// The position of a directory's first child. Later ones count down, so that a listing gives the
/// newest first, and ends however many names are added meanwhile.
pub(crate) const FIRST_POSITION: u64 = 1 << 62;

#[derive(Default)]
pub(super) struct Children {
    /// Each with the hash of its name.
    pub by_name: HashTable<(u64, Arc<Dentry>)>,
    pub by_position: BTreeMap<u64, Arc<Dentry>>,
    ever_added: u64,
}

impl Children {
    /// Makes room for one more, and chooses its position.
    pub fn reserve(&mut self) -> Result<u64> {
        let room = self.by_name.try_reserve(1, |child| child.0);
        room.or(Err(Errno::ENOSPC))?;
        self.ever_added += 1;
        Ok(FIRST_POSITION - self.ever_added)
    }

    pub fn insert(&mut self, hash: u64, standing: Standing, child: &Arc<Dentry>) {
        self.by_name
            .insert_unique(hash, (hash, child.clone()), |child| child.0);
        if let Standing::Own(position) = standing {
            self.by_position.insert(position, child.clone());
        }
    }

    pub fn remove(&mut self, hash: u64, standing: Standing, child: &Arc<Dentry>) {
        if let Ok(entry) = self
            .by_name
            .find_entry(hash, |it| Arc::ptr_eq(&it.1, child))
        {
            entry.remove();
        }
        if let Standing::Own(position) = standing {
            self.by_position.remove(&position);
        }
    }

    /// Shrinks the table if it has lost most of its names.
    pub fn tidy(&mut self) {
        /// A table for more couldn't be allocated without fail.
        const MOST: usize = 2048;
        let table = &mut self.by_name;
        if table.len() <= MOST && table.capacity() > 8 * table.len().max(1) {
            table.shrink_to(2 * table.len(), |child| child.0);
        }
    }
}
