//! `linux.resources`, and `update`.

use std::fs;

use serde_json::{Value, json};

use crate::{Bundle, IDLE, cgroup_parent, is_root};

const MIB: u64 = 1 << 20;

fn hog(mib: u64) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1 2>&-")
}

/// A file of the container's cgroup, by its name in either version.
fn of_cgroup(bundle: &Bundle, names: [&str; 2]) -> String {
    let paths = bundle
        .cgroups()
        .into_iter()
        .flat_map(|it| names.map(|name| it.join(name)));
    paths
        .flat_map(fs::read_to_string)
        .next()
        .unwrap()
        .trim()
        .into()
}

#[test]
fn a_hog_is_killed_and_the_container_lives() {
    needs!(is_root(), "root");
    let script = format!("{}; echo $?; {}; echo $?", hog(100), hog(40));
    let outcome = Bundle::new(&script)
        .with("linux/resources", json!({"memory": {"limit": 64 * MIB}}))
        .run();
    assert!(!outcome.stderr.contains("paracell"), "{outcome}");
    assert_eq!(outcome.success().stdout, "137\n0\n");
}

#[test]
fn tasks_are_limited_and_limits_can_be_lowered() {
    needs!(is_root(), "root");
    let resources = json!({"pids": {"limit": 20}, "memory": {"limit": 256 * MIB}, "cpu": {"quota": 150_000, "period": 100_000}});
    let bundle = Bundle::new("exec sleep 1000")
        .with("linux/resources", resources)
        .start();
    assert_eq!(bundle.exec(&hog(100)).status, 0);
    // As Docker writes it.
    let changes = json!({"memory": {"limit": 64 * MIB, "reservation": 0}, "cpu": {"shares": 0, "quota": 0}, "blockIO": {"weight": 0}});
    bundle
        .command("update --resources=- c")
        .stdin(changes.to_string())
        .output()
        .success();
    assert_eq!(bundle.exec(&hog(100)).status, 137);
    bundle.ask("update --pids-limit 3 c");
    let outcome = bundle.exec("cat /sys/fs/cgroup/pids.max; sleep 1 & sleep 1 & wait");
    assert!(
        outcome.stdout == "3\n" && outcome.stderr.contains("can't fork"),
        "{outcome}"
    );
    let event: Value = serde_json::from_str(&bundle.ask("events --stats c")).unwrap();
    assert_eq!(event["data"]["memory"]["usage"]["limit"], 64 * MIB);
    assert_eq!(event["data"]["pids"]["limit"], 3);
    if cgroup_parent().is_none() {
        bundle.assert_fails("update --memory 1g c", "memory.limit: it can't be raised");
        bundle.assert_fails("update --cpu-share 2 c", "linux.resources.cpu.shares");
    }
}

#[test]
fn the_cgroup_holds_the_keeper_and_follows_updates() {
    needs!(
        is_root() && cgroup_parent().is_some(),
        "PARACELL_TEST_CGROUP, which `cargo xtask engines` sets"
    );
    let bundle = Bundle::new(IDLE)
        .with("linux/resources", json!({"memory": {"limit": 64 * MIB}}))
        .start();
    let limit = || of_cgroup(&bundle, ["memory.max", "memory.limit_in_bytes"]);
    assert!(
        of_cgroup(&bundle, ["cgroup.procs"; 2])
            .lines()
            .any(|it| it == bundle.read("pid"))
    );
    assert_eq!(
        (limit(), bundle.exec(&hog(100)).status),
        ((64 * MIB).to_string(), 137)
    );
    bundle.ask("update --memory 200m --cpu-quota 50000 c");
    assert_eq!(
        (limit(), bundle.exec(&hog(100)).status),
        ((200 * MIB).to_string(), 0)
    );
    assert!(of_cgroup(&bundle, ["cpu.max", "cpu.cfs_quota_us"]).starts_with("50000"));
    assert_eq!(
        bundle.exec("cat /sys/fs/cgroup/cpu.max").stdout,
        "50000 100000\n"
    );
    let event: Value = serde_json::from_str(&bundle.ask("events --stats c")).unwrap();
    assert_eq!(event["data"]["memory"]["usage"]["limit"], 200 * MIB);

    let intruder = Bundle::new("").with(
        "linux/cgroupsPath",
        bundle.config["linux"]["cgroupsPath"].clone(),
    );
    intruder
        .save()
        .assert_fails("run -b @ c", "other processes are in that cgroup");
    assert_eq!(bundle.state()["status"], "running");
    bundle.ask("delete -f c");
    bundle.assert_gone();
}

#[test]
fn running_out_of_memory_shows_in_the_cgroup() {
    needs!(
        is_root() && cgroup_parent().is_some(),
        "PARACELL_TEST_CGROUP, which `cargo xtask engines` sets"
    );
    let bundle =
        Bundle::new(&hog(100)).with("linux/resources", json!({"memory": {"limit": 64 * MIB}}));
    bundle
        .save()
        .command("run --keep -b @ c")
        .output()
        .expect_status(137);
    let events = of_cgroup(&bundle, ["memory.events", "memory.oom_control"]);
    assert!(
        events
            .lines()
            .any(|it| it.starts_with("oom_kill ") && it != "oom_kill 0"),
        "{events}"
    );
}
