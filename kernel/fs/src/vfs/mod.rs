//! The virtual filesystem: one tree of names over many volumes, and Linux's rules for using it.

mod attributes;
mod cache;
mod children;
mod confine;
mod context;
mod detaching;
mod inode;
mod location;
#[cfg(test)]
mod model;
mod mount;
mod mount_tree;
mod mounting;
mod names;
mod node;
mod open;
mod rename;
mod sight;
mod slot;
mod tree;
mod volume;
mod walk;

pub use attributes::NewTime;
pub use cache::{
    Batch, Change, Entry, FOREVER, FileId, Item, Lookup, Mirror, NameIn, Status, Store, Stored,
};
pub(crate) use cache::{Listing, gone_if_stale};
pub(crate) use children::FIRST_POSITION;
pub use confine::Confined;
pub use context::FsContext;
pub use inode::Inode;
pub(crate) use inode::Origin;
pub use location::Location;
pub(crate) use mount::{Mount, reclaim};
pub use mount_tree::MountTree;
pub use mounting::{
    MountInfo, bind, check_mount, check_own_volume, mount, mounts, move_mount, pivot_root, remount,
    shows_all_of, sync_all, unmount,
};
pub(crate) use names::graft;
pub use names::{create, link, remove_directory, unlink};
pub use node::{Attributes, DirEntry, Link, NewFile, Node};
pub use open::{open, open_executable};
pub use rename::rename;
pub use sight::Sight;
pub(crate) use tree::{Dentry, Standing, Tree};
pub(crate) use volume::Protection;
pub use volume::Volume;
pub use walk::{Follow, Path, resolve};
