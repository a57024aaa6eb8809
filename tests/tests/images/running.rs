//! What a cell sees of its image.

use std::fs;

use paracell_fixture::{EntryType, Fixture, Layer, gzip};
use paracell_tests::{Run, guest, paracell};
use serde_json::json;

use crate::{Home, assert_fails};

/// A system with busybox, a user, and these further members.
fn system(upper: Layer) -> Fixture {
    let base = Layer::new().program("bin/busybox", fs::read(guest::busybox()).unwrap());
    let applets = ["sh", "cat", "echo", "find", "id", "stat", "sort"];
    let base = (applets.iter()).fold(base, |base, it| {
        base.link(format!("bin/{it}"), "bin/busybox")
    });
    let base = base.file(
        "etc/passwd",
        "root:x:0:0::/root:/bin/sh\napp:x:5:6::/srv:/bin/sh\n",
    );
    Fixture::new([base.file("srv/old", ""), upper])
}

fn run(paracell: Run, layout: &str, words: &[&str]) -> Run {
    paracell.args(["run", "-q", "--image", layout]).args(words)
}

#[test]
fn owners_modes_and_devices_are_the_images_whoever_unpacked_it() {
    let upper = Layer::new()
        .dir("srv")
        .mode(0o2755)
        .owner(5, 6)
        .file("srv/.wh.old", "");
    let upper = upper
        .file("srv/su", "")
        .mode(0o4755)
        .owner(100_000, 7)
        .link("srv/same", "srv/su");
    let upper = upper
        .file("srv/secret", "hidden\n")
        .mode(0)
        .symlink("srv/link", "/srv/secret");
    let upper = upper.member(EntryType::Fifo, "srv/fifo", b"");
    let upper = upper
        .member(EntryType::Char, "srv/null", b"")
        .with(|header| {
            header.set_device_major(1).unwrap();
            header.set_device_minor(3).unwrap();
        });
    let script = "cd /srv; stat -c '%n %A %u:%g %h %t,%T' *; find . -type p; cat link";
    let expected = "\
        fifo prw-r--r-- 0:0 1 0,0\n\
        link lrwxrwxrwx 0:0 1 0,0\n\
        null crw-r--r-- 0:0 1 1,3\n\
        same -rwsr-xr-x 100000:7 2 0,0\n\
        secret ---------- 0:0 1 0,0\n\
        su -rwsr-xr-x 100000:7 2 0,0\n\
        ./fifo\n\
        hidden\n";
    for rootless in [false, true] {
        let home = Home::new();
        let layout = home.layout("layout", &system(upper.clone()));
        let command = if rootless {
            home.rootless_paracell()
        } else {
            home.native(paracell())
        };
        let outcome = run(command.clone(), &layout, &["sh", "-c", script]).output();
        assert_eq!(outcome.success().stdout, expected);

        let script = "echo new >/srv/new && cat /srv/new /srv/secret";
        let outcome = run(command, &layout, &["-u", "app", "sh", "-c", script]).output();
        assert!(
            outcome.stdout == "new\n" && outcome.stderr.contains("Permission denied"),
            "{outcome}"
        );
        assert!(!home.cached("images")[0].join("root/srv/new").exists());
    }
}

#[test]
fn the_images_configuration_applies() {
    let home = Home::new();
    let image = system(Layer::new()).config(json!({
        "Entrypoint": ["sh", "-c", "echo $0 $A $PWD $(id -u):$(id -g)"],
        "Cmd": ["default"], "Env": ["A=image"], "User": "app", "WorkingDir": "/srv",
    }));
    let layout = home.layout("layout", &image);
    let stdout = |words: &[&str]| {
        run(home.native(paracell()), &layout, words)
            .output()
            .success()
            .stdout
    };
    assert_eq!(stdout(&[]), "default image /srv 5:6\n");
    assert_eq!(
        stdout(&["-eA=mine", "-w/etc", "-u0", "given"]),
        "given mine /etc 0:0\n"
    );
    assert_eq!(stdout(&["--entrypoint", "echo", "alone"]), "alone\n");
}

#[test]
fn cells_share_an_image_which_stays_until_the_last_ends() {
    let home = Home::new();
    let mut image = system(Layer::new().file("name", "kept\n"));
    image.blobs[1] = gzip(&image.blobs[1]);
    let layout = home.layout("layout", &image);
    let words = ["-i", "sh", "-c", "echo ready; read line; cat /name"];
    let mut cells = [(); 2].map(|()| {
        run(home.native(paracell()), &layout, &words)
            .piped()
            .spawn()
    });
    cells
        .iter_mut()
        .for_each(|cell| assert_eq!(cell.read_line(), "ready"));
    for cell in cells {
        assert_fails(
            home.image(&["remove", &layout]),
            "a running cell is using it",
        );
        assert_eq!(cell.wait().success().stdout, "kept\n");
    }
    home.image(&["remove", &layout]).output().success();
    assert!(home.cached("images").is_empty());
}
