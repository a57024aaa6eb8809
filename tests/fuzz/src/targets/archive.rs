//! An image, as a layout or as an archive, through the cache. Its digests are right for whatever its
//! parts have become, or most inputs would end at the first.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use paracell_fixture::{EntryType, Layer, digest, gzip, zstd};
use paracell_image::{Cache, Image, Key, Options, Pull};
use rustix::fs::FileType;
use serde_json::{Value, json};

use crate::observe::{Snapshot, assert_printable, walk};
use crate::{Input, Jail, Target, json, reach};

pub const TARGET: Target = Target {
    name: "archive",
    rounds: 400,
    goals: "refused layout layout-archive saved RegularFile Directory Symlink Fifo xattrs sparse",
    body,
};

const NAMES: &str = "a b dir a b link link .. . .wh.a .wh.dir .wh..wh..opq outside file  bench";
const TARGETS: &str = "a dir b/a .. / /bench/outside /bench/outside/file ../../../../outside link";
const KEYS: &str = "SCHILY.xattr.user.a SCHILY.xattr.security.capability mtime uid gid size path \
                    linkpath GNU.sparse.name GNU.sparse.major GNU.sparse.size GNU.sparse.map";
const VALUES: &str = "1 0 4 0,4 -1.5 4294967295 9223372036854775807 18446744073709551615 a ../a";
const WORDS: &str = "linux amd64 arm64 unknown v2 latest a:latest index.json manifest.json 0.tar \
                     ../outside/file /bench/outside/file sha256:../../../outside/file +encrypted \
                     config layers manifests digest";

fn path(input: &mut Input) -> Vec<u8> {
    let mut names = input.list(2, |input| input.word(NAMES));
    names.push(input.word(NAMES));
    let mut path = names.join("/").into_bytes();
    if input.one_in(64) {
        path = input
            .pick(&["x", "d/"])
            .repeat(input.pick(&[255, 256, 257]))
            .into();
    }
    input.damage(&mut path, 64);
    path
}

/// A file with holes, in one of the three ways that GNU tar has had.
fn sparse(layer: Layer, name: &[u8], input: &mut Input) -> Layer {
    let [offset, len] = [4096, 8192].map(|it| input.near(&[it, it, it, 0, usize::MAX >> 1]));
    let sized = |layer: Layer| layer.pax("GNU.sparse.realsize", len.to_string());
    match input.below(3) {
        0 => sized(layer)
            .pax("GNU.sparse.map", format!("{offset},4"))
            .file(name, "data"),
        1 => {
            let mut data = format!("1\n{offset}\n4\n").into_bytes();
            input.damage(&mut data, 8);
            data.resize(512, 0);
            sized(layer)
                .pax("GNU.sparse.major", "1")
                .file(name, [&data[..], b"data"].concat())
        }
        _ => layer
            .member(EntryType::GNUSparse, name, b"data")
            .with(|header| {
                header.as_mut_bytes()[257..265].copy_from_slice(b"ustar  \0");
                let gnu = header.as_gnu_mut().unwrap();
                gnu.set_real_size(len);
                gnu.set_is_extended(input.one_in(8));
                gnu.sparse[0].set_offset(offset);
                gnu.sparse[0].set_length(4);
            }),
    }
}

fn add_member(mut layer: Layer, input: &mut Input) -> Layer {
    if input.one_in(6) {
        layer = layer.pax(input.word(KEYS), input.word(VALUES));
    }
    let name = path(input);
    layer = match input.below(16) {
        0..=4 => layer.file(name, input.bytes(8)),
        5..=7 => layer.dir(name),
        8..=10 => layer.symlink(name, input.word(TARGETS)),
        11 => layer.link(name, input.word(TARGETS)),
        12 => layer.link(name, path(input)),
        13 => sparse(layer, &name, input),
        14 => layer.member(EntryType::new(input.pick(b"6347")), name, b""),
        _ => layer.member(EntryType::new(input.pick(b"LKxgV?")), "", &name),
    };
    layer.with(|header| {
        header.set_mode(input.pick(&[0o644, 0o755, 0o6777, 0]));
        if input.one_in(16) {
            let (at, bytes) = (input.below(512), input.bytes(12));
            let old = header.as_mut_bytes()[at..].iter_mut();
            old.zip(bytes).for_each(|(old, new)| *old = new);
        }
    })
}

fn compress(bytes: Vec<u8>, input: &mut Input) -> Vec<u8> {
    let mut bytes = match input.below(16) {
        14 => gzip(&bytes),
        15 => zstd(&bytes),
        _ => return bytes,
    };
    input.damage(&mut bytes, 2);
    bytes
}

/// The files of an image, by name.
#[derive(Default)]
struct Parts(Vec<(String, Vec<u8>)>);

impl Parts {
    /// Adds a blob, and returns its descriptor.
    fn blob(&mut self, kind: &str, bytes: Vec<u8>) -> Value {
        let (digest, size) = (digest(&bytes), bytes.len());
        self.0.push((path_of(&digest), bytes));
        let kind = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": kind, "digest": digest, "size": size})
    }
}

fn path_of(digest: &str) -> String {
    format!("blobs/{}", digest.replace(':', "/"))
}

fn document(mut value: Value, input: &mut Input) -> Vec<u8> {
    if !input.one_in(6) {
        return value.to_string().into();
    }
    json::change(&mut value, input, WORDS, 3);
    json::write(&value, input)
}

fn parts(is_saved: bool, input: &mut Input) -> Parts {
    let (mut parts, mut layers, mut diff_ids) = (Parts::default(), Vec::new(), Vec::new());
    for _ in 0..=input.below(3) {
        let members = 0..input.below(6);
        let mut tar = members
            .fold(Layer::new(), |layer, _| add_member(layer, input))
            .tar();
        input.damage(&mut tar, 32);
        diff_ids.push(digest(&tar));
        layers.push(parts.blob("layer.v1.tar", compress(tar, input)));
    }
    let config = json!({
        "os": "linux",
        "architecture": "amd64",
        "config": {"Entrypoint": ["a"], "Cmd": ["b"], "Env": ["A=b"], "User": "0", "WorkingDir": "/"},
        "rootfs": {"diff_ids": diff_ids},
    });
    let config = parts.blob("config.v1+json", document(config, input));
    let (name, entry) = if is_saved {
        let place = |it: &Value| path_of(it["digest"].as_str().unwrap());
        let layers = Vec::from_iter(layers.iter().map(place));
        let image = json!({"Config": place(&config), "RepoTags": ["a:latest"], "Layers": layers});
        ("manifest.json", json!([image]))
    } else {
        let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
        let mut entry = parts.blob("manifest.v1+json", document(manifest, input));
        entry["platform"] = json!({"os": "linux", "architecture": "amd64", "variant": "v1"});
        for _ in 0..input.pick(&[0, 0, 0, 1, 1, 9]) {
            entry = parts.blob(
                "index.v1+json",
                document(json!({"manifests": [entry]}), input),
            );
        }
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": "latest"});
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [entry]}),
        )
    };
    parts.0.push((name.into(), document(entry, input)));
    parts
}

fn write_archive(parts: Parts, place: &Path, input: &mut Input) {
    let mut archive = Layer::new();
    for (index, (name, bytes)) in parts.0.into_iter().enumerate() {
        let other = format!("{index}.tar");
        archive = match input.below(32) {
            0..=28 => archive.file(name, bytes),
            29 => archive.file(&other, bytes).link(name, other),
            30 => archive
                .file(&other, bytes)
                .symlink(name, format!("../../{other}")),
            _ => add_member(archive, input).symlink(name, input.word(WORDS)),
        };
    }
    let mut bytes = archive.tar();
    input.damage(&mut bytes, 32);
    fs::write(place, compress(bytes, input)).unwrap();
}

/// The tree has only plain files that give no privilege, and its table knows each.
fn check_tree(image: &Image) {
    for (path, host) in walk(image.root()) {
        let within = path.strip_prefix(image.root()).unwrap().as_os_str();
        let listed = image.owners().get(Key::of(within.as_bytes())).unwrap();
        let listed = listed.unwrap_or_else(|| panic!("the table lacks {within:?}"));
        let kind = FileType::from_raw_mode(listed.mode);
        assert_eq!(
            (host.is_dir(), host.is_symlink()),
            (kind.is_dir(), kind.is_symlink())
        );
        assert!(
            host.is_dir() || host.is_symlink() || host.is_file(),
            "{within:?}"
        );
        assert_eq!((host.uid(), host.gid(), host.mode() & 0o7000), (0, 0, 0));
        let xattrs = rustix::fs::llistxattr(&path, &mut [0u8; 256]).unwrap_or(0);
        assert!(
            xattrs == 0 || has_only_labels(&path),
            "{within:?} has attributes"
        );
        if !image.owners().xattrs(&listed).unwrap().is_empty() {
            reach("xattrs");
        }
        if host.is_file() && host.len() > 4096 {
            reach("sparse");
        }
        reach(format_args!("{kind:?}"));
    }
}

/// A host with SELinux gives every file a label.
fn has_only_labels(path: &Path) -> bool {
    let mut names = [0; 256];
    let len = rustix::fs::llistxattr(path, &mut names).unwrap();
    names[..len] == *b"security.selinux\0"
}

fn body(jail: &Jail, input: &mut Input) {
    let bench = jail.bench();
    let (place, form) = (
        bench.join("image"),
        input.word("layout layout-archive saved"),
    );
    let selector = input.pick(&["", "", "", ":latest", ":a:latest", "@sha256:0"]);
    let parts = parts(form == "saved", input);
    if form == "layout" {
        fs::create_dir_all(place.join("blobs/sha256")).unwrap();
        (parts.0.into_iter()).for_each(|(name, bytes)| fs::write(place.join(name), bytes).unwrap());
    } else {
        write_archive(parts, &place, input);
    }
    fs::create_dir(bench.join("outside")).unwrap();
    fs::write(bench.join("outside/file"), "the host's").unwrap();
    let cache = Cache::at(bench.join("cache")).unwrap();
    let count = |path: &str| fs::read_dir(bench.join(path)).map_or(0, Iterator::count);
    let surroundings = || {
        (
            Snapshot::of([bench.join("outside")]),
            count("."),
            count("/"),
        )
    };
    let before = surroundings();

    let (pull, progress) = (Pull::Never, false);
    let reference = format!("{}{selector}", place.display());
    let image = cache.get(reference.as_ref(), Options { pull, progress });
    assert_eq!(surroundings(), before);
    assert!(count("cache") <= 4 && count("cache/work") == 0);
    match image {
        Ok(image) => {
            assert_eq!(
                fs::read_dir(image.root().parent().unwrap())
                    .unwrap()
                    .count(),
                3
            );
            check_tree(&image);
            reach(form);
        }
        Err(error) => {
            assert_printable(error);
            reach("refused");
        }
    }
}
