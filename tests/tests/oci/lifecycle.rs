//! The commands, in the order in which engines give them.

use std::fs::{self, File};
use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixListener;

use paracell_tests::eventually;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::{Value, json};

use crate::{Bundle, IDLE, is_root};

#[test]
fn run_gives_the_streams_and_the_status_and_leaves_nothing() {
    needs!(is_root(), "root");
    let bundle = Bundle::new("tr a-z A-Z; echo $$ >&2; exit 42");
    let outcome = bundle
        .save()
        .command("run -b @ c")
        .stdin("abc")
        .output()
        .expect_status(42);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ABC", "1\n"));
    bundle.assert_gone();
}

#[test]
fn a_container_goes_through_its_states() {
    needs!(is_root(), "root");
    let script = "trap 'exit 3' USR1; echo >/up; while :; do sleep 0.02; done";
    let bundle = Bundle::new(script)
        .with("annotations", json!({"a": "b"}))
        .create();
    let state = bundle.state();
    assert_eq!(state["pid"].to_string(), bundle.read("pid"));
    assert_eq!(
        [&state["status"], &state["id"], &state["annotations"]["a"]],
        ["created", "c", "b"]
    );
    assert_eq!(bundle.exec("ls /up").status, 1);
    bundle.assert_fails("create -b @ c", "already exists");

    bundle.ask("start c");
    bundle.assert_fails("start c", "running already");
    bundle.assert_fails("delete c", "not stopped");
    eventually("it starts", || bundle.path("rootfs/up").exists());
    assert_eq!(bundle.ask("list -q"), "c\n");
    assert!(
        bundle
            .ask("list")
            .lines()
            .nth(1)
            .unwrap()
            .contains(" running ")
    );
    let pids: Vec<Value> = serde_json::from_str(&bundle.ask("ps --format json c")).unwrap();
    assert!(pids[0] == state["pid"] && pids.len() > 2, "{pids:?}");
    let event: Value = serde_json::from_str(&bundle.ask("events --stats c")).unwrap();
    assert!(
        event["data"]["memory"]["usage"]["usage"].as_u64() > Some(0),
        "{event}"
    );

    bundle.ask("pause c");
    assert_eq!(bundle.state()["status"], "paused");
    bundle.assert_fails("exec c sh", "paused");
    bundle.ask("resume c");
    // As the first of a PID namespace, it is spared what it doesn't handle.
    bundle.ask("kill c");
    assert_eq!(
        bundle.exec("kill -KILL 1; sleep 0.1; echo spared").stdout,
        "spared\n"
    );
    bundle.ask("kill c USR1");
    bundle.await_status("stopped");
    assert_eq!(bundle.state()["pid"], 0);
    bundle.assert_fails("kill c 9", "container not running");
    bundle.ask("kill --all c 9");
    bundle.ask("delete c");
    bundle.assert_fails("state c", "does not exist");
    bundle.ask("delete --force c");
    bundle.assert_gone();
}

#[test]
fn kill_all_reaches_every_process() {
    needs!(is_root(), "root");
    let bundle = Bundle::new("sh -c 'echo >/up; exec sleep 1000'; echo $? >/status").start();
    eventually("it starts", || bundle.path("rootfs/up").exists());
    bundle.ask("kill --all c TERM");
    bundle.await_status("stopped");
    assert_eq!(bundle.read("rootfs/status"), "143\n");
}

#[test]
fn exec_takes_a_process_file_and_leaves_a_stand_in() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE).start();
    assert_eq!(bundle.exec("exit 5").status, 5);
    assert_eq!(
        bundle
            .command("exec -u 7:8 -g 9 -e A=b --cwd /bin c sh -c")
            .args(["echo $(id) $A $PWD"])
            .output()
            .stdout,
        "uid=7 gid=8 groups=8,9 b /bin\n"
    );
    assert_eq!(bundle.command("exec c none").output().status, 255);

    let script = "trap 'echo >/told' TERM; echo $$ $HOME >/pid; while :; do sleep 0.02; done";
    let process =
        json!({"args": ["/bin/sh", "-c", script], "cwd": "/", "user": {"uid": 0, "gid": 0}});
    fs::write(bundle.path("process.json"), process.to_string()).unwrap();
    bundle
        .exec("mkdir /etc; echo root:x:0:0::/top:sh >/etc/passwd")
        .success();
    bundle.ask("exec --process @/process.json --detach --pid-file @/exec c");
    eventually("it starts", || {
        bundle.read("rootfs/pid").ends_with(" /top\n")
    });
    let stand_in = Pid::from_raw(bundle.read("exec").parse().unwrap()).unwrap();
    kill_process(stand_in, Signal::TERM).unwrap();
    eventually("it is told", || bundle.path("rootfs/told").exists());
    kill_process(stand_in, Signal::KILL).unwrap();
    eventually("it dies", || {
        bundle.exec("read pid _ </pid; kill -0 $pid").status != 0
    });
}

fn receive_master(listener: &UnixListener) -> File {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, mut name) = (RecvAncillaryBuffer::new(&mut space), [0; 64]);
    let socket = listener.accept().unwrap().0;
    recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut name)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )
    .unwrap();
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(mut files)) => files.next().unwrap().into(),
        _ => panic!("no descriptor came"),
    }
}

#[test]
fn a_terminal_goes_over_the_console_socket() {
    needs!(is_root(), "root");
    let script =
        "stty size; read line; until [ \"$(stty size)\" = '5 7' ]; do :; done; echo got $line";
    let size = json!({"height": 30, "width": 90});
    let bundle = Bundle::new(script)
        .with("process/terminal", json!(true))
        .with("process/consoleSize", size);
    bundle
        .save()
        .assert_fails("create -b @ c", "--console-socket");
    let listener = UnixListener::bind(bundle.path("console")).unwrap();
    bundle.ask("create -b @ --console-socket @/console c");
    let first = receive_master(&listener);
    fs::write(
        bundle.path("process.json"),
        bundle.config["process"].to_string(),
    )
    .unwrap();
    bundle.ask("exec -d -p @/process.json --console-socket @/console c");
    let second = receive_master(&listener);
    bundle.ask("start c");
    for mut master in [second, first] {
        let mut screen = vec![0; "30 90\r\n".len()];
        master.read_exact(&mut screen).unwrap();
        master.write_all(b"typo\x7fed\r").unwrap();
        tcsetwinsize(
            &master,
            Winsize {
                ws_row: 5,
                ws_col: 7,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        // A master whose slave has closed gives an error.
        _ = master.read_to_end(&mut screen);
        assert_eq!(
            String::from_utf8_lossy(&screen),
            "30 90\r\ntypo\x08 \x08ed\r\ngot typed\r\n"
        );
    }
}

#[test]
fn hooks_run_in_order_and_are_given_the_state() {
    needs!(is_root(), "root");
    let mut bundle = Bundle::new("echo program >>/log");
    let log = bundle.path("rootfs/log").display().to_string();
    for stage in [
        "prestart",
        "createRuntime",
        "createContainer",
        "startContainer",
        "poststop",
    ] {
        let log = if stage == "startContainer" {
            "/log"
        } else {
            &log
        };
        let script = format!("echo $STAGE $(grep -o '\"status\":\"[a-z]*\"') >>{log}; echo unseen");
        let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", script], "env": [format!("STAGE={stage}")]});
        bundle = bundle.with(&format!("hooks/{stage}"), json!([hook]));
    }
    let bundle = bundle.with(
        "hooks/poststart",
        json!([{"path": "/bin/sh", "args": ["sh", "-c", "exit 1"]}]),
    );
    let outcome = bundle.run().success();
    assert!(
        outcome.stdout.is_empty() && outcome.stderr.contains("hooks.poststart[0]"),
        "{outcome}"
    );
    let lines = "prestart creating,createRuntime creating,createContainer creating,startContainer created,program,poststop stopped,";
    assert_eq!(
        bundle
            .read("rootfs/log")
            .replace("\"status\":", "")
            .replace('"', "")
            .replace('\n', ","),
        lines
    );
}

#[test]
fn a_hook_that_fails_leaves_no_container() {
    needs!(is_root(), "root");
    for stage in ["prestart", "createContainer", "startContainer"] {
        for (script, cause) in [
            ("echo why; exit 3", "ended with status 3: why"),
            ("sleep 1000", "timed out"),
        ] {
            let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", script], "timeout": if cause == "timed out" { 1 } else { 60 }});
            let bundle = Bundle::new(IDLE).with(&format!("hooks/{stage}"), json!([hook]));
            bundle
                .save()
                .assert_fails("run -b @ c", &format!("hooks.{stage}[0]: /bin/sh {cause}"));
            bundle.assert_gone();
        }
    }
}

#[test]
fn the_log_has_errors_and_warnings_as_json() {
    needs!(is_root(), "root");
    let bundle = Bundle::new("")
        .with("process/apparmorProfile", json!("some"))
        .with("process/args", json!(["none"]));
    bundle.save().assert_fails(
        "--log @/log --log-format json create -b @ c",
        "executable file not found",
    );
    let records = bundle.read("log");
    let records = records
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap());
    let shown = records
        .filter(|it| it["level"] != "info")
        .map(|it| format!("{} {}", it["level"], it["msg"]));
    let expected = [
        r#""warning" "process.apparmorProfile: it is ignored""#,
        r#""error" "none: executable file not found in $PATH""#,
    ];
    assert_eq!(shown.collect::<Vec<_>>(), expected);
    bundle.assert_gone();
}

#[test]
fn what_spec_writes_runs() {
    needs!(is_root(), "root");
    for flag in ["", "--rootless"] {
        let mut bundle = Bundle::new("");
        bundle.ask(&format!("spec -b @ {flag}"));
        bundle.assert_fails("spec -b @", "File exists");
        bundle.config = serde_json::from_str(&bundle.read("config.json")).unwrap();
        let bundle = bundle.with("process/terminal", json!(false));
        assert_eq!(
            bundle
                .with("process/args", json!(["sh", "-c", "hostname"]))
                .prints(),
            "paracell\n"
        );
    }
    let features: Value = serde_json::from_str(&Bundle::new("").ask("features")).unwrap();
    assert!(
        features["linux"]["capabilities"]
            .as_array()
            .unwrap()
            .contains(&json!("CAP_BPF"))
    );
}

#[test]
fn whoever_joins_its_pid_namespace_is_not_in_the_hosts() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE).start();
    let of = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/pid")).unwrap();
    assert_ne!(of(&bundle.read("pid")), of("self"));
}

#[test]
fn run_passes_on_more_signals_than_paracell_does() {
    needs!(is_root(), "root");
    let bundle = Bundle::new("trap 'exit 9' ALRM; touch ready; while :; do sleep 0.05; done");
    let running = bundle.save().command("run -b @ c").spawn();
    paracell_tests::eventually("it is ready", || bundle.path("rootfs/ready").exists());
    running.signal(Signal::ALARM);
    running.wait().expect_status(9);
}

#[test]
fn a_hook_in_the_cell_may_say_more_than_is_quoted() {
    needs!(is_root(), "root");
    let script = "yes word | head -c 1000000 && exit 3";
    let hooks = json!([{"path": "/bin/sh", "args": ["sh", "-c", script], "env": ["PATH=/bin"]}]);
    let outcome = Bundle::new("").with("hooks/startContainer", hooks).run();
    assert!(
        outcome.stderr.contains("status 3: word") && outcome.stderr.len() < 4096,
        "{outcome}"
    );
}

#[test]
fn every_thread_of_the_keeper_is_confined_before_the_start() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE).create();
    let keeper = bundle.read("pid").parse().unwrap();
    assert!(paracell_tests::assert_confined(keeper) > 2);
    bundle.ask("start c");
    assert_eq!(bundle.exec("echo ran").success().stdout, "ran\n");
    assert!(paracell_tests::assert_confined(keeper) > 2);
}
