//! What the user's words for an image mean: a directory or archive with perhaps a tag after it, or
//! a name in a registry.
//!
//! A bare word is a file only if that file looks like an image, so a folder called `python` doesn't
//! hide Docker Hub's. Whatever looks like a path is never sent to a registry.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use crate::compression::{Format, sniff};
use crate::error::{Result, fail, shown};
use crate::name::Name;

/// Skopeo's names for what is told apart here by its contents.
const LOCAL_PREFIXES: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];
const ARCHIVE_SUFFIXES: [&str; 6] = [".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2"];

#[derive(Debug, PartialEq, Eq)]
pub enum Reference {
    Local(Local),
    Remote(Name),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Local {
    pub path: PathBuf,
    /// Empty, or starts with `:` or `@`.
    pub selector: String,
}

impl Local {
    /// Its name in the cache, whichever way the path was written. The file may be gone.
    pub fn name(&self) -> String {
        let in_parent = || {
            let path = path::absolute(&self.path).ok()?;
            Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
        };
        let path = self.path.canonicalize().ok().or_else(in_parent);
        let path = path.as_ref().unwrap_or(&self.path).as_os_str();
        format!("{}{}", shown(path.as_bytes()), self.selector)
    }

    /// Each way to read the text as a path and a selector, the longest path first.
    pub fn readings(text: &OsStr) -> impl Iterator<Item = Self> {
        let text = without_prefix(text.as_bytes()).unwrap_or(text.as_bytes());
        let ends = (1..=text.len()).rev();
        ends.filter(|&at| text.get(at).is_none_or(|byte| b":@".contains(byte)))
            .map(|at| Self {
                path: OsStr::from_bytes(&text[..at]).into(),
                selector: String::from_utf8_lossy(&text[at..]).into(),
            })
    }
}

fn without_prefix(text: &[u8]) -> Option<&[u8]> {
    LOCAL_PREFIXES
        .iter()
        .find_map(|it| text.strip_prefix(it.as_bytes()))
}

fn looks_like_an_image(path: &Path) -> bool {
    if path.is_file() {
        return File::open(path)
            .and_then(sniff)
            .is_ok_and(|it| it.0 != Format::Unknown);
    }
    let has = |name| path.join(name).exists();
    has("oci-layout") || has("repositories") && has("manifest.json") || has("blobs/sha256")
}

impl Reference {
    pub fn parse(text: &OsStr) -> Result<Self> {
        let bytes = text.as_bytes();
        if let Some(name) = bytes.strip_prefix(b"docker://") {
            return String::from_utf8_lossy(name).parse().map(Self::Remote);
        }
        if bytes.starts_with(b"docker-daemon:") || bytes.starts_with(b"containers-storage:") {
            fail!("another tool's storage can't be read: `docker save` the image to a file");
        }
        let is_archive = |local: Local| {
            let path = local.path.as_os_str().as_bytes();
            ARCHIVE_SUFFIXES
                .iter()
                .any(|it| path.ends_with(it.as_bytes()))
        };
        let is_path = without_prefix(bytes).is_some()
            || matches!(bytes, [b'/' | b'.' | b'~', ..] | [.., b'/'])
            || Local::readings(text).any(is_archive);
        let found = Local::readings(text).find(|local| match is_path {
            true => local.path.exists(),
            false => looks_like_an_image(&local.path),
        });
        match found {
            Some(local) => Ok(Self::Local(local)),
            // Opening it will say what is wrong.
            None if is_path && let Some(local) = Local::readings(text).last() => {
                Ok(Self::Local(local))
            }
            None if is_path || bytes.is_empty() => fail!("the name is empty"),
            None => text.to_string_lossy().parse().map(Self::Remote),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> String {
        match Reference::parse(text.as_ref()).unwrap() {
            Reference::Local(local) => format!("{} {}", local.path.display(), local.selector),
            Reference::Remote(name) => name.to_string(),
        }
    }

    #[test]
    fn a_missing_file_is_not_sought_in_a_registry() {
        assert_eq!(parse("app.tar"), "app.tar ");
        assert_eq!(parse("out/app.tar.gz:app:1"), "out/app.tar.gz :app:1");
        assert_eq!(parse("./app:1"), "./app :1");
        assert_eq!(parse("app/"), "app/ ");
        assert_eq!(parse("oci:app@sha256:1"), "app @sha256:1");
        assert_eq!(
            parse("docker://app.tar"),
            "docker.io/library/app.tar:latest"
        );
    }

    /// Tests run in their package's directory.
    #[test]
    fn an_ordinary_folder_hides_no_name() {
        assert!(Path::new("src").is_dir());
        assert_eq!(parse("src:1"), "docker.io/library/src:1");
        assert_eq!(parse("docker:27"), "docker.io/library/docker:27");
    }
}
