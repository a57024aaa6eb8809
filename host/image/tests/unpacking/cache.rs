//! The cache: what it remembers, what it removes, and what it survives.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;
use std::sync::Barrier;
use std::thread;

use paracell_fixture::{Fixture, Layer};
use paracell_image::{Cache, Digest, Options, Pull, Removed};

use crate::{Bench, archive_of, attributes, name_of, named, walk};

const OFFLINE: Options = Options {
    pull: Pull::Never,
    progress: false,
};

fn names(bench: &Bench) -> Vec<Vec<String>> {
    let short = |name: &String| name.rsplit('/').next().unwrap().to_owned();
    let images = bench.cache.list().unwrap();
    let mut names = Vec::from_iter(images.iter().map(|it| it.names.iter().map(short).collect()));
    names.sort();
    names
}

#[test]
fn an_image_is_unpacked_once() {
    let bench = Bench::new();
    let image = named("one");
    image.write_layout(bench.path("layout"), "1");
    assert_eq!(bench.get("layout").unwrap().id().to_string(), image.id());
    fs::remove_file(
        bench
            .path("layout/blobs/sha256")
            .join(Digest::of(&image.blobs[0]).hex()),
    )
    .unwrap();
    assert_eq!(name_of(bench.get("layout:1")), "one");
    assert_eq!(
        name_of(bench.cache.get(image.id()[7..19].as_ref(), OFFLINE)),
        "one"
    );
    assert_eq!(
        fs::metadata(bench.path("cache")).unwrap().mode() & 0o777,
        0o700
    );

    named("two").write_layout(bench.path("layout"), "1");
    assert_eq!(name_of(bench.get("layout:1")), "two");
    assert_eq!(names(&bench), [["layout"], ["layout:1"]]);
}

#[test]
fn an_archive_is_read_again_only_once_it_has_changed() {
    let bench = Bench::new();
    let [one, two] = ["one", "two"].map(|name| {
        named(name).write_layout(bench.path(name), "1");
        archive_of(&bench.path(name))
    });
    let bytes_read = || -> usize {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let file = File::create(bench.path("archive")).unwrap();
    for (bytes, name) in [(one, "one"), (two, "two")] {
        // The same inode, length and time of modification.
        file.write_all_at(&bytes, 0).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        // A file counts as unchanged only once its clock has moved on.
        let is_warm = |_| {
            thread::sleep(std::time::Duration::from_millis(10));
            let before = bytes_read();
            assert_eq!(name_of(bench.get("archive")), name);
            bytes_read() - before < 1024
        };
        assert!((0..500).any(is_warm));
    }
}

#[test]
fn many_may_unpack_one_image_at_once() {
    let bench = Bench::new();
    let layer = (0..300).fold(Layer::new(), |layer, name| {
        layer.file(name.to_string(), "x")
    });
    Fixture::new([layer]).write_layout(bench.path("layout"), "1");
    let barrier = Barrier::new(6);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                barrier.wait();
                let cache = Cache::at(bench.path("new")).unwrap();
                let image = cache
                    .get(bench.path("layout").as_os_str(), OFFLINE)
                    .unwrap();
                assert_eq!(walk(image.root()).len(), 300);
            });
        }
    });
    assert_eq!(fs::read_dir(bench.path("new/images")).unwrap().count(), 1);
    assert_eq!(walk(&bench.path("new/work")).len(), 0);
}

#[test]
fn an_image_goes_with_its_last_name_unless_it_is_in_use() {
    let bench = Bench::new();
    let remove = |name| bench.cache.remove(bench.path(name).as_os_str());
    named("one").write_layout(bench.path("layout"), "1");
    bench.get("layout").unwrap();
    let image = bench.get("layout:1").unwrap();
    fs::remove_dir_all(bench.path("layout")).unwrap();

    assert!(matches!(remove("./layout").unwrap(), Removed::Name(_)));
    let refusal = remove("layout:1").unwrap_err().to_string();
    assert!(refusal.ends_with("a running cell is using it"), "{refusal}");
    assert_eq!(names(&bench), [["layout:1"]]);
    assert_eq!(name_of(Ok(image)), "one");

    assert_eq!(
        remove("layout:1").unwrap(),
        Removed::Image(named("one").id().parse().unwrap())
    );
    assert!(
        remove("layout:1")
            .unwrap_err()
            .to_string()
            .contains("not in the cache")
    );
    assert_eq!(
        walk(&bench.path("cache")),
        ["images", "names", "version", "work"].map(std::path::Path::new)
    );
}

#[test]
fn a_damaged_copy_is_named_and_can_be_removed() {
    let bench = Bench::new();
    named("one").write_layout(bench.path("layout"), "1");
    for file in ["owners", "image.json"] {
        let image = bench.get("layout").unwrap();
        let id = image.id().clone();
        fs::write(image.root().with_file_name(file), "").unwrap();
        drop(image);
        bench.refuses("layout", &format!("paracell image remove {}", id.short()));
        assert_eq!(
            bench.cache.remove(id.hex()[..4].as_ref()).unwrap(),
            Removed::Image(id)
        );
    }
    assert_eq!(name_of(bench.get("layout")), "one");
}

#[test]
fn a_copy_of_the_cache_keeps_its_owners() {
    let bench = Bench::new();
    let id = bench
        .unpack([Layer::new().file("a/b", "").owner(7, 8)])
        .id()
        .to_string();
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-R")
            .args(["cache", "copy"].map(|it| bench.path(it)))
            .status()
            .unwrap()
            .success()
    );
    let image = Cache::at(bench.path("copy"))
        .unwrap()
        .get(id.as_ref(), OFFLINE)
        .unwrap();
    assert!(image.root().starts_with(bench.path("copy")));
    assert_eq!(attributes(&image, "a/b").gid, 8);
}

#[test]
fn a_newer_cache_or_another_directory_is_left_alone() {
    let bench = Bench::new();
    let error = |name| Cache::at(bench.path(name)).unwrap_err().to_string();
    fs::write(bench.path("cache/version"), "2\n").unwrap();
    assert!(error("cache").contains("a newer paracell made it, in format 2"));
    assert!(error("").contains("it has other files in it"));
    assert_eq!(walk(&bench.path("")).len(), 2);
}
