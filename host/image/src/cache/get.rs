//! From the user's words to an unpacked image, reading as little as will tell which image is meant.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use super::names::{Record, Stamp};
use super::{Cache, Image};
use crate::error::{Error, Host, Result, Within, fail, shown};
use crate::name::Name;
use crate::progress::Progress;
use crate::reference::{Local, Reference};
use crate::source::{Files, Registry};
use crate::unpack::WRITE;

/// When a registry is asked what a name stands for, as with `docker run --pull`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Pull {
    /// Only if the cache doesn't know.
    #[default]
    Missing,
    /// Every time. Layers are fetched only if the image is new.
    Always,
    /// Not at all.
    Never,
}

impl Display for Pull {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Missing => "missing",
            Self::Always => "always",
            Self::Never => "never",
        })
    }
}

impl FromStr for Pull {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = [Self::Missing, Self::Always, Self::Never].into_iter();
        all.find(|pull| text.eq_ignore_ascii_case(&pull.to_string()))
            .ok_or_else(|| Error::new("expected missing, always or never"))
    }
}

/// How to get an image.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// When to ask a registry.
    pub pull: Pull,
    /// Draw a progress bar, if standard error is a terminal.
    pub progress: bool,
}

impl Cache {
    /// Returns an image, having first verified and unpacked it if it is new. `reference` is the path
    /// of an OCI layout or a `docker save` archive, a name in a registry, or an ID in the cache.
    pub fn get(&self, reference: &OsStr, options: Options) -> Result<Image> {
        let progress = Progress::new(options.progress);
        let get = || {
            if let Some(id) = self.find_id(reference, 12)?
                && let Some(image) = self.open(&id)?
            {
                return Ok(image);
            }
            match Reference::parse(reference)? {
                Reference::Local(local) => self.get_local(&local, &progress),
                Reference::Remote(name) => self.get_remote(&name, options.pull, &progress),
            }
        };
        get().within(format_args!("image '{}'", shown(reference.as_bytes())))
    }

    fn get_local(&self, local: &Local, progress: &Progress) -> Result<Image> {
        let file = File::open(&local.path)?;
        let (name, metadata) = (local.name(), file.metadata()?);
        let stamp = Stamp::of(&metadata);
        if stamp.is_some()
            && let Some(record) = self.name(&name).filter(|record| record.stamp == stamp)
            && let Some(image) = self.open(&record.id)?
        {
            return Ok(image);
        }
        let files = match metadata.is_dir() {
            true => Files::Directory(local.path.clone()),
            false => Files::archive(file, &self.path, progress)?,
        };
        let image = self.obtain(&files, &files.plan(&local.selector)?, progress)?;
        // A pipe's name will never lead here again.
        if metadata.is_dir() || metadata.is_file() {
            let id = image.id().clone();
            self.remember(&Record { name, id, stamp }).cannot(WRITE)?;
        }
        Ok(image)
    }

    fn get_remote(&self, remote: &Name, pull: Pull, progress: &Progress) -> Result<Image> {
        let name = remote.to_string();
        if pull != Pull::Always
            && let Some(record) = self.name(&name)
            && let Some(image) = self.open(&record.id)?
        {
            return Ok(image);
        }
        if pull == Pull::Never {
            fail!("{name} is not in the cache, and --pull is never");
        }
        progress.say(&format!("asking {}", remote.registry));
        let registry = Registry::connect(remote)?;
        let image = self.obtain(&registry, &registry.plan()?, progress)?;
        let (id, stamp) = (image.id().clone(), None);
        self.remember(&Record { name, id, stamp }).cannot(WRITE)?;
        Ok(image)
    }
}
