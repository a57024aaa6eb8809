//! What a cell can do with the descriptors that it is given, and what it is never given. The file
//! server's own tests forge its requests.

use hypercall::share::MAX_MESSAGE;

use super::*;

const EBADF: i32 = 9;
const EACCES: i32 = 13;
const EINVAL: i32 = 22;
const ENFILE: i32 = 23;

#[test]
fn an_attached_file_has_its_shares_access() {
    let map = [USER.start, 4096, 3, 0x11, ATTACHED];
    let write = [ATTACHED, SPARE, 1, 0];
    let file = SharedFile::new("ro");
    file.call("errno", HostCall::Mmap, &map)
        .expect_status(EACCES);
    file.call("errno", HostCall::Pwrite64, &write)
        .expect_status(EBADF);
    assert_eq!(file.contents(), "text");

    let file = SharedFile::new("rw");
    file.call("errno", HostCall::Mmap, &map).success();
    file.call("call", HostCall::Pwrite64, &write).success();
    assert_eq!(file.contents(), "\0ext");
}

#[test]
fn descriptors_that_are_never_taken_do_not_pile_up() {
    let file = SharedFile::new("ro");
    let flood = |count| file.hostile("flood", &[count]).output();
    flood(hypercall::share::BUFFERS).success();
    flood(1000).expect_status(ENFILE);
}

#[test]
fn a_request_must_fit_its_buffer() {
    let outcome = hostile("request", &[MAX_MESSAGE + 1]).output();
    assert_ends(outcome, 125, "broke its Files queue");
    for len in [0, 39] {
        hostile("request", &[len]).output().expect_status(EINVAL);
    }
}

#[test]
fn the_host_kernels_filesystems_are_empty() {
    // In namespaces of its own, the script mounts one within a volume and binds a file of it.
    let script = r#"
        mkdir "$2/proc" && mount -t proc proc "$2/proc" || exit
        : > "$2/bound" && mount --bind "$2/proc/version" "$2/bound" || exit
        echo mounted
        "$0" run -q -v "$2:/v" "$1" sh -c 'ls -A /v/proc; cat /v/proc/version /v/bound; : > /v/proc/x'
        "$0" run -q -v "$2/proc/sys:/v" "$1" true"#;
    let folder = scratch();
    let run = Run::native("unshare").args(["-Urmpf", "--mount-proc", "sh", "-c", script]);
    let run = run.args([paracell_tests::paracell(), &guest::busybox(), folder.path()]);
    let outcome = run.output();
    if outcome.stdout.is_empty() {
        return skipped("this host won't mount a procfs in a user namespace");
    }
    assert_eq!(outcome.stdout, "mounted\n");
    let causes = [
        "No such file",
        "Permission denied",
        "Read-only",
        "kernel's own filesystems",
    ];
    assert_eq!(outcome.stderr.lines().count(), causes.len(), "{outcome}");
    for (line, cause) in outcome.stderr.lines().zip(causes) {
        assert!(line.contains(cause), "{outcome}");
    }
}

#[test]
fn a_crowd_of_interrupted_tasks_each_get_their_own_file() {
    let (crowd, folder) = (guest::c("host/crowd", guest::Libc::Musl), scratch());
    let volume = format!("{}:/v", folder.path().display());
    for cpus in ["--cpus=1", "--cpus=2"] {
        let run = Run::cell(&crowd).options([cpus, "-v", &volume, "-w", "/v"]);
        run.output().success();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
