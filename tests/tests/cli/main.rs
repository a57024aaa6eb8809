//! The `paracell` command, as its manual describes it.

mod background;
mod errors;
mod hosts;
mod listing;
mod monitoring;
mod options;
mod panics;
mod roots;
mod streams;
mod terminal;
mod traces;
mod volume_option;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use paracell_tests::{Outcome, Run, guest, paracell};

/// A cell that runs a shell script.
fn shell(script: &str) -> Run {
    let run = Run::cell(guest::busybox()).options(["--quiet"]);
    run.args(["sh", "-c", script])
}

/// `paracell` with exactly these arguments.
fn command(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
    Run::native(paracell()).args(args)
}

/// A shell script on the host, in which `$CELL` runs a busybox applet in a cell.
fn host_shell(script: &str) -> Run {
    let cell = format!("{} run -q {}", paracell().display(), busybox());
    let run = Run::native(guest::busybox()).env("CELL", &cell);
    run.args(["sh", "-c", script])
}

fn busybox() -> String {
    guest::busybox().display().to_string()
}

fn write(folder: &Path, name: &str, mode: u32, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.join(name);
    fs::write(&path, contents).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    path
}

/// Asserts the status, and that all there is on stderr is one line of `paracell`'s, naming `cause`.
#[track_caller]
fn assert_fails(run: Run, status: i32, cause: &str) -> Outcome {
    let outcome = run.output().expect_status(status);
    let line = outcome.stderr.strip_suffix('\n').unwrap_or_default();
    let plain = line.starts_with("paracell: ") && !line.contains(char::is_control);
    assert!(plain && line.contains(cause), "no {cause:?}: {outcome}");
    outcome
}

#[track_caller]
fn assert_prints(run: Run, expected: &str) {
    let outcome = run.output().success();
    assert!(outcome.stderr.is_empty(), "{outcome}");
    assert_eq!(outcome.stdout, expected);
}
