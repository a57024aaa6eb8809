//! Reads `-v HOST[:GUEST][:OPTIONS]`.
//!
//! The text is taken apart from its end, since a guest path starts with `/` and options don't. So
//! a host path may have colons in it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use paracell::{Error, Volume, printable};

/// Docker's options that have nothing to change in a cell.
const IGNORED: &str = "z Z cached delegated consistent private rprivate";

pub fn parse(text: &OsStr) -> Result<Volume, Error> {
    let refuse = |why: String| Error::Config(format!("--volume '{}': {why}", printable(text)));
    let mut fields: Vec<_> = text.as_bytes().split(|&byte| byte == b':').collect();
    let mut read_only = false;
    if let [_, .., last] = fields[..]
        && !last.starts_with(b"/")
        && !Path::new(text).exists()
    {
        fields.pop();
        read_only = options(last, fields.len() == 1).map_err(refuse)?;
    }
    let guest = match fields[..] {
        [_, .., last] if last.starts_with(b"/") => fields.pop(),
        _ => None,
    };
    let host = fields.join(&b':');
    let host = Path::new(OsStr::from_bytes(&host));
    if let [_, .., last] = fields[..]
        && guest.is_none()
        && !host.exists()
    {
        return Err(refuse(not_absolute(last)));
    } else if host.as_os_str().is_empty() {
        return Err(refuse("the host's path is empty".into()));
    }
    let mut volume = Volume::new(expand_home(host));
    volume.guest = guest.map(|path| OsStr::from_bytes(path).into());
    volume.read_only = read_only;
    Ok(volume)
}

/// Whether they ask for read-only. The second field may have been meant as a path instead.
fn options(text: &[u8], second: bool) -> Result<bool, String> {
    let mut read_only = None;
    for word in text.split(|&byte| byte == b',') {
        let wanted = match word {
            b"ro" | b"readonly" => true,
            b"rw" => false,
            _ if IGNORED.split(' ').any(|known| known.as_bytes() == word) => continue,
            _ if second => return Err(not_absolute(text) + ", and the options are ro and rw"),
            _ => {
                let word = printable(OsStr::from_bytes(word));
                return Err(format!("unknown option '{word}': expected ro or rw"));
            }
        };
        if read_only.replace(wanted) == Some(!wanted) {
            return Err("it can't be both ro and rw".into());
        }
    }
    Ok(read_only.unwrap_or(false))
}

fn not_absolute(path: &[u8]) -> String {
    let path = printable(OsStr::from_bytes(path));
    format!("the path in the cell, '{path}', must start with /")
}

/// Replaces a leading `~`, which shells leave alone in quotes and after `=`.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms() {
        for (text, host, guest, read_only) in [
            (".", ".", None, false),
            ("a b:ro", "a b", None, true),
            ("/a/:/b/", "/a", Some("/b"), false),
            ("a:/b:rw", "a", Some("/b"), false),
            ("a:/b:Z,ro,cached", "a", Some("/b"), true),
            ("12:30:/b", "12:30", Some("/b"), false),
            ("ro", "ro", None, false),
        ] {
            let volume = parse(text.as_ref()).unwrap();
            let found = (&*volume.host, volume.guest.as_deref(), volume.read_only);
            assert_eq!(found, (Path::new(host), guest.map(Path::new), read_only));
        }
    }
}
