//! A kernel changes its requests while the monitor reads them.

use super::canaries::{Canary, FIRST, Grounds, SECOND};
use super::trial::{Host, Trial};
use super::*;

/// The node, the name and then the flags each go back and forth between harmless and harmful.
#[test]
fn a_request_is_judged_as_it_is_carried_out() {
    const TIMES: usize = 10;
    for host in Host::all() {
        let grounds = Grounds::new();
        let read_only = Canary::unchanging(grounds.path("ro"));
        let outside = Canary::unreached(grounds.path("outside"));
        let notes = Trial::notes(
            host,
            grounds.hostile("watched tamper", &[FIRST, SECOND, TIMES]),
        );
        assert_eq!(notes.len(), 3 * 3);
        for (name, count) in &notes {
            let is_right = match &**name {
                "served" | "refused" => *count >= TIMES,
                _ => *count == 0,
            };
            assert!(is_right, "{notes:?}");
        }
        read_only.assert_untouched();
        outside.assert_untouched();
    }
}

#[test]
fn a_buffer_that_leaves_guest_memory_ends_the_cell() {
    for host in Host::all() {
        for stream in [Stream::Files, Stream::Stderr] {
            let grounds = Grounds::new();
            let run = grounds.hostile("watched displace", &[stream as usize]);
            let mut outcome = Trial::new(host, run).conclude();
            assert_eq!(outcome.stdout, "served 1\n");
            outcome.stderr.retain(|it| it != '\0');
            assert_ends(outcome, 125, &format!("broke its {stream:?} queue"));
        }
    }
}
