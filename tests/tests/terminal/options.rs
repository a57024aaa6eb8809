//! What each option connects.

use std::fs;
use std::time::{Duration, Instant};

use paracell_tests::{Run, Terminal, guest, scratch};

use crate::interactive;

fn shell(options: &[&str], script: &str) -> Run {
    let run = Run::cell(guest::busybox()).options(options);
    run.args(["sh", "-c", script])
}

#[test]
fn tty_alone_merges_the_output_and_takes_no_input() {
    let script = "tty; echo $TERM >&2; read -t 0.1 line; echo \"[$line]\"";
    let outcome = shell(&["-t"], script).stdin("typed\n").output().success();
    assert_eq!(outcome.stdout, "/dev/pts/0\r\nxterm\r\n[]\r\n");
    assert_eq!(outcome.stderr, "");
    let outcome = shell(&["--tty", "-e", "TERM=vt100"], "echo $TERM").output();
    assert_eq!(outcome.stdout, "vt100\r\n");
}

#[test]
fn interactive_alone_changes_nothing() {
    let run = shell(&["-i"], "tty; echo \"[$TERM]\"; cat").stdin("typed\n");
    assert_eq!(run.output().success().stdout, "not a tty\n[]\ntyped\n");
}

#[test]
fn both_need_a_terminal() {
    for options in [&["-it"][..], &["-ti"], &["--interactive", "--tty"]] {
        let outcome = shell(options, "echo ran").output().expect_status(125);
        assert!(outcome.stderr.contains("not a terminal"), "{outcome}");
        assert_eq!(outcome.stdout, "");
    }
}

#[test]
fn all_output_is_delivered() {
    let lines: String = (1..=50_000).map(|number| format!("{number}\r\n")).collect();
    let piped = shell(&["-t"], "seq 50000").piped().output().success();
    assert!(piped.stdout == lines);
    assert!(interactive("$BUSYBOX seq 50000").read_until("status 0.") == lines);
}

#[test]
fn a_long_paste_arrives_whole() {
    let mut terminal = interactive("$BUSYBOX sh -c 'stty -echo; echo ready; wc -c'");
    terminal
        .expect("ready")
        .press(&"123456789\r".repeat(20_000));
    terminal.press("\x04").expect("200000").expect("status 0.");
}

#[test]
fn losing_the_reader_hangs_up() {
    let script = "{ $RUN -t $BUSYBOX yes </dev/null; echo \"status $?.\" >&2; } | head -n 1";
    Terminal::shell(script).expect("status 129.");
}

#[test]
fn losing_the_users_terminal_hangs_up() {
    let folder = scratch();
    let status = folder.path().join("status");
    // With the signal ignored, only the streams can tell of it.
    let cell = "$RUN -it $BUSYBOX sh -c 'echo ready; exec cat'";
    let script = format!("trap '' HUP; ({cell}; echo $? >{}); :", status.display());
    Terminal::shell(&script).expect("ready");
    let deadline = Instant::now() + Duration::from_secs(60);
    while !fs::read(&status).is_ok_and(|text| text == b"129\n") {
        assert!(Instant::now() < deadline, "{:?}", fs::read(&status));
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn the_size_follows_the_users() {
    let script = "trap \"stty size\" WINCH; stty size; while :; do sleep 0.02; done";
    for options in ["-it", "-t"] {
        let mut terminal = Terminal::shell(&format!("$RUN {options} $BUSYBOX sh -c '{script}'"));
        terminal.expect("24 80").resize(50, 132).expect("50 132");
        terminal.resize(24, 80).expect("24 80");
    }
}

#[test]
fn keys_are_the_cells_to_interpret() {
    let mut terminal = interactive("$BUSYBOX sh -c 'echo ready; exec tr a-z A-Z'");
    terminal.expect("ready\r\n").press("cas\x7ft\r\x04");
    assert_eq!(terminal.read_until("status 0."), "cas\x08 \x08t\r\nCAT\r\n");
    let mut terminal = interactive("$BUSYBOX sh -c 'echo ready; exec cat'");
    terminal.expect("ready").press("\x03").expect("status 130.");
}

#[test]
fn traced_lines_start_at_the_margin() {
    let screen = interactive("--strace $BUSYBOX true").read_until("status 0.");
    assert!(screen.contains("exit_group"), "{screen}");
    assert_eq!(screen.matches('\n').count(), screen.matches("\r\n").count());
}
