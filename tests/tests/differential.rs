//! Random file operations give the same results in a cell as on Linux.
//!
//! `tests/guest/c/differential/` makes a tree from a seed, works on it, and prints each result and
//! then the whole tree. It does so natively, and in a cell on each kind of filesystem.
//! `PARACELL_TEST_SEEDS` chooses other seeds, as a count (`500`) or a range (`17..18`).

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

use paracell_tests::{Libc, Run, guest, scratch};
use rustix::fs::{XattrFlags, setxattr};
use rustix::process::geteuid;
use tempfile::TempDir;

const SEEDS: Range<u64> = 0..4;
const STEPS: &str = "1500";
/// How many lines are shown before the first that differs.
const CONTEXT: usize = 10;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("PARACELL_TEST_SEEDS") else {
        return SEEDS;
    };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    match (first.trim().parse(), end.trim().parse()) {
        (Ok(first), Ok(end)) if first < end => first..end,
        _ => panic!("PARACELL_TEST_SEEDS: {text:?} is neither a count nor a range such as 17..18"),
    }
}

fn program() -> PathBuf {
    guest::c("differential/files", Libc::Glibc)
}

fn has_xattrs(folder: &Path) -> bool {
    let works = setxattr(folder, "user.probe", b"", XattrFlags::empty()).is_ok();
    if !works {
        let folder = folder.display();
        eprintln!("SKIPPING extended attributes: the filesystem of {folder} has none");
    }
    works
}

/// One seed, and a folder on the host's disk.
struct Trial {
    seed: u64,
    folder: TempDir,
    xattrs: bool,
    /// What Linux printed for the steps, and then for the tree.
    expected: String,
}

impl Trial {
    fn new(seed: u64) -> Trial {
        let reference = scratch();
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut trial = Trial {
            seed,
            xattrs: has_xattrs(reference.path()) && has_xattrs(folder.path()),
            folder,
            expected: String::new(),
        };
        let tree = reference.path().join("tree");
        trial.expected = trial.output(Run::native(program()), &tree, "populate run show");
        let failed = trial.expected.lines().filter(|line| line.contains(" = E"));
        assert!(failed.count() < trial.expected.lines().count() * 2 / 3);
        trial
    }

    fn tree(&self) -> PathBuf {
        self.folder.path().join("tree")
    }

    fn output(&self, run: Run, tree: &Path, words: &str) -> String {
        let run = run.args([tree]).args([&self.seed.to_string(), STEPS]);
        let words = words.split(' ').chain(self.xattrs.then_some("xattrs"));
        // In a cell the program is root, and an ordinary user's files are root's.
        let words = words.chain((!geteuid().is_root()).then_some("modest"));
        run.args(words).output().success().stdout
    }

    fn on_host(&self, words: &str) -> String {
        self.output(Run::native(program()), &self.tree(), words)
    }

    fn check_cell(&self, run: Run, tree: &str, words: &str) {
        let got = self.output(run, tree.as_ref(), words);
        self.compare("the cell", &got, &self.expected);
    }

    fn compare(&self, what: &str, got: &str, expected: &str) {
        let (got, expected): (Vec<_>, Vec<_>) = (got.lines().collect(), expected.lines().collect());
        let same = got.iter().zip(&expected).take_while(|(a, b)| a == b);
        let same = same.count();
        assert!(
            got == expected,
            "with seed {}, {what} differs after:\n{}\nexpected: {}\n     got: {}",
            self.seed,
            got[same.saturating_sub(CONTEXT)..same].join("\n"),
            expected.get(same).unwrap_or(&"the end"),
            got.get(same).unwrap_or(&"the end"),
        );
    }
}

#[test]
fn a_tmpfs_agrees_with_linux() {
    for trial in seeds().map(Trial::new) {
        trial.check_cell(Run::cell(program()), "/tmp/tree", "populate run show");
    }
}

#[test]
fn the_layer_agrees_with_linux_and_leaves_the_root_alone() {
    for trial in seeds().map(Trial::new) {
        let (root, before) = (trial.folder.path(), trial.on_host("populate show"));
        fs::copy(program(), root.join("program")).unwrap();
        let run = Run::cell("/program").options(["--rootfs".as_ref(), root]);
        trial.check_cell(run, "/tree", "run show");
        trial.compare("the root on the host", &trial.on_host("show"), &before);
    }
}

#[test]
fn a_volume_agrees_with_linux_inside_and_on_the_host() {
    for trial in seeds().map(Trial::new) {
        trial.on_host("populate");
        let volume = format!("{}:/tree", trial.tree().display());
        let run = Run::cell(program()).options(["-v", &volume]);
        trial.check_cell(run, "/tree", "run show");
        let start = trial.expected.find("\nfile ").expect("Linux showed a tree");
        let tree = &trial.expected[start + 1..];
        trial.compare("the volume on the host", &trial.on_host("show"), tree);
    }
}
