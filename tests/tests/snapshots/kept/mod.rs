//! Snapshots that releases have made, which every later version must restore. Never make one of these anew.
//!
//! Each is of `tests/guest/snapshot/kept.c`. `docs/snapshots.md` says how to add one for a new version.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, UNIX_EPOCH};

use paracell_tests::{Run, guest};

use crate::{Home, busybox};

/// Each is named for the versions of its format and of its contract.
const KEPT: [&[u8]; 1] = [include_bytes!("format1-contract1.xz")];

const EXPECTED: &str = "input: go\nroot: from the root\nlayer: in the layer\nvolume: from a volume\n\
                        thread: echoed\nchild: piped\ntimer: ticks\n";

fn furnished() -> Home {
    let home = Home::new();
    home.write("root/text", "from the root");
    home.write("volume/text", "from a volume");
    for (name, mode) in [("root/text", 0o644), ("root", 0o755)] {
        fs::set_permissions(home.path(name), Permissions::from_mode(mode)).unwrap();
        let times = FileTimes::new().set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000));
        File::open(home.path(name))
            .unwrap()
            .set_times(times)
            .unwrap();
    }
    home
}

/// The program asks nothing about the CPU, so any will do.
fn check(home: &Home) {
    let outcome = home
        .restore("--rootfs @root -v @volume:/volume --ignore-cpu")
        .output();
    assert_eq!(outcome.expect_status(7).stdout, EXPECTED);
}

#[test]
fn those_of_every_release_are_restored() {
    for packed in KEPT {
        let home = furnished();
        home.write("s.xz", packed);
        Run::native(busybox())
            .args(["unxz", &home.path("s.xz")])
            .output()
            .success();
        check(&home);
    }
}

#[test]
fn so_is_a_new_one_of_the_same_program() {
    let home = furnished();
    fs::copy(guest::snapshot_program("kept"), home.path("volume/kept")).unwrap();
    let mut original = home.start("--rootfs @root -v @volume:/volume", ["/volume/kept"]);
    original.read_line();
    home.save();
    fs::remove_file(home.path("volume/kept")).unwrap();
    check(&home);
}
