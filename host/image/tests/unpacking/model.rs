//! Seeded random layers: they agree with a plain model, and whatever their links or bytes, nothing
//! is written outside the image.

use std::collections::BTreeMap;
use std::fs;

use paracell_fixture::{Fixture, Layer};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Bench, tree, walk};

/// Paths, with a file's contents or nothing for a directory.
type Model = BTreeMap<String, Option<usize>>;

/// Puts something at a path, as `mkdir -p` and then `mkdir` or `cp --remove-destination` would.
fn put(model: &mut Model, path: &str, contents: Option<usize>) {
    model.extend(
        path.match_indices('/')
            .map(|(at, _)| (path[..at].into(), None)),
    );
    if contents.is_some() {
        model.retain(|other, _| !other.starts_with(&format!("{path}/")));
    }
    model.insert(path.into(), contents);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// Directories are called `a` and `b`, and files `x` and `y`. The model applies all of a
    /// layer's whiteouts first, as the specification has it.
    #[test]
    fn whiteouts_take_effect_first(
        layers in vec(vec(("([ab]/){0,3}", r"[abxy]|\.wh\.[abx]|\.wh\.\.wh\.\.opq"), 0..8), 1..4),
    ) {
        let mut model = Model::new();
        let mut streams = Vec::new();
        for (number, members) in layers.iter().enumerate() {
            for (parent, name) in members {
                if let Some(name) = name.strip_prefix(".wh.") {
                    let hidden = format!("{parent}{}", name.trim_start_matches(".wh..opq"));
                    model.retain(|path, _| !path.starts_with(&hidden));
                }
            }
            let mut stream = Layer::new();
            for (parent, name) in members {
                let (path, is_directory) = (format!("{parent}{name}"), "ab".contains(name));
                if !name.starts_with(".wh.") {
                    put(&mut model, &path, (!is_directory).then_some(number));
                }
                stream = if is_directory { stream.dir(path) } else { stream.file(path, number.to_string()) };
            }
            streams.push(stream);
        }
        let expected = model.iter().map(|(path, contents)| match contents {
            Some(number) => format!("{path}={number}"),
            None => format!("{path}/"),
        });
        prop_assert_eq!(tree(&Bench::new().unpack(streams)), Vec::from_iter(expected).join(" "));
    }

    #[test]
    fn links_never_lead_outside(
        members in vec((0..5, "([ab]/){0,2}(\\.wh\\.)?[ab]", r"/?(([ab]|\.\.|\.\./\.\./\.\./\.\.)/){0,2}[ab]"), 1..10),
    ) {
        let bench = Bench::new();
        fs::create_dir(bench.path("a")).unwrap();
        fs::write(bench.path("b"), "host").unwrap();
        let layers = members.chunks(3).map(|members| {
            members.iter().fold(Layer::new(), |layer, (kind, path, target)| match kind {
                0 => layer.file(path, "guest"),
                1 => layer.dir(path),
                2 => layer.link(path, target),
                _ => layer.symlink(path, target),
            })
        });
        Fixture::new(layers).write_layout(bench.path("layout"), "latest");
        match bench.get("layout") {
            Ok(image) => prop_assert!(!tree(&image).contains("host")),
            // The model and the disk never disagree.
            Err(error) => prop_assert!(!error.to_string().contains("cannot"), "{error}"),
        }
        prop_assert!(walk(&bench.path("a")).is_empty());
        prop_assert_eq!(fs::read_to_string(bench.path("b"))?, "host");
    }

    /// The checksum is made good, so that the changed fields are read.
    #[test]
    fn any_header_gives_a_tree_or_an_error(
        changes in vec((0..512usize, prop_oneof![any::<u8>(), b'0'..b'8', Just(b'S'), Just(b'x')]), 1..6),
        kind in proptest::sample::select(b"01257SxLKg".to_vec()),
    ) {
        let layer = Layer::new().file("dir/file", "12 path=abc\n").with(|header| {
            header.as_mut_bytes()[156] = kind;
            changes.iter().for_each(|&(at, byte)| header.as_mut_bytes()[at] = byte);
        });
        let bench = Bench::new();
        Fixture::new([layer.file("next", "")]).write_layout(bench.path("layout"), "latest");
        match bench.get("layout") {
            Ok(image) => _ = tree(&image),
            Err(_) => bench.refuses("layout", "layer 1 of 1"),
        }
    }
}
