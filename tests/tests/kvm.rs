//! The `kvm` platform, through the command. Without `/dev/kvm` these are skipped; `cargo xtask lab --
//! kvm-tests` runs them anywhere. `PARACELL_PLATFORM=kvm` puts the other suites on it too.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::LazyLock;

use paracell_tests::{Libc, Run, guest, paracell, scratch, skipped};

const MIB: u64 = 1 << 20;

static DOCTOR: LazyLock<String> =
    LazyLock::new(|| Run::native(paracell()).args(["doctor"]).output().stdout);

/// The values of `--isolation` to try.
fn modes() -> &'static [&'static str] {
    if File::options().write(true).open("/dev/kvm").is_ok() {
        return &["mpk", "address-space"];
    }
    assert!(
        std::env::var_os("PARACELL_TEST_NO_SKIP").is_none(),
        "{}",
        *DOCTOR
    );
    skipped("this user has no /dev/kvm");
    &[]
}

fn enforces_keys() -> bool {
    DOCTOR.contains("ok       a KVM guest's protection keys")
}

fn on(mode: &str, run: Run) -> Run {
    run.options(["--platform=kvm", "--isolation", mode])
}

fn shell(mode: &str, script: &str) -> Run {
    on(mode, Run::cell(guest::busybox())).args(["sh", "-c", script])
}

#[test]
fn the_process_platform_points_here() {
    let run =
        Run::cell(guest::busybox()).options(["--platform=process", "--isolation=address-space"]);
    assert!(
        run.output()
            .expect_status(125)
            .stderr
            .contains("needs --platform kvm")
    );
}

#[test]
fn the_isolation_is_chosen_by_what_is_enforced() {
    if modes().is_empty() {
        return assert!(DOCTOR.contains("missing  KVM"), "{}", *DOCTOR);
    }
    assert!(
        DOCTOR.contains("ok       KVM: ") && DOCTOR.contains("ok       a KVM guest's rings"),
        "{}",
        *DOCTOR
    );
    let run = Run::native(paracell()).args(["run", "--platform=kvm", "--stats=/dev/stdout"]);
    let outcome = run
        .args([guest::busybox(), "true".into()])
        .output()
        .success();
    let expected = if enforces_keys() {
        "mpk"
    } else {
        "address-space"
    };
    assert!(
        outcome
            .stdout
            .contains(&format!(r#""isolation": "{expected}""#)),
        "{outcome}"
    );
    assert_eq!(
        outcome.stderr.contains("note: this KVM doesn't enforce"),
        !enforces_keys(),
        "{outcome}"
    );
}

#[test]
fn a_spinning_task_is_preempted() {
    let script = "while :; do :; done & while :; do :; done & sleep 0.2; echo a | tr a b";
    for (mode, cpus) in modes().iter().zip(["--cpus=1", "--cpus=2"]) {
        assert_eq!(
            shell(mode, script)
                .options([cpus])
                .output()
                .success()
                .stdout,
            "b\n"
        );
    }
}

#[test]
fn gated_syscalls_make_no_exits() {
    for mode in modes() {
        let script = "exec dd if=/dev/zero of=/dev/null bs=1 status=none count=$0";
        let count = if *mode == "mpk" { 200_000 } else { 100 };
        let outcome = shell(mode, script)
            .args([count.to_string()])
            .output()
            .success();
        match *mode {
            // What is left is the start, and the ticks of a slow machine.
            "mpk" => assert!(
                outcome.stat("syscalls_gated") > 2 * count - 100
                    && outcome.stat("vm_exits") < count,
                "{outcome}"
            ),
            _ => assert_eq!(outcome.stat("syscalls_gated"), 0),
        }
    }
}

#[test]
fn wrpkru_does_not_open_the_kernel_in_address_space_mode() {
    for mode in modes() {
        let run = on(mode, Run::cell(guest::c("mm/kernel_memory", Libc::Glibc)));
        let outcome = run
            .args(["--helper", "open_keys_and_read"])
            .output()
            .success();
        // Keys stop only stray accesses, which shows that the attempt is a real one.
        assert_eq!(
            outcome.stdout == "0 readable\n",
            *mode == "address-space",
            "{outcome}"
        );
    }
}

#[test]
fn single_pages_are_returned() {
    for mode in modes() {
        let run = on(mode, Run::cell(guest::c("load/puppet", Libc::Musl)));
        let mut cell = run.args(["--helper", "obey"]).piped().spawn();
        cell.read_line();
        let idle = cell.footprint().memory_bytes;
        for (order, mib) in [
            ("map", 0),
            ("write", 16),
            ("discard-odd", 8),
            ("read-even", 8),
            ("unmap", 0),
        ] {
            cell.send(&format!("{order} 16\n"));
            cell.read_line();
            let expected = mib * MIB..idle + mib * MIB + MIB / 2;
            let last = cell.settle(|now| expected.contains(&now.memory_bytes));
            assert!(
                expected.contains(&last.memory_bytes),
                "after {order}: {last}"
            );
        }
    }
}

#[test]
fn the_hosts_pager_spares_new_pages_their_faults() {
    if !DOCTOR.contains("ok       KVM's Pager hypercalls") {
        return skipped("this host lacks host/patches/kvm; see `cargo xtask lab --kernel patched`");
    }
    for mode in modes() {
        let faults = |mib: u64| {
            let run = on(mode, Run::cell(guest::c("load/puppet", Libc::Musl)));
            let run = run
                .args(["--helper", "obey"])
                .stdin(format!("map {mib}\nwrite {mib}\n"));
            run.output().success().stat("vm_faults")
        };
        let (few, many) = (faults(1), faults(11));
        assert!(many.saturating_sub(few) < 10 * 256 / 20, "{few} and {many}");
    }
}

#[test]
fn a_volume_is_read_written_and_mapped() {
    for mode in modes() {
        let volume = scratch();
        fs::copy(guest::busybox(), volume.path().join("echo")).unwrap();
        let run = shell(mode, "cp echo copy && cmp echo copy && ./echo mapped >out");
        run.options(["-v", &format!("{}:/v", volume.path().display()), "-w/v"])
            .output()
            .success();
        assert_eq!(
            fs::read_to_string(volume.path().join("out")).unwrap(),
            "mapped\n"
        );
        assert!(
            fs::read(volume.path().join("copy")).unwrap() == fs::read(guest::busybox()).unwrap()
        );
    }
}

#[test]
fn a_mapped_host_file_can_shrink() {
    for mode in modes() {
        let volume = scratch();
        let run = on(mode, Run::cell(guest::c("mm/odd_states", Libc::Glibc)));
        let run = run.options(["-v", &format!("{}:/tmp", volume.path().display())]);
        run.args(["a_bus_error_while_interrupts_are_held_off"])
            .output()
            .success();
    }
}

#[test]
fn the_network_reaches_a_server_on_the_host() {
    for mode in modes() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let serve = std::thread::spawn(move || {
            let (mut stream, mut line) = (server.accept().unwrap().0, [0; 5]);
            stream.read_exact(&mut line).unwrap();
            stream.write_all(&line.to_ascii_uppercase()).unwrap();
        });
        let run = shell(
            mode,
            &format!("echo ping | nc host.paracell.internal {port}"),
        );
        let outcome = run
            .options([
                "--net=user",
                &format!("--allow=host.paracell.internal:{port}"),
            ])
            .output();
        assert_eq!(outcome.success().stdout, "PING\n");
        serve.join().unwrap();
    }
}

#[test]
fn python_runs() {
    if !Path::new("/usr/bin/python3").exists() {
        return skipped("there is no /usr/bin/python3; the lab has one with --python");
    }
    for mode in modes() {
        let run = on(mode, Run::cell("/usr/bin/python3"))
            .args(["-c", "import json; print(json.dumps([6 * 7]))"]);
        assert_eq!(run.output().success().stdout, "[42]\n");
    }
}

#[test]
fn the_runner_is_confined_and_sleeps_when_idle() {
    let Some(mode) = modes().first() else { return };
    let mut cell = shell(mode, "echo; read _").piped().spawn();
    cell.read_line();
    let statuses = || {
        let threads = fs::read_dir(format!("/proc/{}/task", cell.carriers()[0]))
            .unwrap()
            .flatten();
        threads
            .map(|it| fs::read_to_string(it.path().join("status")).unwrap())
            .collect::<Vec<_>>()
    };
    for status in statuses() {
        let is_confined =
            status.contains("Seccomp:\t2") && status.contains("CapPrm:\t0000000000000000");
        assert!(is_confined, "{status}");
    }
    let switches = || {
        statuses()
            .concat()
            .lines()
            .filter(|it| it.contains("ctxt"))
            .collect::<String>()
    };
    paracell_tests::eventually("a second passes without a wake-up", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(1));
        switches() == before
    });
}
