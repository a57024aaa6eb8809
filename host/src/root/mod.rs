//! The world that the program starts in: its root, user and environment.

pub mod view;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use hypercall::boot::{BootConfig, Root, RootEntry, RootKind};
use hypercall::process::FIRST_DYNAMIC_FD;

use crate::config::Config;
use crate::error::{Error, Result, printable};
use crate::program::HostFile;

/// The usual `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The files of `rootfs/skeleton`.
const SKELETON: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/skeleton.rs"));

/// The empty directories, which a source tree can't hold. The kernel fills `/dev` and `/proc`.
const DIRECTORIES: [(&str, u32); 6] = [
    ("/dev", 0o755),
    ("/dev/shm", 0o1777),
    ("/etc", 0o755),
    ("/proc", 0o555),
    ("/root", 0o755),
    ("/tmp", 0o1777),
];

/// What the kernel is to run. `files` are attached in order, and the first is the program.
pub fn boot_config(config: &Config, files: &[HostFile]) -> Result<BootConfig> {
    let user = User::find(&config.user)?;
    let hostname = skeleton("/etc/hostname").trim();
    let mut env = vec![
        (OsStr::new("PATH"), OsStr::new(DEFAULT_PATH)),
        ("HOSTNAME".as_ref(), hostname.as_ref()),
        ("HOME".as_ref(), user.home.as_ref()),
    ];
    for (name, value) in &config.env {
        env.push((name, value));
    }
    let mut names = std::collections::BTreeSet::new();
    let latest = env.iter().rev().filter(|(name, _)| names.insert(*name));
    let join = |(name, value): &(&OsStr, &OsStr)| [name.as_bytes(), value.as_bytes()].join(&b'=');
    let mut env: Vec<_> = latest.map(join).collect();
    env.reverse();

    let args = [&config.program].into_iter().chain(&config.args);
    Ok(BootConfig {
        program: bytes(&files[0].path),
        args: args.map(bytes).collect(),
        env,
        workdir: bytes(&config.workdir),
        uid: user.uid,
        gid: user.gid,
        groups: Vec::new(),
        hostname: hostname.into(),
        pids_limit: config.pids_limit,
        strace: config.strace,
        merge_output: false,
        root: Root {
            entries: entries(files),
            ..Root::default()
        },
    })
}

fn entries(files: &[HostFile]) -> Vec<RootEntry> {
    let entry = |path: Vec<u8>, mode, kind| RootEntry { path, mode, kind };
    let mut entries = Vec::new();
    for (path, mode) in DIRECTORIES {
        entries.push(entry(path.into(), mode, RootKind::Directory));
    }
    for &(path, contents) in SKELETON {
        entries.push(entry(path.into(), 0o644, RootKind::File(contents.into())));
    }
    for (handle, HostFile { path, metadata, .. }) in (FIRST_DYNAMIC_FD..).zip(files) {
        let (len, mtime) = (metadata.len(), metadata.mtime());
        let kind = RootKind::Attached { handle, len, mtime };
        entries.retain(|other| other.path != bytes(path));
        // The caller may run it, so any user of the cell may.
        entries.push(entry(bytes(path), 0o755, kind));
    }
    entries
}

fn bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().into()
}

fn skeleton(path: &str) -> &'static str {
    let file = SKELETON.iter().find(|file| file.0 == path);
    file.and_then(|file| str::from_utf8(file.1).ok())
        .expect("the skeleton has the file")
}

#[derive(Debug, PartialEq, Eq)]
struct User {
    uid: u32,
    gid: u32,
    home: &'static str,
}

impl User {
    /// Reads `USER[:GROUP]` as `docker run` does: a number needn't be listed, and its group is 0.
    fn find(text: &str) -> Result<Self> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let (uid, row) = lookup("/etc/passwd", "user", user)?;
        let gid = match group {
            "" => row.get(3).and_then(|gid| gid.parse().ok()).unwrap_or(0),
            _ => lookup("/etc/group", "group", group)?.0,
        };
        let home = row.get(5).unwrap_or(&"/");
        Ok(Self { uid, gid, home })
    }
}

/// The id for a name or number, and its row if it has one. Both tables have the id third.
fn lookup(table: &str, what: &str, key: &str) -> Result<(u32, Vec<&'static str>)> {
    let mut rows = skeleton(table).lines().map(|row| row.split(':').collect());
    let row = rows.find(|row: &Vec<_>| row[0] == key || row[2] == key);
    match row.as_ref().map_or(key, |row| row[2]).parse() {
        Ok(id) if id != u32::MAX => Ok((id, row.unwrap_or_default())),
        _ => Err(Error::Config(format!(
            "the cell has no {what} '{}': give a name from its {table}, or a number below {}",
            printable(key),
            u32::MAX
        ))),
    }
}
