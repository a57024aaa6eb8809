//! What a copy is granted: its streams, its root, its volumes, its network and its limits.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use paracell_fixture::{Fixture, Layer};
use paracell_tests::{Libc, Run, Terminal, guest, paracell};

use crate::{Home, ask, assert_fails, assert_prints, busybox};

#[test]
fn output_and_errors_part_or_merge_as_the_copys_streams_do() {
    let home = Home::new();
    let script = "echo ready > /out/ready; read line; echo out; echo error >&2; echo again > /dev/stderr; exit 3";
    home.write("out/ready", "");
    // In the background both lead to one place.
    home.command("run -di --name c -v @out:/out")
        .args([&*busybox(), "sh", "-c", script])
        .output()
        .success();
    paracell_tests::eventually("it is ready", || home.read("out/ready") == "ready\n");
    home.save();
    home.command("kill c").output().success();
    let apart = home.restore("-v @out:/out").output().expect_status(3);
    assert_eq!(
        (&*apart.stdout, &*apart.stderr),
        ("out\n", "error\nagain\n")
    );
    let line = format!(
        "{} restore -q {} -v {}:/out 2>&1",
        paracell().display(),
        home.path("s"),
        home.path("out")
    );
    let merged = Run::native(busybox()).args(["sh", "-c", &line]).output();
    assert_eq!(merged.stdout, "out\nerror\nagain\n");
}

#[test]
fn a_cell_on_a_terminal_goes_on_on_another() {
    let home = Home::new();
    let start = |words: String| {
        let names = home.path("names");
        Terminal::shell(&format!(
            "PARACELL_RUNTIME_DIR={names} {} {words}",
            paracell().display()
        ))
    };
    let mut original = start(format!("run -qit --name c {} sh", busybox()));
    original
        .await_raw()
        .press("kept=$((6 * 7)); echo set $kept\r")
        .expect("set 42");
    home.save();
    assert_fails(home.restore(""), "give -it");
    let mut copy = start(format!("restore -qit {}", home.path("s")));
    copy.await_raw()
        .resize(31, 97)
        .press("echo has $kept\r")
        .expect("has 42");
    copy.press("until stty size | grep '31 9[7]'; do sleep 0.1; done; exit\r")
        .expect("31 97");
    original.press("exit\r");
}

#[test]
fn volumes_are_granted_again_and_may_be_others() {
    let home = Home::new();
    for (name, text) in [
        ("first/open", "old\n"),
        ("first/gone", "gone\n"),
        ("first/dir/cached", "old\n"),
        ("first/log", ""),
    ] {
        home.write(name, text);
    }
    for (name, text) in [
        ("second/open", "new\n"),
        ("second/dir/cached", "newer\n"),
        ("second/dir/added", ""),
        ("second/log", "start\n"),
    ] {
        home.write(name, text);
    }
    let before =
        "cd /v/dir; exec 3< ../open 4< ../gone 5>> ../log; cat cached > /dev/null; ls > /dev/null";
    let after = "cat <&3; cat <&4 2>&1; cat cached; ls; echo appended >&5; echo made > ../made";
    let mut original = home.shell("-v @first:/v", before, after);
    home.save();
    let expected = "new\ncat: read error: Input/output error\nnewer\nadded\ncached\n";
    assert_prints(home.restore("-v @second:/v"), expected);
    assert_eq!(
        (home.read("second/log"), home.read("second/made")),
        ("start\nappended\n".into(), "made\n".into())
    );

    // The kernel believes that it may write.
    let outcome = home.restore("-v @first:/v:ro").output().expect_status(1);
    assert!(
        outcome.stdout.starts_with("old\ngone\nold\n") && outcome.stderr.contains("Read-only"),
        "{outcome}"
    );
    assert_eq!(home.read("first/log"), "");
    assert!(!fs::exists(home.path("first/made")).unwrap());

    assert_fails(
        home.restore(""),
        "it had a volume at /v: give one with -v HOST:/v",
    );
    assert_fails(home.restore("-v @first/open:/v"), "must be a directory");
    assert_fails(
        home.restore("-v @first:/v -v @second:/w"),
        "no place for a volume at /w",
    );
    assert_eq!(ask(&mut original, ""), "old");
}

#[test]
fn a_copy_hears_of_the_hosts_changes_to_its_volume() {
    let script = r#"
import ctypes, os, struct, sys
libc = ctypes.CDLL(None)
watches = libc.inotify_init()
libc.inotify_add_watch(watches, b"/v", 0x100)
print(os.listdir("/v"), flush=True)
sys.stdin.readline()
for _ in range(2):
    print(hex(struct.unpack_from("iI", os.read(watches, 4096))[1]), os.listdir("/v"), flush=True)
"#;
    let home = Home::new();
    fs::create_dir(home.path("v")).unwrap();
    let mut original = home.start("-v @v:/v", ["python3", "-c", script]);
    original.read_line();
    home.save();
    let mut copy = home.restore("-v @v:/v").piped().spawn();
    // First an overflow, since anything may have changed.
    assert_eq!(ask(&mut copy, ""), "0x4000 []");
    home.write("v/new", "");
    assert_eq!(copy.read_line().trim_end(), "0x100 ['new']");
}

#[test]
fn a_root_may_move_but_not_change() {
    let home = Home::new();
    home.write("root/etc/seen", "seen\n");
    home.write("root/etc/unseen", "unseen\n");
    fs::copy(busybox(), home.path("root/busybox")).unwrap();
    let script = "cat /etc/seen; read line; cat /etc/seen /etc/unseen";
    let mut original = home.start("--rootfs @root", ["/busybox", "sh", "-c", script]);
    original.read_line();
    home.save();
    let variant = |name: &str, change: &str| {
        let line = format!(
            "cp -a {} {1} && cd {1} && {change}",
            home.path("root"),
            home.path(name)
        );
        Run::native("/bin/sh")
            .args(["-c", &line])
            .env("PATH", "/usr/bin:/bin")
            .output()
            .success();
        home.restore(&format!("--rootfs @{name}"))
    };
    assert_prints(variant("moved", "true"), "seen\nunseen\n");
    assert_fails(
        variant("edited", "echo SEEN > etc/seen"),
        "its root has changed: /etc/seen is different",
    );
    assert_fails(
        variant("added", "touch etc/new"),
        "its root has changed: /etc is different",
    );
    assert_fails(
        variant("cut", "rm etc/seen && touch -r ../root/etc etc"),
        "its root has changed: /etc/seen is gone",
    );
    assert_fails(home.restore(""), "give that with --rootfs");
}

#[test]
fn an_image_must_be_the_same_one() {
    let (home, program) = (Home::new(), fs::read(guest::busybox()).unwrap());
    for name in ["one", "other"] {
        let layer = Layer::new().program("busybox", &program).file("name", name);
        Fixture::new([layer]).write_layout(home.path(name), "latest");
    }
    let mut original = home.start(
        "--image @one",
        ["/busybox", "sh", "-c", "echo; read line; cat /name"],
    );
    original.read_line();
    home.save();
    // It is unpacked anew there.
    assert_prints(
        home.restore("--image @one")
            .env("HOME", &home.path("other")),
        "one",
    );
    assert_fails(
        home.restore("--image @other"),
        "its root has changed: it was made on",
    );
    assert_fails(home.restore(""), "give that with --image");
}

#[test]
fn outside_connections_are_reset_and_the_network_is_granted_again() {
    let script = r#"
import socket, sys
def connect():
    return socket.create_connection(("127.0.0.1", int(sys.argv[1])))
old = connect()
print("ready", flush=True)
sys.stdin.readline()
for attempt in lambda: old, connect:
    try:
        print(attempt().recv(5).decode(), flush=True)
    except OSError as error:
        print(type(error).__name__, flush=True)
"#;
    let (home, server) = (Home::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port().to_string();
    let allow = format!("--allow 127.0.0.1:{port}");
    let mut original = home.start(&allow, ["python3", "-c", script, &port]);
    let mut first = server.accept().unwrap().0;
    original.read_line();
    home.save();

    assert_prints(
        home.restore(""),
        "ConnectionResetError\nConnectionRefusedError\n",
    );
    let copy = home.restore(&allow).spawn();
    server.accept().unwrap().0.write_all(b"fresh").unwrap();
    assert_eq!(
        copy.wait().success().stdout,
        "ConnectionResetError\nfresh\n"
    );
    first.write_all(b"still").unwrap();
    assert_eq!(ask(&mut original, ""), "still");
}

#[test]
fn a_cell_that_had_no_network_can_be_given_one() {
    let home = Home::new();
    let mut original = home.start("", [guest::go("counter")]);
    ask(&mut original, "");
    home.save();
    let free = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut copy = home
        .restore(&format!("--name copy -p {}:8080", free.port()))
        .piped()
        .spawn();
    ask(&mut copy, "");
    let (mut stream, mut reply) = (TcpStream::connect(free).unwrap(), String::new());
    stream.write_all(b"GET /outside HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("\r\n\r\n1"), "{reply}");
    assert_prints(
        home.command("exec copy grep -c nameserver /etc/resolv.conf"),
        "1\n",
    );
}

#[test]
fn limits_are_the_originals_unless_others_are_given() {
    let home = Home::new();
    let after = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max; head -c 40m /dev/zero 2>&- > /tmp/more || echo full";
    let _original = home.shell(
        "-m 64m --pids-limit 50",
        "head -c 40m /dev/urandom > /tmp/big; sleep 1000 &",
        after,
    );
    home.save();
    assert_prints(home.restore(""), "67108864\n50\nfull\n");
    assert_prints(home.restore("-m 128m --pids-limit 9"), "134217728\n9\n");
    assert_fails(home.restore("-m 16m"), "and the limit is 16 MiB");
    assert_fails(
        home.restore("--pids-limit 1"),
        "it has 2 processes and threads",
    );
}

#[test]
fn an_ordinary_user_can_save_and_restore() {
    let home = Home::new();
    fs::copy(paracell(), home.path("paracell")).unwrap();
    fs::set_permissions(
        home.path(""),
        std::os::unix::fs::PermissionsExt::from_mode(0o777),
    )
    .unwrap();
    let as_user = |line: &str| {
        let words = line.split(' ').map(|it| it.replace('@', &home.path("")));
        let run = Run::native(guest::c("host/launch", Libc::Glibc))
            .args(["-u65534", &home.path("paracell")]);
        run.args(words)
            .env("PARACELL_QUIET", "1")
            .names_in(home.path("own").as_ref())
    };
    let mut original = as_user("run --name c sh -c")
        .args(["echo kept > /file; echo; read line; cat /file"])
        .piped()
        .spawn();
    original.read_line();
    assert_prints(as_user("snapshot c -o @s"), "");
    assert_prints(as_user("restore @s").stdin("\n"), "kept\n");
}
