//! What must hold for the command to succeed.

use super::counters::Counters;
use super::plan::{Guest, Host, SYSCALLS};
use super::record::Record;

const MOST_SHADOW_FAULTS: f64 = 0.05;
/// One exit in a hundred operations is within the error of the background.
const MOST_EXITS: f64 = 0.01;
/// The share of a burst that the patched Linux may still hold after the wait.
const MOST_KEPT: f64 = 0.1;

/// A sentence for each thing that is wrong.
pub fn failures(record: &Record) -> Vec<String> {
    let mut failures = Vec::from_iter(record.error.clone());
    let mut limit = |value: Option<f64>, most: f64, what: &str| {
        let excess = value.filter(|&it| it >= most);
        failures.extend(excess.map(|it| format!("{what}: {it:.3}, which must be under {most}")));
    };
    match (record.host, record.guest) {
        (Host::Patched, Guest::Cell) => {
            for row in ["touch-64m", "touch-128k"] {
                let faults = record.each(row, Counters::shadow_faults);
                let what = format!("shadow faults for each page of {row}");
                limit(faults, MOST_SHADOW_FAULTS, &what);
            }
            for row in SYSCALLS {
                let exits = record.each(row, Counters::exits);
                limit(exits, MOST_EXITS, &format!("exits for each {row}"));
            }
        }
        (Host::Patched, Guest::PagerLinux) => {
            limit(
                kept(record),
                MOST_KEPT,
                "the share of a burst that it keeps",
            );
        }
        _ => {}
    }
    let (host, guest) = (record.host.kernel().name(), record.guest.title());
    let named = |failure| format!("{guest} on the {host} host: {failure}");
    failures.into_iter().map(named).collect()
}

/// How much of the growth from the job's start to its peak is left at its end.
fn kept(record: &Record) -> Option<f64> {
    let (start, end) = (record.steps.first()?.last(), record.steps.last()?.last());
    let growth = record.held().max()? - start;
    Some(end.saturating_sub(start) as f64 / growth.max(1) as f64)
}
