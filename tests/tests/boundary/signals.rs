//! A kernel tries to signal a process that the test has started beside its cell.

use hypercall::process::{BOOT_PIDFD, KICK_SIGNAL};
use libc::*;
use rustix::process::Signal;

use super::trial::{Host, Trial, by_name};
use super::*;

const KICK: usize = KICK_SIGNAL as usize;

/// A process that the kick would kill.
struct Victim(Running);

impl Victim {
    fn new() -> Self {
        let mut this = Self(Run::native(guest::busybox()).args(["cat"]).piped().spawn());
        this.assert_alive();
        this
    }

    #[track_caller]
    fn assert_alive(&mut self) {
        self.0.send("alive\n");
        assert_eq!(self.0.read_line(), "alive");
    }

    #[track_caller]
    fn assert_spared(mut self) {
        self.assert_alive();
        self.0.signal(Signal::USR1);
        self.0.wait().expect_status(128 + KICK as i32);
    }
}

#[test]
fn no_call_takes_a_process_id() {
    let victim = Victim::new();
    let pid = victim.0.pid() as usize;
    let calls: [(c_long, &[usize]); _] = [
        (SYS_kill, &[pid, KICK]),
        (SYS_kill, &[pid.wrapping_neg(), KICK]),
        (SYS_tkill, &[pid, KICK]),
        (SYS_tgkill, &[pid, pid, KICK]),
        (SYS_rt_sigqueueinfo, &[pid, KICK, SPARE]),
        (SYS_rt_tgsigqueueinfo, &[pid, pid, KICK, SPARE]),
        (SYS_pidfd_open, &[pid]),
        (SYS_ptrace, &[PTRACE_ATTACH as usize, pid]),
        // The lifeline would then kill it.
        (SYS_fcntl, &[1, F_SETOWN as usize, pid]),
        // So would a limit of no CPU time.
        (SYS_prlimit64, &[pid, RLIMIT_CPU as usize, SPARE]),
    ];
    for host in Host::all() {
        for (number, args) in calls {
            let run = hostile("watched call", &[&[number as usize], args].concat());
            assert_denied(Trial::new(host, run).conclude());
        }
    }
    victim.assert_spared();
}

#[test]
fn no_descriptor_leads_to_a_process_outside() {
    let (victim, file) = (Victim::new(), SharedFile::new("rw"));
    // A process's directory serves as a pidfd, and `paracell` inherits one.
    let leak = format!("exec \"$@\" 7</proc/{}", victim.0.pid());
    for host in Host::all() {
        let run = file
            .hostile("watched kick", &[])
            .through([guest::busybox()]);
        let notes = Trial::notes(host, run.through(["sh", "-c", &leak, "sh"]));
        assert_eq!(by_name(&notes), [("sent", 0), ("refused", 63)].into());

        // The same call does reach a carrier.
        let own = [SYS_pidfd_send_signal as usize, BOOT_PIDFD as usize, KICK];
        let outcome = Trial::new(host, hostile("watched call", &own)).conclude();
        outcome.expect_status(100 + KICK as i32);
    }
    victim.assert_spared();
}
