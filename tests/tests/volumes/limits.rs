//! Volumes at the edges: a killed cell, a full disk, and more files than anything may cache.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use paracell_tests::{Libc, Run, guest, paracell, scratch};

use crate::{Puppet, pair, volume};

#[test]
fn what_was_synced_survives_sigkill() {
    let (folder, _host, mut cell) = pair();
    cell.run("f = rw('log'); block = lambda n: b'%4095d\\n' % n");
    cell.start("[(write(f, block(n)), fsync(f), print(n, flush=True)) for n in range(1 << 16)]");
    while cell.0.read_line() != "200" {}
    drop(cell);
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    let numbers = log.lines().map(|line| line.trim().parse::<u32>().unwrap());
    assert!(numbers.take(201).eq(0..=200));
}

#[test]
fn a_full_disk_is_enospc_and_loses_nothing() {
    let unshare = Run::native("/usr/bin/unshare").args(["--map-root-user", "--mount"]);
    if unshare.clone().args(["/bin/true"]).output().status != 0 {
        return eprintln!("SKIPPED: the host grants no mount namespace");
    }
    let folder = scratch();
    let script = r#"/bin/mount -t tmpfs -o size=1m,nr_inodes=8 small "$0" && exec "$@""#;
    let run = unshare.args(["/bin/sh", "-c", script]);
    let run = run.args([folder.path(), paracell()]);
    let mut cell = Puppet::launched(run, folder.path());
    cell.run("put('kept', 'safe'); f = rw('f'); n = write(f, b'x' * (2 << 20))");
    cell.expect(
        "0 < n < 1 << 20, size(f) == n, statvfs('.').f_bavail",
        "(True, True, 0)",
    );
    cell.expect("write(f, b'x')", "ENOSPC");
    cell.expect("write(rw('g', O_APPEND), b'x')", "ENOSPC");
    cell.expect("posix_fallocate(f, 0, 2 << 20)", "ENOSPC");
    cell.expect("[mkdir(str(n)) for n in range(8)]", "ENOSPC");
    cell.run("reader = open('f'); close(f); reader.close(); unlink('f'); put('g', 'x' * 500000)");
    cell.expect("get('kept')", "safe");
}

#[test]
fn a_user_without_privilege_gets_the_files() {
    const NOBODY: u32 = 65534;
    if !rustix::process::geteuid().is_root() {
        return eprintln!("SKIPPED: the other tests already run without privilege");
    }
    let (folder, tools) = (scratch(), scratch());
    chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    let copy = tools.path().join("paracell");
    fs::copy(paracell(), &copy).unwrap();
    let run = Run::native(guest::c("host/launch", Libc::Glibc)).args([format!("-u{NOBODY}")]);
    let mut cell = Puppet::launched(run.args([copy]), folder.path());
    cell.run("f = os.open('f', O_RDWR | O_CREAT | O_APPEND, 0o444); write(f, b'one')");
    cell.run("lockf(f, LOCK_EX); ftruncate(f, 2); fsync(f); close(f); put('f', 'ly', 'a')");
    cell.expect("get('f'), stat('f').st_uid == getuid()", "('only', True)");
    let host = fs::metadata(folder.path().join("f")).unwrap();
    assert_eq!((host.uid(), host.mode() & 0o7777), (NOBODY, 0o444));
}

#[test]
fn an_idle_cell_lets_go_of_files_that_it_has_closed() {
    let (_folder, mut host, mut cell) = pair();
    host.run("[put(str(n)) for n in range(300)]");
    cell.run("ls()");
    let before = cell.0.footprint().descriptors;
    cell.run("[get(name) for name in ls()]");
    let after = cell.0.settle(|now| now.descriptors < before + 10);
    assert!(after.descriptors < before + 10, "{before}, then {after:?}");
}

/// Reads a tree of so many files twice, in a small cell with few descriptors.
fn walk(files: usize, parent: &Path) {
    let folder = tempfile::tempdir_in(parent).unwrap();
    for number in 0..files {
        let directory = format!("{}/{}", number / 10_000, number / 100);
        let directory = folder.path().join(directory);
        if number % 100 == 0 {
            fs::create_dir_all(&directory).unwrap();
        }
        fs::write(directory.join(format!("file-{number}")), "").unwrap();
    }
    let script = "find /v -type f -size 0 | wc -l; grep -rc x /v | wc -l";
    let run = Run::native("/usr/bin/prlimit").args(["--nofile=256:256"]);
    let run = run.args([paracell()]).args(["run", "-q", "--memory=24m"]);
    let run = run.args(["-v", &volume(folder.path(), "/v")]);
    let run = run.args([guest::busybox()]).args(["sh", "-c", script]);
    let patience = std::time::Duration::from_millis(2 * files as u64);
    let outcome = run.timeout(patience).output().success();
    assert_eq!(outcome.stdout, format!("{files}\n{files}\n"), "{outcome}");
}

#[test]
fn a_large_tree_fits_a_small_cell() {
    walk(30_000, scratch().path());
}

#[test]
#[ignore = "takes minutes, and a million inodes of the temporary folder's disk"]
fn a_million_files_fit_a_small_cell() {
    walk(1_000_000, &std::env::temp_dir());
}
