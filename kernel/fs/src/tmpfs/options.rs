//! The options that a tmpfs is mounted with.

use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::{Errno, Result};

use super::quota::PAGE;
use crate::{Change, Inode, Location};

/// What `mount` was given.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    pages: Option<u64>,
    files: Option<u64>,
    mode: Option<u32>,
    uid: Option<u32>,
    gid: Option<u32>,
}

/// A number with one of Linux's suffixes for powers of 1024, or none.
fn scaled(text: &str) -> Option<u64> {
    let last = text.bytes().next_back()?.to_ascii_lowercase();
    match b"kmgtpe".iter().position(|&suffix| suffix == last) {
        None => text.parse().ok(),
        Some(power) => {
            let count: u64 = text[..text.len() - 1].parse().ok()?;
            count.checked_mul(1024 << (10 * power))
        }
    }
}

fn size(text: &str) -> Option<u64> {
    match text.strip_suffix('%') {
        Some(percent) => Some(pager::usage().limit.checked_mul(percent.parse().ok()?)? / 100),
        None => scaled(text),
    }
}

impl Options {
    /// Parses a list with commas between its items.
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut options = Self::default();
        let text = str::from_utf8(text).or(Err(Errno::EINVAL))?;
        for option in text.split(',').filter(|option| !option.is_empty()) {
            options.add(option).ok_or(Errno::EINVAL)?;
        }
        Ok(options)
    }

    fn add(&mut self, option: &str) -> Option<()> {
        let id = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
        match option.split_once('=').unwrap_or((option, "")) {
            ("size", value) => self.pages = Some(size(value)?.div_ceil(PAGE)),
            ("nr_blocks", value) => self.pages = Some(scaled(value)?.min(u64::MAX / PAGE)),
            ("nr_inodes", value) => self.files = Some(scaled(value)?),
            ("mode", value) => self.mode = Some(u32::from_str_radix(value, 8).ok()? & 0o7777),
            ("uid", value) => self.uid = Some(id(value)?),
            ("gid", value) => self.gid = Some(id(value)?),
            // These are so already.
            ("inode64" | "noswap", "") => {}
            _ => return None,
        }
        Some(())
    }

    /// The same for a tmpfs that `who` mounts, whose ids it has named, and which is otherwise its own.
    pub fn owned_by(self, who: &crate::Credentials) -> Result<Self> {
        let id = |kind, named: Option<u32>, own| {
            named
                .map_or(Ok(own), |id| who.users.find(kind, id))
                .map(Some)
        };
        Ok(Self {
            uid: id(crate::IdKind::User, self.uid, who.user.fs)?,
            gid: id(crate::IdKind::Group, self.gid, who.group.fs)?,
            ..self
        })
    }

    /// The root of a new, empty tmpfs.
    pub fn make(&self) -> Arc<Inode> {
        let root = super::tmpfs(0o1777);
        root.apply(&Change {
            mode: self.mode,
            uid: self.uid,
            gid: self.gid,
            ..Change::default()
        });
        self.limit(&root);
        root
    }

    /// Changes the limits of the tmpfs at `at`. As on Linux, one that has no size can't get one.
    pub fn change(&self, at: &Location) -> Result<()> {
        let volume = at.inode().volume();
        let quota = &volume.quota;
        let is_counted = quota.max_pages.load(Relaxed) != 0;
        let holds = |pages| pages == 0 || is_counted && pages >= quota.used_pages.load(Relaxed);
        let lists = |files| files == 0 || files >= volume.count_files();
        if !self.pages.is_none_or(holds) || !self.files.is_none_or(lists) {
            return Err(Errno::EINVAL);
        }
        self.limit(at.inode());
        Ok(())
    }

    fn limit(&self, inode: &Inode) {
        let quota = &inode.volume().quota;
        self.pages.inspect(|&it| quota.max_pages.store(it, Relaxed));
        self.files.inspect(|&it| quota.max_files.store(it, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_parse_as_people_write_them() {
        let options = Options::parse(b"size=1M,,nr_inodes=2k,mode=1777,uid=5,gid=6,inode64");
        let expected = Options {
            pages: Some(256),
            files: Some(2048),
            mode: Some(0o1777),
            uid: Some(5),
            gid: Some(6),
        };
        assert_eq!(options, Ok(expected));
        assert_eq!(Options::parse(b"size=1").unwrap().pages, Some(1));
        for bad in [
            "size",
            "size=k",
            "size=99e",
            "size=\u{e9}",
            "mode=8",
            "uid=-1",
            "colour=red",
        ] {
            assert_eq!(Options::parse(bad.as_bytes()), Err(Errno::EINVAL), "{bad}");
        }
    }
}
