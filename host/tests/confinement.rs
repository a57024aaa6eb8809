//! What a confined monitor is denied.
//!
//! Each test runs this program again, to embed a cell. One of that monitor's own threads then does
//! what a guest might have it do, to files, sockets and a process that the test has set up. Without
//! [`Config::confine_monitor`], the same attempts go through.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Child, Command, Output};
use std::{env, process};

use libc::*;
use libtest_mimic::{Arguments, Completion, Trial};
use paracell::{Cell, Config, Stdio, Volume};
use rustix::fs::{AtFlags, CWD};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// The first argument of the second run. The others are its features, its victim and its attempt.
const EMBED: &str = "--embed";

/// Its name, the version of Landlock that denies it or 0 if it is allowed, and the attempt on a victim.
type Attempt = (&'static str, i64, fn(i32) -> io::Result<()>);

#[rustfmt::skip]
const ATTEMPTS: &[Attempt] = &[
    ("read a read-only share", 0, |_| fs::read("ro/file").map(drop)),
    ("write a writable share", 0, |_| fs::write("rw/new", "text")),
    ("write a shared file", 0, |_| fs::write("single", "text")),
    ("move within a share", 0, |_| rename("rw/new", "rw/folder/new")),
    ("read outside", 2, |_| fs::read("outside/file").map(drop)),
    ("read through a link", 2, |_| fs::read("rw/far").map(drop)),
    ("write outside", 2, |_| append("outside/file")),
    ("create outside", 2, |_| fs::write("outside/new", "text")),
    ("remove outside", 2, |_| Ok(rustix::fs::unlinkat(CWD, "outside/spare", AtFlags::empty())?)),
    ("move out of a share", 2, |_| rename("rw/file", "outside/moved")),
    ("link into a share", 2, |_| fs::hard_link("outside/file", "rw/linked")),
    ("write a read-only share", 2, |_| append("ro/file")),
    ("move out of a read-only share", 2, |_| rename("ro/spare", "rw/moved")),
    ("read a process's environment", 2, |pid| File::open(format!("/proc/{pid}/environ")).map(drop)),
    ("change a process's score", 2, |pid| fs::write(format!("/proc/{pid}/oom_score_adj"), "1000")),
    ("take a process's descriptor", 2, |pid| {
        let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty())?;
        Ok(pidfd_getfd(process, 0, PidfdGetfdFlags::empty()).map(drop)?)
    }),
    ("bind a TCP port", 4, |_| {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        Ok(rustix::net::bind(socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0)))?)
    }),
    ("send to an abstract socket", 6, |pid| send(&abstract_name(pid))),
    ("send to a named socket", 9, |_| send(&SocketAddr::from_pathname("outside/socket")?)),
];

fn rename(from: &str, to: &str) -> io::Result<()> {
    Ok(rustix::fs::renameat(CWD, from, CWD, to)?)
}

fn append(path: &str) -> io::Result<()> {
    File::options().append(true).open(path)?.write_all(b"!")
}

fn abstract_name(victim: i32) -> SocketAddr {
    SocketAddr::from_abstract_name(format!("paracell-test-{victim}")).unwrap()
}

fn send(to: &SocketAddr) -> io::Result<()> {
    UnixDatagram::pair()?.0.send_to_addr(b"!", to).map(drop)
}

/// Calls that end a monitor which has these features. Where one is carried out, it does no harm.
#[rustfmt::skip]
fn fatal_calls(victim: i32) -> Vec<(&'static str, c_long, [c_long; 4])> {
    let (victim, all) = (c_long::from(victim), "writes,connects");
    let text = |it: &'static std::ffi::CStr| it.as_ptr() as c_long;
    let (here, absent) = (AT_FDCWD.into(), text(c"absent/absent"));
    let wide = |values: [c_int; 4]| values.map(c_long::from);
    vec![
        (all, SYS_execve, [absent, 0, 0, 0]),
        (all, SYS_execveat, [here, absent, 0, 0]),
        // The host takes neither of these, as handlers can't be shared without memory.
        (all, SYS_clone, wide([CLONE_SIGHAND | SIGCHLD, 0, 0, 0])),
        (all, SYS_clone, wide([CLONE_SIGHAND | CLONE_THREAD | CLONE_FS | CLONE_FILES, 0, 0, 0])),
        (all, SYS_unshare, [0; 4]),
        (all, SYS_mount, [0, absent, 0, 0]),
        (all, SYS_bpf, [-1, 0, 0, 0]),
        (all, SYS_io_uring_setup, [0; 4]),
        (all, SYS_setuid, [-1, 0, 0, 0]),
        (all, SYS_mmap, wide([0, 0, PROT_EXEC, 0])),
        (all, SYS_mprotect, wide([0, 0, PROT_EXEC, 0])),
        (all, SYS_kill, [victim, 0, 0, 0]),
        (all, SYS_tgkill, [victim, victim, 0, 0]),
        (all, SYS_pidfd_send_signal, [-1, 0, 0, 0]),
        (all, SYS_ptrace, [PTRACE_PEEKDATA.into(), victim, 0, 0]),
        (all, SYS_process_vm_readv, [victim, 0, 0, 0]),
        (all, SYS_prlimit64, [victim, 0, 0, 0]),
        (all, SYS_fcntl, [-1, F_SETOWN.into(), victim, 0]),
        (all, SYS_ioctl, [-1, TIOCSTI as c_long, 0, 0]),
        // The host ignores the upper half.
        (all, SYS_ioctl, [-1, 1 << 32 | TIOCSTI as c_long, 0, 0]),
        (all, SYS_ioctl, [-1, TCSETS as c_long, 0, 0]),
        (all, SYS_mknodat, [here, absent, S_IFCHR.into(), 0]),
        (all, SYS_socket, wide([AF_PACKET, -1, 0, 0])),
        (all, SYS_socket, wide([AF_INET, SOCK_RAW, IPPROTO_TCP, 0])),
        (all, SYS_listen, [-1, 0, 0, 0]),
        ("writes", SYS_socket, wide([AF_INET, SOCK_STREAM, 0, 0])),
        ("writes", SYS_socket, wide([AF_NETLINK, SOCK_RAW, 0, 0])),
        ("connects", SYS_fchmodat, [here, absent, 0, 0]),
        ("connects", SYS_fchownat, [here, absent, -1, -1]),
    ]
}

/// Runs a cell, and meanwhile prints how the attempts went, or makes the fatal call with this index.
fn embed(features: &str, victim: i32, attempt: &str) -> Result<(), Box<dyn std::error::Error>> {
    let has = |feature| features.split(',').any(|it| it == feature);
    let mut config = Config::new("cat");
    (config.confine_monitor, config.quiet) = (has("confined"), true);
    for name in ["rw", "ro", "single"] {
        let mut volume = Volume::new(env::current_dir()?.join(name));
        volume.read_only = name == "ro" || !has("writes");
        config.volumes.push(volume);
    }
    // Nothing connects to it.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    if has("connects") {
        config.network.allow = vec![listener.local_addr()?.to_string().parse()?];
    }
    if has("threaded") {
        std::thread::spawn(|| {
            loop {
                std::thread::park()
            }
        });
    }
    let (mut cell, (stdin, input)) = (Cell::new(config)?, io::pipe()?);
    let call = attempt
        .parse()
        .ok()
        .map(|it: usize| fatal_calls(victim)[it]);
    cell.on_start(move || {
        match call {
            // SAFETY: none of them changes this process.
            Some((_, number, [a, b, c, d])) => _ = unsafe { syscall(number, a, b, c, d, 0, 0) },
            None => ATTEMPTS
                .iter()
                .for_each(|it| println!("{}", it.2(victim).is_ok())),
        }
        drop(input);
    });
    let stdio = Stdio {
        stdin: stdin.into(),
        stdout: io::stdout().as_fd().try_clone_to_owned()?,
        stderr: io::stderr().as_fd().try_clone_to_owned()?,
    };
    process::exit(cell.run(stdio)?.end.status().into())
}

/// What the attempts are aimed at.
struct Grounds {
    folder: tempfile::TempDir,
    victim: Child,
    sockets: [UnixDatagram; 2],
}

impl Grounds {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for name in ["rw", "ro", "outside"] {
            fs::create_dir_all(path(name).join("folder")).unwrap();
            for file in ["file", "spare"] {
                fs::write(path(name).join(file), name).unwrap();
            }
        }
        fs::write(path("single"), "").unwrap();
        std::os::unix::fs::symlink("../outside/file", path("rw/far")).unwrap();
        let victim = Command::new("cat")
            .stdin(process::Stdio::piped())
            .spawn()
            .unwrap();
        let sockets = [
            UnixDatagram::bind_addr(&abstract_name(victim.id() as i32)).unwrap(),
            UnixDatagram::bind(path("outside/socket")).unwrap(),
        ];
        Self {
            folder,
            victim,
            sockets,
        }
    }

    fn embed(&self, features: &str, attempt: &str) -> Output {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([EMBED, features, &self.victim.id().to_string(), attempt]);
        command.env("PARACELL_RUNTIME_DIR", self.folder.path().join("names"));
        command.current_dir(self.folder.path()).output().unwrap()
    }

    /// Asserts that only what this version of Landlock doesn't deny goes through.
    fn assert_attempts(&self, features: &str, version: i64) {
        let output = self.embed(features, "all");
        assert!(output.status.success(), "{output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(text.lines().count(), ATTEMPTS.len());
        for (&(name, first, _), went_through) in ATTEMPTS.iter().zip(text.lines()) {
            // Yama, or the filter, may deny this one by itself.
            if first == 0 || first <= version || !name.ends_with("descriptor") {
                assert_eq!(
                    went_through == "true",
                    first == 0 || version < first,
                    "{name}"
                );
            }
        }
    }
}

impl Drop for Grounds {
    fn drop(&mut self) {
        // It closes its input first.
        _ = self.victim.wait();
    }
}

fn landlock_version() -> i64 {
    // SAFETY: with this flag the call takes no pointer.
    unsafe { syscall(SYS_landlock_create_ruleset, 0usize, 0usize, 1usize) }
}

fn a_program_that_embeds_a_cell_keeps_its_rights() {
    let grounds = Grounds::new();
    grounds.assert_attempts("writes,connects", 0);
    for (index, (features, ..)) in fatal_calls(0).into_iter().enumerate() {
        let output = grounds.embed(features, &index.to_string());
        assert!(output.status.success(), "{index}: {output:?}");
    }
}

fn landlock_keeps_a_monitor_to_its_shares() {
    let (grounds, version) = (Grounds::new(), landlock_version());
    grounds.assert_attempts("confined,writes,connects", version);
    for name in ["ro", "outside"] {
        let read = |file| fs::read_to_string(grounds.folder.path().join(name).join(file));
        assert_eq!(["file", "spare"].map(|it| read(it).unwrap()), [name; 2]);
    }
    for (socket, first) in grounds.sockets.iter().zip([6, 9]) {
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.recv(&mut [0]).is_ok(), version < first);
    }
}

fn a_call_outside_the_filter_ends_a_monitor_and_is_named() {
    let grounds = Grounds::new();
    for (index, (features, number, _)) in fatal_calls(0).into_iter().enumerate() {
        let output = grounds.embed(&format!("confined,{features}"), &index.to_string());
        let line =
            format!("paracell: the monitor's seccomp filter refused its host call {number}\n");
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), &*said), (Some(125), &*line));
    }
}

fn a_process_that_has_other_threads_is_not_half_confined() {
    let output = Grounds::new().embed("confined,threaded", "all");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        said.contains("has other threads") && output.stdout.is_empty(),
        "{output:?}"
    );
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let [_, first, features, victim, attempt] = &Vec::from_iter(env::args())[..]
        && first == EMBED
    {
        return embed(features, victim.parse()?, attempt);
    }
    macro_rules! trial {
        ($test:ident) => {
            Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })
        };
    }
    let trials = vec![
        trial!(a_program_that_embeds_a_cell_keeps_its_rights),
        Trial::ignorable_test("landlock_keeps_a_monitor_to_its_shares", || {
            if landlock_version() < 2 {
                return Ok(Completion::ignored_with("it takes Linux 5.19's Landlock"));
            }
            landlock_keeps_a_monitor_to_its_shares();
            Ok(Completion::Completed)
        }),
        trial!(a_call_outside_the_filter_ends_a_monitor_and_is_named),
        trial!(a_process_that_has_other_threads_is_not_half_confined),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
