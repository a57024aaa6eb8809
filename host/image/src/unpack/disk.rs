//! The host's side of an unpacked tree. The paths that come here are already resolved. The host
//! kernel checks that again: it follows no link, and stays beneath the root.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Timestamps};
use rustix::io::Result;

use crate::archive::Time;

const PLAIN: Mode = Mode::from_raw_mode(0o644);
const EXECUTABLE: Mode = Mode::from_raw_mode(0o755);
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Disk {
    root: OwnedFd,
}

impl Disk {
    pub fn create(root: &Path) -> Result<Self> {
        fs::mkdir(root, EXECUTABLE)?;
        let root = fs::open(root, FOLDER, Mode::empty())?;
        Ok(Self { root })
    }

    /// Opens a path's directory, and returns its last name too.
    fn locate<'a>(&self, path: &'a [u8]) -> Result<(OwnedFd, &'a [u8])> {
        let (parent, name) = super::tree::split(path);
        let or_dot = |name: &'a [u8]| if name.is_empty() { b"." } else { name };
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let parent = fs::openat2(&self.root, or_dot(parent), FOLDER, Mode::empty(), resolve)?;
        Ok((parent, or_dot(name)))
    }

    pub fn directory(&self, path: &[u8]) -> Result<()> {
        let (parent, name) = self.locate(path)?;
        fs::mkdirat(parent, name, EXECUTABLE)
    }

    pub fn file(&self, path: &[u8], executable: bool) -> Result<File> {
        let (parent, name) = self.locate(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = if executable { EXECUTABLE } else { PLAIN };
        fs::openat(parent, name, flags, mode).map(File::from)
    }

    pub fn symlink(&self, path: &[u8], target: &[u8]) -> Result<()> {
        let (parent, name) = self.locate(path)?;
        fs::symlinkat(target, parent, name)
    }

    pub fn link(&self, path: &[u8], existing: &[u8]) -> Result<()> {
        let ((parent, name), (old_parent, old_name)) = (self.locate(path)?, self.locate(existing)?);
        fs::linkat(old_parent, old_name, parent, name, AtFlags::empty())
    }

    pub fn remove(&self, path: &[u8], directory: bool) -> Result<()> {
        let (parent, name) = self.locate(path)?;
        let mut flags = AtFlags::empty();
        flags.set(AtFlags::REMOVEDIR, directory);
        fs::unlinkat(parent, name, flags)
    }

    pub fn set_time(&self, path: &[u8], time: Time) -> Result<()> {
        let (parent, name) = self.locate(path)?;
        let times = Timestamps {
            last_access: time,
            last_modification: time,
        };
        fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)
    }
}
