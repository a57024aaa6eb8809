//! Forks, threads, signals and mappings race in rounds. After each the cell is idle, and may hold no
//! more of the host than it did after the first. A round that doesn't end is a hang.
//!
//! It lasts a few seconds, or `PARACELL_SOAK_SECONDS`, which `cargo xtask soak` sets.

use std::env;
use std::time::Duration;

use paracell_tests::{Footprint, Gate, Libc, Run, Running, guest};

/// What an idle cell may keep beyond what it had after the first round, however long it has run:
/// its pools and caches needn't have been full then.
const SLACK: Footprint = Footprint {
    memory_bytes: 2 << 20,
    table_bytes: 1 << 20,
    monitor_bytes: 1 << 20,
    tasks: 4,
    descriptors: 8,
};

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is a number"))
    };
    env::var(name).map_or(default, parse)
}

fn program() -> Run {
    Run::native(guest::c("load/soak", Libc::Glibc)).args(["--helper", "rounds"])
}

/// Runs one round, and returns how many operations it made.
fn round(run: &mut Running, seed: u64, length: Duration) -> u64 {
    run.send(&format!("{seed} {}\n", length.as_millis()));
    run.read_line().parse().expect("a count of operations")
}

fn within(now: &Footprint, first: &Footprint) -> bool {
    now.memory_bytes <= first.memory_bytes + SLACK.memory_bytes
        && now.table_bytes <= first.table_bytes + SLACK.table_bytes
        && now.monitor_bytes <= first.monitor_bytes + SLACK.monitor_bytes
        && now.tasks <= first.tasks + SLACK.tasks
        && now.descriptors <= first.descriptors + SLACK.descriptors
}

fn soak(gate: Gate) {
    let total = Duration::from_secs(setting("PARACELL_SOAK_SECONDS", 3));
    let length = (total / 4).min(Duration::from_secs(10));
    let mut seed = setting("PARACELL_SOAK_SEED", 1);
    // The limits are far above what a round needs, so a leak in their own accounts shows too.
    let limits = ["--memory", "1g", "--pids-limit", "256"];
    let mut run = program().gate(gate).options(limits).piped().spawn();

    let mut operations = round(&mut run, seed, length);
    let first = run.footprint_at_rest();
    println!("at rest after the first round: {first}");
    for rounds in 2..=total.as_millis().div_ceil(length.as_millis()) as u32 {
        seed += 1;
        operations += round(&mut run, seed, length);
        let now = run.settle(|now| within(now, &first));
        let seconds = (length * rounds).as_secs();
        println!("{seconds:4} s, seed {seed}, {operations} operations; idle: {now}");
        assert!(within(&now, &first), "a leak: it began with {first}");
    }
    let outcome = run.wait().success();
    assert!(!outcome.stderr.contains("check failed"), "{outcome}");
    assert!(operations > 0);
}

#[test]
fn natively() {
    let mut run = program().piped().spawn();
    assert!(round(&mut run, 1, Duration::from_secs(1)) > 0);
    run.wait().success();
}

#[test]
fn gate_rewrite() {
    soak(Gate::Rewrite);
}

#[test]
fn gate_trap() {
    soak(Gate::Trap);
}
