//! The limits that `openat2` puts on a walk.

use alloc::sync::Arc;

use linux_abi::fs::ResolveFlags;
use linux_abi::task::Signal;
use linux_abi::{Errno, Result};

use super::location::Place;
use super::mount::Mount;
use super::tree::Tree;
use crate::{Caller, Credentials, FsContext, Location};

const SCOPED: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::IN_ROOT);

/// A caller whose walks are limited.
pub struct Confined<'a> {
    /// The caller.
    pub caller: &'a dyn Caller,
    /// The limits.
    pub flags: ResolveFlags,
    /// Where its path starts.
    pub start: Location,
}

impl Confined<'_> {
    fn refuse(&self, flags: ResolveFlags, error: Errno) -> Result<()> {
        match self.flags.intersects(flags) {
            true => Err(error),
            false => Ok(()),
        }
    }

    /// The root of the walk, unless it is the caller's.
    pub(super) fn root(&self) -> Option<Place<'_>> {
        self.flags.intersects(SCOPED).then(|| self.start.place())
    }

    /// Checks a path or a link's target that starts with a slash.
    pub(super) fn check_absolute(&self) -> Result<()> {
        self.refuse(ResolveFlags::BENEATH, Errno::EXDEV)
    }

    /// Checks a `..` at `from`, which may have been moved out of bounds since the walk got there.
    pub(super) fn check_ascent<'a>(&self, tree: &'a Tree, from: Place<'a>) -> Result<()> {
        match self.root() {
            Some(root) if from == root => self.check_absolute(),
            Some(root) if !from.lies_in(tree, root) => Err(Errno::EAGAIN),
            _ => Ok(()),
        }
    }

    pub(super) fn check_mount(&self, mount: &Arc<Mount>) -> Result<()> {
        match Arc::ptr_eq(mount, &self.start.mount) {
            true => Ok(()),
            false => self.refuse(ResolveFlags::NO_XDEV, Errno::EXDEV),
        }
    }

    pub(super) fn check_link(&self) -> Result<()> {
        self.refuse(ResolveFlags::NO_SYMLINKS, Errno::ELOOP)
    }

    /// Checks a link that leads straight to a file, as those in `/proc/self/fd` do.
    pub(super) fn check_jump(&self, target: &Location) -> Result<()> {
        self.refuse(ResolveFlags::NO_MAGICLINKS, Errno::ELOOP)?;
        self.refuse(SCOPED, Errno::EXDEV)?;
        self.check_mount(&target.mount)
    }

    /// Checks a lookup that the tree can't answer.
    pub(super) fn check_asking(&self) -> Result<()> {
        self.refuse(ResolveFlags::CACHED, Errno::EAGAIN)
    }
}

impl Caller for Confined<'_> {
    fn credentials(&self) -> &Credentials {
        self.caller.credentials()
    }

    fn context(&self) -> &FsContext {
        self.caller.context()
    }

    fn pid(&self) -> u32 {
        self.caller.pid()
    }

    fn tid(&self) -> u32 {
        self.caller.tid()
    }

    fn file_size_limit(&self) -> u64 {
        self.caller.file_size_limit()
    }

    fn raise(&self, signal: Signal) {
        self.caller.raise(signal);
    }

    fn confinement(&self) -> Option<&Confined<'_>> {
        Some(self)
    }
}
