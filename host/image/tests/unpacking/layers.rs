//! What layers do to the tree.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use paracell_fixture::{EntryType, Fixture, Layer, MTIME, gzip, zstd};
use paracell_image::Key;

use crate::{Bench, attributes, tree};

fn layer() -> Layer {
    Layer::new()
}

#[track_caller]
fn assert_tree<const N: usize>(layers: [Layer; N], expected: &str) {
    assert_eq!(tree(&Bench::new().unpack(layers)), expected);
}

#[test]
fn each_compression_is_read() {
    let halves = |compress: fn(&[u8]) -> Vec<u8>, between: &[u8], bytes: &[u8]| {
        [
            between,
            &compress(&bytes[..700]),
            between,
            &compress(&bytes[700..]),
            between,
        ]
        .concat()
    };
    let skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc";
    let text = "0123456789".repeat(40_000);
    let plain = Fixture::new([layer().file("a", &text)]);
    for image in [
        plain.clone().stored(gzip),
        plain.clone().stored(zstd),
        plain.clone().stored(|bytes| halves(gzip, b"", bytes)),
        plain.clone().stored(|bytes| halves(zstd, skippable, bytes)),
        plain,
    ] {
        let bench = Bench::new();
        image.write_layout(bench.path("layout"), "latest");
        assert!(tree(&bench.get("layout").unwrap()) == format!("a={text}"));
    }
}

#[test]
fn an_image_may_be_empty() {
    assert_tree([], "");
    assert_tree([layer(), layer().dir("./")], "");
}

#[test]
fn whiteouts_hide_only_lower_layers() {
    let lower = || {
        layer()
            .file("a/b/c", "1")
            .file("a/d", "2")
            .file("a.x", "3")
            .file("e", "4")
    };
    assert_tree(
        [lower(), layer().file(".wh.a", "").file("f/.wh.g", "")],
        "a.x=3 e=4",
    );
    assert_tree(
        [
            lower(),
            layer().file("e", "5").file(".wh.e", "").file("a/.wh.b", ""),
        ],
        "a/ a/d=2 a.x=3 e=5",
    );
    // Wherever the marker is among the directory's members.
    for upper in [
        layer().file("a/.wh..wh..opq", "").file("a/b/new", "5"),
        layer().file("a/b/new", "5").file("a/.wh..wh..opq", ""),
        layer().file("a/b/new", "5").file(".wh.a", ""),
    ] {
        assert_tree([lower(), upper], "a/ a/b/ a/b/new=5 a.x=3 e=4");
    }
    assert_tree(
        [
            lower(),
            layer().file(".wh..wh..opq", "").file(".wh..wh.plnk/1", ""),
        ],
        "",
    );
}

#[test]
fn anything_replaces_anything() {
    let kinds = [
        (layer().dir("a").file("a/in", "1"), "a/ a/in=1"),
        (layer().file("a", "2"), "a=2"),
        (layer().symlink("a", "b"), "a->b"),
        (layer().link("a", "b/kept"), "a=0"),
    ];
    for (lower, _) in &kinds {
        for (upper, expected) in &kinds {
            let layers = [layer().file("b/kept", "0"), lower.clone(), upper.clone()];
            assert_tree(layers, &format!("{expected} b/ b/kept=0"));
        }
    }
}

#[test]
fn a_directory_that_becomes_a_link_whites_out_nothing_through_it() {
    let lower = layer().file("lib/x", "1").file("usr/x", "2");
    let upper = layer().symlink("lib", "usr").file("lib/.wh.x", "");
    assert_tree([lower, upper], "lib->usr usr/ usr/x=2");
}

#[test]
fn links_resolve_inside_the_root() {
    let bench = Bench::new();
    let outside = bench.path("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("file"), "host").unwrap();
    let absolute = outside.to_str().unwrap();
    let links = layer()
        .symlink("abs", absolute)
        .symlink("up", "../../../../outside");
    let links = links.symlink("last", format!("{absolute}/file"));
    let writes = layer()
        .file("abs/file", "1")
        .file("up/file", "2")
        .file("last", "3");
    let image = bench.unpack([
        links,
        writes.link("same", "abs/file").file("/rooted", "4"),
        layer().file("up/.wh.file", ""),
    ]);
    let read = |path: &str| fs::read_to_string(image.root().join(path)).ok();
    assert_eq!(read(&format!(".{absolute}/file")).unwrap(), "1");
    assert_eq!(
        ["last", "same", "rooted"].map(|it| read(it).unwrap()),
        ["3", "1", "4"]
    );
    assert!(image.root().join("outside").is_dir() && read("outside/file").is_none());
    assert_eq!(crate::walk(&outside).len(), 1);
    assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "host");
}

#[test]
fn hard_links_share_a_file_until_one_is_replaced() {
    let bench = Bench::new();
    let lower = layer()
        .file("a", "1")
        .mode(0o4711)
        .owner(5, 6)
        .link("b", "./a");
    let image = bench.unpack([lower, layer().link("d/c", "/b").file("a", "2")]);
    assert_eq!(tree(&image), "a=2 b=1 d/ d/c=1");
    let host = |path| fs::metadata(image.root().join(path)).unwrap();
    assert_eq!((host("b").ino(), host("b").nlink()), (host("d/c").ino(), 2));
    let shared = attributes(&image, "d/c");
    assert_eq!((shared.mode, shared.uid, shared.gid), (0o104711, 5, 6));
    assert_eq!(attributes(&image, "b"), shared);
    assert_eq!(attributes(&image, "a").mode, 0o100644);
    assert_eq!(bench.cache.list().unwrap()[0].details.unwrap().0, 2);
}

#[test]
fn owners_modes_and_devices_are_only_in_the_table() {
    let lower = layer()
        .dir("./")
        .mode(0o750)
        .dir("shut")
        .mode(0)
        .dir("tmp")
        .mode(0o1777);
    let lower = lower
        .pax("uid", "4000000000")
        .file("shut/su", "1")
        .mode(0o6555);
    let lower = lower
        .member(EntryType::Block, "sda", b"")
        .member(EntryType::Fifo, "fifo", b"");
    let lower = lower.member(EntryType::Char, "null", b"").with(|header| {
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
    });
    let lower = lower.pax("uid", "1").file("gone", "");
    let bench = Bench::new();
    let image = bench.unpack([
        lower,
        layer().file("shut/new", "2").mode(0).file(".wh.gone", ""),
    ]);
    assert_eq!(
        tree(&image),
        "fifo= null= sda= shut/ shut/new=2 shut/su=1 tmp/"
    );
    let modes = [
        "", "shut", "tmp", "shut/su", "shut/new", "fifo", "sda", "null",
    ];
    let expected = [
        0o40750, 0o40000, 0o41777, 0o106555, 0o100000, 0o10644, 0o60644, 0o20644,
    ];
    assert_eq!(modes.map(|path| attributes(&image, path).mode), expected);
    let (su, null) = (attributes(&image, "shut/su"), attributes(&image, "null"));
    assert_eq!((su.uid, null.major, null.minor), (4_000_000_000, 1, 3));
    assert_eq!(image.owners().get(Key::of(b"gone")).unwrap(), None);
}

#[test]
fn extended_attributes_keep_their_bytes() {
    let capability = b"\x01\0\0\x02\n\x04\0\0=\xff";
    let lower = layer().pax("SCHILY.xattr.security.capability", capability);
    let lower = lower
        .pax("SCHILY.xattr.user.empty", "")
        .file("ping", "")
        .file("plain", "");
    let bench = Bench::new();
    let image = bench.unpack([lower]);
    let xattrs = |path| image.owners().xattrs(&attributes(&image, path)).unwrap();
    let expected = [
        (b"security.capability".to_vec(), capability.to_vec()),
        (b"user.empty".to_vec(), vec![]),
    ];
    assert_eq!(xattrs("ping"), expected);
    assert!(xattrs("plain").is_empty() && !attributes(&image, "plain").has_xattrs());
}

#[test]
fn times_survive_later_layers() {
    let lower = layer()
        .pax("mtime", "12.5")
        .dir("d")
        .pax("mtime", "-1")
        .symlink("l", "d");
    let bench = Bench::new();
    let image = bench.unpack([lower, layer().file("d/f", "")]);
    let host = ["d", "l", "d/f"].map(|it| fs::symlink_metadata(image.root().join(it)).unwrap());
    let times = host.map(|it| (it.mtime(), it.mtime_nsec()));
    assert_eq!(times, [(12, 500_000_000), (-1, 0), (MTIME as i64, 0)]);
}

#[test]
fn any_bytes_make_a_name() {
    let long = "n".repeat(255);
    let names = layer()
        .file(b"\xff \x01", "1")
        .file(format!("new\nline/{long}"), "2");
    assert_tree(
        [names],
        &format!(r"new\nline/ new\nline/{long}=2 \xff \x01=1"),
    );
}

#[test]
fn a_stream_needs_no_padding_at_its_end() {
    let bytes = &layer().file("a", "123").tar()[..515];
    let mut image = Fixture::new([layer()]).stored(|_| bytes.to_vec());
    image.document["rootfs"]["diff_ids"][0] = paracell_image::Digest::of(bytes).to_string().into();
    let bench = Bench::new();
    image.write_layout(bench.path("layout"), "latest");
    assert_eq!(tree(&bench.get("layout").unwrap()), "a=123");
}

/// GNU tar writes the layer, with a long name, a long link and a file of 40 holes.
#[test]
fn each_of_gnu_tars_formats_is_read() {
    let bench = Bench::new();
    let (source, name) = (bench.path("source"), "long".repeat(50));
    fs::create_dir(&source).unwrap();
    let file = File::create(source.join(&name)).unwrap();
    (1..40).for_each(|at| file.write_all_at(&[at as u8; 3], at << 16).unwrap());
    file.set_len(50 << 16).unwrap();
    std::os::unix::fs::symlink(&name, source.join("link")).unwrap();
    for format in [
        "--format=gnu",
        "--sparse-version=0.0",
        "--sparse-version=0.1",
        "--sparse-version=1.0",
    ] {
        let mut tar = Command::new("tar");
        tar.args(["--format=pax", format, "--sparse", "-cf-", "-C"])
            .arg(&source);
        let output = tar.args([&name, "link"]).output().unwrap();
        assert!(
            output.status.success() && output.stdout.len() < 1 << 20,
            "{format}"
        );
        let image = bench.unpack([Layer::from_tar(output.stdout)]);
        let unpacked = image.root().join("link");
        assert!(
            fs::read(&unpacked).unwrap() == fs::read(source.join(&name)).unwrap(),
            "{format}"
        );
        assert!(fs::metadata(unpacked).unwrap().blocks() < 2048, "{format}");
    }
}
