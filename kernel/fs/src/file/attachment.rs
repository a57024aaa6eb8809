//! A hold on the descriptor that a store has attached to a file's cache.

use alloc::sync::Arc;

use linux_abi::Result;

use crate::{Inode, Location};

/// Keeps the bytes of a regular file in a store within reach. Other files need none.
#[derive(Default)]
pub(crate) struct Attachment(Option<(Arc<Inode>, bool)>);

impl Attachment {
    /// Nothing is written to a store beneath the layer, nor read once it has been copied up.
    #[inline]
    pub fn new(location: &Location, write: bool) -> Result<Self> {
        let inode = location.inode();
        let Some(stored) = inode.stored() else {
            return Ok(Self(None));
        };
        let cache = inode.node.contents().map(|contents| contents.cache());
        let Some(cache) = cache.filter(|cache| cache.is_host()) else {
            return Ok(Self(None));
        };
        let write = write && !stored.is_layered();
        location.persist(|| stored.store().open(stored.id(), cache, write))?;
        Ok(Self(Some((inode.clone(), write))))
    }
}

impl Drop for Attachment {
    #[inline]
    fn drop(&mut self) {
        if let Some((inode, write)) = &self.0
            && let Some(stored) = inode.stored()
        {
            stored.store().release(stored.id(), *write);
        }
    }
}
