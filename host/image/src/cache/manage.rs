//! Listing and removing images.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use super::image::{SUMMARY, Summary};
use super::names::Record;
use super::work::{Work, try_lock};
use super::{Cache, IMAGES, WORK};
use crate::digest::{Digest, is_hex};
use crate::error::{Host, Result, Within, fail, if_present, shown};
use crate::name::Name;
use crate::reference::Local;

const REMOVE: &str = "remove it";

/// An image, as [`Cache::list`] shows it.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The digest of its configuration.
    pub id: Digest,
    /// The tags and paths that last led to it, in order. They are unescaped.
    pub names: Vec<String>,
    /// The total length of its files, and when it was unpacked, unless it is damaged.
    pub details: Option<(u64, SystemTime)>,
}

/// What [`Cache::remove`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Removed {
    /// Only this name went, since the image has others.
    Name(String),
    /// The image went, with all its names.
    Image(Digest),
}

impl Cache {
    fn ids(&self) -> Result<Vec<Digest>> {
        let paths = self.entries(IMAGES)?;
        Ok((paths.iter())
            .filter_map(|path| Digest::from_hex(path.file_name()?.to_str()?))
            .collect())
    }

    /// Every image, the newest first.
    pub fn list(&self) -> Result<Vec<Listed>> {
        Work::sweep(&self.path.join(WORK));
        let mut records = self.names()?;
        records.sort_by(|a, b| a.name.cmp(&b.name));
        let describe = |id: Digest| {
            let details = || -> io::Result<_> {
                let path = self.image_path(&id).join(SUMMARY);
                let summary: Summary = serde_json::from_slice(&fs::read(&path)?)?;
                Ok((summary.size, fs::metadata(path)?.modified()?))
            };
            let names = records.iter().filter(|record| record.id == id);
            Listed {
                names: names.map(|record| record.name.clone()).collect(),
                details: details().ok(),
                id,
            }
        };
        let mut images = Vec::from_iter(self.ids()?.into_iter().map(describe));
        images.sort_by_key(|image| std::cmp::Reverse(image.details.map(|it| it.1)));
        Ok(images)
    }

    /// The image whose ID starts with this text, if that is at least so many digits.
    pub(super) fn find_id(&self, text: &OsStr, digits: usize) -> Result<Option<Digest>> {
        let text = text.to_str().unwrap_or_default();
        let start = text.strip_prefix("sha256:").unwrap_or(text);
        if start.len() < digits || !is_hex(start) {
            return Ok(None);
        }
        let mut ids = self
            .ids()?
            .into_iter()
            .filter(|id| id.hex().starts_with(start));
        match (ids.next(), ids.next()) {
            (Some(_), Some(_)) => fail!("several images have an ID that starts so"),
            (id, _) => Ok(id),
        }
    }

    /// The file that a name came from may be gone.
    fn find_name(&self, text: &OsStr) -> Option<Record> {
        let typed = text.to_string_lossy();
        let remote = typed.trim_start_matches("docker://").parse::<Name>().ok();
        let local = Local::readings(text).map(|local| local.name());
        let mut names = [typed.to_string()].into_iter().chain(local);
        (names.find_map(|name| self.name(&name))).or_else(|| self.name(&remote?.to_string()))
    }

    /// Removes a name, and its image if that has no other; or, given an ID or the start of one, an
    /// image and all its names. An image that is in use stays.
    pub fn remove(&self, reference: &OsStr) -> Result<Removed> {
        let remove = || {
            let records = self.names()?;
            let id = match self.find_name(reference) {
                Some(Record { name, id, .. }) => {
                    if records
                        .iter()
                        .any(|other| other.id == id && other.name != name)
                    {
                        self.forget(&name).cannot(REMOVE)?;
                        return Ok(Removed::Name(name));
                    }
                    id
                }
                None => match self.find_id(reference, 3)? {
                    Some(id) => id,
                    None => fail!("it is not in the cache (see `paracell image list`)"),
                },
            };
            if !self.remove_image(&id).cannot(REMOVE)? {
                fail!("a running cell is using it");
            }
            let mut names = records.iter().filter(|record| record.id == id);
            names
                .try_for_each(|record| self.forget(&record.name))
                .cannot(REMOVE)?;
            Ok(Removed::Image(id))
        };
        remove().within(format_args!("image '{}'", shown(reference.as_bytes())))
    }

    /// Returns false if the image is in use.
    fn remove_image(&self, id: &Digest) -> io::Result<bool> {
        let path = self.image_path(id);
        let work = self.claim(id, || ())?;
        let lock = if_present(File::options().append(true).open(path.join(SUMMARY)))?;
        if !lock.as_ref().map_or(Ok(true), try_lock)? {
            return Ok(false);
        }
        if_present(fs::rename(path, &work.path))?;
        super::sync(&self.path.join(IMAGES))?;
        drop(lock);
        if_present(fs::remove_dir_all(&work.path))?;
        Ok(true)
    }
}
