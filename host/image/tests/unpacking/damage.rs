//! Images that are corrupt, hostile or too large are refused with their cause, and leave nothing.

use std::fs;

use paracell_fixture::{EntryType, Fixture, Layer, gzip, write_index, write_tag, zstd};
use paracell_image::Digest;
use serde_json::json;

use crate::{Bench, archive_of, name_of, named, walk};

#[track_caller]
fn assert_refused(image: Fixture, cause: &str) {
    let bench = Bench::new();
    image.write_layout(bench.path("layout"), "latest");
    bench.refuses("layout", cause);
}

#[test]
fn every_blob_is_verified() {
    for store in [<[u8]>::to_vec, gzip, zstd] {
        let bench = Bench::new();
        named("good")
            .stored(store)
            .write_layout(bench.path("layout"), "latest");
        let blobs = bench.path("layout/blobs/sha256");
        for path in walk(&blobs).iter().map(|name| blobs.join(name)) {
            let good = fs::read(&path).unwrap();
            for at in [0, good.len() / 2, good.len() - 1] {
                let mut bad = good.clone();
                bad[at] ^= 1;
                for bad in [&bad, &good[..at]] {
                    fs::write(&path, bad).unwrap();
                    bench.refuses(
                        "layout",
                        &format!("corrupt: its digest is {}", Digest::of(bad)),
                    );
                }
            }
            fs::remove_file(&path).unwrap();
            bench.refuses("layout", "is missing");
            fs::write(&path, good).unwrap();
        }
        assert_eq!(name_of(bench.get("layout")), "good");
    }
}

/// Otherwise one image could take another's place in the cache.
#[test]
fn layers_must_be_those_that_the_configuration_names() {
    let with_blobs = |blobs| Fixture {
        blobs,
        ..named("good")
    };
    let cause = "layer 1 of 1: its tar stream: it is corrupt";
    assert_refused(with_blobs(named("evil").stored(gzip).blobs), cause);
    assert_refused(
        with_blobs(vec![]),
        "has 0 layers, but its configuration has 1",
    );
}

#[test]
fn hostile_members_are_named() {
    let layer = Layer::new;
    for (layer, cause) in [
        (
            layer().file("../out", ""),
            "../out: the path leaves its archive",
        ),
        (
            layer().file("a/../../\x1b\n", ""),
            r"\u{1b}\n: the path leaves its archive",
        ),
        (layer().file("../.wh.version", ""), "leaves its archive"),
        (layer().file(".wh...", ""), "the whiteout names no file"),
        (layer().link("a", "../../../version"), "leaves its archive"),
        (
            layer().link("a", "/etc/passwd"),
            "/etc/passwd: it is not in the image",
        ),
        (layer().dir("d").link("a", "d"), "it is a directory"),
        (layer().symlink(".", "/"), "the root must be a directory"),
        (layer().symlink("a", "a").file("a/b", ""), "too many levels"),
        (layer().symlink("a", ""), "the link's target is empty"),
        (
            layer().file("a", "").file("a/b", ""),
            "a is not a directory",
        ),
        (layer().pax("path", "a\0b").file("a", ""), "NUL"),
        (
            layer().pax("uid", "4294967296").file("a", ""),
            "out of range",
        ),
        (layer().pax("size", "99999").file("a", ""), "cut short"),
        (
            layer()
                .pax("GNU.sparse.size", "1")
                .pax("GNU.sparse.map", "1,1")
                .file("a", "x"),
            "holes",
        ),
        (
            layer().member(EntryType::new(b'M'), "a", b""),
            "tar type, 'M', is unknown",
        ),
        (Layer::from_tar(vec![b'x'; 512]), "not a tar archive"),
    ] {
        assert_refused(Fixture::new([layer]), cause);
    }
}

#[test]
fn limits() {
    let file = |path: String| Fixture::new([Layer::new().file(path, "")]);
    assert_refused(file("n".repeat(256)), "the name is too long");
    assert_refused(file("a/".repeat(256) + "f"), "over 256 directories deep");
    assert_refused(file("n".repeat(1 << 20)), "over the limit of 1 MiB");
    assert_refused(Fixture::new(vec![Layer::new(); 257]), "the limit is 256");
    assert_refused(
        named("").config(json!({"Cmd": ["x".repeat(8 << 20)]})),
        "limit of 8 MiB",
    );

    let bench = Bench::new();
    let layout = bench.path("layout");
    let nested = (0..8).fold(named("").write_blobs(&layout), |it, _| {
        write_index(&layout, &[it])
    });
    write_tag(&layout, "latest", nested);
    bench.refuses("layout", "nested over 8 deep");
    fs::write(layout.join("index.json"), "[".repeat(100_000)).unwrap();
    bench.refuses("layout", "index.json: ");
    fs::write(layout.join("index.json"), "{\"manifests\": [],}").unwrap();
    bench.refuses("layout", "index.json: it is not valid JSON: trailing comma");
}

#[test]
fn another_platform_is_named() {
    let mut image = named("arm");
    image.document["architecture"] = "arm64".into();
    assert_refused(
        image.clone(),
        "the image is for linux/arm64, not linux/amd64",
    );

    // Only the configuration tells.
    let bench = Bench::new();
    let mut descriptor = image.write_blobs(&bench.path("layout"));
    descriptor["platform"].take();
    write_tag(&bench.path("layout"), "latest", descriptor);
    bench.refuses("layout", "the image is for linux/arm64, not linux/amd64");
}

#[test]
fn what_is_no_image_is_told_apart() {
    let bench = Bench::new();
    named("").write_layout(bench.path("layout"), "latest");
    let whole = archive_of(&bench.path("layout"));
    for (bytes, cause) in [
        (vec![], "neither a tar archive nor a directory"),
        (gzip(b"<html>"), "neither a tar archive nor a directory"),
        (b"\xfd7zXZ\0".to_vec(), "compressed with xz"),
        (Layer::new().file("bin/sh", "").tar(), "--rootfs"),
        (
            Layer::new().file("repositories", "{}").tar(),
            "older than 1.10",
        ),
        (
            Layer::new().file("../index.json", "{}").tar(),
            "leaves its archive",
        ),
        (whole[..1100].to_vec(), "cut short"),
        (gzip(&whole)[..400].to_vec(), "cut short"),
    ] {
        fs::write(bench.path("file"), bytes).unwrap();
        bench.refuses("file", cause);
    }
    bench.refuses("absent:1", "No such file");
    bench.refuses("", "no index.json or manifest.json");
}
