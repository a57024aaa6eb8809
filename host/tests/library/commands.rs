//! `Command` and `Child`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fs, thread};

use paracell::registry::Remote;
use paracell::{Child, Command, End, Error, Io, Snapshot, Volume};
use paracell_tests::{eventually, scratch};

use crate::{assert_fails, shell};

fn idle() -> Child {
    Command::new("sleep").arg("infinity").spawn().unwrap()
}

fn text(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.end.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn output_has_both_streams_and_the_end() {
    let mut command = shell("seq 100000; echo $0 $NAME $PWD $(id -u) >&2; exit 3");
    let output = command
        .arg("zero")
        .env("NAME", "value")
        .current_dir("/tmp/new")
        .user("7")
        .output()
        .unwrap();
    assert_eq!((output.stdout.len(), output.end.status()), (588_895, 3));
    assert_eq!(output.stderr, b"zero value /tmp/new 7\n");
    assert!(matches!(shell("kill -9 $$").status(), Ok(End::Killed(9))));
}

#[test]
fn what_cannot_start_is_an_error() {
    assert!(matches!(
        Command::new("no-such-program").spawn(),
        Err(Error::NotFound(_))
    ));
    assert!(matches!(
        Command::new("/etc/passwd").spawn(),
        Err(Error::NotExecutable(_))
    ));
    assert_fails(
        Command::new("true").memory(1).spawn(),
        "the memory limit must be",
    );
    assert_fails(
        Command::new("true").current_dir("/etc/passwd/x").spawn(),
        "cannot work in",
    );
    assert_fails(
        Command::new("true").volume(Volume::new("/missing")).spawn(),
        "cannot share /missing",
    );
    assert_fails(Command::new("true").arg("a\0b").spawn(), "NUL");
}

#[test]
fn files_the_network_and_the_environment_are_denied_until_granted() {
    let (folder, server) = (scratch(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (path, address) = (
        folder.path().join(OsStr::from_bytes(b"not \xff utf-8")),
        server.local_addr().unwrap(),
    );
    fs::create_dir(&path).unwrap();
    let script = format!(
        "[ -e /v ] && echo seen; echo > /v/file && echo written; echo > /dev/tcp/127.0.0.1/{} && echo connected; echo ${{CARGO:-clean}}",
        address.port()
    );
    let command = || {
        let mut command = Command::new("bash");
        command.args(["-c", &script]);
        command
    };
    assert_eq!(text(&mut command()), "clean\n");
    let volume = Volume::new(&path).at("/v");
    assert_eq!(
        text(command().volume(volume.clone().read_only())),
        "seen\nclean\n"
    );
    let rule = address.to_string().parse().unwrap();
    assert_eq!(
        text(command().volume(volume).allow(rule)),
        "seen\nwritten\nconnected\nclean\n"
    );
    assert!(path.join("file").exists());
}

#[test]
fn limits_end_a_program() {
    let slow = Command::new("sleep")
        .arg("1000")
        .timeout(Duration::from_millis(100))
        .status();
    assert!(matches!(slow, Ok(End::TimedOut)), "{slow:?}");
    let greedy = Command::new("tail")
        .arg("/dev/zero")
        .memory(32 << 20)
        .output()
        .unwrap();
    assert!(matches!(greedy.end, End::OutOfMemory), "{greedy:?}");
    assert_fails(
        Command::new("yes").output_limit(1 << 20).output(),
        "output limit",
    );
}

#[test]
fn a_child_has_pipes_and_takes_signals() {
    let script = "trap 'exit 5' USR1; read line; echo got $line; while :; do sleep 0.01; done";
    let mut child = shell(script)
        .stdin(Io::Piped)
        .stdout(Io::Piped)
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"it\n").unwrap();
    assert_eq!(
        BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap(),
        "got it"
    );
    assert!(
        child
            .wait_timeout(Duration::from_millis(10))
            .unwrap()
            .is_none()
    );
    child.signal(libc::SIGUSR1 as u8).unwrap();
    assert_eq!(
        [child.wait(), child.wait()].map(|it| it.unwrap().status()),
        [5, 5]
    );
    assert_fails(child.read_file("/etc/passwd"), "the cell has ended");
    assert_fails(child.exec("true").spawn(), "the cell has ended");
}

#[test]
fn killing_or_dropping_a_child_ends_its_cell() {
    let child = idle();
    thread::scope(|scope| {
        let waiters = [(); 2].map(|()| scope.spawn(|| child.wait()));
        child.kill();
        assert!(
            waiters
                .into_iter()
                .all(|it| matches!(it.join(), Ok(Ok(End::Killed(9)))))
        );
    });
    let remote = Remote::named(idle().name()).unwrap();
    eventually("it ends", || remote.signal(0).is_err());
}

#[test]
fn threads_start_processes_in_one_cell_at_once() {
    let cell = shell("exec sleep infinity")
        .env("FIRST", "first")
        .spawn()
        .unwrap();
    thread::scope(|scope| {
        for number in 0..8 {
            let cell = &cell;
            let mut command = cell.exec("sh");
            command
                .args(["-c", "echo $FIRST $OWN > /tmp/$OWN; cat /tmp/$OWN"])
                .env("OWN", number.to_string());
            scope.spawn(move || assert_eq!(text(&mut command), format!("first {number}\n")));
        }
    });
    assert_eq!(text(cell.exec("ls").current_dir("/tmp")).lines().count(), 8);
    assert!(matches!(
        cell.exec("missing").spawn(),
        Err(Error::NotFound(_))
    ));
    assert_fails(
        cell.exec("true").memory(1 << 30).spawn(),
        "has that cell's root, volumes",
    );
    let slow = cell
        .exec("sleep")
        .arg("1000")
        .timeout(Duration::from_millis(50))
        .status();
    assert!(matches!(slow, Ok(End::TimedOut)), "{slow:?}");
    let process = cell.exec("sleep").arg("1001").spawn().unwrap();
    process.signal(libc::SIGTERM as u8).unwrap();
    assert!(matches!(process.wait(), Ok(End::Killed(15))));
    drop(cell.exec("sleep").arg("1002").spawn().unwrap());
    eventually("both are killed", || {
        text(cell.exec("pgrep").args(["-c", "sleep"])) == "1\n"
    });
}

#[test]
fn files_are_read_and_written_whole() {
    let cell = Command::new("sleep")
        .arg("infinity")
        .user("5:6")
        .memory(32 << 20)
        .output_limit(4 << 20)
        .spawn()
        .unwrap();
    for len in [3_000_001, 0, 4000, 64_000] {
        let bytes: Vec<_> = (0..len).map(|it: u32| (it % 251) as u8).collect();
        cell.write_file("/etc/file", &bytes).unwrap();
        assert!(cell.read_file("/etc/file").unwrap() == bytes);
    }
    assert_eq!(
        text(cell.exec("stat").args(["-c", "%u:%g %a", "/etc/file"])),
        "5:6 644\n"
    );
    assert_fails(
        cell.read_file("/missing"),
        "cannot read the cell's /missing: No such file",
    );
    assert_fails(cell.read_file("/tmp"), "Is a directory");
    assert_fails(cell.read_file("/dev/zero"), "Invalid argument");
    assert_fails(cell.write_file("/missing/file", ""), "No such file");
    assert_fails(
        cell.write_file("/tmp/big", vec![1; 40 << 20]),
        "No space left",
    );
    assert_fails(cell.read_file("/tmp/big"), "larger than 4 MiB");
}

#[test]
fn a_published_port_is_named() {
    let script = "import socket; s = socket.create_server(('', 80)); print(flush=True); s.accept()[0].send(b'hello')";
    let mut command = Command::new("python3");
    command
        .args(["-c", script])
        .publish("0:80".parse().unwrap())
        .stdout(Io::Piped)
        .stderr(Io::Null);
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let (&[(80, address)], mut reply) = (child.ports(), String::new()) else {
        panic!("{:?}", child.ports())
    };
    TcpStream::connect(address)
        .unwrap()
        .read_to_string(&mut reply)
        .unwrap();
    assert_eq!(reply, "hello");
}

#[test]
fn copies_of_a_snapshot_are_apart() {
    let (cell, folder) = (idle(), scratch());
    cell.write_file("/state", "prepared").unwrap();
    cell.snapshot()
        .unwrap()
        .save(folder.path().join("s"))
        .unwrap();
    let snapshot = Snapshot::open(folder.path().join("s")).unwrap();
    drop(folder);
    let copies = [(); 3].map(|()| Command::restore(&snapshot).spawn().unwrap());
    copies[0].write_file("/state", "first").unwrap();
    cell.write_file("/state", "original").unwrap();
    assert!(
        copies[1]
            .exec("sed")
            .args(["-i", "s/pre/re/", "/state"])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        copies.map(|it| it.read_file("/state").unwrap()),
        [&b"first"[..], b"repared", b"prepared"]
    );
    assert_fails(
        Command::restore(&snapshot).arg("more").spawn(),
        "a copy has the program",
    );
    assert_fails(Snapshot::open("/etc/passwd"), "it is not a snapshot");
}
