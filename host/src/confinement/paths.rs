//! The files that a confined monitor can still open. All else that it uses is open already.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::{CWD, Dir, Mode, OFlags, openat};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::net::HOSTS_FILE;
use crate::process::cgroup::Cgroups;
use crate::process::landlock::Ruleset;
use crate::process::landlock::rights::*;
use crate::registry::Entry;
use crate::root::view::View;
use crate::share::Share;

const READ: u64 = READ_FILE | READ_DIR;
const WRITE: u64 = WRITE_FILE | TRUNCATE;
/// Landlock refuses a move that would give a file more rights. So no rule has one that a writable
/// volume lacks. The filter keeps devices from being made.
const REARRANGE: u64 = MAKE_ANY | REMOVE_FILE | REMOVE_DIR | REFER;

/// Each share, with its access.
pub fn allow_shares(ruleset: &Ruleset, shares: &[Share]) -> Result<()> {
    for share in shares {
        let rights = match (share.is_directory(), share.is_writable()) {
            (true, true) => READ | WRITE | REARRANGE,
            (false, true) => READ_FILE | WRITE,
            (false, false) => READ_FILE,
            (true, false) => {
                allow_view(ruleset, share.as_fd(), share.view())?;
                READ_DIR
            }
        };
        allow(ruleset, share, rights)?;
    }
    Ok(())
}

/// The reading of the files that a view shows. Landlock makes no exceptions, so a directory whose
/// view only hides some names is allowed whole.
fn allow_view(ruleset: &Ruleset, file: BorrowedFd, view: View) -> Result<()> {
    let patterns = match view {
        View::Private => return Ok(()),
        View::Only(_) if view.patterns().all(|it| it != "*") => view.patterns(),
        _ => return allow(ruleset, file, READ_FILE),
    };
    let allow_child = |name: &[u8]| {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match (openat(file, name, flags, Mode::empty()), view.child(name)) {
            (Ok(child), Some(view)) => allow_view(ruleset, child.as_fd(), view),
            _ => Ok(()),
        }
    };
    let (open_ended, names): (Vec<_>, Vec<_>) = patterns.partition(|it| it.ends_with('*'));
    names.iter().try_for_each(|it| allow_child(it.as_bytes()))?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let list = || openat(file, c".", flags, Mode::empty()).and_then(Dir::new);
    let entries = (!open_ended.is_empty()).then(list).and_then(Result::ok);
    for entry in entries.into_iter().flatten().flatten() {
        let name = entry.file_name().to_bytes();
        let matches = |it: &&str| name.starts_with(it.trim_end_matches('*').as_bytes());
        if open_ended.iter().any(matches) {
            allow_child(name)?;
        }
    }
    Ok(())
}

/// What the monitor counts and limits by. Of a process that it hasn't started, `/proc` then shows
/// only what any user sees.
pub fn allow_accounts(ruleset: &Ruleset, cgroups: &Cgroups) -> Result<()> {
    allow_path(ruleset, c"/proc", READ)?;
    // The guest kernel's text is in it.
    allow_path(ruleset, c"/proc/self/exe", READ_FILE)?;
    if let Some((directory, limit)) = cgroups.memory_files() {
        allow_path(ruleset, directory, READ_FILE)?;
        allow_path(ruleset, &limit, WRITE_FILE)?;
    }
    Ok(())
}

/// What is read for each look-up of a name.
pub fn allow_names(ruleset: &Ruleset) -> Result<()> {
    allow_path(ruleset, HOSTS_FILE, READ_FILE)
}

/// The removal of a cell's name and of its cgroups, which is a right over their directories.
pub fn allow_chores(ruleset: &Ruleset, entry: Option<&Entry>, cgroups: &[PathBuf]) -> Result<()> {
    if let Some(entry) = entry {
        allow(ruleset, entry.directory(), REMOVE_FILE)?;
    }
    let mut parents = cgroups.iter().filter_map(|it| it.parent());
    parents.try_for_each(|it| allow_path(ruleset, it, REMOVE_DIR))
}

/// What is out of reach already needs no rule.
fn allow_path(ruleset: &Ruleset, path: impl Arg, rights: u64) -> Result<()> {
    match openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Ok(file) => allow(ruleset, file, rights),
        Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(errno),
        Err(_) => Ok(()),
    }
}

fn allow(ruleset: &Ruleset, file: impl AsFd, rights: u64) -> Result<()> {
    match ruleset.allow(file, rights) {
        // Landlock leaves alone a file that has no path, such as a memfd.
        Err(Errno::BADFD) => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::process::landlock;
    use crate::root::view::SYSTEM;
    use crate::share::Kind;

    #[test]
    fn of_the_default_root_only_what_its_view_shows_can_be_read() {
        let Ok(version) = landlock::version() else {
            return eprintln!("SKIPPED: this host has no Landlock");
        };
        let shown = "usr/bin/env lib/libc.so etc/ld.so.cache etc/ssl/certs/a etc/python3.11/site";
        let hidden = "etc/shadow etc/ssl/private/key etc/ssh/key root/notes home/user/notes";
        let root = tempfile::tempdir().unwrap();
        let paths = |names: &str| Vec::from_iter(names.split(' ').map(|it| root.path().join(it)));
        for path in [paths(shown), paths(hidden)].concat() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let share = Share::open(root.path(), Kind::Constant(SYSTEM)).unwrap();
        let ruleset = Ruleset::new(version, 0).unwrap();
        allow_shares(&ruleset, &[share]).unwrap();
        let read = || {
            landlock::enforce(&ruleset).unwrap();
            for (names, is_readable) in [(shown, true), (hidden, false)] {
                for path in paths(names) {
                    assert_eq!(fs::read(&path).is_ok(), is_readable, "{path:?}");
                }
            }
        };
        std::thread::scope(|scope| _ = scope.spawn(read));
    }
}
