//! What a bundle's settings do.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;

use paracell_tests::{Run, guest};
use serde_json::{Value, json};

use crate::{Bundle, IDLE, is_root};

fn bind(source: &str, destination: &str, access: &str) -> Value {
    json!({"type": "bind", "source": source, "destination": destination, "options": ["rbind", access]})
}

#[test]
fn the_process_is_as_described() {
    needs!(is_root(), "root");
    let script = "id; umask; pwd; ulimit -Sn; ulimit -Hn; echo $A $HOME; hostname; \
                  cat /proc/sys/kernel/domainname /proc/sys/kernel/msgmax /proc/self/oom_score_adj; \
                  grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status";
    let kill = ["CAP_KILL"];
    let bundle = Bundle::new(script)
        .with("process/user", json!({"uid": 5, "gid": 6, "additionalGids": [8, 7], "umask": 0o27}))
        .with("process/env", json!(["A=1", "PATH=/bin", "A=2"]))
        .with("process/cwd", json!("/new/place"))
        .with("process/rlimits", json!([{"type": "RLIMIT_NOFILE", "soft": 100, "hard": 200}]))
        .with("process/capabilities", json!({"bounding": ["CAP_KILL", "CAP_CHOWN"], "permitted": kill, "inheritable": kill, "ambient": kill}))
        .with("process/noNewPrivileges", json!(true))
        .with("process/oomScoreAdj", json!(500))
        .with("hostname", json!("box"))
        .with("domainname", json!("realm"))
        .with("linux/sysctl", json!({"kernel.msgmax": "1234"}));
    let expected = "uid=5 gid=6 groups=7,8\n0027\n/new/place\n100\n200\n2 /\nbox\nrealm\n1234\n500\n\
                    CapEff:\t0000000000000020\nCapBnd:\t0000000000000021\nNoNewPrivs:\t1\n";
    assert_eq!(bundle.prints(), expected);
}

#[test]
fn the_root_is_written_through_both_ways() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE).start();
    assert_eq!(bundle.exec("cat /given").status, 1);
    fs::write(bundle.path("rootfs/given"), "by the host").unwrap();
    let script = "cat /given >/made && chown 3:4 /made && chmod 4755 /made && ln /made /linked";
    bundle.exec(script).success();
    let made = fs::metadata(bundle.path("rootfs/linked")).unwrap();
    assert_eq!(
        (made.uid(), made.gid(), made.mode() & 0o7777),
        (3, 4, 0o4755)
    );
    assert_eq!(bundle.read("rootfs/made"), "by the host");
}

#[test]
fn mounts_are_made_in_order_and_within_the_root() {
    needs!(is_root(), "root");
    let script = "cat /etc/link /data/inner/file; echo new >/data/new; chmod u+s /data/new; \
                  touch /x /data/inner/x /dev/shm/x /tmp/x; dd if=/dev/zero of=/tmp/big bs=64k count=20 2>&-; \
                  stat -c %s /tmp/big; cp /bin/busybox /run; /run/busybox; ls -d /dev/mqueue";
    let bundle = Bundle::new(script).with("root/readonly", json!(true));
    for folder in ["data", "inner", "rootfs/etc", "outside"] {
        fs::create_dir(bundle.path(folder)).unwrap();
    }
    fs::write(bundle.path("inner/file"), "inner\n").unwrap();
    symlink(
        bundle.path("outside/target"),
        bundle.path("rootfs/etc/link"),
    )
    .unwrap();
    let bundle = bundle.with(
        "mounts",
        json!([
            bind("data", "/data", "rw"),
            bind("inner", "data/inner", "ro"),
            bind("inner/file", "/etc/link", "ro"),
            {"type": "tmpfs", "destination": "/tmp", "options": ["size=1m"]},
            {"type": "tmpfs", "destination": "/run", "options": ["noexec"]},
            {"type": "mqueue", "destination": "/dev/mqueue"},
        ]),
    );
    let outcome = bundle.run().success();
    assert_eq!(outcome.stdout, "inner\ninner\n1048576\n/dev/mqueue\n");
    let errors = "chmod: /data/new: Operation not permitted\ntouch: /x: Read-only file system\n\
                  touch: /data/inner/x: Read-only file system\nsh: /run/busybox: Permission denied\n";
    assert_eq!(outcome.stderr, errors);
    assert_eq!(bundle.read("data/new"), "new\n");
    assert_eq!(fs::read_dir(bundle.path("outside")).unwrap().count(), 0);
}

#[test]
fn paths_are_masked_and_made_read_only() {
    needs!(is_root(), "root");
    let script = "wc -c </proc/meminfo; ls /sys/devices; echo x >/proc/sys/kernel/hostname";
    let outcome = Bundle::new(script)
        .with(
            "linux/maskedPaths",
            json!(["/proc/meminfo", "/sys/devices", "/proc/none"]),
        )
        .with("linux/readonlyPaths", json!(["/proc/sys", "/proc/none"]))
        .run();
    assert!(
        outcome.stdout == "0\n" && outcome.stderr.contains("Read-only file system"),
        "{outcome}"
    );
}

/// Podman copies files so.
#[test]
fn the_keepers_mount_namespace_is_the_containers() {
    needs!(is_root(), "root");
    let bundle = Bundle::new(IDLE);
    fs::create_dir(bundle.path("data")).unwrap();
    let mounts = json!([bind("data", "/data", "rw"), bind("data", "/sealed", "ro"), {"type": "tmpfs", "destination": "/tmp"}]);
    let bundle = bundle.with("mounts", mounts).start();
    let script = "for at in '' /data /sealed /tmp; do (echo in $at >$at/put) 2>&- || echo no $at; done; ls /";
    let entering = [
        "nsenter",
        "-m",
        "-t",
        &bundle.read("pid"),
        "/bin/sh",
        "-c",
        script,
    ];
    let outcome = Run::native(guest::busybox())
        .args(entering)
        .output()
        .success();
    assert_eq!(
        outcome.stdout,
        "no /sealed\nno /tmp\nbin\ndata\ndev\nproc\nput\nsealed\nsys\ntmp\n"
    );
    assert_eq!(bundle.exec("cat /put /data/put").stdout, "in\nin /data\n");
}

#[test]
fn a_user_namespace_shifts_the_owners() {
    needs!(is_root(), "root");
    let map = json!([{"containerID": 0, "hostID": 100_000, "size": 1000}]);
    let mut bundle = Bundle::new("touch /f; chown 5 /f; stat -c %u /f /bin")
        .with("linux/uidMappings", map.clone())
        .with("linux/gidMappings", map);
    bundle.config["linux"]["namespaces"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": "user"}));
    chown(bundle.path("rootfs"), Some(100_000), Some(100_000)).unwrap();
    fs::set_permissions(bundle.path("rootfs/bin"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(bundle.prints(), "5\n65534\n");
    assert_eq!(
        fs::metadata(bundle.path("rootfs/f")).unwrap().uid(),
        100_005
    );
}

#[test]
fn annotations_make_the_choices_of_paracell_run() {
    needs!(is_root(), "root");
    let bundle =
        |name: &str, value: &str| Bundle::new("echo ran").with("annotations", json!({name: value}));
    assert_eq!(bundle("paracell.gate", "trap").prints(), "ran\n");
    assert_eq!(bundle("paracell.platform", "process").prints(), "ran\n");
    // Only `kvm` has it.
    let refused = bundle("paracell.isolation", "address-space");
    refused.save().assert_fails("run -b @ c", "kvm");
}

#[test]
fn a_seccomp_profile_is_obeyed() {
    needs!(
        is_root() && Path::new("/usr/bin/perl").exists(),
        "root and Perl"
    );
    const VALUE: u64 = (1 << 32) + 5;
    type Holds = fn(u64) -> bool;
    // None of these calls exists, so each fails with 38 unless the profile says 77.
    let rules: [(_, _, _, Holds); 7] = [
        ("nfsservctl", 180, "EQ", |it| it == VALUE),
        ("getpmsg", 181, "NE", |it| it != VALUE),
        ("putpmsg", 182, "LT", |it| it < VALUE),
        ("afs_syscall", 183, "LE", |it| it <= VALUE),
        ("tuxcall", 184, "GT", |it| it > VALUE),
        ("security", 185, "GE", |it| it >= VALUE),
        ("vserver", 236, "MASKED_EQ", |it| it & VALUE == 4),
    ];
    let tried = [4, 5, 6, VALUE - 1, VALUE, VALUE + 1, 2 << 32, (2 << 32) + 6];
    let (mut entries, mut script, mut expected) = (Vec::new(), String::new(), String::new());
    for (name, number, operator, holds) in rules {
        let args = json!([{"index": 2, "value": VALUE, "valueTwo": 4, "op": format!("SCMP_CMP_{operator}")}, {"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}]);
        entries.push(json!({"names": [name, "of_another_cpu"], "action": "SCMP_ACT_ERRNO", "errnoRet": 77, "args": args}));
        for (first, third) in tried.map(|it| (1, it)).into_iter().chain([(0, VALUE)]) {
            script += &format!("syscall({number}, {first}, 0, {third}); print 0+$!, ' ';");
            expected += if first == 1 && holds(third) {
                "77 "
            } else {
                "38 "
            };
        }
    }
    entries.push(json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_KILL_PROCESS"}));
    let system = ["/usr", "/lib", "/lib64"].map(|it| bind(it, it, "ro"));
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": entries});
    let bundle = Bundle::new(IDLE)
        .with("mounts", json!(system))
        .with("linux/seccomp", profile)
        .start();
    assert_eq!(
        bundle
            .command("exec c /usr/bin/perl -e")
            .args([script])
            .output()
            .success()
            .stdout,
        expected
    );
    assert_eq!(bundle.exec("mkdir /x").status, 128 + libc::SIGSYS);
}

#[test]
fn null_can_be_bound_where_nothing_is() {
    needs!(is_root(), "root");
    let void = |at| json!({"type": "bind", "source": "/dev/null", "destination": at});
    let bundle =
        Bundle::new("for at in /var/log/a /dev/a; do echo lost >$at; stat -c %t:%T $at; done")
            .with("mounts", json!([void("/var/log/a"), void("/dev/a")]));
    assert_eq!(bundle.prints(), "1:3\n1:3\n");
    assert_eq!(bundle.read("rootfs/var/log/a"), "");
}
