//! `run -d`, `exec`, `kill`, `pause` and `resume`.

use std::fs;

use paracell_tests::{Run, Terminal, eventually, scratch};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{assert_fails, assert_prints, busybox, command};

/// A cell named `c` in the background, which has a folder of the host's at `/out`.
struct Cell {
    names: TempDir,
    out: TempDir,
}

impl Cell {
    fn start(options: &str, script: &str) -> Self {
        let (names, out) = (scratch(), scratch());
        let cell = Self { names, out };
        let line = format!(
            "run -dq --name c -v {}:/out {options}",
            cell.out.path().display()
        );
        assert_prints(
            cell.command(&line).args([&busybox(), "sh", "-c", script]),
            "c\n",
        );
        cell
    }

    fn idle() -> Self {
        Self::start("", "sleep 1000")
    }

    fn command(&self, line: &str) -> Run {
        command(line.split_whitespace()).names_in(self.names.path())
    }

    fn exec(&self, options: &str, script: &str) -> Run {
        self.command(&format!("exec {options} c"))
            .args([&busybox(), "sh", "-c", script])
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.out.path().join(name)).unwrap_or_default()
    }

    fn await_end(&self) {
        eventually("the cell ends", || {
            self.command("ps -q").output().stdout.is_empty()
        });
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.command("kill c").output();
    }
}

#[test]
fn a_detached_cell_that_cannot_start_says_why() {
    let cell = Cell::idle();
    assert_fails(cell.command("run -dq no-such-program"), 127, "not found");
    assert_fails(
        cell.command("run -dq --name c true"),
        125,
        "running already",
    );
    assert_fails(
        cell.command("run -dq -w /etc/passwd/x true"),
        125,
        "/etc/passwd/x",
    );
}

#[test]
fn a_detached_shell_stays_for_its_input() {
    for options in ["-i", "-it"] {
        let cell = Cell::start(options, "echo >/out/up; read _");
        eventually("it starts", || !cell.read("up").is_empty());
        assert_prints(cell.exec("", "sleep 0.1; echo here"), "here\n");
    }
    Cell::start("", "read _").await_end();
}

#[test]
fn exec_shares_the_cell_and_starts_as_its_first_process_did() {
    let cell = Cell::start(
        "-e A=1 -e B=2 -w /tmp -u nobody",
        "echo hi >note; sleep 1000",
    );
    let script =
        "until [ -s note ]; do sleep 0.01; done; echo $A $B $PWD $(id -u) $(cat note) $PPID";
    assert_prints(cell.exec("-e B=3", script), "1 3 /tmp 65534 hi 0\n");
    assert_prints(
        cell.exec("-u root", "echo new:x:77:78::/home/new:sh >>/etc/passwd"),
        "",
    );
    assert_prints(
        cell.exec("-u new -w /", "echo $(id -u) $(id -g) $HOME $PWD"),
        "77 78 /home/new /\n",
    );
}

#[test]
fn exec_gives_its_status_and_names_what_went_wrong() {
    let cell = Cell::idle();
    let outcome = cell
        .exec("", "echo out; echo err >&2; exit 7")
        .output()
        .expect_status(7);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("out\n", "err\n"));
    assert_fails(cell.exec("", "kill -USR1 $$"), 138, "SIGUSR1");
    assert_fails(
        cell.command("exec c nothing"),
        127,
        "nothing: executable file not found",
    );
    assert_fails(cell.command("exec c /etc/passwd"), 126, "Permission denied");
    assert_fails(cell.exec("-w /none", ""), 125, "/none");
    assert_fails(cell.exec("-u none", ""), 125, "no user 'none'");
    assert_fails(cell.command("exec other true"), 125, "no cell named other");
    assert_prints(cell.exec("", "echo still"), "still\n");
}

#[test]
fn exec_moves_much_data_and_takes_input_only_if_asked() {
    let cell = Cell::idle();
    let data: Vec<_> = (0..3_000_000u32).map(|it| (it % 251) as u8).collect();
    assert!(
        cell.exec("-i", "cat")
            .stdin(data.clone())
            .output()
            .success()
            .stdout_bytes
            == data
    );
    assert_prints(cell.exec("", "wc -c").stdin("unasked"), "0\n");
    assert_prints(cell.exec("-i", "echo early").stdin(data), "early\n");
    let long = "x".repeat(100_000);
    assert_prints(cell.exec(&format!("-e A={long}"), "echo ${#A}"), "100000\n");
}

#[test]
fn a_stalled_reader_holds_up_no_other_exec() {
    let cell = Cell::idle();
    let mut stalled = cell.exec("", "yes").piped().spawn();
    assert_eq!(stalled.read_line(), "y");
    let others: Vec<_> = (0..20)
        .map(|it| cell.exec("", &format!("echo {it}")).spawn())
        .collect();
    for (number, other) in others.into_iter().enumerate() {
        assert_eq!(other.wait().success().stdout, format!("{number}\n"));
    }
    drop(stalled.child.stdout.take());
    stalled.wait().expect_status(141);
}

#[test]
fn exec_passes_on_signals_and_its_own_death() {
    let cell = Cell::idle();
    let mut trapping = cell
        .exec("", "trap 'exit 9' TERM; echo; while :; do sleep 0.05; done")
        .piped()
        .spawn();
    trapping.read_line();
    trapping.signal(Signal::TERM);
    trapping.wait().expect_status(9);

    let mut doomed = cell.exec("", "echo $$; exec sleep 1000").piped().spawn();
    let pid = doomed.read_line();
    doomed.signal(Signal::KILL);
    eventually("it is killed", || {
        cell.exec("", &format!("kill -0 {pid}")).output().status != 0
    });

    let mut survivor = cell.exec("", "echo; sleep 1000").piped().spawn();
    survivor.read_line();
    assert_prints(cell.command("kill c"), "c\n");
    survivor.wait().expect_status(137);
}

#[test]
fn what_exec_leaves_behind_goes_on() {
    let cell = Cell::idle();
    assert_prints(
        cell.exec("", "(sleep 0.1; echo a >/out/a) & echo done"),
        "done\n",
    );
    assert_prints(cell.exec("-d", "sleep 0.1; echo b >/out/b"), "");
    eventually("both write", || {
        cell.read("a") + &cell.read("b") == "a\nb\n"
    });
}

#[test]
fn exec_has_a_terminal_of_its_own() {
    let cell = Cell::idle();
    let script = "tty; stty size; read _; until [ \"$(stty size)\" != \"24 80\" ]; do :; done; stty size; echo sleep; sleep 1000";
    let line = format!(
        "PARACELL_RUNTIME_DIR={} $PARACELL exec -it c $BUSYBOX sh -c '{script}'; echo status $?",
        cell.names.path().display()
    );
    let mut terminal = Terminal::shell(&line);
    terminal
        .expect("/dev/pts/0\r\n24 80")
        .press("typed\r")
        .expect("typed\r\n");
    terminal
        .resize(30, 90)
        .expect("30 90\r\nsleep")
        .press("\x03");
    terminal.expect("status 130").await_restored();
}

#[test]
fn kill_sends_a_signal_by_any_of_its_names() {
    let script = "trap 'echo -n x >>/out/got' USR1; echo >/out/up; while :; do sleep 0.02; done";
    let cell = Cell::start("", script);
    eventually("it starts", || !cell.read("up").is_empty());
    for (count, name) in (1..).zip(["USR1", "sigusr1", "10"]) {
        assert_prints(cell.command(&format!("kill -s {name} c")), "c\n");
        eventually("it is handled", || cell.read("got").len() == count);
    }
    assert_fails(cell.command("kill -s NONE c"), 125, "expected a signal");
    assert_eq!(
        assert_fails(cell.command("kill other c"), 125, "other").stdout,
        "c\n"
    );
    cell.await_end();
}

#[test]
fn a_paused_cell_does_nothing_until_it_is_resumed() {
    // The monitor's throttle stops and continues the cell too.
    let cell = Cell::start(
        "--cpus 0.2 --cgroup none",
        "while :; do echo >>/out/ticks; done",
    );
    eventually("it ticks", || !cell.read("ticks").is_empty());
    assert_fails(cell.command("resume c"), 125, "not paused");
    assert_prints(cell.command("pause c"), "c\n");
    let ticks = cell.read("ticks").len();
    assert!(cell.command("ps").output().stdout.contains("(paused)"));
    assert_fails(cell.exec("", ""), 125, "it is paused");
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert_eq!(cell.read("ticks").len(), ticks);
    assert_prints(cell.command("resume c"), "c\n");
    eventually("it ticks again", || cell.read("ticks").len() > ticks);
    assert_prints(cell.command("pause c"), "c\n");
    assert_prints(cell.command("kill c"), "c\n");
    cell.await_end();
}

#[test]
fn what_an_exec_leaves_behind_may_still_write() {
    let cell = Cell::idle();
    let script = "(until [ -e /out/go ]; do sleep 0.05; done; seq 99999 && echo done >/out/end) &";
    cell.exec("-d", script).output().success();
    // By the end of another, the first has ended.
    cell.exec("", "sleep 0.2; touch /out/go").output().success();
    eventually("it has written", || cell.read("end") == "done\n");
}

#[test]
fn a_detached_cell_lets_go_of_the_callers_descriptors_and_tells_its_port() {
    let cell = Cell::idle();
    cell.command("kill c").output().success();
    cell.await_end();
    let script = format!(
        r#""$0" run -dq --name c -p 0:80 {} sleep 1000 3>&1 | cat"#,
        busybox()
    );
    let shell = Run::native(busybox())
        .args(["sh", "-c", &script])
        .args([paracell_tests::paracell()]);
    let outcome = shell.names_in(cell.names.path()).output().success();
    assert!(
        outcome.stderr.contains("published port 80 at 127.0.0.1:"),
        "{outcome}"
    );
}

#[test]
fn another_user_keeps_a_home_that_was_set() {
    let cell = Cell::start("-e HOME=/set", "sleep 1000");
    assert_prints(cell.exec("-u 5", "echo $HOME"), "/set\n");
}
