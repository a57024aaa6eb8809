//! Directories for work in progress. Each has a lock file beside it, which its process holds, so
//! one whose lock is free was left by a process that died, and anyone may clear it away.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::if_present;

/// A claimed path, at which there is nothing yet: a claim takes no block of a full disk. Dropping
/// it removes the directory that is then there.
pub struct Work {
    pub path: PathBuf,
    lock: File,
}

/// Whether a path still leads to an open file. Whoever held its lock may have taken it away.
pub fn is_still_at(file: &File, path: &Path) -> io::Result<bool> {
    let (held, there) = (file.metadata()?, if_present(fs::metadata(path))?);
    Ok(there.is_some_and(|there| (there.dev(), there.ino()) == (held.dev(), held.ino())))
}

/// Takes the lock unless another process has it.
pub fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        result => Ok(result.map(|()| true)?),
    }
}

impl Work {
    /// If another process has it, calls `on_wait` and waits.
    pub fn claim(path: PathBuf, on_wait: impl Fn()) -> io::Result<Self> {
        loop {
            let lock = open_lock(&path)?;
            if !try_lock(&lock)? {
                on_wait();
                lock.lock()?;
            }
            if let Some(work) = Self::adopt(&path, lock)? {
                if_present(fs::remove_dir_all(&path))?;
                return Ok(work);
            }
        }
    }

    fn adopt(path: &Path, lock: File) -> io::Result<Option<Self>> {
        Ok(is_still_at(&lock, &lock_of(path))?.then(|| Self {
            path: path.into(),
            lock,
        }))
    }

    /// Clears away what dead processes left in `parent`, as far as it can.
    pub fn sweep(parent: &Path) {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let path = entry.path().with_extension("");
            if let Ok(lock) = open_lock(&path)
                && try_lock(&lock).unwrap_or(false)
            {
                drop(Self::adopt(&path, lock));
            }
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.path);
        _ = fs::remove_file(lock_of(&self.path));
        _ = self.lock.unlock();
    }
}

fn lock_of(path: &Path) -> PathBuf {
    path.with_extension("lock")
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .open(lock_of(path))
}
