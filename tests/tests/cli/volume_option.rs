//! The forms of `-v`, and how volumes bear on which program runs.

use std::fs;
use std::path::Path;

use paracell_tests::{Run, paracell, scratch};
use tempfile::TempDir;

use crate::{assert_fails, assert_prints, write};

/// A folder with `a/one`, `b c/two` and `file`, each of which holds its own name.
fn folder() -> TempDir {
    let folder = scratch();
    for (parent, name) in [("a", "one"), ("b c", "two"), ("", "file")] {
        fs::create_dir_all(folder.path().join(parent)).unwrap();
        write(&folder.path().join(parent), name, 0o644, name);
    }
    folder
}

/// `paracell run`, with these shell words, from a folder that is also the home.
fn run(folder: &Path, words: &str) -> Run {
    let script = format!(r#"cd && exec "$0" run -q {words}"#);
    let shell = Run::native("/bin/sh").env("HOME", folder.to_str().unwrap());
    shell.args(["-c", &script]).args([paracell()])
}

#[test]
fn paths_as_people_type_them() {
    let folder = folder();
    for (words, expected) in [
        (r#"-v . cat "$PWD/file""#, "file"),
        (r#"-v ./a/:ro cat "$PWD/a/one""#, "one"),
        ("-v a:/x/y/ cat /x/y/one", "one"),
        ("--volume='~/b c:/x y:rw,z' cat '/x y/two'", "two"),
        ("-v a/../file:/etc/hosts:ro,cached cat /etc/hosts", "file"),
        ("-v a:/var/run/x cat /run/x/one", "one"),
        ("-v a:/x -v a/:/x/. cat /x/one", "one"),
        ("-v 'b c:/x/a' -v .:/x cat /x/file /x/a/two", "filetwo"),
    ] {
        assert_prints(run(folder.path(), words), expected);
    }
}

#[test]
fn only_a_writable_volume_changes() {
    let folder = folder();
    let words = "--read-only -v a:/rw -v file:/ro:ro sh -c 'echo new | tee /rw/one /ro'";
    let outcome = run(folder.path(), words).output().expect_status(1);
    assert!(outcome.stderr.contains("/ro: Read-only"), "{outcome}");
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!([read("a/one"), read("file")], ["new\n", "file"]);
}

#[test]
fn a_bad_volume_is_125() {
    let folder = folder();
    for (words, cause) in [
        ("-v missing:/x", "cannot share missing: No such file"),
        ("-v ''", "the host's path is empty"),
        ("-v :/x", "the host's path is empty"),
        ("-v a:x", "'x', must start with /"),
        ("-v a:x:ro", "'x', must start with /"),
        ("-v a:/x:or", "unknown option 'or'"),
        ("-v a:/x:ro,rw", "both ro and rw"),
        ("-v a:/", "--rootfs"),
        ("-v a:/x/..", "--rootfs"),
        ("-v a:/proc/x", "/proc is the cell's own"),
        ("-v a:/x -v .:/x/", "another volume is there"),
        ("-v a:/etc/hosts", "the cell has a file there"),
        ("-v file:/usr", "the cell has a directory there"),
        ("-v file:/tmp", "the cell has a directory there"),
        ("-v a:/etc/hosts/x", "Not a directory"),
        ("-v a:/x:ro -v .:/x/new", "/x/new: Read-only"),
        ("-v /dev/null:/x", "cannot share /dev/null"),
    ] {
        assert_fails(run(folder.path(), &format!("{words} true")), 125, cause);
    }
    assert!(!folder.path().join("missing").exists());
}

#[test]
fn a_program_may_be_in_a_volume_or_beneath_one() {
    let folder = folder();
    write(folder.path(), "tool", 0o755, "#!/bin/sh\necho $0\n");
    for (words, expected) in [
        ("-v .:/work /work/tool", "/work/tool\n"),
        ("-v .:/work -w /work ./tool", "/work/tool\n"),
        ("-v .:/work -e PATH=/work tool", "/work/tool\n"),
        (r#"-v "a:$PWD" ./tool"#, "/run/paracell/tool\n"),
    ] {
        assert_prints(run(folder.path(), words), expected);
    }
}

#[test]
fn a_script_in_a_volume_brings_in_no_host_file() {
    let folder = folder();
    let outside = write(folder.path(), "outside", 0o755, "#!/bin/sh\n");
    let line = format!("#!{}\n", outside.display());
    write(folder.path(), "a/script", 0o755, line);
    for words in ["-v a:/a /a/script", "-v a a/script"] {
        assert_fails(run(folder.path(), words), 127, "not found in the cell");
    }
}
