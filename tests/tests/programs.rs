//! A program from each toolchain prints the same in a cell as on Linux, with either gate, and in a
//! long run at least 99% of its syscalls take the gate.

use paracell_tests::{Gate, Libc, Outcome, Run, guest};

/// Compares a short run on the trap, and a long one on the gate, with native runs.
fn check(rounds: u32, run: impl Fn(&str) -> Run) {
    let trapping = compare(run("1"), Gate::Trap);
    assert_eq!(trapping.stat("syscalls_gated"), 0);
    assert_eq!(trapping.stat("sites_rewritten"), 0);
    assert!(trapping.stat("syscalls_trapped") > 1000);

    let long = compare(run(&rounds.to_string()), Gate::Rewrite);
    let (gated, trapped) = (long.stat("syscalls_gated"), long.stat("syscalls_trapped"));
    println!("{gated} syscalls took the gate, and {trapped} trapped");
    assert!(gated > 50_000, "the run is too short");
    assert!(gated * 100 >= (gated + trapped) * 99);
}

fn compare(run: Run, gate: Gate) -> Outcome {
    let native = run.clone().output().success();
    assert!(!native.stdout.is_empty(), "{native}");
    let cell = run.gate(gate).options(["-w", "/tmp"]).output().success();
    assert_eq!(cell.stdout, native.stdout);
    cell
}

fn check_c(libc: Libc) {
    let program = guest::c("load/busy", libc);
    check(10, |rounds| {
        Run::native(&program).args(["--helper", "rounds", rounds])
    });
}

#[test]
fn c_on_glibc() {
    check_c(Libc::Glibc);
}

#[test]
fn c_on_musl() {
    check_c(Libc::Musl);
}

#[test]
fn rust() {
    check(10, |rounds| Run::native(guest::rust("busy")).args([rounds]));
}

#[test]
fn go() {
    check(10, |rounds| {
        let run = Run::native(guest::go("busy")).args([rounds]);
        run.env("GOMAXPROCS", "4")
    });
}

#[test]
fn busybox() {
    // Each round runs every shell test, in a directory of its own.
    let scripts = [
        include_str!("../guest/sh/archives.sh"),
        include_str!("../guest/sh/files.sh"),
        include_str!("../guest/sh/jobs.sh"),
        include_str!("../guest/sh/pipelines.sh"),
        include_str!("../guest/sh/text.sh"),
    ];
    let driver = r#"
        set -e
        for round in $(seq "$0"); do
            for script; do
                mkdir work
                (cd work && sh -c "$script")
                rm -r work
            done
        done"#;
    check(3, |rounds| {
        let shell = Run::native(guest::busybox()).env("PATH", "/nowhere");
        shell.args(["sh", "-c", driver, rounds]).args(scripts)
    });
}
