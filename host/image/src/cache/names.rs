//! Names: each is a small file that says which image a tag or a path last led to.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::work::Work;
use super::{Cache, NAMES};
use crate::digest::Digest;
use crate::error::{Result, if_present};

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub id: Digest,
    /// While an archive has this stamp, it needn't be read again.
    pub stamp: Option<Stamp>,
}

/// Changes whenever a file's bytes do. No user can set the time of last change, which is in it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    file: (u64, u64),
    len: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    /// None for a pipe, or for a file so fresh that it could change again within its clock's tick.
    pub fn of(file: &Metadata) -> Option<Self> {
        let changed = (file.ctime(), file.ctime_nsec());
        let tick = Duration::from_millis(if changed.1 == 0 { 2000 } else { 20 });
        let since_1970 = Duration::new(changed.0.try_into().ok()?, changed.1 as u32);
        let settled = SystemTime::UNIX_EPOCH.elapsed().ok()?.abs_diff(since_1970) > tick;
        (file.is_file() && settled).then_some(Self {
            file: (file.dev(), file.ino()),
            len: file.len(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed,
        })
    }
}

/// One that can't be read is as good as none: the name is looked up afresh.
fn read(path: &Path) -> Option<Record> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Cache {
    fn name_path(&self, name: &str) -> PathBuf {
        self.path
            .join(NAMES)
            .join(Digest::of(name.as_bytes()).hex())
    }

    pub(super) fn name(&self, name: &str) -> Option<Record> {
        read(&self.name_path(name))
    }

    pub(super) fn names(&self) -> Result<Vec<Record>> {
        Ok(self
            .entries(NAMES)?
            .iter()
            .filter_map(|path| read(path))
            .collect())
    }

    pub(super) fn remember(&self, record: &Record) -> io::Result<()> {
        if self.name(&record.name).as_ref() == Some(record) {
            return Ok(());
        }
        let work = Work::claim(self.prepare()?.join("name"), || ())?;
        fs::create_dir(&work.path)?;
        let draft = work.path.join("draft");
        let mut file = File::create_new(&draft)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.sync_all()?;
        fs::rename(draft, self.name_path(&record.name))?;
        super::sync(&self.path.join(NAMES))
    }

    pub(super) fn forget(&self, name: &str) -> io::Result<()> {
        if_present(fs::remove_file(self.name_path(name))).map(drop)
    }
}
