//! `paracell image`, on local files.

use std::fs::File;
use std::io::{Read, Write, stderr};
use std::path::Path;

use paracell_fixture::{Fixture, Layer, gzip};
use paracell_tests::{Run, guest, paracell};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::{Home, assert_fails, assert_pulls, named};

/// A script on the host, in which `$0` is `paracell`.
fn script(home: &Home, launcher: &[&str], text: &str) -> Run {
    let run = home.native(guest::busybox()).args(launcher);
    run.args(["sh", "-c", &format!("cd && {text}")])
        .args([paracell()])
}

#[test]
fn images_are_listed_and_removed() {
    let home = Home::new();
    let stdout = |words: &[&str]| home.image(words).output().success().stdout;
    let heading = "ID                  SIZE  UNPACKED        NAME\n";
    assert_eq!(stdout(&["list"]), heading);

    let (old, new) = (named("old"), named(&"n".repeat(1536)));
    let (old_id, new_id) = (old.id(), new.id());
    let (old_id, new_id) = (&old_id[7..19], &new_id[7..19]);
    assert_pulls(home.image(&["pull", &home.layout("a", &old)]), &old);
    for name in ["a", "b\x1b\n"] {
        assert_pulls(home.image(&["pull", &home.layout(name, &new)]), &new);
    }
    let (list, folder) = (stdout(&["ls"]), home.path(""));
    let rows = list.lines().skip(1).map(|row| (&row[..24], &row[42..]));
    let mut rows = Vec::from_iter(rows.map(|(start, name)| format!("{start} {name}")));
    rows.sort_by_key(|row| row.starts_with(old_id));
    let expected = [
        format!("{new_id}     1.5 KiB {folder}a"),
        format!(r"{new_id}     1.5 KiB {folder}b\u{{1b}}\n"),
        format!("{old_id}         3 B <none>"),
    ];
    assert_eq!(rows, expected);

    let relative = script(&home, &[], "$0 image rm a").output().success();
    assert_eq!(relative.stdout, format!("untagged {folder}a\n"));
    // One that fails doesn't stop the next.
    assert_fails(
        home.image(&["remove", "absent", old_id]),
        "'absent': it is not in the cache",
    );
    assert_eq!(stdout(&["ls", "-q"]), format!("{new_id}\n"));
    assert_eq!(stdout(&["rm", "--all"]), format!("removed {new_id}\n"));
    assert_eq!(stdout(&["list"]), heading);
    assert_fails(home.image(&["remove"]), "IMAGE");
}

#[test]
fn the_environment_places_the_cache() {
    let (home, image) = (Home::new(), named(""));
    let pull = home.image(&["pull", &home.layout("a", &image)]);
    let pull = pull.env("XDG_CACHE_HOME", &home.path("xdg"));
    assert_pulls(
        pull.clone().env("PARACELL_IMAGE_CACHE", &home.path("own")),
        &image,
    );
    assert!(Path::new(&home.path("own/images")).exists() && !Path::new(&home.path("xdg")).exists());
    assert_pulls(pull.clone(), &image);
    assert!(Path::new(&home.path("xdg/paracell/images/images")).exists());
    assert_fails(
        pull.env("PARACELL_IMAGE_CACHE", &home.path("a")),
        "other files in it",
    );
}

#[test]
fn a_bare_name_or_a_pipe_may_be_an_archive() {
    let (home, image) = (Home::new(), named(""));
    home.layout("a", &image);
    for line in [
        "tar -cf b -C a . && $0 image pull b",
        "gzip <b | $0 image pull /dev/stdin",
    ] {
        assert_pulls(script(&home, &[], line), &image);
    }
}

#[test]
fn a_bad_image_leaves_the_cache_usable() {
    let home = Home::new();
    let corrupt = Fixture {
        blobs: named("other").stored(gzip).blobs,
        ..named("good")
    };
    let climbing = Fixture::new([Layer::new().file("../../x\x1b[2J", "")]);
    for (image, cause) in [
        (corrupt, "it is corrupt"),
        (climbing, "the path leaves its archive"),
    ] {
        assert_fails(home.image(&["pull", &home.layout("a", &image)]), cause);
        assert!(home.cached("images").is_empty() && home.cached("work").is_empty());
    }
    assert_pulls(
        home.image(&["pull", &home.layout("a", &named("good"))]),
        &named("good"),
    );
}

#[test]
fn a_full_disk_is_named_and_can_be_cleared() {
    let home = Home::new();
    let mounted = "mkdir -p .cache && mount -t tmpfs -o size=1m none .cache";
    let in_namespace = |text: &str| {
        let busybox = guest::busybox();
        let launcher = ["unshare", "-rm", busybox.to_str().unwrap()];
        script(&home, &launcher, &format!("{mounted} && {text}")).output()
    };
    if in_namespace("echo yes").stdout.is_empty() {
        return writeln!(
            stderr(),
            "SKIPPED a full disk: this host denies user namespaces"
        )
        .unwrap();
    }
    home.layout("large", &named(&"x".repeat(2 << 20)));
    home.layout("small", &named("small"));
    let steps = "exec 2>&1; $0 image pull ./large; $0 image pull ./small
                 cat /dev/zero >.cache/rest 2>/dev/null; $0 image rm ./small";
    let id = named("small").id();
    let error = "paracell: image './large': layer 1 of 1: name: \
                 cannot write to the image cache: No space left on device";
    let expected = format!("{error}\n{id}\nremoved {}\n", &id[7..19]);
    assert_eq!(in_namespace(steps).success().stdout, expected);
}

#[test]
fn an_ordinary_user_unpacks_and_removes_what_only_root_could_read() {
    let home = Home::new();
    let lower = Layer::new()
        .dir("shut")
        .mode(0)
        .file("shut/a", "")
        .mode(0)
        .owner(1, 2);
    let upper = Layer::new()
        .dir("shut")
        .mode(0o555)
        .link("shut/b", "shut/a");
    let image = Fixture::new([lower, upper.file("shut/.wh.a", "")]);
    let image_command = home.rootless_paracell().args(["image"]);
    let command = |words: &[&str]| image_command.clone().args(words);
    assert_pulls(command(&["pull", &home.layout("a", &image)]), &image);
    if rustix::process::geteuid().is_root() {
        assert_fails(home.image(&["list"]), "it belongs to another user, 65534");
    }
    command(&["remove", &home.path("a")]).output().success();
    assert!(home.cached("images").is_empty() && home.cached("work").is_empty());
}

#[test]
fn progress_is_drawn_on_a_terminal_unless_quiet_or_cached() {
    let home = Home::new();
    let drawn = |words: &str| {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        let name = ptsname(&master, []).unwrap().into_string().unwrap();
        let line = format!("exec 2>{name}; TERM=xterm $0 image pull {words}; printf '#' >&2; cat");
        let _running = script(&home, &[], &line).piped().spawn();
        let bytes = std::io::BufReader::new(File::from(master))
            .bytes()
            .map(Result::unwrap);
        String::from_utf8(bytes.take_while(|&byte| byte != b'#').collect()).unwrap()
    };
    home.layout("a", &named("a"));
    home.layout("b", &named("b"));
    let bar = drawn("./a");
    assert!(
        bar.contains("paracell: layer 1 of 1 [") && bar.ends_with("\x1b[2K"),
        "{bar:?}"
    );
    assert_eq!([drawn("./a"), drawn("-q ./b")], ["", ""]);
}
