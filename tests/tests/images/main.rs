//! Images through the `paracell` command. No test names a registry that it hasn't started.

mod cache;
mod mock;
mod network;
mod registry;
mod running;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use paracell_fixture::{Fixture, Layer};
use paracell_tests::{Libc, Run, guest, paracell, scratch};
use tempfile::TempDir;

/// A folder that anyone may write, which is the home of the commands that a test runs.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let folder = scratch();
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    fn native(&self, program: impl AsRef<OsStr>) -> Run {
        Run::native(program).env("HOME", &self.path(""))
    }

    /// A program as an ordinary user, even if the tests are root's.
    fn rootless(&self, program: impl AsRef<OsStr>) -> Run {
        let launch = self.native(guest::c("host/launch", Libc::Glibc));
        launch.args(["-u65534".as_ref(), program.as_ref()])
    }

    /// The original may be where only root can reach it.
    fn rootless_paracell(&self) -> Run {
        fs::copy(paracell(), self.path("paracell")).unwrap();
        self.rootless(self.path("paracell"))
    }

    /// `paracell image` and these words.
    fn image(&self, words: &[&str]) -> Run {
        self.native(paracell()).args(["image"]).args(words)
    }

    /// What one of the cache's directories holds.
    fn cached(&self, directory: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(&format!(".cache/paracell/images/{directory}")));
        Vec::from_iter(entries.into_iter().flatten().map(|it| it.unwrap().path()))
    }

    /// Writes a layout, and returns its path.
    fn layout(&self, name: &str, image: &Fixture) -> String {
        image.write_layout(self.path(name), "latest");
        self.path(name)
    }
}

/// An image whose one file, `name`, says which it is.
fn named(name: &str) -> Fixture {
    Fixture::new([Layer::new().file("name", name)])
}

/// Asserts that a pull printed the image's ID, and nothing else.
#[track_caller]
fn assert_pulls(run: Run, image: &Fixture) {
    let outcome = run.output().success();
    assert_eq!(
        (outcome.stdout, &*outcome.stderr),
        (format!("{}\n", image.id()), "")
    );
}

/// Asserts that all there is on stderr is one line, which names the cause.
#[track_caller]
fn assert_fails(run: Run, cause: &str) {
    let outcome = run.output().expect_status(125);
    let line = outcome.stderr.strip_suffix('\n').unwrap_or_default();
    let plain = line.starts_with("paracell: ") && !line.contains(char::is_control);
    assert!(plain && line.contains(cause), "no {cause:?}: {outcome}");
}

/// Waits until there is an answer.
#[track_caller]
fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let answer = (0..12_000).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        poll()
    });
    answer.expect("it never happened")
}
