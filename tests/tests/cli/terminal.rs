//! A cell that is started from a terminal.

use std::fs::File;
use std::io::Write;

use paracell_tests::{Libc, Running, guest};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::host_shell;

/// Runs `$SCRIPT` in a session whose terminal is its input, and returns the keyboard.
fn on_terminal(script: &str) -> (Running, File) {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    let name = ptsname(&master, []).unwrap().into_string().unwrap();
    let busybox = crate::busybox();
    // Not the last command, as the leader of a group can't start a session.
    let line = format!("{busybox} setsid -c {busybox} sh -c \"$SCRIPT\" <{name}; exit $?");
    let run = host_shell(&line).env("SCRIPT", script);
    (run.piped().spawn(), master.into())
}

#[test]
fn control_c_reaches_the_whole_group() {
    let inner = r#"trap "echo caught" INT; (echo ready; exec sleep 1000); echo $?"#;
    let (mut cell, mut keyboard) = on_terminal(&format!("exec $CELL sh -c '{inner}'"));
    assert_eq!(cell.read_line(), "ready");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(cell.wait().success().stdout, "caught\n130\n");
}

#[test]
fn lines_typed_ahead_are_left() {
    let probe = guest::c("host/probe", Libc::Musl);
    let paracell = paracell_tests::paracell().display();
    let script = format!("{paracell} run -q {} once; head -n 1", probe.display());
    let (cell, mut keyboard) = on_terminal(&script);
    keyboard.write_all(b"first\nsecond\n\x04").unwrap();
    assert_eq!(cell.wait().success().stdout, "second\n");
}
