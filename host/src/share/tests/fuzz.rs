//! Seeded runs of forged requests, while the host moves things about. Nothing that is read-only or
//! outside the shares may change, and nothing outside may be revealed.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use zerocopy::TryFromBytes;

use super::*;

const NAMES: [&str; 14] = [
    "a",
    "b",
    "dir",
    "dir",
    "file",
    "held",
    "up",
    "far",
    "hidden",
    "..",
    ".",
    "../outside",
    "../outside/file",
    "user.a",
];

/// Everything at and beneath a path, whose directories it makes searchable.
fn survey(path: &Path, all: &mut BTreeMap<PathBuf, fs::Metadata>) {
    let metadata = fs::symlink_metadata(path).unwrap();
    if metadata.is_dir() {
        if metadata.mode() & 0o700 != 0o700 {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
        }
        fs::read_dir(path)
            .unwrap()
            .for_each(|it| survey(&it.unwrap().path(), all));
    }
    all.insert(path.into(), metadata);
}

fn surveyed(bench: &Bench, folders: &[&str]) -> BTreeMap<PathBuf, fs::Metadata> {
    let mut all = BTreeMap::new();
    folders
        .iter()
        .for_each(|it| survey(&bench.path(it), &mut all));
    all
}

/// What shows any change to the parts that must have none.
fn fixed_parts(bench: &Bench) -> Vec<(PathBuf, [i64; 5])> {
    let all = surveyed(bench, &["outside", "ro", "rw/held", "system"]);
    let digest = |it: fs::Metadata| {
        [
            it.ctime(),
            it.ctime_nsec(),
            it.size() as i64,
            it.nlink() as i64,
            it.mode().into(),
        ]
    };
    all.into_iter()
        .map(|(path, it)| (path, digest(it)))
        .collect()
}

struct Forger {
    random: TestRng,
    nodes: Vec<u64>,
    files: Vec<File>,
}

impl Forger {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(..choices.len())]
    }

    fn node(&mut self) -> u64 {
        let any = self.nodes[self.random.random_range(..self.nodes.len())];
        self.pick(&[any, any, any, RW])
    }

    /// A body of the right shape, whose words are nodes, handles, flags, modes or noise.
    fn body(&mut self, opcode: Opcode) -> Vec<u8> {
        use Opcode::*;
        let (words, names) = match opcode {
            Lookup | Unlink | Rmdir => (0, 1),
            Symlink => (0, 2),
            Mkdir => (1, 1),
            Mknod | Link | Create | Getxattr | Removexattr => (2, 1),
            Rename2 | Setxattr => (2, 2),
            BatchForget => (2, 0),
            _ => (11, 0),
        };
        let mut body = Vec::new();
        for _ in 0..words {
            let (node, noise) = (self.node(), self.random.random::<u64>());
            let fh = self.files.get(noise as usize % 8).map_or(0, handle);
            let choices = [
                0,
                0,
                node,
                node,
                fh,
                noise & 3,
                noise & 0xffff,
                noise & 0xfff_0000_0fff,
            ];
            let word = match opcode {
                // Sizes stay small, so that the disk doesn't fill.
                Fallocate | Setattr if body.len() < 32 => self.pick(&choices[..7]),
                _ => {
                    let likely = self.pick(&choices);
                    self.pick(&[likely, likely, likely, noise])
                }
            };
            body.extend(word.as_bytes());
        }
        for _ in 0..names {
            body.extend(self.pick(&NAMES).bytes().chain([0]));
        }
        if self.random.random_ratio(1, 30) {
            body.truncate(self.random.random_range(..=body.len()));
        }
        body
    }
}

#[test]
fn forged_requests_stay_within_their_shares() {
    let known = |it: u32| Opcode::try_read_from_bytes(it.as_bytes()).ok();
    let mut opcodes: Vec<_> = (0..5000).filter_map(known).collect();
    opcodes.extend([Opcode::Lookup, Opcode::Rename2, Opcode::Open].repeat(3));
    let mut succeeded = BTreeMap::new();
    for seed in 0..8 {
        let mut bench = Bench::new();
        let before = fixed_parts(&bench);
        let secrets = surveyed(&bench, &["outside", "system/hidden"]);
        let is_secret = |ino| secrets.values().any(|it| it.ino() == ino);
        let mut forger = Forger {
            random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]),
            nodes: vec![0, RW, HELD, RO, OTHER, SYSTEM],
            files: Vec::new(),
        };
        for _ in 0..3000 {
            let opcode = forger.pick(&opcodes);
            let (node, body) = (forger.node(), forger.body(opcode));
            if forger.random.random_ratio(1, 40) {
                let places = ["rw/a", "rw/b", "rw/dir", "rw/up", "rw/file", "other/a"];
                let [from, to] = [(); 2].map(|()| bench.path(forger.pick(&places)));
                _ = fs::rename(from, to);
            }
            let Ok((reply, file)) = bench.raw(opcode as u32, node, &body) else {
                continue;
            };
            *succeeded.entry(opcode as u32).or_insert(0) += 1;
            let entries: Vec<_> = match opcode {
                Opcode::Readdirplus => DirentPlus::all(&reply).map(|it| it.0.entry).collect(),
                Opcode::Readdir | Opcode::Events => Vec::new(),
                _ => EntryOut::read_from_bytes(&reply).into_iter().collect(),
            };
            for entry in entries {
                assert!(!is_secret(entry.attr.ino), "seed {seed}: {opcode:?}");
                if !forger.nodes.contains(&entry.nodeid) {
                    forger.nodes.push(entry.nodeid);
                }
            }
            if let Some(file) = file.filter(|_| opcode != Opcode::Watcher) {
                let metadata = file.metadata().unwrap();
                assert!(
                    metadata.is_file() && !is_secret(metadata.ino()),
                    "seed {seed}"
                );
                _ = file.write_at(b"written by the cell", 0);
                forger.files.insert(0, file);
                forger.files.truncate(8);
            }
        }
        for (path, it) in surveyed(&bench, &["rw", "other"]) {
            let is_device = it.file_type().is_char_device() || it.file_type().is_block_device();
            let is_setid = !it.is_dir() && it.mode() & 0o6000 != 0;
            assert!(!is_device && !is_setid, "seed {seed}: {path:?}");
        }
        assert_eq!(fixed_parts(&bench), before, "seed {seed}");
    }
    // The requests weren't all refused at the door.
    assert!(
        succeeded.values().filter(|&&it| it >= 3).count() >= 24,
        "{succeeded:?}"
    );
}
