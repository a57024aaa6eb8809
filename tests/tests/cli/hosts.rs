//! Hosts that offer less, and what `paracell doctor` says of them.

use std::fs;

use paracell_tests::{Libc, Run, guest, paracell, scratch};

use crate::{assert_fails, assert_prints, busybox, command, write};

const NOBODY: &str = "-u65534";
const NO_MADVISE: &str = "-d28";
const NO_UNSHARE: &str = "-d272";
const NO_SECCOMP: &str = "-d317";
const NO_PKEY_ALLOC: &str = "-d330";
const NO_FSOPEN: &str = "-d430";
const NO_LANDLOCK: &str = "-d444";

/// `paracell`, with some things taken away.
fn poorer(restrictions: &[&str]) -> Run {
    let launch = Run::native(guest::c("host/launch", Libc::Glibc));
    launch.args(restrictions).args([paracell()])
}

#[test]
fn cells_run_without_privilege_or_namespaces() {
    let folder = scratch();
    let copy = write(folder.path(), "cell", 0o755, fs::read(paracell()).unwrap());
    let stats = write(folder.path(), "stats", 0o666, "");
    for restrictions in [
        &[NOBODY][..],
        &[NO_UNSHARE],
        &[NOBODY, NO_UNSHARE, NO_LANDLOCK],
        // The namespace is granted, but no capability in it.
        &[NOBODY, NO_FSOPEN],
    ] {
        let launch = Run::native(guest::c("host/launch", Libc::Glibc)).args(restrictions);
        let run = launch
            .args([&copy])
            .args(["run", "-q", "--stats"])
            .args([&stats]);
        let script = "seq 100000 | sort -rn | head -n 1";
        assert_prints(run.args([&busybox(), "sh", "-c", script]), "100000\n");
        let fell_back = fs::read_to_string(&stats).unwrap().contains("memfd");
        assert!(fell_back || restrictions == [NOBODY]);
    }
}

#[test]
fn the_backing_can_be_forced() {
    let run = command(["run", "-q", "--stats=/dev/stderr", &busybox(), "true"]);
    let outcome = run.env("PARACELL_BACKING", "memfd").output().success();
    assert!(outcome.stderr.contains(r#""backing": "memfd""#));
    let run = poorer(&[NO_UNSHARE]).args(["run", "-q", "--backing=tmpfs", &busybox()]);
    assert_fails(run, 125, "cannot make a private tmpfs");
}

#[test]
fn without_keys_it_warns_once() {
    let script = "echo a | cat; echo b | cat";
    let run = poorer(&[NO_PKEY_ALLOC]).args(["run", &busybox(), "sh", "-c", script]);
    let outcome = assert_fails(run.clone(), 0, "warning: no protection keys");
    assert_eq!(outcome.stdout, "a\nb\n");
    assert_prints(run.env("PARACELL_QUIET", "1"), "a\nb\n");
}

#[test]
fn a_cell_that_cannot_be_confined_does_not_run() {
    for (restriction, cause) in [
        (
            NO_SECCOMP,
            "cannot listen to seccomp: Operation not permitted",
        ),
        (
            NO_MADVISE,
            "cannot keep guest memory out of dumps: Operation not permitted",
        ),
    ] {
        let run = poorer(&[restriction]).args(["run", "-q", &busybox(), "echo", "ran"]);
        assert_eq!(assert_fails(run, 125, cause).stdout, "");
    }
}

#[test]
fn doctor_names_what_is_missing_and_its_cost() {
    let healthy = command(["doctor"]).output().success().stdout;
    assert!(healthy.contains("ok       seccomp") && healthy.contains("Cells can run here"));

    let run = poorer(&[NO_UNSHARE, NO_LANDLOCK, NO_PKEY_ALLOC]).args(["doctor"]);
    let report = run.output().success().stdout;
    for feature in ["user namespaces", "Landlock", "protection keys"] {
        let heading = format!("missing  {feature}");
        let mut lines = report.lines().skip_while(|it| !it.starts_with(&heading));
        assert!(
            lines.nth(1).is_some_and(|it| it.contains("cost: ")),
            "{report}"
        );
    }

    let outcome = poorer(&[NO_SECCOMP]).args(["doctor"]).output();
    assert!(outcome.expect_status(1).stdout.contains("cannot run here"));
}
