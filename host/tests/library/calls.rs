//! `Pool`, and the devices by which a program takes calls and makes them.

use std::collections::HashSet;
use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use paracell::{CallError, Command, End, Io, Pool, Snapshot};
use paracell_tests::{guest, scratch};

use crate::{assert_fails, shell};

fn callee() -> Command {
    let mut command = Command::new(guest::snapshot_program("callee"));
    command.stdout(Io::Null).stderr(Io::Null);
    command
}

fn call(pool: &Pool, request: &str) -> String {
    String::from_utf8(pool.call(request).unwrap()).unwrap()
}

#[test]
fn each_call_starts_from_the_snapshot_on_any_thread() {
    let pool = callee().pool(3).unwrap();
    let work = || {
        (0..5).for_each(|_| assert_eq!(call(&pool, "mark"), "call 1, new file"));
        pool.call("random").unwrap()
    };
    let draws = thread::scope(|scope| {
        [(); 6]
            .map(|()| scope.spawn(work))
            .map(|it| it.join().unwrap())
    });
    assert_eq!(HashSet::from(draws).len(), 6);
}

#[test]
fn bytes_of_any_length_up_to_the_limit_go_both_ways() {
    let pool = callee().pool(1).unwrap();
    for len in [0, 1, 4097, Pool::MAX_LEN] {
        let bytes: Vec<_> = (0..len).map(|it| (it % 251) as u8).collect();
        assert!(pool.call(&bytes).unwrap() == bytes);
    }
    assert_fails(pool.call(vec![0; Pool::MAX_LEN + 1]), "16 MiB at most");
    assert_eq!(call(&pool, "flood"), "EMSGSIZE");
    assert_eq!(call(&pool, "exit"), "by exiting");
}

#[test]
fn a_crash_or_a_timeout_is_an_error_and_the_pool_goes_on() {
    let pool = callee().memory(32 << 20).pool(1).unwrap();
    let ends = ["crash", "fail", "grow"].map(|it| match pool.call(it) {
        Err(CallError::Crashed(end)) => end,
        other => panic!("{it}: {other:?}"),
    });
    assert!(
        matches!(ends, [End::Killed(6), End::Exited(3), End::OutOfMemory]),
        "{ends:?}"
    );
    let spun = pool.call_within("spin", Duration::from_millis(200));
    assert!(matches!(spun, Err(CallError::TimedOut)), "{spun:?}");
    assert_eq!(call(&pool, "still here"), "still here");

    let snapshot = callee().snapshot().unwrap();
    let hasty = Command::restore(&snapshot)
        .timeout(Duration::from_millis(50))
        .pool(1)
        .unwrap();
    assert!(matches!(hasty.call("spin"), Err(CallError::TimedOut)));
}

#[test]
fn waiting_for_a_busy_cell_holds_up_no_other_call() {
    let (pool, is_wanted) = (callee().pool(2).unwrap(), AtomicBool::new(true));
    let is_busy = std::sync::OnceLock::new();
    std::thread::scope(|scope| {
        let look = || *is_busy.get_or_init(|| true) && is_wanted.load(Relaxed);
        let slow = scope.spawn({
            let pool = &pool;
            move || pool.call_while("spin", None, look)
        });
        is_busy.wait();
        scope.spawn(|| pool.wait_ready().unwrap());
        let quick = [0; 5].map(|_| pool.call_within("quick", Duration::from_secs(60)).ok());
        is_wanted.store(false, Relaxed);
        assert_eq!(quick, [0; 5].map(|_| Some(b"quick".to_vec())));
        assert!(matches!(slow.join().unwrap(), Err(CallError::TimedOut)));
    });
}

#[test]
fn only_the_functions_that_are_registered_can_be_called() {
    let mut command = callee();
    command.function("upper", |input| Ok(input.to_ascii_uppercase()));
    command
        .function("fails", |_| Err("no".into()))
        .function("panics", |_| panic!("as it should"));
    let pool = command
        .function("huge", |_| Ok(vec![0; Pool::MAX_LEN + 1]))
        .pool(1)
        .unwrap();
    let cases = [
        ("upper\na\nb", "A\nB"),
        ("upper", ""),
        ("uppe\nx", "ENOSYS"),
        ("\n", "ENOSYS"),
        ("fails\n", "EIO"),
        ("huge\n", "EIO"),
    ];
    for (invocation, expected) in cases {
        assert_eq!(call(&pool, &format!("host {invocation}")), expected);
    }
    assert!(catch_unwind(AssertUnwindSafe(|| pool.call("host panics\n"))).is_err());
    assert_eq!(call(&pool, "host upper\nagain"), "AGAIN");

    // A snapshot doesn't bring them along.
    let bare = Command::restore(&command.snapshot().unwrap())
        .pool(1)
        .unwrap();
    assert_eq!(call(&bare, "host upper\nx"), "ENOSYS");
}

#[test]
fn a_python_prepares_once_and_may_use_functions_for_that() {
    let script = r#"
import json, threading, time
def host(name, data=b""):
    with open("/dev/hostcall", "r+b", buffering=0) as device:
        device.write(name + b"\n" + data)
        return device.read()
factor, seen = int(host(b"factor")), []
threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
seen += json.load(open("/dev/call"))
reply = json.dumps([factor // number for number in seen])
with open("/dev/call", "w") as call:
    call.write(reply)
"#;
    let (folder, mut command) = (scratch(), Command::new("python3"));
    command
        .args(["-c", script])
        .function("factor", |_| Ok("12".into()));
    command
        .snapshot()
        .unwrap()
        .save(folder.path().join("s"))
        .unwrap();

    let (mut errors, writer) = std::io::pipe().unwrap();
    let snapshot = Snapshot::open(folder.path().join("s")).unwrap();
    let pool = Command::restore(&snapshot).stderr(writer).pool(2).unwrap();
    assert_eq!(
        [call(&pool, "[1, 2]"), call(&pool, "[3]")],
        ["[12, 6]", "[4]"]
    );
    assert!(matches!(
        pool.call("[0]"),
        Err(CallError::Crashed(End::Exited(1)))
    ));
    drop(pool);
    // It ends once every process of the pool's has.
    let mut text = String::new();
    errors.read_to_string(&mut text).unwrap();
    assert!(text.contains("ZeroDivisionError"), "{text}");
}

#[test]
fn a_cell_with_no_caller_waits_at_its_snapshot_point() {
    let script = "cat /dev/hostcall; exec 3<> /dev/hostcall; echo any >&3; cat <&3 2> /tmp/error; \
                  timeout 0.05 cat /dev/call; echo $?; rev < /dev/call > /dev/call";
    let mut cell = shell(script).stdout(Io::Piped).spawn().unwrap();
    let mut status = [0; 4];
    cell.stdout.take().unwrap().read_exact(&mut status).unwrap();
    assert_eq!(&status, b"124\n");
    assert!(
        cell.read_file("/tmp/error")
            .unwrap()
            .ends_with(b"Function not implemented\n")
    );
    let snapshot = cell.snapshot().unwrap();
    assert_eq!(
        call(&Command::restore(&snapshot).pool(1).unwrap(), "abc\n"),
        "cba\n"
    );

    // The same the other way round.
    let waiting = Command::restore(&callee().snapshot().unwrap())
        .spawn()
        .unwrap();
    waiting.signal(libc::SIGTERM as u8).unwrap();
    assert!(matches!(waiting.wait(), Ok(End::Killed(15))));
}

#[test]
fn a_pool_that_cannot_be_made_says_why() {
    assert_fails(
        shell("exit 4").pool(1),
        "nothing in the cell read /dev/call: the program exited with status 4",
    );
    assert_fails(
        shell("sleep 1000")
            .timeout(Duration::from_millis(100))
            .snapshot(),
        "read /dev/call: timed out",
    );
    assert_fails(callee().pool(0), "from 1 to 1024 cells");
    assert_fails(
        callee().stdout(Io::Piped).pool(1),
        "the other end of a pipe",
    );
    let snapshot = callee().snapshot().unwrap();
    assert_fails(
        Command::restore(&snapshot).rootfs("/usr").pool(2),
        "made on the default root",
    );
}
