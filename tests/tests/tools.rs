//! Debuggers and sandboxes, in a cell.

use paracell_tests::{Outcome, Run};

fn shell(options: &[&str], script: &str) -> Outcome {
    let run = Run::cell("/bin/sh")
        .options(["--workdir=/tmp"])
        .options(options);
    run.args(["-ec", script]).output().success()
}

#[track_caller]
fn assert_in_order(outcome: &Outcome, parts: &[&str]) {
    parts.iter().fold(outcome.stdout.as_str(), |rest, part| {
        rest.split_once(part)
            .unwrap_or_else(|| panic!("no {part:?} in {outcome}"))
            .1
    });
}

#[test]
fn strace_follows_children_and_attaches() {
    let script = r#"
        strace -f -o /dev/stdout -e trace=execve,write sh -c '/bin/echo text >/dev/null; exit 3' || echo status $?
        strace -f --seccomp-bpf -o /dev/stdout -e trace=chdir sh -c 'cd /missing' 2>/dev/null || true
        while :; do sleep 0.1; done &
        strace -o log -e trace=wait4 -p $! 2>/dev/null &
        until grep -s wait4 log; do sleep 0.1; done"#;
    let parts = [
        r#"execve("/bin/echo""#,
        r#"write(1, "text\n", 5)"#,
        "SIGCHLD",
        "+++ exited with 3",
        "status 3",
        "= -1 ENOENT",
        "wait4(",
    ];
    assert_in_order(&shell(&[], script), &parts);
}

#[test]
fn gdb_breaks_steps_and_shows_the_stack_and_the_original_code() {
    let script = r#"cat >t.c <<'END'
#include <pthread.h>
#include <unistd.h>
int twice(int n) {
    int result = 2 * n;
    return result;
}
void *work(void *unused) {
    for (int i = 0; i < 1000; i++) getppid();
    return (void *)(long)twice(21);
}
int main(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, 0, work, 0);
    pthread_join(thread, &result);
    return (long)result;
}
END
        gcc -g -o t t.c -pthread
        gdb -nx -batch -ex 'break twice' -ex run -ex backtrace -ex step -ex 'print result' -ex 'x/2i getppid' \
            -ex 'print (int)getppid() > 0' -ex 'set var result = 7' -ex continue ./t 2>&1"#;
    let outcome = shell(&[], script);
    let parts = [
        "hit Breakpoint 1, twice (n=21)",
        "in work (unused=0x0) at t.c:9",
        "return result;",
        "$1 = 42",
        "mov    $0x6e,%eax",
        "syscall",
        "$2 = 1",
        "exited with code 07",
    ];
    assert_in_order(&outcome, &parts);
    assert!(!outcome.stdout.contains("warning"), "{outcome}");
}

#[test]
fn bubblewrap_confines_as_root_and_as_a_user() {
    let script = r#"echo hidden >secret
        bwrap --ro-bind / / --tmpfs /tmp --proc /proc --dev /dev --unshare-user --unshare-pid --unshare-ipc \
            --unshare-uts --unshare-cgroup --hostname box --uid 5 --new-session --die-with-parent sh -c '
                echo $$ $(id -u) $(uname -n) /proc/[0-9]* /tmp/*
                touch /usr/new 2>&1 | grep -o Read-only; exit 4' || echo status $?
        uname -n; cat secret"#;
    for user in ["--user=root", "--user=nobody"] {
        let expected = "2 5 box /proc/1 /proc/2 /tmp/*\nRead-only\nstatus 4\ncell\nhidden\n";
        assert_eq!(shell(&[user], script).stdout, expected);
    }
}
