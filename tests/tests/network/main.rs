//! Cells with a network. Each test runs in a process of its own, in new network, mount and pid
//! namespaces, so it can reach nothing that it hasn't made, and leaves nothing behind.

mod clients;
mod internet;
mod name_server;
mod policy;
mod relay;
mod servers;
mod tap;

use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use paracell_tests::{Run, Running, guest, paracell, scratch, source};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};

/// Names the test that this process is to run.
const INSIDE: &str = "PARACELL_TEST_INSIDE";
/// The status with which a test says that the machine can't run it.
const SKIPPED: u8 = 77;
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
/// The cell's gateway, which stands for the host's loopback.
const GATEWAY: &str = "10.0.2.2";

type Test = (&'static str, fn());

/// The list of a module's tests. Those whose names start with `slow_` are for `cargo xtask work`.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        pub const ALL: &[$crate::Test] = &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}
pub(crate) use tests;

fn main() -> ExitCode {
    let all = [
        clients::ALL,
        policy::ALL,
        relay::ALL,
        servers::ALL,
        tap::ALL,
    ]
    .concat();
    if let Ok(wanted) = env::var(INSIDE) {
        let slow = wanted.contains("::slow_");
        settle_in();
        // The first process of its namespace takes the others with it.
        thread::spawn(move || {
            thread::sleep(Duration::from_secs(if slow { 1200 } else { 150 }));
            eprintln!("it has hung");
            std::process::exit(1);
        });
        all.iter()
            .find(|test| test.0 == wanted)
            .expect("it is listed")
            .1();
        return ExitCode::SUCCESS;
    }
    let trials = all.iter().map(|&(name, _)| {
        let trial =
            Trial::ignorable_test(name.trim_start_matches("network::"), move || isolate(name));
        match name.contains("::slow_") {
            true => trial.with_kind("xtask work").with_ignored_flag(true),
            false => trial,
        }
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn isolate(name: &str) -> Result<Completion, Failed> {
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--net",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        unshare.args((!geteuid().is_root()).then_some("--map-root-user"));
        unshare
    };
    if !unshare()
        .args(["ip", "link", "set", "lo", "up"])
        .env("PATH", PATH)
        .output()?
        .status
        .success()
    {
        return Ok(Completion::ignored_with(
            "SKIPPED: cannot make a network namespace",
        ));
    }
    // No build tool is to run where there is no network.
    guest::go("web");
    let mut command = unshare();
    command
        .arg(env::current_exe()?)
        .env(INSIDE, name)
        .env("PARACELL", paracell());
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(Completion::Completed),
        Some(code) if code == i32::from(SKIPPED) => Ok(Completion::ignored_with(format!(
            "SKIPPED: {}",
            errors.trim()
        ))),
        _ => Err(errors.into()),
    }
}

/// Brings loopback up, and hides the machine's own names.
fn settle_in() {
    sh("ip link set lo up");
    replace_file(
        "/etc/resolv.conf",
        &format!(
            "nameserver {}\nsearch corp.example\n",
            internet::NAME_SERVER
        ),
    );
    replace_file("/etc/hosts", "127.0.0.1 localhost\n127.0.1.1 Builder\n");
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum.map(|it| it.min(1 << 20)),
            maximum,
        },
    )
    .unwrap();
}

fn replace_file(path: &str, text: &str) {
    let folder = scratch();
    fs::write(folder.path().join("file"), text).unwrap();
    if fs::metadata(path).is_err() {
        skip(&format!("this machine has no {path} to mount over"));
    }
    sh(&format!(
        "mount --bind {}/file {path}",
        folder.path().display()
    ));
}

fn skip(why: &str) -> ! {
    eprintln!("{why}");
    std::process::exit(SKIPPED.into())
}

fn in_shell(shell: Run, script: &str) -> Run {
    let scripts = source::root().join("net");
    let shell = shell
        .env("PATH", PATH)
        .env("SCRIPTS", scripts.to_str().unwrap());
    shell.args(["-ec", script]).timeout(Duration::from_secs(60))
}

/// A script on the host. `$SCRIPTS` is `tests/guest/net`.
fn native(script: &str) -> Run {
    in_shell(Run::native("/bin/sh"), script)
}

/// The same in a cell with these options, which are separated by spaces.
fn cell(options: &str, script: &str) -> Run {
    let scripts = format!("-v={}:ro", source::root().display());
    let shell = Run::cell("sh").options([&scripts, "-w=/tmp"]);
    in_shell(shell.options(options.split_whitespace()), script)
}

/// Runs a script on the host, and returns what it printed.
#[track_caller]
fn sh(script: &str) -> String {
    native(script).output().success().stdout
}

/// Starts a run, and waits for it to print `ready`.
#[track_caller]
fn start(run: Run) -> Running {
    let mut running = run.piped().spawn();
    assert_eq!(running.read_line(), "ready");
    running
}
