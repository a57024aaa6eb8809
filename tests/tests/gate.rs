//! Sites outside the program's own text take the gate too.

use paracell_tests::{Libc, Run, guest};

#[test]
fn the_vdso_takes_the_gate() {
    for libc in Libc::ALL {
        let run = Run::cell(guest::c("gate/libc", libc));
        let outcome = run
            .args(["--helper", "cpu_clock", "1000"])
            .output()
            .success();
        assert!(outcome.stat("syscalls_gated") > 990, "{outcome}");
    }
}
