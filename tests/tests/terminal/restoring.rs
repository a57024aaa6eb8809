//! The user's terminal is as it was, however `paracell` ends or stops.

use paracell_tests::{Terminal, hostile_kernel};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::interactive;

#[track_caller]
fn assert_restores(command: &str, last_words: &str) {
    let mut terminal = interactive(command);
    assert!(terminal.expect(last_words).is_restored());
}

/// A cell that runs `cat` as a job of the host's shell, which goes on with `rest`.
fn job(rest: &str) -> (Terminal, Pid) {
    let cell = "$RUN -it $BUSYBOX sh -c \"echo ready; cat; stty size\"";
    let script = format!("ulimit -c 0; set -m; sh -c 'echo \"pid $$.\"; exec {cell}'; {rest}");
    let mut terminal = Terminal::shell(&script);
    let pid = terminal.expect("pid ").read_until(".").parse().unwrap();
    terminal.expect("ready").await_raw();
    (terminal, Pid::from_raw(pid).unwrap())
}

#[test]
fn after_an_exit() {
    assert_restores("$BUSYBOX sh -c 'stty raw -echo; exit 3'", "status 3.");
}

#[test]
fn before_each_kind_of_last_line() {
    let hog = "$BUSYBOX awk 'BEGIN { for (s = 1;;) s = s s }'";
    let crash = format!("--kernel {} $BUSYBOX panic 3", hostile_kernel().display());
    assert_restores("--timeout 100ms $BUSYBOX cat", "100ms\r\nstatus 124.");
    assert_restores(&format!("-m 16m {hog}"), "--memory)\r\nstatus 137.");
    assert_restores("$BUSYBOX sh -c 'kill -SEGV $$'", "SIGSEGV\r\nstatus 139.");
    assert_restores(&crash, "\r\nstatus 125.");
    assert_restores("--kernel /dev/null $BUSYBOX", "\r\nstatus 125.");
}

#[test]
fn after_a_signal_to_the_whole_job() {
    for signal in [Signal::TERM, Signal::ALARM, Signal::ABORT, Signal::KILL] {
        let (mut terminal, pid) = job("echo \"status $?.\"; read line");
        kill_process_group(pid, signal).unwrap();
        terminal.expect(&format!("status {}.", 128 + signal.as_raw()));
        terminal.await_restored();
    }
}

#[test]
fn across_a_stop() {
    let (mut terminal, pid) = job("echo stopped; read line; fg; echo \"status $?.\"");
    kill_process(pid, Signal::TSTP).unwrap();
    assert!(terminal.expect("stopped").is_restored());
    terminal.resize(30, 100).press("\n").await_raw();
    terminal.press("again\r").expect("again\r\nagain\r\n");
    terminal.press("\x04").expect("30 100");
    assert!(terminal.expect("status 0.").is_restored());
}

#[test]
fn a_job_in_the_background_leaves_it_alone() {
    let (mut terminal, pid) = job("bg; echo behind; read line; fg; echo \"status $?.\"");
    kill_process(pid, Signal::TSTP).unwrap();
    assert!(terminal.expect("behind").is_restored());
    terminal.press("\n").await_raw().press("\x04");
    assert!(terminal.expect("status 0.").is_restored());
}

#[test]
fn raw_mode_returns_after_a_stop_that_cannot_be_caught() {
    let rest = "stty icanon isig; echo stopped; read line; fg; echo \"status $?.\"";
    let (mut terminal, pid) = job(rest);
    kill_process(pid, Signal::STOP).unwrap();
    terminal.expect("stopped").press("\n").await_raw();
    assert!(terminal.press("\x04").expect("status 0.").is_restored());
}
