//! The standard streams, and signals.

use std::io::Write;
use std::time::Duration;

use paracell_tests::{Libc, Run, Running, guest};
use rustix::process::{Pid, Signal, kill_process};

use crate::{assert_fails, assert_prints, host_shell, shell};

/// Every byte value, in an order that doesn't repeat with any buffer's size.
fn noise(len: usize) -> Vec<u8> {
    let byte = |index: usize| (index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    (0..len).map(byte).collect()
}

fn signal(cell: &Running, signal: Signal) {
    kill_process(Pid::from_child(&cell.child), signal).unwrap();
}

#[test]
fn bytes_pass_unchanged() {
    for len in [0, 1, 4096, 65537, 5_000_000] {
        let outcome = shell("cat").stdin(noise(len)).output().success();
        assert!(outcome.stdout_bytes == noise(len), "{len} bytes");
    }
    let small_writes = shell("dd bs=7 status=none").stdin(noise(100_000)).output();
    assert!(small_writes.stdout_bytes == noise(100_000));
}

#[test]
fn errors_are_apart_unless_they_go_to_one_place() {
    let outcome = shell("echo out; echo err >&2").output().success();
    assert_eq!([outcome.stdout, outcome.stderr], ["out\n", "err\n"]);
    let script = "$CELL sh -c 'for i in $(seq 300); do echo $i; echo -$i >&2; done' 2>&1";
    let expected: String = (1..=300).map(|it| format!("{it}\n-{it}\n")).collect();
    assert_prints(host_shell(script), &expected);
}

#[test]
fn a_stalled_reader_holds_back_the_writer() {
    let mut cell = shell("cat").piped().spawn();
    let mut stdin = cell.child.stdin.take().unwrap();
    rustix::io::ioctl_fionbio(&stdin, true).unwrap();
    let (input, mut sent, mut refusals) = (noise(8 << 20), 0, 0);
    while refusals < 50 {
        assert!(sent < 2 << 20, "something buffers without limit");
        match stdin.write(&input[sent..]) {
            Ok(len) => (sent, refusals) = (sent + len, 0),
            Err(_) => refusals += 1,
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    rustix::io::ioctl_fionbio(&stdin, false).unwrap();
    let rest = input[sent..].to_vec();
    let writer = std::thread::spawn(move || stdin.write_all(&rest));
    assert!(cell.wait().success().stdout_bytes == input);
    writer.join().unwrap().unwrap();
}

#[test]
fn output_outlasts_the_program() {
    let script = "$CELL head -c 150000 /dev/zero | (sleep 1; wc -c)";
    assert_prints(host_shell(script), "150000\n");
}

#[test]
fn a_conversation_needs_no_flush() {
    let mut cell = shell("while read word; do echo $word$word; done")
        .piped()
        .spawn();
    for word in ["a", "bc", "def"] {
        cell.send(&format!("{word}\n"));
        assert_eq!(cell.read_line(), word.repeat(2));
    }
    cell.wait().success();
}

#[test]
fn each_arrival_is_an_edge() {
    let program = guest::c("host/edges", Libc::Musl);
    let mut cell = Run::cell(program).piped().spawn();
    for line in ["a", &"b".repeat(50_000), "c", "d"] {
        cell.send(&format!("{line}\n"));
        assert_eq!(cell.read_line(), line);
    }
    cell.wait().success();
}

#[test]
fn input_is_left_alone_until_it_is_read() {
    let script = host_shell("$CELL sleep 0.1; cat").stdin("kept\n");
    assert_prints(script, "kept\n");
}

#[test]
fn a_poll_for_nothing_takes_no_input() {
    let probe = guest::c("host/probe", Libc::Musl);
    let (paracell, probe) = (paracell_tests::paracell().display(), probe.display());
    let script = format!("echo kept | {{ {paracell} run -q {probe}; cat; }}");
    assert_prints(host_shell(&script), "kept\n");
}

#[test]
fn a_file_gets_back_what_was_not_read() {
    let script = "$CELL sh -c 'read _'; $CELL sh -c 'read _; exec <&-'; cat";
    assert_prints(host_shell(script).stdin("a\nb\nc\n"), "c\n");
}

#[test]
fn closed_streams_are_empty() {
    assert_prints(host_shell("$CELL wc -c <&-; $CELL echo lost >&-"), "0\n");
}

#[test]
fn closing_output_ends_it() {
    let mut cell = shell("echo last; exec >&-; read _").piped().spawn();
    let stdout = cell.child.stdout.take().unwrap();
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(std::io::read_to_string(stdout).unwrap()));
    let output = receiver.recv_timeout(Duration::from_secs(60));
    assert_eq!(output.as_deref(), Ok("last\n"));
}

#[test]
fn a_reader_that_leaves_raises_sigpipe() {
    let script = "exec 3>&1; ($CELL yes; echo $? >&3) | head -n 1 >/dev/null";
    assert_prints(host_shell(script), "141\n");
}

#[test]
fn lost_output_is_a_failure() {
    let run = host_shell("$CELL echo hello >/dev/full");
    assert_fails(run, 125, "No space left on device");
}

#[test]
fn the_timeout_keeps_output_and_outranks_a_stalled_reader() {
    let run = shell("echo so far; sleep 1000").options(["--timeout=3"]);
    assert_eq!(assert_fails(run, 124, "timed out").stdout, "so far\n");

    let mut cell = shell("yes").options(["--timeout=0.5"]).piped().spawn();
    let _unread = cell.child.stdout.take();
    cell.wait().expect_status(124);
}

#[test]
fn signals_are_forwarded() {
    let script = "trap 'echo INT' INT; trap 'echo HUP' HUP; trap 'exit 7' TERM
                  echo ready; while :; do sleep 0.05; done";
    let mut cell = shell(script).piped().spawn();
    assert_eq!(cell.read_line(), "ready");
    for (number, name) in [(Signal::INT, "INT"), (Signal::HUP, "HUP")].repeat(2) {
        signal(&cell, number);
        assert_eq!(cell.read_line(), name);
    }
    signal(&cell, Signal::TERM);
    cell.wait().expect_status(7);
}

#[test]
fn an_unhandled_signal_kills() {
    for (number, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut cell = shell("echo ready; exec sleep 1000").piped().spawn();
        assert_eq!(cell.read_line(), "ready");
        signal(&cell, number);
        // Only a monitor that outlives the signal writes statistics.
        assert_eq!(
            cell.wait().expect_status(status).stat("exit_status"),
            status as u64
        );
    }
}

#[test]
fn a_signal_during_boot_is_not_lost() {
    for micros in (0..8000).step_by(400) {
        let cell = shell("exec sleep 1000").spawn();
        std::thread::sleep(Duration::from_micros(micros));
        signal(&cell, Signal::TERM);
        cell.wait().expect_status(143);
    }
}

#[test]
fn the_last_line_does_not_wait_for_a_stalled_reader() {
    let paracell = paracell_tests::paracell().display();
    let script = format!(
        "exec {paracell} run -q --timeout 1 {} yes 2>&1",
        crate::busybox()
    );
    let mut cell = host_shell(&script).piped().spawn();
    let _unread = cell.child.stdout.take();
    cell.wait().expect_status(124);
}

#[test]
fn a_fatal_signal_outranks_a_stalled_reader() {
    let script = "echo ready; exec cat /dev/zero";
    let mut cell = shell(script).piped().spawn();
    assert_eq!(cell.read_line(), "ready");
    let unread = cell.child.stdout.take().unwrap();
    while rustix::io::ioctl_fionread(&unread).unwrap() < 50_000 {
        std::thread::sleep(Duration::from_millis(10));
    }
    signal(&cell, Signal::TERM);
    cell.wait().expect_status(143);
}

#[test]
fn an_ignored_signal_is_not_forwarded() {
    let script = "trap '' INT QUIT HUP; exec $CELL sh -c 'echo ready; exec sleep 1000'";
    let mut cell = host_shell(script).piped().spawn();
    assert_eq!(cell.read_line(), "ready");
    for number in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        signal(&cell, number);
    }
    cell.wait().expect_status(143);
}

#[test]
fn a_fatal_signal_is_named() {
    for (number, name) in [
        (9, "SIGKILL"),
        (11, "SIGSEGV"),
        (31, "SIGSYS"),
        (40, "signal 40"),
    ] {
        assert_fails(shell(&format!("kill -{number} $$")), 128 + number, name);
    }
    for number in [2, 13] {
        let outcome = shell(&format!("exec kill -{number} $$")).output();
        assert_eq!(outcome.expect_status(128 + number).stderr, "");
    }
}
