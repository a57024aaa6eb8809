//! Putting a snapshot at a path, whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat};
use tempfile::{Builder, TempPath};

use super::Snapshot;
use super::format::{BUFFER, Buffer, read_in_parts};
use crate::error::{Context, Result, printable};
use crate::registry::{Remote, Wish};

/// A file that only its owner can read, and that gets its name when it is complete.
struct Draft {
    file: File,
    path: PathBuf,
    /// Its name meanwhile, on a filesystem where it must have one.
    temporary: Option<TempPath>,
}

fn folder(path: &Path) -> &Path {
    path.parent()
        .filter(|it| *it != Path::new(""))
        .unwrap_or(".".as_ref())
}

fn names() -> Builder<'static, 'static> {
    let mut names = Builder::new();
    names.prefix(".snapshot-");
    names
}

impl Draft {
    fn new(path: &Path) -> io::Result<Self> {
        let path = match fs::metadata(path) {
            Ok(it) if it.is_file() => fs::canonicalize(path)?,
            Ok(it) if it.is_dir() => return Err(io::Error::other("it is a directory")),
            Ok(_) => return Err(io::Error::other("it is not a regular file")),
            Err(error) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => return Err(error),
            Err(_) => path.into(),
        };
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, temporary) =
            match rustix::fs::open(folder(&path), flags, Mode::RUSR | Mode::WUSR) {
                Ok(file) => (file.into(), None),
                Err(rustix::io::Errno::OPNOTSUPP) => {
                    let (file, name) = names().tempfile_in(folder(&path))?.into_parts();
                    (file, Some(name))
                }
                Err(errno) => return Err(errno.into()),
            };
        Ok(Self {
            file,
            path,
            temporary,
        })
    }

    fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let temporary = match self.temporary {
            Some(name) => name,
            None => names().make_in(folder(&self.path), link)?.into_temp_path(),
        };
        temporary.persist(&self.path)?;
        // Not every directory can be opened, and the file is in place either way.
        File::open(folder(&self.path)).map_or(Ok(()), |it| it.sync_all())
    }
}

/// As `io::copy`, in larger steps.
pub fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<u64> {
    io::copy(&mut BufReader::with_capacity(BUFFER, from), to)
}

impl Snapshot {
    /// Writes it to a file that only its owner can read. Whatever was there stays until the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let save = || {
            let (mut draft, mut buffer) = (Draft::new(path.as_ref())?, Buffer::new());
            read_in_parts(&self.0.file, 0..self.size(), &mut buffer, |_, part| {
                draft.file.write_all(part)
            })?;
            draft.commit()
        };
        save().context(format_args!("write {}", printable(path.as_ref())))
    }
}

impl Remote {
    fn snapshot_stream(&self) -> Result<impl Read> {
        let (_, mut stream) = self.ask("take a snapshot of", Some(Wish::Snapshot), false)?;
        stream
            .write_all(&[0])
            .context("ask for the snapshot")
            .and(Ok(stream))
    }

    /// Takes a snapshot of it, into memory. It stands still meanwhile, and then goes on.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Snapshot::receive(self.snapshot_stream()?)
    }

    /// The same, straight into a file, as [`Snapshot::save`] writes one.
    pub fn snapshot_to(&self, path: impl AsRef<Path>) -> Result<Snapshot> {
        let name = printable(path.as_ref());
        let action = format!("write {name}");
        let mut draft = Draft::new(path.as_ref()).context(&action)?;
        copy(&mut self.snapshot_stream()?, &mut draft.file).context(&action)?;
        let snapshot = Snapshot::trusting(draft.file.try_clone().context(&action)?, name);
        let ended = || io::Error::other("the cell ended before its snapshot was complete");
        let snapshot = snapshot.map_err(|_| ended()).context(&action)?;
        draft.commit().context(&action).and(Ok(snapshot))
    }
}
