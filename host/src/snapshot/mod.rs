//! Snapshots: the file, how a monitor writes one of its cell, and how another starts a copy from it.
//!
//! A file may come from anywhere. It has a guest kernel in it and that kernel's memory, and gets the trust
//! that those get: it is granted nothing, and all that it says of the host is looked up afresh.

mod cpu;
mod description;
mod format;
mod restore;
mod save;
mod store;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{OFlags, SealFlags, fcntl_add_seals, fcntl_getfl};

pub(crate) use self::description::{Base, Description, Origin, Role};
use self::format::{Layout, Section};
pub(crate) use self::save::{Offer, Saver};
use crate::error::{Context, Error, Result, describe, printable};
use crate::process::backing::sealable_memfd;

/// A saved cell, from which any number of copies can be [restored](crate::Command::restore). Clones share it.
///
/// Its file must not be changed in place while this or a copy exists. It may be removed or replaced.
#[derive(Clone)]
pub struct Snapshot(Arc<Opened>);

struct Opened {
    /// It is read-only.
    file: File,
    /// What messages call it.
    name: String,
    layout: Layout,
    description: Description,
}

impl Snapshot {
    /// Opens one, and reads all of it to verify its checksums. What isn't a regular file is copied into memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, name) = (path.as_ref(), printable(path.as_ref()));
        let file = File::open(path).context(format_args!("open {name}"))?;
        Self::verified(file, name)
    }

    /// The same for a file that is open. It is read from its start.
    pub fn from_file(file: File) -> Result<Self> {
        Self::verified(file, "the snapshot".into())
    }

    fn verified(file: File, name: String) -> Result<Self> {
        let is_regular = file.metadata().is_ok_and(|it| it.is_file());
        let file = if is_regular { Ok(file) } else { spool(file) };
        let this = Self::trusting(file.map_err(|error| unusable(&name, &error))?, name)?;
        let verified = this.0.layout.verify(&this.0.file);
        verified
            .map_err(|error| this.unusable(&error))
            .and(Ok(this))
    }

    /// Opens one whose checksums another process has just verified.
    pub(crate) fn trusting(file: File, name: String) -> Result<Self> {
        let open = || {
            let file = read_only(file)?;
            let layout = Layout::read(&file)?;
            let text = layout.load(&file, Section::Description)?;
            Ok((file, layout, Description::decode(&text)?))
        };
        let (file, layout, description) = open().map_err(|error| unusable(&name, &error))?;
        Ok(Self(Arc::new(Opened {
            file,
            name,
            layout,
            description,
        })))
    }

    /// Takes what a monitor sends, into memory.
    pub(crate) fn receive(stream: impl Read) -> Result<Self> {
        Self::from_file(spool(stream).context("receive the snapshot")?)
    }

    /// The size of its file, in bytes.
    pub fn size(&self) -> u64 {
        self.0.layout.file_len()
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn description(&self) -> &Description {
        &self.0.description
    }

    /// Where the frames that copies share are in the file.
    pub(crate) fn shared(&self) -> Range<u64> {
        self.0.layout.range(Section::Shared)
    }

    /// The file of its kernel.
    pub(crate) fn kernel(&self) -> io::Result<Vec<u8>> {
        self.0.layout.load(&self.0.file, Section::Kernel)
    }

    fn unusable(&self, error: &io::Error) -> Error {
        unusable(self.name(), error)
    }

    /// The error that says why it can't be restored.
    pub(crate) fn refusal(&self, why: impl fmt::Display) -> Error {
        Error::Config(format!("cannot restore {}: {why}", self.name()))
    }
}

impl AsFd for Snapshot {
    /// Its file, which can only be read.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Snapshot({}, {} bytes)", self.name(), self.size())
    }
}

fn unusable(name: &str, error: &io::Error) -> Error {
    Error::Config(format!("cannot use {name}: {}", describe(error)))
}

/// The cells get the descriptor.
fn read_only(file: File) -> io::Result<File> {
    if fcntl_getfl(&file)? & OFlags::ACCMODE == OFlags::RDONLY {
        return Ok(file);
    }
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::open(path)
}

/// Copies a stream into memory, unless it starts as no snapshot does.
fn spool(mut stream: impl Read) -> io::Result<File> {
    let head = format::read_head(&mut stream)?;
    let mut file = File::from(sealable_memfd(c"snapshot", true)?);
    store::copy(&mut head.as_slice().chain(stream), &mut file)?;
    fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK,
    )?;
    Ok(file)
}
