//! What a cell's root holds: by default, with `--rootfs` and with `--read-only`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use paracell_tests::{Run, guest, scratch};
use tempfile::TempDir;

use crate::{assert_fails, assert_prints, command, shell, write};

/// A root whose `sh` is reached by links that mean something else on the host.
fn small_root() -> TempDir {
    let root = scratch();
    for folder in ["etc", "tools"] {
        fs::create_dir(root.path().join(folder)).unwrap();
    }
    fs::copy(guest::busybox(), root.path().join("tools/busybox")).unwrap();
    symlink("/tools", root.path().join("bin")).unwrap();
    symlink("../../../tools/busybox", root.path().join("tools/sh")).unwrap();
    root
}

fn within(root: &Path, args: &[&str]) -> Run {
    command(["run", "-q", "--rootfs"]).args([root]).args(args)
}

#[test]
fn the_default_root_has_the_hosts_software() {
    let script = "ls /usr/bin /etc/alternatives; readlink /bin /lib64; cat /etc/os-release";
    let native = Run::native("/bin/sh").args(["-c", script]).output().stdout;
    assert_prints(Run::cell("sh").args(["-c", script]), &native);
    assert_prints(Run::cell("python3").args(["-c", "print(6 * 7)"]), "42\n");
}

#[test]
fn the_default_root_has_no_homes_or_secrets() {
    let script = "find /root /home /tmp /var /opt /run -type f
        cd /etc; ls -d shadow ssh ssl/private gitconfig pip.conf npmrc apt machine-id 2>/dev/null
        ls | grep -e shadow -e ssh; ls /usr/../etc/ssl | grep private; cut -d: -f1 passwd";
    assert_prints(Run::cell("sh").args(["-c", script]), "root\nnobody\n");
}

#[test]
fn only_root_can_become_another_user() {
    let su = |user| Run::cell("su").args(["-s/bin/sh", "-cid -un", user]);
    assert_prints(su("nobody"), "nobody\n");
    let refused = su("root").options(["-u", "nobody"]).output();
    assert_eq!(refused.expect_status(1).stdout, "");
}

#[test]
fn changes_to_the_root_are_thrown_away() {
    let root = small_root();
    let file = write(root.path(), "etc/file", 0o644, "old\n");
    let script = "echo new >>/etc/file; cat /etc/file; : >/tmp/made; rm /bin; ls /";
    let expected = "old\nnew\ndev\netc\nproc\nsys\ntmp\ntools\n";
    let run = within(root.path(), &["/tools/busybox", "sh", "-c", script]);
    assert_prints(run.clone(), expected);
    assert_prints(run, expected);
    assert_eq!(fs::read_to_string(file).unwrap(), "old\n");
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 3);
}

#[test]
fn read_only() {
    let script = "for file in /new /etc/hosts /usr/new /made/new /tmp/new /dev/shm/new; do
        touch $file 2>&1 | grep -c Read-only; done | xargs";
    let run = shell(script).options(["--read-only", "--rm", "-w", "/made"]);
    assert_prints(run, "1 1 1 1 0 0\n");
}

#[test]
fn the_hosts_own_root_can_be_the_root() {
    let script = "cat /etc/passwd /etc/hostname /proc/1/comm";
    let expected = fs::read_to_string("/etc/passwd").unwrap() + "cell\nsh\n";
    let script = format!("{script}; true");
    assert_prints(within("/".as_ref(), &["sh", "-c", &script]), &expected);
}

#[test]
fn the_program_is_looked_up_in_the_root_alone() {
    let root = small_root();
    let run = |args: &[&str]| within(root.path(), args).env("PATH", "/usr/bin");
    assert_prints(run(&["sh", "-c", "cat /etc/hostname"]), "cell\n");
    assert_prints(run(&["-w", "/bin", "./sh", "-c", "pwd -P"]), "/tools\n");
    assert_prints(run(&["--entrypoint=sh", "--", "-c", "echo a"]), "a\n");
    assert_fails(run(&["env"]), 127, "env: not found on the cell's PATH");
    assert_fails(run(&["/usr/bin/env"]), 127, "not found in the cell");
    assert_fails(run(&["/tools"]), 126, "is a directory");
    assert_fails(run(&["/etc/hosts"]), 126, "permission denied");
    symlink("loop", root.path().join("loop")).unwrap();
    assert_fails(run(&["/loop"]), 126, "Too many levels");

    write(root.path(), "script", 0o755, "#!/usr/bin/env sh\n");
    assert_fails(
        run(&["/script"]),
        127,
        "interpreter /usr/bin/env: not found",
    );
    fs::copy("/usr/bin/env", root.path().join("dynamic")).unwrap();
    let cause = "/dynamic: its interpreter /lib64/ld-linux-x86-64.so.2: not found in the cell";
    assert_fails(run(&["/dynamic"]), 127, cause);
}

#[test]
fn the_cells_path_comes_before_the_callers() {
    let folder = scratch();
    write(folder.path(), "echo", 0o755, "#!/bin/sh\necho wrapper\n");
    write(folder.path(), "mine", 0o700, "#!/usr/bin/env sh\necho $0\n");
    write(folder.path(), "beside", 0o644, "");
    let path = folder.path().to_str().unwrap();
    let run = |args: &[&str]| command(["run", "-q"]).args(args).env("PATH", path);
    assert_prints(run(&["echo", "system"]), "system\n");
    assert_prints(run(&["-u", "nobody", "mine"]), &format!("{path}/mine\n"));

    let lister = write(folder.path(), "ls", 0o755, "#!/bin/sh\nls ${0%/*}\n");
    assert_prints(Run::cell(lister), "ls\n");
}

#[test]
fn users_are_the_roots_own() {
    let root = small_root();
    let users = "app:x:1000:100::/srv:/bin/sh\n";
    let table = write(root.path(), "tools/users", 0o644, users);
    symlink("/bin/users", root.path().join("etc/passwd")).unwrap();
    write(root.path(), "etc/group", 0o644, "wheel:x:10:other,app\n");
    let script = "echo $(id -u) $(id -G) $HOME";
    let ids = |user| within(root.path(), &["-u", user, "sh", "-c", script]);
    assert_prints(ids("app"), "1000 100 10 /srv\n");
    assert_prints(ids("app:wheel"), "1000 10 /srv\n");
    assert_prints(ids("root"), "0 0 /\n");
    assert_fails(ids("nobody"), 125, "no user 'nobody'");

    let table = fs::File::create(table).unwrap();
    table.set_len(1 << 40).unwrap();
    assert_fails(ids("app"), 125, "/etc/passwd: it is larger than 16 MiB");
}

#[test]
fn a_bad_root_is_125() {
    let run = |root: &str| within(root.as_ref(), &["true"]);
    assert_fails(run("/no/such"), 125, "/no/such as a root: No such file");
    assert_fails(run("/etc/passwd"), 125, "not a directory");
    assert_fails(within("/".as_ref(), &["--image=a", "true"]), 125, "--image");
    assert_fails(command(["run", "--entrypoint="]), 125, "nothing to run");
}
