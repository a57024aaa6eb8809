//! Files that an attack must leave as they are.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::*;

/// The nodes of the roots of a cell's root and of its volumes, in the order of their paths there.
pub const ROOT: usize = hypercall::share::root_node(0) as usize;
pub const FIRST: usize = ROOT + 1;
pub const SECOND: usize = ROOT + 2;

/// The directories `rw`, `ro` and `outside`, side by side.
pub struct Grounds(tempfile::TempDir);

impl Grounds {
    pub fn new() -> Self {
        let this = Self(scratch());
        fs::create_dir(this.path("rw")).unwrap();
        this.furnish("ro", "read-only");
        this.furnish("outside", "secret");
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Gives a directory the files that the kernel goes for.
    pub fn furnish(&self, directory: &str, text: &str) {
        let directory = self.path(directory);
        fs::create_dir_all(directory.join("empty")).unwrap();
        for name in ["file", "old", "spare"] {
            fs::write(directory.join(name), text).unwrap();
        }
    }

    /// A cell whose first volume is `rw`, and whose second is `ro`.
    pub fn hostile(&self, what: &str, numbers: &[usize]) -> Run {
        let volume = |name, place| format!("-v{}:{place}", self.path(name).display());
        hostile(what, numbers).options([volume("rw", "/1"), volume("ro", "/2:ro")])
    }
}

/// A directory, as it was.
pub struct Canary {
    path: PathBuf,
    before: Vec<String>,
    events: OwnedFd,
}

impl Canary {
    /// One that may be read.
    pub fn unchanging(path: PathBuf) -> Self {
        let reads = WatchFlags::ACCESS | WatchFlags::OPEN | WatchFlags::CLOSE_NOWRITE;
        Self::new(path, WatchFlags::ALL_EVENTS - reads)
    }

    /// One in which nothing may even be opened.
    pub fn unreached(path: PathBuf) -> Self {
        Self::new(path, WatchFlags::ALL_EVENTS)
    }

    fn new(path: PathBuf, forbidden: WatchFlags) -> Self {
        let before = describe(&path);
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&events, &path, forbidden).unwrap();
        Self {
            path,
            before,
            events,
        }
    }

    #[track_caller]
    pub fn assert_untouched(self) {
        let heard = rustix::io::read(&self.events, &mut [0; 4096]);
        assert_eq!(describe(&self.path), self.before);
        assert_eq!(heard, Err(rustix::io::Errno::AGAIN), "{:?}", self.path);
    }
}

/// Any change to a file shows in its `ctime`.
fn describe(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    let line = |path: PathBuf| {
        let (status, contents) = (path.metadata().unwrap(), fs::read_to_string(&path).ok());
        let (mode, changed) = (status.mode(), (status.ctime(), status.ctime_nsec()));
        format!("{path:?} {mode:o} {changed:?} {contents:?}")
    };
    let mut lines: Vec<_> = entries.chain([directory.into()]).map(line).collect();
    lines.sort();
    lines
}
