//! `--strace`, and what it shows of the vDSO.

use paracell_tests::{Libc, Outcome, Run, guest};

fn trace(script: &str) -> Outcome {
    let run = Run::cell(guest::busybox()).options(["--strace"]);
    run.args(["sh", "-c", script]).output().success()
}

#[track_caller]
fn assert_line(out: &Outcome, start: &str, end: &str) {
    let found = |line: &str| line.starts_with(start) && line.ends_with(end);
    assert!(out.stderr.lines().any(found), "no {start}...{end}\n{out}");
}

#[test]
fn calls_are_decoded_on_standard_error() {
    let out = trace("echo hello; true 2>/dev/null </missing; exit 0");
    assert_eq!(out.stdout, "hello\n");
    assert_line(&out, r#"[1] write(1, "hello\n", 6)"#, " = 6");
    assert_line(
        &out,
        r#"[1] openat(AT_FDCWD, "/missing", O_RDONLY)"#,
        " = -1 ENOENT",
    );
    assert_line(&out, "[1] exit_group(0)", " = ?");
}

#[test]
fn children_and_signals_are_traced() {
    let out = trace("trap true USR1; kill -USR1 $$; (exec -a true /proc/self/exe x); true");
    assert_line(&out, "[1] clone(CLONE_", " = 2");
    assert_line(&out, "[1] kill(1, SIGUSR1)", " = 0");
    assert_line(&out, "[1] --- SIGUSR1", " ---");
    assert_line(
        &out,
        r#"[2] execve("/proc/self/exe", ["true", "x"]"#,
        " = 0",
    );
}

#[test]
fn guest_text_stays_text() {
    let out = trace(r#"test -e "$(printf '\033[2J\n[1] forged')"; true"#);
    assert!(out.stderr.contains(r#""\x1b[2J\n[1] forged""#), "{out}");
    let is_plain = |byte: u8| byte == b'\n' || (b' '..=b'~').contains(&byte);
    assert!(out.stderr.bytes().all(is_plain), "{out}");
}

#[test]
fn a_call_that_blocks_is_shown_before_it_ends() {
    let run = Run::cell(guest::busybox()).options(["--strace", "--timeout", "3"]);
    let out = run.args(["sleep", "1000"]).output().expect_status(124);
    assert_line(&out, "[1] clock_nanosleep(", " <unfinished ...>");
}

#[test]
fn c_libraries_tell_the_time_without_a_syscall() {
    let source = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    if !std::fs::read_to_string(source).is_ok_and(|names| names.contains("tsc")) {
        return eprintln!("SKIPPED: the host has no usable TSC, so the vDSO makes syscalls");
    }
    for libc in Libc::ALL {
        let run = Run::cell(guest::c("system/vdso", libc)).options(["--strace"]);
        let out = run.args(["--helper", "tell_time"]).output().success();
        assert_line(&out, "[1] exit_group(0)", " = ?");
        assert!(!out.stderr.contains("time"), "{out}");
    }
}

#[test]
fn what_is_not_implemented_is_marked_and_counted() {
    let out = trace("swapoff /a; swapoff /b; true");
    assert_line(&out, "[", "swapoff(...) = -1 ENOSYS (unimplemented)");
    assert_eq!(out.stats["unimplemented"]["swapoff"], 2, "{}", out.stats);
    assert!(out.stats["unimplemented"]["write"].is_null());
}
