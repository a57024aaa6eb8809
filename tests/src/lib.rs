//! The harness for tests that run real programs through the `paracell` command.
//!
//! [`guest`] builds the programs, and [`Run`] runs one, natively or in a cell, under a hang guard.
//! Something that goes wrong here is a failed test, so these functions panic, and name the cause.

mod confined;
mod footprint;
pub mod guest;
mod hostile;
mod run;
pub mod source;
mod terminal;

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::TempDir;

pub use confined::assert_confined;
pub use footprint::Footprint;
pub use guest::Libc;
pub use hostile::{hostile, hostile_kernel};
pub use run::{Gate, Outcome, Run, Running};
pub use terminal::Terminal;

/// The top of the source tree: `PARACELL_TREE`, or where it was when this was compiled.
pub fn tree() -> &'static Path {
    static TREE: LazyLock<PathBuf> = LazyLock::new(|| {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let compiled = package.parent().expect("the package is in a workspace");
        env::var_os("PARACELL_TREE").map_or_else(|| compiled.into(), PathBuf::from)
    });
    &TREE
}

/// The command under test: `PARACELL`, or else a fresh build in the tests' own profile.
pub fn paracell() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("PARACELL") {
        Some(path) => tree().join(path),
        None => build_paracell(),
    });
    &PATH
}

/// The OCI runtime that is beside it.
pub fn paracell_oci() -> PathBuf {
    paracell().with_file_name("paracell-oci")
}

fn build_paracell() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(tree());
    cargo.args(["build", "--package=paracell", "--bins"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    guest::tool_output(&mut cargo)
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == "paracell")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the executable that it built")
}

/// Waits for something that must happen sooner or later.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60) * run::patience();
    while !condition() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Says that a test has left something out, where the harness doesn't hide it.
pub fn skipped(why: &str) {
    let text = format!("SKIPPED in part: {why}\n");
    _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
}

/// A new directory that is removed on drop. It is on tmpfs, like a cell's `/tmp`, unless the
/// machine's `/dev/shm` is small or can't hold programs.
pub fn scratch() -> TempDir {
    let usable = statvfs("/dev/shm").is_ok_and(|shm| {
        let forbidding = StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY;
        !shm.f_flag.intersects(forbidding) && shm.f_bavail * shm.f_bsize >= 1 << 30
    });
    let parent = if usable {
        "/dev/shm".into()
    } else {
        env::temp_dir()
    };
    tempfile::Builder::new()
        .prefix("guest-test-")
        .permissions(Permissions::from_mode(0o755))
        .tempdir_in(&parent)
        .unwrap_or_else(|error| panic!("no scratch directory in {}: {error}", parent.display()))
}
