//! The arithmetic and the wording of a report, from made-up samples.

use super::sample::Sample;
use super::*;

fn figures(name: &str, times: &[(Runner, &[f64])]) -> RowFigures {
    let sample = |&wall_ns: &f64| Sample {
        wall_ns,
        cpu_ns: wall_ns * wall_ns / 100.0,
    };
    let outcome = |&(runner, times): &(Runner, &[f64])| match times {
        [] => (runner, Err("it said <b>\nno".to_owned())),
        _ => (runner, Ok(times.iter().map(sample).collect())),
    };
    RowFigures::new(
        rows::select(&[name.into()]).unwrap()[0],
        times.iter().map(outcome).collect(),
    )
}

fn report() -> Report {
    use Runner::{Cell, Gvisor, Native, Runc, Uml};
    let rows = vec![
        figures(
            "getppid",
            &[
                (Native, &[900.0, 100.0, 90.0]),
                (Cell, &[50.0, 1.0, 70.0]),
                (Uml, &[1000.0, 3000.0]),
            ],
        ),
        figures("pipe", &[(Native, &[100.0; 3]), (Cell, &[70.1; 3])]),
        figures("stat", &[(Native, &[100.0; 3]), (Cell, &[])]),
        figures(
            "true",
            &[(Native, &[1e3; 3]), (Cell, &[5e3; 3]), (Runc, &[2e4; 3])],
        ),
    ];
    let reason = "no runsc".into();
    Report {
        version: report::FORMAT_VERSION,
        machine: Machine::default(),
        rounds: 3,
        kvm: Default::default(),
        sample_ms: 50,
        runners: [(Gvisor, Presence::Absent { reason })].into(),
        host_syscalls: HostSyscalls {
            names: vec!["Close".into()],
            required: 20,
            met: true,
        },
        passes: vec![Pass { cpus: 2, rows }],
    }
}

#[test]
fn the_table_has_medians_ratios_verdicts_and_troubles() {
    let text = report().to_string();
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = text.lines().map(squeeze).collect();
    for expected in [
        "| operation | native | cell | runc | UML | required | goal |",
        "| `getppid` | 100 / 100 ns | 0.50 / 0.25 | | 20.0 / 500 (n=2) | 0.6, met | 0.4 |",
        "| pipe write and read, 1 byte | 100 / 100 ns | 0.70 / 0.49 | | | 0.7, **MISSED** | 0.4 |",
        "| `stat` on tmpfs | 100 / 100 ns | **FAILED** | | | 0.7, not judged | 0.4 |",
        "| start to exit, static `true` | 1.00 / 10.0 µs | 5.00 / 250 µs | 20.0 / 4000 µs | | 0.33 of runc, met (0.25) | |",
        "- **gVisor** is ABSENT: no runsc",
        "- **cell** FAILED in row stat: it said \\<b> no",
    ] {
        assert!(
            lines.iter().any(|line| line == expected),
            "no {expected:?} in:\n{text}"
        );
    }
}

#[test]
fn a_row_that_was_not_judged_is_not_met() {
    assert_eq!(report().unmet(), ["pipe", "stat"]);
}

#[test]
fn the_json_is_versioned_and_keeps_every_sample() {
    let json = serde_json::to_value(report()).unwrap();
    assert_eq!(json["version"], 1);
    assert_eq!(json["runners"]["gvisor"]["status"], "absent");
    let row = &json["passes"][0]["rows"][0];
    assert_eq!(row["name"], "getppid");
    assert_eq!(row["ratio"], 0.5);
    assert_eq!(row["met"], true);
    assert_eq!(row["runners"]["cell"]["cpu_ratio"], 0.25);
    assert_eq!(row["runners"]["native"]["samples"][0]["wall_ns"], 900.0);
}
