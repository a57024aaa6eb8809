//! A program that the caller names on the host, and that is grafted into the cell.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{self, Component, Path, PathBuf};

use rustix::fs::{Access, access, fstatfs};

use super::{DENIED, IRREGULAR, IS_DIRECTORY};

/// How much of a file on a tmpfs may be holes. A cell that reads them through a mapping fills them,
/// with host memory that no limit counts and that outlives the cell.
const HOLES_MAX: u64 = 16 << 20;

/// The first executable of that name on the caller's `PATH`, or else the first file, for its error.
pub fn search(name: &OsStr) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let paths = env::split_paths(&folders).map(|folder| folder.join(name));
    let mut files = paths.filter(|path| path.is_file()).peekable();
    let first = files.peek().cloned();
    files
        .find(|path| access(path, Access::EXEC_OK).is_ok())
        .or(first)
}

pub fn open(path: &Path) -> io::Result<File> {
    let regular = |metadata: Metadata| match metadata.file_type() {
        kind if kind.is_file() => Ok(metadata),
        kind if kind.is_dir() => Err(io::Error::other(IS_DIRECTORY)),
        _ => Err(io::Error::other(IRREGULAR)),
    };
    // Before, since opening a device can have effects, and after, since the name can change.
    regular(fs::metadata(path)?)?;
    access(path, Access::EXEC_OK).or(Err(io::Error::other(DENIED)))?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = regular(file.metadata()?)?;
    let holes = metadata.len().saturating_sub(metadata.blocks() * 512);
    if holes > HOLES_MAX && fstatfs(&file)?.f_type == libc::TMPFS_MAGIC {
        let why = "a sparse file on a tmpfs, whose holes a cell could fill with the host's memory";
        return Err(io::Error::other(why));
    }
    Ok(file)
}

/// The same path, absolute. Links stay, since programs go by their own names, except where the
/// path would mean something else in a cell.
pub fn cell_path(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let special = ["/proc", "/dev/fd", "/dev/stdin"];
    if special.iter().any(|folder| path.starts_with(folder)) {
        return path.canonicalize();
    }
    let mut plain = PathBuf::new();
    for component in path.components() {
        plain.push(component);
        if component == Component::ParentDir {
            plain = plain.canonicalize()?;
        }
    }
    Ok(plain)
}
