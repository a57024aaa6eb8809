//! Snapshots that can't be taken, and files that are damaged, foreign or forged.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use hypercall::layout::BELLS;
use paracell_tests::{Run, paracell};
use serde_json::{Value, json};

use crate::{Home, assert_fails, assert_prints, busybox};

const KERNEL: usize = 1;
const COPIED: usize = 3;
const RUNS: usize = 4;
const NODES: usize = 5;
const DESCRIPTION: usize = 6;
/// Each section's length and checksum, the checksum of those, and the last bytes.
const TABLE: usize = 7 * 12 + 4 + 12;

/// A home with the snapshot of a cell that prints `on`.
fn saved() -> (Home, Vec<u8>) {
    let home = Home::new();
    let _original = home.shell("", "ls /etc/ssl > /dev/null", "echo on");
    home.save();
    let bytes = fs::read(home.path("s")).unwrap();
    (home, bytes)
}

/// Changes a section, and makes the checksums right again.
fn forge(file: &[u8], section: usize, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (mut rest, table) = file.split_at(file.len() - TABLE);
    let take = |entry: &[u8]| {
        let len = u64::from_le_bytes(entry[..8].try_into().unwrap()) as usize;
        rest.split_off(..len).unwrap().to_vec()
    };
    let mut sections: Vec<_> = table.chunks(12).take(7).map(take).collect();
    change(&mut sections[section]);
    let entry = |it: &Vec<u8>| {
        [
            &(it.len() as u64).to_le_bytes()[..],
            &crc32fast::hash(it).to_le_bytes(),
        ]
        .concat()
    };
    let entries: Vec<_> = sections.iter().flat_map(entry).collect();
    let checksum = crc32fast::hash(&entries).to_le_bytes();
    [
        &sections.concat(),
        &entries,
        &checksum[..],
        &table[TABLE - 12..],
    ]
    .concat()
}

fn describe(file: &[u8], change: impl FnOnce(&mut Value)) -> Vec<u8> {
    forge(file, DESCRIPTION, |text| {
        let mut json = serde_json::from_slice(text).unwrap();
        change(&mut json);
        *text = json.to_string().into();
    })
}

#[test]
fn a_damaged_file_is_named_as_such() {
    let (home, good) = saved();
    let changed = |at: usize| [&good[..at], &[good[at] ^ 2], &good[at + 1..]].concat();
    let cases = [
        (Vec::new(), "it is empty"),
        (b"#!/bin/sh\n".into(), "it is not a snapshot"),
        (paracell_fixture::gzip(&good[..5000]), "it is compressed"),
        (good[..10].into(), "it is truncated"),
        (good[..good.len() / 2].into(), "it is truncated"),
        (good[..good.len() - 1].into(), "it is truncated"),
        ([&good[..], b"\n"].concat(), "has had bytes added"),
        (changed(16), "its format is version 3"),
        (changed(5000), "the checksum of its section Kernel is wrong"),
        (
            changed(good.len() - TABLE),
            "its table has the wrong checksum",
        ),
        (
            changed(good.len() - TABLE - 1),
            "the checksum of its section Description is wrong",
        ),
    ];
    for (bytes, cause) in cases {
        home.write("s", bytes);
        assert_fails(home.restore(""), cause);
    }
    assert_fails(home.command("restore @missing"), "No such file");
    assert_fails(home.command("restore @"), "Is a directory");
    assert_fails(home.command("restore /dev/zero"), "it is not a snapshot");
}

#[test]
fn another_cpu_contract_or_platform_is_refused() {
    let (home, good) = saved();
    assert_fails(
        home.restore("--platform kvm"),
        "snapshots need --platform process",
    );
    assert_fails(home.restore("-t"), "it wasn't started on a terminal");
    assert_fails(home.restore("--stats @s"), "would overwrite");
    home.write(
        "s",
        describe(&good, |it| {
            it["cpu"]["features"] = json!(["sse3", "avx1024\n"])
        }),
    );
    assert_fails(home.restore(""), "this CPU lacks avx1024");
    assert_prints(home.restore("--ignore-cpu"), "on\n");
    home.write("s", describe(&good, |it| *it = json!({ "contract": 99 })));
    assert_fails(home.restore(""), "version 99 of the hypercall contract");
}

#[test]
fn a_forged_file_gets_no_more_than_a_hostile_kernel() {
    let (home, good) = saved();
    let renamed = |to: &[u8; 3]| {
        forge(&good, NODES, |nodes| {
            let at = nodes.windows(4).position(|it| it == b"\x03ssl").unwrap();
            nodes[at + 1..][..3].copy_from_slice(to);
        })
    };
    let cases = [
        (renamed(b"apt"), "/etc/apt is gone"),
        (renamed(b"../"), "/etc/../ is gone"),
        (
            forge(&good, NODES, |it| it.truncate(20)),
            "its list of files can't be read",
        ),
        (
            forge(&good, RUNS, |it| {
                it[..8].copy_from_slice(&BELLS.to_le_bytes())
            }),
            "frames where a cell has none",
        ),
        (
            forge(&good, RUNS, |it| {
                it[8..16].copy_from_slice(&(1u64 << 39).to_le_bytes())
            }),
            "frames where a cell has none",
        ),
        (
            forge(&good, KERNEL, |it| it[0] = 0),
            "its kernel's image is damaged",
        ),
        (
            describe(&good, |it| it["launch"]["args"] = json!([])),
            "it has no command",
        ),
        (
            describe(&good, |it| {
                it["launch"]["env"] = json!(vec![[0; 0]; 400_000])
            }),
            "too many values",
        ),
        (
            describe(&good, |it| it["launch"]["filter"] = json!(vec![0; 400_000])),
            "too many values",
        ),
        (
            describe(&good, |it| it["memory"] = json!(1)),
            "the memory limit must be",
        ),
        (
            describe(&good, |it| {
                it["origin"]["shares"] =
                    json!([{ "volume": { "path": b"/\x1b", "is_directory": true } }])
            }),
            "it had a volume at /\\u{1b}",
        ),
    ];
    for (bytes, cause) in cases {
        home.write("s", bytes);
        assert_fails(home.restore(""), cause);
    }
    for (byte, time) in [(0, 0), (0xff, u64::MAX)] {
        let noise = forge(&good, COPIED, |it| it.fill(byte));
        home.write("s", describe(&noise, |it| it["time"] = json!(time)));
        let outcome = home.restore("--timeout 5").output();
        assert!(
            [124, 125].contains(&outcome.status) && outcome.stderr.starts_with("paracell: "),
            "{outcome}"
        );
    }
}

#[test]
fn a_snapshot_that_fails_leaves_the_old_file() {
    let home = Home::new();
    home.write("s", "old");
    assert_fails(
        home.command("snapshot c -o @s"),
        "no cell named c is running",
    );
    let _cell = home.shell("", "", "echo on");
    home.command("pause c").output().success();
    assert_fails(home.command("snapshot c -o @s"), "it is paused");
    home.command("resume c").output().success();
    assert_fails(home.command("snapshot c -o @"), "it is a directory");
    assert_fails(home.command("snapshot c -o @missing/s"), "No such file");
    assert_fails(
        home.command("snapshot c -o /dev/null"),
        "not a regular file",
    );
    let limited = format!(
        "trap '' XFSZ; ulimit -f 100; {} snapshot c -o {}",
        paracell().display(),
        home.path("s")
    );
    let limited = Run::native(busybox()).args(["sh", "-c", &limited]);
    assert_fails(
        limited.names_in(home.path("names").as_ref()),
        "File too large",
    );
    assert_eq!(home.read("s"), "old");
    assert_eq!(fs::read_dir(home.path("")).unwrap().count(), 2);

    symlink("s", home.path("link")).unwrap();
    assert_prints(home.command("snapshot c --output=@link"), "");
    assert_eq!(fs::metadata(home.path("s")).unwrap().mode() & 0o777, 0o600);
    assert_prints(home.restore(""), "on\n");
}

#[test]
fn a_snapshot_can_go_through_a_pipe() {
    let home = Home::new();
    let _cell = home.shell("", "", "echo on");
    let line = format!(
        "{0} snapshot c -o - | cat | {0} restore -q -",
        paracell().display()
    );
    let run = Run::native(busybox()).args(["sh", "-c", &line]);
    assert_prints(run.names_in(home.path("names").as_ref()), "on\n");
}

#[test]
fn a_file_cannot_raise_a_limit() {
    let (home, script) = (Home::new(), "echo; read line; head -n 1 /proc/meminfo");
    let mut original = home.start("", ["sh", "-c", script]);
    original.read_line();
    home.save();
    let usual = home.restore("").output().success().stdout;
    let good = std::fs::read(home.path("s")).unwrap();
    home.write(
        "s",
        describe(&good, |it| it["memory"] = json!(511u64 << 30)),
    );
    assert_eq!(home.restore("").output().success().stdout, usual);
}
