//! A cell's limits hold, with cgroups and without, and what passes one harms nobody else.
//!
//! `cargo xtask lab -- limits-tests` runs these on a host with cgroup v2.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hypercall::layout::memory_slack;
use paracell_tests::{Run, Running, eventually, guest, hostile, paracell, scratch, skipped};
use rustix::process::{Pid, Signal, kill_process_group};

const MIB: u64 = 1 << 20;

fn shell(script: &str) -> Run {
    Run::cell(guest::busybox()).args(["sh", "-c", script])
}

/// Starts a cell, and waits for its first line.
fn start(run: Run) -> Running {
    let mut cell = run.piped().spawn();
    cell.read_line();
    cell
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn has_cgroups() -> bool {
    let report = Run::native(paracell()).args(["doctor"]).output().stdout;
    let has = report
        .lines()
        .filter(|it| it.starts_with("ok") && it.contains("cgroup"))
        .count()
        == 3;
    if !has {
        assert!(
            std::env::var_os("PARACELL_TEST_NO_SKIP").is_none(),
            "{report}"
        );
        skipped("this user can't make cgroups here; `cargo xtask lab -- limits-tests` can");
    }
    has
}

/// The cgroups that were made for a cell.
fn cgroups_of(cell: &Running) -> Vec<PathBuf> {
    let membership = read(format!("/proc/{}/cgroup", cell.carriers()[0]));
    let lines = membership
        .lines()
        .filter(|line| line.contains("/paracell-"));
    let place = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        Some(Path::new("/sys/fs/cgroup").join(controllers).join(path))
    };
    lines.filter_map(place).collect()
}

#[test]
fn cgroups_have_the_caps_and_go_with_the_cell() {
    if !has_cgroups() {
        return;
    }
    for is_killed in [false, true] {
        let cell = start(shell("echo; read _").options(["-m64m", "--cpus=0.5", "--pids-limit=10"]));
        let cgroups = cgroups_of(&cell);
        let value = |names: [&str; 2]| {
            let values = cgroups
                .iter()
                .flat_map(|it| names.map(|name| read(it.join(name))));
            values
                .filter_map(|it| it.split(' ').next()?.parse::<u64>().ok())
                .next()
        };
        let memory = value(["memory.max", "memory.limit_in_bytes"]).unwrap();
        assert!((208 * MIB..300 * MIB).contains(&memory), "{memory}");
        assert_eq!(value(["cpu.max", "cpu.cfs_quota_us"]), Some(50_000));
        assert_eq!(value(["pids.max"; 2]), Some(276));
        assert_eq!(
            value(["pids.current"; 2]),
            Some(cell.carriers().len() as u64)
        );
        if is_killed {
            cell.signal(Signal::KILL);
            eventually("the janitor removes them", || {
                !cgroups.iter().any(|it| it.exists())
            });
        }
        cell.wait();
        assert!(!cgroups.iter().any(|it| it.exists()));
    }
    assert!(cgroups_of(&start(shell("echo; read _").options(["--cgroup=none"]))).is_empty());
}

#[test]
fn a_cgroup_stops_a_greedy_kernel_without_the_monitor() {
    if !has_cgroups() {
        return;
    }
    for what in ["memory", "tables"] {
        let cell =
            start(hostile(what, &[2, 400 * MIB as usize]).options(["-m8m", "--backing=memfd"]));
        let carrier = cell.carriers()[0];
        cell.signal(Signal::STOP);
        eventually("the host kills it", || {
            !read(format!("/proc/{carrier}/status")).contains("VmSize")
        });
        cell.signal(Signal::CONT);
        let outcome = cell.wait().expect_status(137);
        assert!(
            outcome.stderr.contains("outgrew the memory limit"),
            "{outcome}"
        );
    }
}

/// A directory stands in for the cgroup, so that the test can say what the host has charged to it.
#[test]
fn the_file_cache_is_added_to_a_cgroups_limit() {
    let folder = scratch();
    let names = [
        "memory.max",
        "memory.swap.max",
        "pids.max",
        "cpu.max",
        "cgroup.procs",
    ];
    let files = names.map(|name| folder.path().join(name));
    files.iter().for_each(|file| fs::write(file, "").unwrap());
    let run = shell("echo; read _; while :; do :; done");
    let mut cell = start(
        run.options(["-m64m", "--pids-limit=10", "--cpus=.3", "--cgroup"])
            .options([folder.path()]),
    );
    let cap = 64 * MIB + 2 * memory_slack(64 * MIB) + MIB / 4;
    assert_eq!(
        files.each_ref().map(read),
        [&cap.to_string(), "0", "276", "30000 100000", "0"]
    );
    let stat = format!("anon 7\nshmem {}\nactive_file {}\n", 300 * MIB, 200 * MIB);
    fs::write(folder.path().join("memory.stat"), stat).unwrap();
    cell.send("\n");
    eventually("it rises", || {
        (read(&files[0]).parse::<u64>().unwrap() - cap) / (32 * MIB) == 15
    });
}

/// A busy machine can only give the cell less, so this holds at any speed.
#[test]
fn a_spinning_kernel_gets_only_its_share() {
    for cgroup in ["--cgroup=none", "--cgroup=auto"] {
        let began = Instant::now();
        let cell = start(hostile("spin", &[]).options(["--cpus=0.2", cgroup]));
        let path = format!("/proc/{}/stat", cell.carriers()[0]);
        let seconds = || {
            let stat = read(&path);
            stat.split(' ')
                .skip(13)
                .take(2)
                .map(|it| it.parse::<f64>().unwrap())
                .sum::<f64>()
                / 100.0
        };
        eventually("it runs", || seconds() >= 0.3);
        eventually("it is held back", || {
            seconds() < 0.25 * began.elapsed().as_secs_f64()
        });
    }
}

#[test]
fn a_cell_survives_being_stopped_in_a_timed_wait() {
    let mut cell = start(shell("sleep 1000 & echo; read _; kill $!; echo alive"));
    cell.footprint_at_rest();
    let group = Pid::from_raw(cell.carriers()[0] as i32).unwrap();
    kill_process_group(group, Signal::STOP).unwrap();
    let is_stopped = |pid: &u32| read(format!("/proc/{pid}/status")).contains("(stopped)");
    eventually("they all stop", || cell.carriers().iter().all(is_stopped));
    kill_process_group(group, Signal::CONT).unwrap();
    cell.footprint_at_rest();
    cell.send("\n");
    assert_eq!(cell.wait().success().stdout, "alive\n");
}

#[test]
fn a_kill_for_memory_is_reported_and_the_cell_carries_on() {
    let script = "{ dd if=/dev/zero of=/dev/null bs=100M count=1; } 2>/dev/null; echo $?";
    let outcome = shell(script).options(["-m32m"]).output().success();
    let line = "paracell: out of memory: killed process 2 (dd), at the cell's limit of 32 MiB (see --memory)\n";
    assert_eq!(
        (
            &*outcome.stdout,
            &*outcome.stderr,
            outcome.stat("oom_kills")
        ),
        ("137\n", line, 1)
    );
}

#[test]
fn exhausting_a_cell_spares_its_neighbour() {
    let work = "echo; while read _; do seq 1000 | sort -rn >/tmp/f; head -n 1 /tmp/f; done";
    let puppet = guest::c("load/puppet", paracell_tests::Libc::Musl);
    for cgroup in ["--cgroup=none", "--cgroup=auto"] {
        let mut neighbour = start(shell(work).options(["-m32m", cgroup]));
        let mut cell = start(Run::cell(&puppet).args(["--helper", "obey"]).options([
            "-m64m",
            "--pids-limit=60",
            cgroup,
        ]));
        // Each is checked inside to end with its error, and is then kept up.
        for order in ["fork-bomb", "flood", "fill-tmp"] {
            cell.send(&format!("{order} 0\n"));
            assert_eq!(cell.read_line(), "done");
            neighbour.send("\n");
            assert_eq!(neighbour.read_line(), "1000");
        }
        let footprint = cell.footprint();
        assert!(
            footprint.memory_bytes < 72 * MIB
                && footprint.tasks <= 62
                && footprint.descriptors < 128,
            "{footprint}"
        );
        cell.wait().success();
        neighbour.wait().success();
    }
}
