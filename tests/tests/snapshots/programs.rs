//! Programs go on correctly from wherever a snapshot has caught them, in the original and in each copy.

use std::fs;

use paracell_tests::{Run, eventually, guest};

use crate::{Home, ask, assert_prints, busybox};

#[test]
fn a_python_keeps_its_modules_and_no_copy_sees_anothers_writes() {
    let script = r#"
import decimal, hashlib, json, os, sqlite3, sys
database = sqlite3.connect("/var/lib/notes")
database.execute("create table notes(text)")
seen, big = [], bytearray(8 << 20)
for line in sys.stdin:
    import fractions
    seen.append(line.strip())
    big[len(seen) << 20] += 1
    with database:
        database.execute("insert into notes values (?)", seen[-1:])
    stored = [row[0] for row in database.execute("select text from notes")]
    assert stored == seen and sum(big[:: 1 << 20]) == len(seen)
    print(json.dumps(seen), decimal.Decimal(1) / 8, hashlib.md5(b"").hexdigest()[:4], flush=True)
"#;
    let home = Home::new();
    let mut original = home.start("", ["python3", "-c", script]);
    assert_eq!(ask(&mut original, "a"), r#"["a"] 0.125 d41d"#);
    home.save();
    let mut copies = [(); 3].map(|()| home.restore("").piped().spawn());
    for (cell, own) in copies.iter_mut().chain([&mut original]).zip(1..) {
        assert_eq!(
            ask(cell, &own.to_string()),
            format!(r#"["a", "{own}"] 0.125 d41d"#)
        );
    }
    for (mut cell, own) in copies.into_iter().chain([original]).zip(1..) {
        assert_eq!(
            ask(&mut cell, "z"),
            format!(r#"["a", "{own}", "z"] 0.125 d41d"#)
        );
        cell.wait().success();
    }
}

#[test]
fn a_threaded_go_server_keeps_its_connections_in_mid_flight() {
    let home = Home::new();
    let mut original = home.start("", [guest::go("counter")]);
    for _ in 0..4 {
        assert_eq!(ask(&mut original, "original"), "original 4");
        home.save();
        assert_prints(home.restore(""), "go 4\n");
    }
    original.wait().success();
}

#[test]
fn a_shell_pipeline_goes_on_from_the_middle() {
    // It is held up at a gate, with every pipe before that full.
    let gate =
        r#"{ dd bs=1000 count=100 iflag=fullblock 2>&-; echo ready >&3; read line <&4; cat; }"#;
    let script =
        format!("exec 3>&1 4<&0; seq 200000 | gzip -1 | {gate} | gunzip | tr 1 x | md5sum");
    let words = [&*busybox(), "sh", "-c", &script];
    let native = Run::native(words[0])
        .args(&words[1..])
        .stdin("go\n")
        .output()
        .success();
    let sum = native.stdout.strip_prefix("ready\n").unwrap();

    let home = Home::new();
    let mut original = home.start("", words);
    assert_eq!(original.read_line().trim_end(), "ready");
    home.save();
    assert_prints(home.restore(""), sum);
    assert_eq!(ask(&mut original, "go"), sum.trim_end());
}

#[test]
fn a_cell_can_be_saved_while_it_forks_and_pipes_flat_out() {
    let busy = r#"
        for job in 1 2 3; do
            while [ ! -e /tmp/stop ]; do
                [ "$(seq 3000 | sort -rn | tee /tmp/$job | tail -n 1)" = 1 ] || echo wrong
            done &
        done"#;
    let home = Home::new();
    let mut original = home.shell(
        "",
        busy,
        "sleep 0.05; : > /tmp/stop; wait; cat /tmp/? | wc -l",
    );
    for _ in 0..12 {
        home.save();
        assert_prints(home.restore(""), "9000\n");
    }
    assert_eq!(ask(&mut original, "go"), "9000");
}

#[test]
fn memory_and_files_of_every_kind_survive_copies_of_copies() {
    let (program, home) = (guest::snapshot_program("memory"), Home::new());
    let native = Run::native(&program)
        .stdin("0\n1\n2\n3\n4\n5\n6\n")
        .output()
        .success();
    let digests: Vec<_> = native.stdout.lines().collect();

    let mut cell = home.start("", [&program]);
    for (seed, digest) in digests.iter().enumerate().take(6) {
        assert_eq!(ask(&mut cell, &seed.to_string()), *digest);
        home.save();
        // The original goes on, and what it does then is not in the file.
        assert_eq!(ask(&mut cell, &(seed + 1).to_string()), digests[seed + 1]);
        cell.wait().success();
        let backing = ["auto", "memfd"][seed % 2];
        cell = home
            .restore(&format!("--name c --backing {backing}"))
            .piped()
            .spawn();
    }
    assert_eq!(ask(&mut cell, "6"), digests[6]);
    cell.wait().success();
}

#[test]
fn copies_share_the_pages_that_they_only_read() {
    let script = r#"
import hashlib, os, sys
heap = os.urandom(32 << 20)
open("/big", "wb").write(heap)
for number in range(1000):
    open(f"/tmp/{number}", "wb").write(heap[:16000])
print("ready", flush=True)
sys.stdin.readline()
with open("/big", "rb", buffering=0) as big:
    assert all(big.read(4096) == heap[at : at + 4096] for at in range(0, len(heap), 4096))
assert all(open(f"/tmp/{number}", "rb").read() == heap[:16000] for number in range(1000))
os._exit(0)
"#;
    let home = Home::new();
    let mut original = home.start("", ["python3", "-c", script]);
    original.read_line();
    home.save();
    assert_prints(home.restore("--stats @stats"), "");
    let stats: serde_json::Value = serde_json::from_str(&home.read("stats")).unwrap();
    let mib = |name: &str| stats[name].as_u64().unwrap() >> 20;
    assert!(
        mib("peak_used_bytes") >= 80 && mib("peak_bound_bytes") < 12,
        "{stats}"
    );
}

#[test]
fn the_file_has_only_what_is_in_use() {
    let home = Home::new();
    let size = || fs::metadata(home.path("s")).unwrap().len() >> 20;
    let mut cell = home.shell(
        "",
        "head -c 64m /dev/urandom > /tmp/big",
        "rm /tmp/big; echo gone; read line",
    );
    home.save();
    let before = size();
    assert_eq!(ask(&mut cell, ""), "gone");
    home.save();
    assert!(
        (63..=65).contains(&(before - size())),
        "{before} and {}",
        size()
    );
}

#[test]
fn each_copy_has_its_own_randomness_and_a_sane_clock() {
    let script = r#"
import os, signal, sys, time
signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
signal.setitimer(signal.ITIMER_REAL, 1000)
while time.process_time() < 0.2:
    pass
boot_id = lambda: open("/proc/sys/kernel/random/boot_id").read().strip()
assert boot_id() == boot_id()
began = time.monotonic()
print("ready", flush=True)
now = float(sys.stdin.readline())
left = signal.getitimer(signal.ITIMER_REAL)[0]
assert 0 <= time.time() - now < 60 and time.process_time() >= 0.2 and 900 < left < 1000
print(time.monotonic() - began, os.urandom(16).hex(), boot_id(), flush=True)
signal.setitimer(signal.ITIMER_REAL, 0.01)
time.sleep(1000)
"#;
    let (home, began) = (Home::new(), std::time::Instant::now());
    let mut original = home.start("", ["python3", "-c", script]);
    original.read_line();
    home.save();
    let saved = began.elapsed();
    std::thread::sleep(saved + std::time::Duration::from_secs(1));
    let now = || {
        std::time::UNIX_EPOCH
            .elapsed()
            .unwrap()
            .as_secs_f64()
            .to_string()
    };
    let first = ask(&mut original, &now());
    let mut draws: Vec<String> = first.split(' ').skip(1).map(Into::into).collect();
    for _ in 0..2 {
        let start = std::time::Instant::now();
        let output = home.restore("").stdin(now()).output().success().stdout;
        let (passed, draw) = output.trim().split_once(' ').unwrap();
        // The time that it spent in the file doesn't count.
        assert!((0.0..(saved + start.elapsed()).as_secs_f64()).contains(&passed.parse().unwrap()));
        for draw in draw.split(' ').map(Into::into) {
            assert!(!draws.contains(&draw));
            draws.push(draw);
        }
    }
}

#[test]
fn a_process_that_exec_started_lives_on_without_its_client() {
    let home = Home::new();
    let _original = home.shell(
        "",
        "mkfifo /tmp/in /tmp/out",
        "echo job > /tmp/in; cat /tmp/out",
    );
    let server = "echo up; read line; read job < /tmp/in; seq 100000; echo did $job > /tmp/out";
    let mut client = home
        .command("exec -i c")
        .args([&*busybox(), "sh", "-c", server])
        .piped()
        .spawn();
    client.read_line();
    home.save();
    assert_prints(home.restore(""), "did job\n");
}

#[test]
fn a_copy_is_a_cell_like_any_other() {
    let home = Home::new();
    let _original = home.shell("-e KEPT=yes -w /tmp", "echo made > file", "");
    home.save();
    assert_prints(home.command("restore -di --name copy @s"), "copy\n");
    let exec = home
        .command("exec copy sh -c")
        .args(["echo $KEPT; cat file"]);
    assert_prints(exec, "yes\nmade\n");
    assert_prints(home.command("kill copy"), "copy\n");
    eventually("it ends", || home.command("ps -q").output().stdout == "c\n");
    let waiting = home.command("restore --timeout 0.2 @s").piped().spawn();
    eventually("it times out", || {
        fs::read_to_string(format!("/proc/{}/stat", waiting.pid()))
            .unwrap()
            .contains(") Z")
    });
    waiting.wait().expect_status(124);
}
