//! A bundle that is malformed, or asks for what a cell can't have, is told which field that is.

use std::fs;

use serde_json::json;

use crate::{Bundle, is_root};

#[test]
fn an_error_names_its_field() {
    needs!(is_root(), "root");
    let bind = |source, at| json!([{"type": "bind", "source": source, "destination": at}]);
    let cases = [
        ("ociVersion", json!("2.0"), "ociVersion: '2.0'"),
        ("root", json!(null), "root.path: it is missing"),
        ("root/path", json!("none"), "root.path, none: No such file"),
        ("process", json!(null), "process: it is missing"),
        (
            "process/args",
            json!("sh"),
            "config.json: process.args: invalid type",
        ),
        (
            "process/args",
            json!([]),
            "process.args: it names no program",
        ),
        (
            "process/args/1",
            json!("a\0b"),
            "process.args[1]: it has a NUL",
        ),
        (
            "process/env/0",
            json!("bare"),
            "process.env[0]: expected NAME=VALUE",
        ),
        (
            "process/cwd",
            json!("here"),
            "process.cwd: it must be an absolute",
        ),
        (
            "process/user/uid",
            json!(-1),
            "process.user.uid: invalid value",
        ),
        (
            "process/capabilities/bounding/1",
            json!("CAP_\x1b"),
            "process.capabilities.bounding[1]",
        ),
        (
            "process/rlimits",
            json!([{"type": "RLIMIT_CORE", "soft": 2, "hard": 1}]),
            "process.rlimits[0]",
        ),
        ("hostname", json!("x".repeat(65)), "hostname: it is longer"),
        (
            "mounts",
            json!([{"source": "x"}]),
            "mounts[0]: missing field `destination`",
        ),
        (
            "mounts",
            json!([{"type": "nfs", "destination": "/n"}]),
            "mounts[0].type: a cell can't mount 'nfs'",
        ),
        (
            "mounts",
            json!([{"type": "tmpfs", "destination": "/t", "options": ["huge=yes"]}]),
            "mounts: cannot mount tmpfs with the options 'huge=yes' at /t",
        ),
        (
            "mounts",
            json!([{"type": "tmpfs", "destination": "/bin/sh"}]),
            "mounts[0].destination",
        ),
        (
            "mounts",
            json!([{"type": "tmpfs", "destination": "/t", "gidMappings": []}]),
            "mounts[0]: a cell can't map",
        ),
        (
            "mounts",
            bind("/dev/null", "/bin"),
            "mounts[0]: its destination",
        ),
        (
            "process/cwd",
            json!("/bin/sh"),
            "process.cwd: cannot work in",
        ),
        (
            "process/rlimits",
            json!(vec![
                json!({"type": "RLIMIT_CORE", "soft": 0, "hard": 0});
                2
            ]),
            "process.rlimits[1]",
        ),
        (
            "annotations",
            json!({"paracell.isolation": "address-space"}),
            "annotations.paracell.isolation",
        ),
        (
            "linux/resources",
            json!({"cpu": {"quota": 1}}),
            "linux.resources.cpu.quota",
        ),
        (
            "linux/rootfsPropagation",
            json!("wide"),
            "linux.rootfsPropagation",
        ),
        ("mounts", bind("none", "/n"), "mounts[0].source"),
        (
            "mounts",
            bind("/dev/zero", "/z"),
            "mounts[0].source: /dev/zero: it is neither",
        ),
        ("mounts", bind("rootfs", "/bin/.."), "mounts[0].destination"),
        (
            "mounts",
            bind("rootfs", "/bin/sh"),
            "mounts[0]: one of its source",
        ),
        ("mounts", bind("/", "/all"), "use rbind"),
        (
            "hooks/prestart",
            json!([{"path": "hook"}]),
            "hooks.prestart[0].path",
        ),
        (
            "annotations",
            json!({"paracell.platform": "vm"}),
            "annotations.paracell.platform: it is 'vm'",
        ),
        (
            "annotations",
            json!({"paracell.gates": "trap"}),
            "annotations.paracell.gates",
        ),
        (
            "linux/namespaces/4/path",
            json!("/none"),
            "linux.namespaces[4].path",
        ),
        (
            "linux/namespaces/4/path",
            json!("/proc/self/ns/uts"),
            "join linux.namespaces[4].path",
        ),
        (
            "linux/namespaces/3/path",
            json!("/proc/self/ns/mnt"),
            "linux.namespaces[3]: a cell can't",
        ),
        (
            "linux/namespaces/4/type",
            json!("uts"),
            "linux.namespaces[4]: uts is there twice",
        ),
        (
            "linux/namespaces/4/type",
            json!("user"),
            "linux.uidMappings",
        ),
        (
            "linux/sysctl",
            json!({"vm.swappiness": "1"}),
            "linux.sysctl.vm.swappiness",
        ),
        (
            "linux/sysctl",
            json!({"net.core.somaxconn": "x"}),
            "linux.sysctl.net.core.somaxconn",
        ),
        (
            "linux/sysctl",
            json!({"kernel.msgmax": "x"}),
            "linux.sysctl: cannot set the sysctl kernel.msgmax",
        ),
        ("linux/cgroupsPath", json!("/a/../.."), "linux.cgroupsPath"),
        (
            "linux/resources",
            json!({"memory": {"limit": 4096}}),
            "linux.resources.memory.limit",
        ),
        (
            "linux/seccomp",
            json!({"defaultAction": "SCMP_ACT_NOTIFY"}),
            "linux.seccomp.defaultAction",
        ),
        (
            "linux/personality",
            json!({"domain": "LINUX32"}),
            "linux.personality",
        ),
    ];
    for (field, value, cause) in cases {
        let bundle = Bundle::new("").with(field, value);
        bundle.save().assert_fails("create -b @ c", cause);
        bundle.assert_gone();
    }
}

#[test]
fn so_does_a_warning() {
    needs!(is_root(), "root");
    let cases = [
        (
            "process/selinuxLabel",
            json!("label"),
            "process.selinuxLabel",
        ),
        (
            "linux/namespaces/0/type",
            json!("cgroup"),
            "linux.namespaces: a cell can't share the host's pid",
        ),
        (
            "linux/devices",
            json!([{"path": "/dev/sda", "type": "b"}]),
            "linux.devices: a cell can't have /dev/sda",
        ),
        (
            "mounts",
            json!([{"type": "tmpfs", "destination": "/t", "options": ["rshared"]}]),
            "mounts[0].options: rshared",
        ),
        (
            "mounts",
            json!([{"type": "proc", "destination": "/proc", "options": ["hidepid=2"]}]),
            "mounts[0].options: hidepid=2",
        ),
        (
            "mounts",
            json!([{"type": "sysfs", "destination": "/sys"}]),
            "mounts[0].options: it is always read-only",
        ),
        (
            "linux/devices",
            json!([{"path": "/dev/null", "type": "c", "major": 1, "minor": 5}]),
            "linux.devices",
        ),
        (
            "linux/sysctl",
            json!({"net.ipv4.ip_default_ttl": "9"}),
            "linux.sysctl.net.ipv4.ip_default_ttl",
        ),
        (
            "linux/seccomp",
            json!({"defaultAction": "SCMP_ACT_LOG"}),
            "linux.seccomp: a cell logs no",
        ),
    ];
    for (field, value, cause) in cases {
        let outcome = Bundle::new("").with(field, value).run().success();
        assert!(
            outcome
                .stderr
                .starts_with(&format!("paracell-oci: warning: {cause}")),
            "{outcome}"
        );
    }
}

#[test]
fn the_file_is_read_as_editors_write_it() {
    needs!(is_root(), "root");
    let bundle = Bundle::new("echo ran").with("future", json!({"field": 1}));
    let (path, text) = (bundle.path("config.json"), format!("{:#}", bundle.config));
    bundle.assert_fails("run -b @ c", "config.json: No such file");
    for (broken, cause) in [
        ("", "EOF"),
        (&text[..text.len() / 2], "EOF"),
        (&format!("{text}}}"), "trailing"),
    ] {
        fs::write(&path, broken).unwrap();
        bundle.assert_fails("run -b @ c", cause);
    }
    fs::write(&path, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(bundle.ask("run -b @ c"), "ran\n");
    bundle.assert_fails("run -b @ ../c", "no container's id");
    bundle.assert_fails("run -b @ --preserve-fds 1 c", "--preserve-fds");
}
