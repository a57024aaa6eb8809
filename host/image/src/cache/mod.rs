//! The cache of unpacked images.
//!
//! ```text
//! version           the format's number
//! images/ID/        root/, owners and image.json; the ID is the digest of the configuration
//! names/HASH        which image a name last led to
//! work/             what is being unpacked, written or removed
//! ```
//!
//! Everything is made under `work/`, synced, and renamed into place, so what is outside it is whole.

mod get;
mod image;
mod manage;
mod names;
mod work;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, fmt};

pub use get::{Options, Pull};
pub use image::Image;
pub use manage::{Listed, Removed};

use crate::digest::Digest;
use crate::error::{Host, Result, fail, if_present};

const VERSION: u32 = 1;
const VERSION_FILE: &str = "version";
const IMAGES: &str = "images";
const NAMES: &str = "names";
const WORK: &str = "work";

/// A directory of unpacked images, which many processes may use at once.
#[derive(Clone, Debug)]
pub struct Cache {
    path: PathBuf,
}

impl Cache {
    /// The user's cache: `PARACELL_IMAGE_CACHE`, or `paracell/images` in `XDG_CACHE_HOME` or
    /// `~/.cache`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let caches = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
        match variable("PARACELL_IMAGE_CACHE").or(caches.map(|it| it.join("paracell/images"))) {
            Some(path) => Self::at(path),
            None => fail!("there is no home directory for images: set PARACELL_IMAGE_CACHE"),
        }
    }

    /// The cache in a directory, which is made if it is missing.
    pub fn at(path: impl AsRef<Path>) -> Result<Self> {
        let path = path::absolute(path).cannot("find the image cache")?;
        let cache = Self { path };
        let action =
            fmt::from_fn(|out| write!(out, "use the image cache {}", cache.path.display()));
        cache
            .check()
            .cannot(format_args!("{action} (PARACELL_IMAGE_CACHE moves it)"))?;
        Ok(cache)
    }

    fn check(&self) -> io::Result<()> {
        let refuse = |cause: String| Err(io::Error::other(cause));
        (DirBuilder::new().recursive(true).mode(0o700)).create(&self.path)?;
        let owner = fs::metadata(&self.path)?.uid();
        if owner != rustix::process::geteuid().as_raw() {
            return refuse(format!("it belongs to another user, {owner}"));
        }
        let version_file = self.path.join(VERSION_FILE);
        if !version_file.try_exists()? {
            self.initialize()?;
        }
        match if_present(fs::read_to_string(version_file))?.map(|it| it.trim().parse::<u32>()) {
            Some(Ok(VERSION)) => Ok(()),
            Some(Ok(newer)) if newer > VERSION => refuse(format!(
                "a newer paracell made it, in format {newer}, and this one reads format {VERSION}"
            )),
            _ => refuse("it has other files in it".into()),
        }
    }

    /// Takes only an empty directory, since parts of a cache get deleted.
    fn initialize(&self) -> io::Result<()> {
        const DRAFT: &str = ".version";
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            if name != "lost+found" && !name.to_string_lossy().starts_with(DRAFT) {
                return Ok(());
            }
        }
        fs::set_permissions(&self.path, Permissions::from_mode(0o700))?;
        let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT, &self.path)?;
        writeln!(draft, "{VERSION}")?;
        draft.as_file().sync_all()?;
        draft.persist(self.path.join(VERSION_FILE))?;
        sync(&self.path)
    }

    /// Comes before any change. Returns the directory for work in progress.
    fn prepare(&self) -> io::Result<PathBuf> {
        for name in [IMAGES, NAMES, WORK] {
            fs::create_dir_all(self.path.join(name))?;
        }
        work::Work::sweep(&self.path.join(WORK));
        Ok(self.path.join(WORK))
    }

    fn image_path(&self, id: &Digest) -> PathBuf {
        self.path.join(IMAGES).join(id.hex())
    }

    /// The paths in one of its directories.
    fn entries(&self, directory: &str) -> Result<Vec<PathBuf>> {
        let read = || {
            let entries = if_present(fs::read_dir(self.path.join(directory)))?;
            (entries.into_iter().flatten())
                .map(|entry| Ok(entry?.path()))
                .collect::<io::Result<_>>()
        };
        read().cannot("read the image cache")
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
