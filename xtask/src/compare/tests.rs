use super::counters::{Background, Counters};
use super::plan::{Guest, Host};
use super::record::{Count, Record, Rest};
use super::{report, verdict};

fn counters(exits: u64, irq_exits: u64, ticks: u64, faults: u64) -> Counters {
    Counters::from([
        ("exits", exits),
        ("irq_exits", irq_exits),
        ("irq_injections", ticks),
        ("pf_taken", faults + 7),
        ("pf_guest", 7),
    ])
}

fn with_row(host: Host, row: &str, counters: Counters) -> Record {
    let mut record = Record::new(host, Guest::Cell);
    let operations = 1000;
    let count = Count {
        operations,
        counters,
    };
    record.rows.insert(row.into(), count);
    record
}

fn with_job(held: [u64; 3]) -> Record {
    let rest = |mib: u64| Rest {
        step: "step".into(),
        data: 0,
        held: vec![mib << 20],
    };
    Record {
        steps: held.map(rest).into(),
        ..Record::new(Host::Patched, Guest::PagerLinux)
    }
}

#[test]
fn pauses_and_ticks_are_taken_out() {
    let background = Background {
        nothing: counters(50, 10, 5, 3),
        spin: counters(540, 300, 105, 103),
    };
    let row = counters(1000 + 40 + 2 * 30 + 77, 77, 35, 500 + 3 + 30);
    assert_eq!(background.net(&row, Counters::exits), 1000.0);
    assert_eq!(background.net(&row, Counters::shadow_faults), 500.0);
}

#[test]
fn a_guest_without_a_tick_pays_for_its_interrupts() {
    let background = Background {
        nothing: counters(10, 0, 1, 0),
        spin: counters(330, 300, 2, 0),
    };
    assert_eq!(
        background.net(&counters(110, 0, 50, 0), Counters::exits),
        100.0
    );
}

#[test]
fn a_cell_is_judged_only_on_the_patched_host() {
    let failures = |host, row, counters| verdict::failures(&with_row(host, row, counters)).len();
    assert_eq!(
        failures(Host::Patched, "touch-64m", counters(0, 0, 0, 49)),
        0
    );
    assert_eq!(
        failures(Host::Patched, "touch-64m", counters(0, 0, 0, 50)),
        1
    );
    assert_eq!(failures(Host::Stock, "touch-64m", counters(0, 0, 0, 50)), 0);
    assert_eq!(
        failures(Host::Patched, "getppid", counters(900, 900, 0, 0)),
        0
    );
    assert_eq!(
        failures(Host::Patched, "getppid", counters(900, 800, 0, 0)),
        1
    );
}

#[test]
fn the_patched_linux_must_give_memory_back() {
    assert!(verdict::failures(&with_job([50, 300, 60])).is_empty());
    assert_eq!(verdict::failures(&with_job([50, 300, 290])).len(), 1);
}

#[test]
fn a_guest_that_fails_is_reported_with_what_it_had_done() {
    let mut record = with_row(Host::Stock, "fork", counters(12_500, 0, 0, 2000));
    record.error = Some("in exec: it ended".into());
    assert_eq!(
        verdict::failures(&record),
        ["ParaCell on the stock host: in exec: it ended"]
    );
    let records = [record];
    let page = report::markdown(&records, &[]);
    assert!(
        page.contains("`wait` | 12.5 / 2.00 |") && !page.contains("execve"),
        "{page}"
    );
    assert!(report::plot(&records).is_none());
}
