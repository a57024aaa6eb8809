//! What a guest kernel's panic prints, and that the built-in kernel has nothing of the fuzzing build.

use paracell_tests::{Run, guest, paracell};
use rustix::process::{Pid, Signal, kill_process};

use crate::shell;

#[test]
fn a_panic_has_its_place_and_a_backtrace() {
    let run = Run::cell(guest::busybox()).options(["--quiet", "--platform=process"]);
    let mut cell = run.args(["sh", "-c", "echo up; read x"]).piped().spawn();
    cell.read_line();
    // The service task is always in the kernel, which takes this for an exception of its own.
    let service = Pid::from_raw(cell.carriers()[0] as i32).unwrap();
    kill_process(service, Signal::ILL).unwrap();
    paracell_tests::eventually("the cell ends", || cell.carriers().is_empty());
    let outcome = cell.wait().expect_status(125);
    let (line, frames) = outcome.stderr.split_once('\n').unwrap();
    let place = "paracell: guest kernel panic: kernel/gate/src/interrupt.rs:";
    assert!(line.starts_with(place), "{outcome}");
    for name in ["core::panicking::panic_fmt", "paracell_gate::interrupt::"] {
        assert!(frames.contains(name), "{outcome}");
    }
}

#[test]
fn the_kernel_has_no_fuzzing_code() {
    let script = "! ls /sys/kernel/debug && ! ls /proc/self/fail-nth && ls /sys/kernel";
    assert_eq!(shell(script).output().success().stdout, "mm\n");
    let grep = |symbol: &str| {
        let grep = Run::native("/bin/grep").args(["-q", "-a", "-F", symbol]);
        grep.args([paracell()]).output()
    };
    grep("paracell_gate").success();
    grep("__sanitizer_cov_trace_pc").expect_status(1);
}
