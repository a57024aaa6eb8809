//! Real programs, from the default root. Typed text is echoed, so each check waits for text that
//! only the program can have made.

use std::fs;

use paracell_tests::{Terminal, scratch};

use crate::interactive;

const PROMPT: &str = "cell> ";

fn bash() -> Terminal {
    let mut terminal = interactive(&format!("-e 'PS1={PROMPT}' /bin/bash --norc"));
    terminal.expect(PROMPT);
    terminal
}

/// A job that says when it runs, and then copies lines in capitals.
const SHOUT: &str = "sh -c 'echo up$((1+1)); exec sed -u \"s/.*/\\U&/\"'\r";

#[test]
fn bash_interrupts_a_job() {
    let mut terminal = bash();
    terminal.press(SHOUT).expect("up2");
    terminal.press("one\r").expect("ONE");
    terminal.press("\x03").expect("^C").expect(PROMPT);
    terminal.press("exit\r").expect("status 130.");
    assert!(terminal.is_restored());
}

#[test]
fn bash_suspends_and_resumes_a_job() {
    let mut terminal = bash();
    terminal.press(SHOUT).expect("up2");
    terminal.press("\x1a").expect("Stopped").expect(PROMPT);
    terminal
        .press("bg; wait %1; jobs -l\r")
        .expect("Stopped (tty input)");
    terminal.expect(PROMPT).press("fg\r").expect("exec sed");
    terminal.press("two\r").expect("TWO");
    terminal.press("\x04").expect(PROMPT);
    terminal
        .press("ps -o tty=,stat=,comm= -p $$\r")
        .expect("pts/0")
        .expect("Ss ");
    terminal.expect(PROMPT).press("\x04").expect("status 0.");
}

#[test]
fn vim_edits_and_saves() {
    let folder = scratch();
    let file = folder.path().join("note");
    fs::write(&file, "first line\nsecond line\n").unwrap();
    let volume = format!("-v {}:/work -w /work", folder.path().display());
    let mut terminal = interactive(&format!("{volume} /usr/bin/vim --clean note"));
    terminal.expect("second line").press("ddAs, edited\x1b");
    terminal.press(":echo &lines * &columns\r").expect("1920");
    terminal.press(":autocmd VimResized * call append(1, &columns) | write\r:echo 6 * 111\r");
    terminal.expect("666").resize(30, 100).expect("written");
    assert!(terminal.press(":q\r").expect("status 0.").is_restored());
    assert_eq!(
        fs::read_to_string(file).unwrap(),
        "second lines, edited\n100\n"
    );
}

#[test]
fn tmux_splits_detaches_and_attaches() {
    let mut terminal = bash();
    let shell = "set -g default-command 'PS1=pane: /bin/bash --norc'";
    // Keys that come quickly would pass for pasted text.
    let keys = "set -g assume-paste-time 0";
    let tmux = format!("LANG=C.UTF-8 tmux -f /dev/null {shell} \\; {keys} \\; new\r");
    terminal.press(&tmux).expect("[0]");
    terminal.press("echo left$(tty)\r").expect("left/dev/pts/1");
    terminal.press("\x02%").expect("pane:");
    terminal
        .press("echo right$(tty)\r")
        .expect("right/dev/pts/2");
    terminal.press("\x02d").expect("[detached").expect(PROMPT);
    terminal
        .press("LANG=C.UTF-8 tmux attach\r")
        .expect("right/dev/pts/2");
    terminal
        .press("tmux kill-server\r")
        .expect("[server exited")
        .expect(PROMPT);
    assert!(terminal.press("exit 0\r").expect("status 0.").is_restored());
}
