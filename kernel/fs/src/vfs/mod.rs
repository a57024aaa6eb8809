//! The virtual filesystem: one tree of names over many volumes, and Linux's rules for using it.

mod attributes;
mod inode;
mod location;
#[cfg(test)]
mod model;
mod names;
mod node;
mod open;
mod rename;
mod store;
mod tree;
mod volume;
mod walk;

pub use attributes::NewTime;
pub use inode::Inode;
pub use location::{FsContext, Location};
pub use names::{create, link, remove_directory, unlink};
pub use node::{Attributes, DirEntry, Link, NewFile, Node};
pub use open::{open, open_executable};
pub use rename::rename;
pub use store::{Batch, Change, Entry, FOREVER, FileId, Item, Lookup, NameIn, Status, Store};
pub(crate) use tree::{Dentry, Tree};
pub(crate) use volume::Mount;
pub use volume::{Volume, mount, mounts};
pub use walk::{Follow, Path, resolve};
