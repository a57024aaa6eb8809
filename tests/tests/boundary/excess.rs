//! A kernel tries to take more than its share of memory, processes and time, and of the monitor.

use hypercall::process::LIFELINE_FD;

use super::canaries::{FIRST, Grounds};
use super::trial::{Holdings, Host, Trial, Watch, by_name};
use super::*;

const CGROUPS: [&str; 2] = ["--cgroup=none", "--cgroup=auto"];

#[test]
fn the_memory_limit_cannot_be_passed() {
    let cap = 8 * MIB + memory_slack(8 * MIB as u64) as usize;
    let waste = |what, bytes| hostile(what, &[0, bytes]).options(["-m8m", "--cgroup=none"]);
    for host in Host::all() {
        let mut trial = Trial::new(host, waste("watched memory", 4 * MIB));
        trial.proceed();
        assert!(trial.cell.footprint().memory_bytes >= 4 * MIB as u64);
        trial.conclude().success();

        for (what, culprit) in [
            ("watched memory", "memory"),
            ("watched tables", "page tables"),
        ] {
            let mut trial = Trial::new(host, waste(what, 2 * cap));
            if (host, culprit) == (Host::WithUserNamespaces, "memory") {
                // The tmpfs refuses the rest.
                trial.proceed();
                assert_eq!(trial.cell.footprint().memory_bytes, cap as u64);
                trial.conclude().success();
                continue;
            }
            // Its input stays open, so it can't end by itself before the monitor has looked.
            let first = trial.cell.carriers()[0];
            trial.cell.send("\n");
            let _input = trial.cell.child.stdin.take();
            assert_ends(trial.conclude(), 137, &format!("its {culprit} outgrew"));
            assert_eq!(proc_file(first, "stat"), "");
        }
    }
}

#[test]
fn racing_carriers_cannot_pass_the_process_limit() {
    let cap = 1 + carrier_slack(1) as usize;
    for host in Host::all() {
        for cgroup in CGROUPS {
            let run = hostile("watched multiply", &[32, 3 * cap]);
            let mut trial = Trial::new(host, run.options(["--pids-limit=1", cgroup]));
            let notes = trial.proceed();
            let (notes, carriers) = (by_name(&notes), trial.cell.carriers());
            assert!(notes["refused"] >= 100, "{notes:?}");
            assert_eq!(carriers.len(), 1 + notes["started"]);
            assert_eq!(carriers.len(), cap, "{notes:?}");
            trial.conclude().success();
            assert!(carriers.iter().all(|pid| proc_file(pid, "stat").is_empty()));
        }
    }
}

/// Returns false if the cell was killed before it got as far as lingering.
fn is_killed_while_lingering(host: Host, how: usize, millis: u64) -> bool {
    let (grounds, timeout) = (Grounds::new(), format!("--timeout={millis}ms"));
    let run = grounds
        .hostile("linger", &[how])
        .options([&timeout, "--pids-limit=1"]);
    let cell = host.hosts(run).piped().spawn();
    let has_exited = || !proc_file(cell.pid(), "status").contains("VmSize");
    let mut carriers = Vec::new();
    eventually("it starts", || {
        carriers = cell.carriers();
        carriers.len() > 1 || has_exited()
    });
    let watch = Watch::start(cell.pid());
    // Meanwhile nobody reads its output.
    eventually("it is killed", has_exited);
    watch.assert_bounded();
    assert!(carriers.iter().all(|pid| proc_file(pid, "stat").is_empty()));
    let outcome = cell.wait();
    let has_lingered = carriers.len() > 1 && outcome.stdout.starts_with("lingering");
    assert_ends(outcome, 124, "timed out");
    has_lingered
}

/// The kernel claims to have ended, floods the file server, asks for carriers, or floods its output.
#[test]
fn the_timeout_cannot_be_outlived() {
    std::thread::scope(|scope| {
        for host in Host::all() {
            scope.spawn(move || {
                for how in 0..4 {
                    let mut timeouts = (0..7).map(|doublings| 200 << doublings);
                    assert!(timeouts.any(|it| is_killed_while_lingering(host, how, it)));
                }
            });
        }
    });
}

#[test]
fn a_carrier_cannot_leave_the_group_that_is_killed() {
    let calls: [&[usize]; _] = [
        &[libc::SYS_setsid as usize],
        &[libc::SYS_setpgid as usize],
        &[libc::SYS_close as usize, LIFELINE_FD as usize],
    ];
    for host in Host::all() {
        for call in calls {
            assert_denied(Trial::new(host, hostile("watched call", call)).conclude());
        }
    }
}

#[test]
fn the_monitor_stops_growing() {
    const ROUNDS: usize = 600;
    for host in Host::all() {
        let grounds = Grounds::new();
        grounds.furnish("rw", "inside");
        let mut trial = Trial::new(host, grounds.hostile("watched hoard", &[FIRST, ROUNDS]));
        let notes = trial.proceed();
        assert!(
            notes.iter().all(|it| (1..ROUNDS).contains(&it.1)),
            "{notes:?}"
        );
        let full = Holdings::of(trial.cell.pid());
        let notes = trial.proceed();
        assert!(notes.iter().all(|it| it.1 == ROUNDS), "{notes:?}");
        let later = Holdings::of(trial.cell.pid());
        // The thread of the last `fsync` may not have gone yet.
        let is_steady =
            later.descriptors <= full.descriptors + 1 && later.bytes <= full.bytes + MIB / 8;
        assert!(is_steady, "{full:?} became {later:?}");
        trial.conclude().success();
    }
}
