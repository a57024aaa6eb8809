//! The confinement of `paracell run`'s own process, as the host shows it. What that denies is tried
//! in `host/tests/confinement.rs`.

use paracell_tests::{assert_confined, paracell};

use super::canaries::Grounds;
use super::trial::Host;
use super::*;

#[test]
fn every_thread_is_confined_and_so_is_the_janitor() {
    let folder = scratch();
    let (volume, trace) = (folder.path().display(), folder.path().join("trace"));
    let run = Run::cell(guest::busybox()).args(["sh", "-c", "echo; read _"]);
    let run = run.options([format!("-v{volume}:/v"), "--allow=127.0.0.1:1".into()]);
    let mut cell = run
        .options(["--memory-trace"])
        .options([trace])
        .piped()
        .spawn();
    cell.read_line();
    // The main loop, the file server, three streams, two for the network, and the trace.
    eventually("its threads start", || assert_confined(cell.pid()) >= 8);

    let children = proc_file(cell.pid(), &format!("task/{}/children", cell.pid()));
    let mut children = children.split_whitespace();
    let janitor = children.find(|it| proc_file(it, "comm") == "cell-janitor\n");
    let filters = |pid: &str| {
        let status = proc_file(pid, "status");
        let line = status.lines().find(|it| it.starts_with("Seccomp_filters:"));
        line.unwrap().to_owned()
    };
    assert_eq!(filters(janitor.unwrap()), filters(&cell.pid().to_string()));
    cell.send("\n");
    cell.wait().success();
}

#[test]
fn a_detached_monitor_is_confined() {
    let names = scratch();
    let command = |args: &[&str]| Run::native(paracell()).args(args).names_in(names.path());
    let run = command(&["run", "-qd", "--name=c", "--timeout=60"]).args([guest::busybox()]);
    run.args(["sleep", "60"]).output().success();
    let socket = std::os::unix::net::UnixStream::connect(names.path().join("c")).unwrap();
    let monitor = rustix::net::sockopt::socket_peercred(socket).unwrap().pid;
    assert!(assert_confined(monitor.as_raw_pid() as u32) > 1);
    command(&["kill", "c"]).output().success();
    eventually("it removes its name", || !names.path().join("c").exists());
}

/// The file server takes a root never to change, so here Landlock stands alone.
#[test]
fn a_directory_that_the_host_moves_out_of_a_root_is_out_of_reach() {
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw/dir", "text");
        fs::copy(guest::busybox(), grounds.path("rw/busybox")).unwrap();
        let run = Run::cell("/busybox")
            .options(["--rootfs"])
            .options([grounds.path("rw")]);
        let run = run.args(["sh", "-c", "cd /dir; cat old; echo; read _; cat file"]);
        let mut cell = host.hosts(run).piped().spawn();
        assert_eq!(cell.read_line(), "text");
        fs::rename(grounds.path("rw/dir"), grounds.path("outside/dir")).unwrap();
        let outcome = cell.wait();
        match host != Host::Bare && has_landlock() {
            true => assert!(outcome.stderr.contains("Permission denied"), "{outcome}"),
            false => assert_eq!(outcome.success().stdout, "text"),
        }
    }
}

fn has_landlock() -> bool {
    // SAFETY: with this flag the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1usize) > 0 }
}
