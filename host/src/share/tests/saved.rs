//! A snapshot's nodes, which a server takes from a file that anyone may have written.

use std::fs;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// As it is stored: its number, its parent's, its name, its lookups, whether it is watched, its
/// numbers and its mark.
type Node = (u64, u64, Vec<u8>, u64, bool, (u16, u64), Mark);
type Mark = (u16, u64, (i64, u32));

const LAST: u64 = 16;
const NAMES: [&str; 13] = [
    "dir",
    "dir",
    "file",
    "file",
    "held",
    "up",
    "far",
    "hidden",
    "..",
    ".",
    "",
    "up/file",
    "../outside",
];

fn node() -> impl Strategy<Value = Node> {
    let kinds = [libc::S_IFDIR, libc::S_IFREG, libc::S_IFLNK].map(|it| it as u16);
    let lookups = select(&[0, 1, u64::MAX][..]);
    let names = (SYSTEM + 1..=LAST, 1..LAST / 2, select(&NAMES[..]));
    (names, lookups, any::<(bool, u16)>(), select(kinds.to_vec())).prop_map(
        |((id, parent, name), lookups, (is_watched, device), kind)| {
            let (numbers, mark) = ((device, 0), (kind, 0, (0, 0)));
            (id, parent, name.into(), lookups, is_watched, numbers, mark)
        },
    )
}

#[test]
fn nodes_keep_their_numbers_in_another_tree() {
    let (mut old, mut new) = (Bench::new(), Bench::new());
    let (kept, gone) = (old.walk(OTHER, "file"), old.walk(RO, "dir/file"));
    fs::remove_file(new.path("ro/dir/file")).unwrap();
    new.server.import(&old.server.export()).unwrap();
    let inode = fs::metadata(new.path("other/file")).unwrap().ino();
    assert_eq!(new.getattr(kept, 0).unwrap().attr.ino, inode);
    assert_fails(new.getattr(gone, 0), Errno::STALE);
    assert!(new.walk(RW, "file") > gone);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn forged_nodes_lead_nowhere_new(
        nodes in proptest::collection::vec(node(), 0..60),
        devices in any::<u16>(),
    ) {
        let mut bench = Bench::new();
        let barred = ["", "outside", "outside/file", "system/hidden", "system/hidden/file"];
        let barred = barred.map(|it| fs::metadata(bench.path(it)).unwrap().ino());
        // A node of the first share that can't be found is an error, which would end most cases early.
        let nodes: Vec<_> = nodes.into_iter().filter(|it| it.1 != RW).collect();
        let bytes = postcard::to_allocvec(&(LAST, devices, nodes)).unwrap();
        prop_assert_eq!(bench.server.import(&bytes), Ok(()));
        for id in 1..=LAST {
            if let Ok(found) = bench.getattr(id, 0) {
                prop_assert!(!barred.contains(&found.attr.ino));
                _ = bench.lookup(id, "file");
            }
            bench.forget(id, 1);
        }
    }
}
