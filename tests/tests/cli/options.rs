//! What each option of `paracell run` does.

use std::os::unix::fs::symlink;
use std::thread::available_parallelism;

use paracell_tests::{Gate, guest, scratch};

use crate::{assert_fails, assert_prints, busybox, command, shell};

#[test]
fn options_end_at_the_program() {
    let args = ["--help", "-m", "--", "", "a b"];
    let script = shell(r#"printf '[%s]' "$0" "$@""#).args(args);
    assert_prints(script, "[--help][-m][--][][a b]");
    let direct = command(["run", "-q", "--", &busybox(), "echo", "--", "-q"]);
    assert_prints(direct, "-- -q\n");
}

#[test]
fn the_program_keeps_its_name_and_path() {
    let folder = scratch();
    let link = folder.path().join("readlink");
    symlink(guest::busybox(), &link).unwrap();
    let expected = format!("{}\n", link.display());
    let on_path = command(["run", "-qePATH=/none", "readlink", "/proc/self/exe"]);
    let path = format!("/nowhere:{}", folder.path().display());
    assert_prints(on_path.env("PATH", &path), &expected);

    std::fs::create_dir(folder.path().join("sub")).unwrap();
    let winding = command(["run", "-q"]).args([folder.path().join("./sub/../readlink")]);
    assert_prints(winding.args(["/proc/self/exe"]), &expected);
}

#[test]
fn the_environment_is_only_what_was_given() {
    let options = "run -q -e A=1 --env=B=x=y -e A=2 -e EMPTY= -e PASSED -e UNSET -e PATH=/bin";
    let run = command(options.split(' ')).args([&busybox(), "env"]);
    let run = run.env("PASSED", "yes").env("SECRET", "no");
    let expected = "HOSTNAME=cell\nHOME=/root\nB=x=y\nA=2\nEMPTY=\nPASSED=yes\nPATH=/bin\n";
    assert_prints(run, expected);
}

#[test]
fn workdir() {
    assert_prints(shell("pwd"), "/\n");
    assert_prints(shell("pwd").options(["-w", "/tmp"]), "/tmp\n");
    assert_prints(shell("pwd").options(["--workdir=/a/b/"]), "/a/b\n");
}

#[test]
fn user() {
    let ids = |user| shell("echo $(id -u) $(id -g) $HOME").options(["-u", user]);
    assert_prints(shell("id -un"), "root\n");
    assert_prints(ids("1000"), "1000 0 /\n");
    assert_prints(ids("1000:50"), "1000 50 /\n");
    assert_prints(ids("nobody"), "65534 65534 /nonexistent\n");
    assert_prints(ids("0:nogroup"), "0 65534 /root\n");
    let script = "(: >/etc/new) 2>/dev/null || echo denied; : >/tmp/new";
    assert_prints(shell(script).options(["--user=1000"]), "denied\n");
}

#[test]
fn memory() {
    let hog = |limit| {
        let script = "exec dd if=/dev/zero of=/dev/null bs=100M count=1 status=none";
        shell(script).options(["-m", limit])
    };
    assert_prints(hog("0.25GiB"), "");
    let outcome = assert_fails(hog("32m"), 137, "out of memory");
    assert!(outcome.stat("peak_used_bytes") <= 40 << 20, "{outcome}");
    assert_eq!(outcome.stat("oom_kills"), 1);
    assert_prints(shell("echo fits").options(["-m6m"]), "fits\n");
}

#[test]
fn cpus() {
    let count = |cpus| shell("nproc").options(["--cpus", cpus]);
    assert_prints(count("1"), "1\n");
    assert_prints(count("0.5"), "1\n");
    let quota = shell("cat /sys/fs/cgroup/cpu.max").options(["--cpus=0.25"]);
    assert_prints(quota, "25000 100000\n");
    let all: usize = count("9999").output().stdout.trim().parse().unwrap();
    assert!(all >= available_parallelism().unwrap().get());

    let mut cell = shell("echo; read _").options(["--cpus=1"]).piped().spawn();
    cell.read_line();
    for carrier in cell.carriers() {
        let pid = rustix::process::Pid::from_raw(carrier as i32);
        assert_eq!(rustix::thread::sched_getaffinity(pid).unwrap().count(), 1);
    }
}

#[test]
fn pids_limit() {
    let script = "for i in 1 2 3 4 5 6; do sleep 1000 & echo $i; done";
    let outcome = shell(script).options(["--pids-limit=4"]).output();
    assert_eq!(outcome.stdout, "1\n2\n3\n");
    assert!(outcome.stderr.contains("can't fork"), "{outcome}");
}

#[test]
fn timeout() {
    for script in ["sleep 1000", "trap '' TERM; while :; do :; done"] {
        let run = shell(script).options(["--timeout", "0.3"]);
        let outcome = assert_fails(run, 124, "timed out after 300ms");
        assert_eq!(outcome.stat("exit_status"), 124);
    }
    assert_prints(shell("echo in time").options(["--timeout=2m"]), "in time\n");
}

#[test]
fn gate_and_stats() {
    let script = "dd if=/dev/zero of=/dev/null bs=1 count=5000 2>/dev/null";
    let rewritten = shell(script).output().success();
    assert_eq!(rewritten.stat("version"), 1);
    assert!(rewritten.stat("syscalls_gated") > 9000);
    for name in ["page_faults", "bind_calls", "peak_used_bytes"] {
        assert!(rewritten.stat(name) > 0, "{name}");
    }
    for name in ["secondary_faults", "unbind_calls", "peak_bound_bytes"] {
        assert!(rewritten.stat(name) < 1 << 30, "{name}");
    }
    let trapped = shell(script).gate(Gate::Trap).output().success();
    assert_eq!(trapped.stat("syscalls_gated"), 0);
    assert!(trapped.stat("syscalls_trapped") > 10_000);
}

#[test]
fn stats_can_follow_the_output() {
    let run = command(["run", "-q", "--stats=/dev/stdout", &busybox(), "echo", "hi"]);
    let outcome = run.output().success();
    let json = outcome.stdout.strip_prefix("hi\n").expect("the output");
    let stats: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!(stats["exit_status"], 0);
}

#[test]
fn strace() {
    let outcome = shell("echo hello").options(["--strace"]).output().success();
    assert_eq!(outcome.stdout, "hello\n");
    let write = r#"write(1, "hello\n", 6) = 6"#;
    assert!(outcome.stderr.contains(write), "{outcome}");
}

#[test]
fn the_clock_is_the_hosts() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, outcome, after) = (now(), shell("sleep 1; date +%s").output(), now());
    let inside = outcome.stdout.trim().parse().unwrap();
    assert!((before + 1..=after).contains(&inside), "{outcome}");
}
