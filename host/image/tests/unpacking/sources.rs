//! Layouts and archives, and the choice of one image among those that they hold.

use std::fs;

use paracell_fixture::{Fixture, Layer, gzip, write_index, write_tag, zstd};
use paracell_image::{Digest, ImageConfig};
use serde_json::json;

use crate::{Bench, archive_of, name_of, named};

#[test]
fn a_layout_is_read_as_a_directory_or_an_archive() {
    for store in [<[u8]>::to_vec, gzip, zstd] {
        let bench = Bench::new();
        named("one").write_layout(bench.path("my layout"), "1");
        fs::write(
            bench.path("a:b@c"),
            store(&archive_of(&bench.path("my layout"))),
        )
        .unwrap();
        for reference in ["a:b@c", "a:b@c:1", "my layout", "my layout/:1"] {
            assert_eq!(name_of(bench.get(reference)), "one", "{reference}");
        }
        let prefixed = format!("oci-archive:{}:1", bench.path("a:b@c").display());
        assert_eq!(
            name_of(bench.cache.get(prefixed.as_ref(), Default::default())),
            "one"
        );
    }
}

#[test]
fn a_tag_or_a_digest_chooses() {
    let bench = Bench::new();
    let layout = bench.path("layout");
    named("one").write_layout(&layout, "1");
    named("two").write_layout(&layout, "docker.io/library/app:2");
    bench.refuses(
        "layout",
        "several images, so add :TAG or @DIGEST to its path: 1, docker.io",
    );
    bench.refuses(
        "layout:3",
        "there is no tag '3' in it; it has 1, docker.io/library/app:2",
    );
    named("three").write_layout(&layout, "latest");
    let digest = named("four").write_blobs(&layout)["digest"].take();
    let by_digest = format!("@{}", digest.as_str().unwrap());
    for (selector, name) in [
        (":1", "one"),
        (":2", "two"),
        (":app:2", "two"),
        ("", "three"),
        (&by_digest, "four"),
    ] {
        assert_eq!(name_of(bench.get(&format!("layout{selector}"))), name);
    }
    bench.refuses(&format!("layout@{}", Digest::of(b"")), "is missing");
}

#[test]
fn an_index_gives_linux_amd64() {
    let bench = Bench::new();
    let layout = bench.path("layout");
    let entry = |os, architecture, variant| {
        let mut descriptor = named(&format!("{os}/{architecture}{variant}")).write_blobs(&layout);
        descriptor["platform"] =
            json!({"os": os, "architecture": architecture, "variant": variant});
        descriptor
    };
    let entries = [
        entry("unknown", "unknown", ""),
        entry("linux", "arm64", "v8"),
        entry("windows", "amd64", ""),
        entry("linux", "amd64", "v3"),
        entry("linux", "amd64", ""),
    ];
    write_tag(&layout, "all", write_index(&layout, &entries));
    write_tag(&layout, "others", write_index(&layout, &entries[..3]));
    assert_eq!(name_of(bench.get("layout:all")), "linux/amd64");
    bench.refuses(
        "layout:others",
        "is for linux/arm64, windows/amd64, not linux/amd64",
    );

    fs::write(
        layout.join("index.json"),
        json!({"manifests": entries}).to_string(),
    )
    .unwrap();
    assert_eq!(name_of(bench.get("layout")), "linux/amd64");
}

/// As before Docker 25: a directory for each layer, and a link for one that is repeated.
fn saved(images: &[(&str, Fixture)]) -> Layer {
    let (mut archive, mut list) = (Layer::new(), Vec::new());
    for (number, (tag, image)) in images.iter().enumerate() {
        let config = format!("{}.json", &image.id()[7..]);
        let layers = [
            format!("{number}a/layer.tar"),
            format!("{number}b/layer.tar"),
        ];
        archive = archive.file(&config, image.document.to_string());
        archive = archive.file(&layers[0], &image.blobs[0]);
        archive = archive.symlink(&layers[1], format!("../{}", layers[0]));
        list.push(json!({"Config": config, "RepoTags": [tag], "Layers": layers}));
    }
    archive.file("manifest.json", json!(list).to_string())
}

fn twice(name: &str) -> Fixture {
    Fixture::new(vec![Layer::new().file("name", name); 2])
}

#[test]
fn old_docker_archives() {
    let bench = Bench::new();
    let write = |archive: Layer| fs::write(bench.path("saved"), gzip(&archive.tar())).unwrap();
    let (one, two) = (twice("one"), twice("two").stored(gzip));
    write(saved(&[(
        "app:1",
        Fixture {
            blobs: two.blobs.clone(),
            ..one.clone()
        },
    )]));
    bench.refuses("saved", "it is corrupt");
    write(saved(&[("app:1", one.clone())]).file(format!("{}.json", &one.id()[7..]), "{}"));
    bench.refuses("saved", "its configuration: it is corrupt");

    write(saved(&[("app:1", one), ("localhost:5000/other:1", two)]));
    bench.refuses("saved:1", "several images");
    assert_eq!(name_of(bench.get("saved:docker.io/library/app:1")), "one");
    assert_eq!(name_of(bench.get("saved:localhost:5000/other:1")), "two");
}

/// Docker 25 lists an image without a tag only in `manifest.json`.
#[test]
fn new_docker_archives() {
    let bench = Bench::new();
    let (image, layout) = (named("new"), bench.path("layout"));
    let mut descriptor = image.write_blobs(&layout);
    descriptor["annotations"] = json!({
        "io.containerd.image.name": "docker.io/library/app:1",
        "org.opencontainers.image.ref.name": "1",
    });
    let path = |digest: Digest| format!("blobs/sha256/{}", digest.hex());
    let layers = [path(Digest::of(&image.blobs[0]))];
    let list =
        json!([{"Config": path(image.id().parse().unwrap()), "RepoTags": null, "Layers": layers}]);
    fs::write(layout.join("manifest.json"), list.to_string()).unwrap();
    for (manifests, reference) in [(json!(null), "saved"), (json!([descriptor]), "saved:app:1")] {
        fs::write(
            layout.join("index.json"),
            json!({"manifests": manifests}).to_string(),
        )
        .unwrap();
        fs::write(bench.path("saved"), archive_of(&layout)).unwrap();
        assert_eq!(name_of(bench.get(reference)), "new");
    }
}

#[test]
fn an_index_may_have_been_through_an_editor() {
    let bench = Bench::new();
    named("edited").write_layout(bench.path("layout"), "1");
    let path = bench.path("layout/index.json");
    let text = fs::read_to_string(&path).unwrap().replace(',', ",\r\n\t");
    fs::write(path, format!("\u{feff}{text}\r\n")).unwrap();
    assert_eq!(name_of(bench.get("layout")), "edited");
}

#[test]
fn the_configuration_is_kept() {
    let bench = Bench::new();
    let config = json!({
        "Entrypoint": null, "Cmd": ["sh", "-c"], "Env": ["A=b=c"], "User": "1:2",
        "WorkingDir": "/w", "Labels": null, "ExposedPorts": {"80/tcp": {}},
    });
    named("")
        .config(config)
        .write_layout(bench.path("layout"), "set");
    named("")
        .config(json!(null))
        .write_layout(bench.path("layout"), "unset");
    let expected = ImageConfig {
        entrypoint: vec![],
        cmd: vec!["sh".into(), "-c".into()],
        env: vec!["A=b=c".into()],
        user: "1:2".into(),
        working_dir: "/w".into(),
    };
    assert_eq!(bench.get("layout:set").unwrap().config(), &expected);
    assert_eq!(
        bench.get("layout:unset").unwrap().config(),
        &ImageConfig::default()
    );
}
