//! The state on disk, under commands that race and commands that die.

use std::fs;
use std::path::Path;

use paracell_tests::{Run, guest, paracell_oci};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{Bundle, IDLE, is_root};

#[test]
fn of_commands_that_race_one_wins() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE);
    bundle.save();
    let winners = |line| {
        let all: Vec<_> = (0..6).map(|_| bundle.command(line).spawn()).collect();
        all.into_iter()
            .map(|it| it.wait().status)
            .filter(|&it| it == 0)
            .count()
    };
    assert_eq!(
        ["create -b @ c", "start c", "pause c", "delete -f c"].map(winners),
        [1, 1, 1, 6]
    );
    bundle.assert_gone();
    for _ in 0..5 {
        let all = [
            "run -d -b @ c",
            "delete -f c",
            "run -d -b @ c",
            "delete -f c",
        ]
        .map(|it| bundle.command(it).spawn());
        all.into_iter().for_each(|it| _ = it.wait());
    }
    bundle.ask("delete -f c");
    bundle.assert_gone();
}

#[test]
fn a_command_may_die_at_any_step() {
    needs!(
        is_root() && Path::new("/usr/bin/strace").exists(),
        "root and strace"
    );
    let bundle = Bundle::new(IDLE);
    bundle.save();
    let changes =
        "mkdir flock bind clone rename sendto recvfrom pidfd_send_signal unlink unlinkat rmdir";
    let mut deaths = 0;
    for (before, line) in [
        (None, "run -d -b @ --pid-file @/pid c"),
        (Some("run -d -b @ c"), "delete -f c"),
    ] {
        for call in changes.split(' ') {
            for count in 1.. {
                before.map(|it| bundle.ask(it));
                let rule = format!("inject={call}:signal=KILL:when={count}");
                let strace = Run::native("/usr/bin/strace").args(["-qo/dev/null", "-e", &rule]);
                let status = strace
                    .args([paracell_oci()])
                    .args(bundle.words(line))
                    .output()
                    .status;
                let state = bundle.command("state c").output();
                assert!(
                    state.status == 0 || state.stderr.contains("does not exist"),
                    "{rule}: {state}"
                );
                bundle.ask("delete -f c");
                bundle.assert_gone();
                if status != 137 {
                    assert_eq!(status, 0, "{rule}");
                    break;
                }
                deaths += 1;
            }
        }
    }
    assert!(deaths >= 15, "{deaths}");
}

#[test]
fn force_deletes_what_is_stuck_or_damaged() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE).start();
    kill_process(
        Pid::from_raw(bundle.read("pid").parse().unwrap()).unwrap(),
        Signal::STOP,
    )
    .unwrap();
    bundle.ask("delete -f c");
    bundle.assert_gone();

    let bundle = Bundle::new(IDLE)
        .with("linux/cgroupsPath", json!(null))
        .start();
    let mut record: Value = serde_json::from_str(&bundle.read("state/c/state.json")).unwrap();
    assert_eq!(std::mem::replace(&mut record["version"], json!(2)), 1);
    fs::write(bundle.path("state/c/state.json"), record.to_string()).unwrap();
    bundle.assert_fails("state c", "its version is 2");
    fs::write(bundle.path("state/c/state.json"), "{").unwrap();
    bundle.assert_fails("delete c", "state.json");
    bundle.ask("delete -f c");
    bundle.assert_gone();
}

/// Every later release must read this. Its id is that of a process which is no keeper.
#[test]
fn a_state_of_version_1_is_read() {
    let bundle = Bundle::new("");
    let record = r#"{"version":1,"bundle":"/b","rootfs":"/b/rootfs","created":"2026-12-30T02:05:58.787340881Z",
        "annotations":{"a":"b"},"hooks":{},"pid":PID,"birth":"8e0e5c1a/1234","is_ready":true,
        "cgroup":{"path":"/paracell-test/none","is_systemds":false},"resources":{"memory":{"limit":67108864}}}"#;
    fs::create_dir_all(bundle.path("state/c")).unwrap();
    fs::write(
        bundle.path("state/c/state.json"),
        record.replace("PID", &std::process::id().to_string()),
    )
    .unwrap();
    let state = bundle.state();
    assert_eq!(
        [
            &state["status"],
            &state["rootfs"],
            &state["annotations"]["a"]
        ],
        ["stopped", "/b/rootfs", "b"]
    );
    bundle.assert_fails("kill c KILL", "container not running");
}

#[test]
fn a_create_that_was_overtaken_spares_its_successor() {
    needs!(is_root(), "root");
    let first = Bundle::new(IDLE).with("linux/cgroupsPath", json!(null));
    let script = format!(
        "cd {}; touch waits; until [ -e go ]; do sleep 0.05; done",
        first.path("").display()
    );
    let first = first.with(
        "hooks/prestart",
        json!([{"path": "/bin/sh", "args": ["sh", "-c", script]}]),
    );
    let creating = first.save().command("create -b @ c").spawn();
    paracell_tests::eventually("the hook runs", || first.path("waits").exists());
    first.ask("delete -f c");
    let second = first.with("hooks", json!(null)).start();
    fs::write(second.path("go"), "").unwrap();
    assert_ne!(creating.wait().status, 0);
    assert_eq!(second.state()["status"], "running");
}

#[test]
fn a_killed_keeper_leaves_no_cgroup_of_its_own() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE)
        .with("linux/cgroupsPath", json!(null))
        .start();
    let record: Value = serde_json::from_str(&bundle.read("state/c/state.json")).unwrap();
    let name = format!("paracell-{}", record["cell"].as_str().unwrap());
    let found = || {
        let find = Run::native(guest::busybox()).args(["find", "/sys/fs/cgroup", "-name", &name]);
        find.output().stdout
    };
    needs!(!found().is_empty(), "a cgroup that a cell can make");
    let keeper = Pid::from_raw(bundle.read("pid").parse().unwrap()).unwrap();
    kill_process(keeper, Signal::KILL).unwrap();
    bundle.ask("delete -f c");
    assert_eq!(found(), "");
}
