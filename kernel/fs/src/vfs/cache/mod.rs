//! Files outside the cell, cached in the tree.
//!
//! A [`Store`] answers requests, and a [`Mirror`] turns its answers into inodes and dentries. A
//! mirror is *live*, so that changes are written through and the store invalidates what others
//! change, or else it is *layered*: the store is constant, and changes stay in the cache, pinned.
//! That is all there is to the copy-on-write layer. A changed inode is kept, a new name is an
//! ordinary dentry, and a removed name is hidden.

mod evict;
mod fetch;
mod invalidate;
mod known;
mod listing;
mod mirror;
mod store;
mod stored;
#[cfg(test)]
mod tests;
mod through;

pub(super) use evict::{Clock, DENTRY_WEIGHT, Weight};
pub(crate) use known::Found;
pub(super) use known::Known;
use linux_abi::{Errno, Result};
pub(crate) use listing::Listing;
pub use mirror::Mirror;
use platform::clock;
pub use store::{Batch, Change, Entry, FOREVER, FileId, Item, Lookup, NameIn, Status, Store};
pub use stored::Stored;
pub(super) use through::LiveName;

/// To an application, a file that its store has lost is missing.
pub(crate) fn gone_if_stale<T>(result: Result<T>) -> Result<T> {
    result.map_err(|error| match error {
        Errno::ESTALE => Errno::ENOENT,
        error => error,
    })
}

/// Whether an answer with this expiry still holds.
#[inline]
fn holds(expires: u64) -> bool {
    expires == FOREVER || expires != 0 && clock::monotonic() < expires
}
