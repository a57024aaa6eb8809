//! Finds the guest programs' sources, and reads what a C file declares: its cases, its C libraries
//! and its compiler flags. Reading the text means that listing the tests builds nothing.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Libc, tree};

/// The folder of the guest programs' sources.
pub fn root() -> PathBuf {
    tree().join("tests/guest")
}

/// The entries of a folder, sorted.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    paths.sort();
    paths
}

/// The files of a folder that have this extension, sorted.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths = entries(folder);
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths
}

/// A path's last name, without its extension.
pub fn stem(path: &Path) -> &str {
    let stem = path.file_stem().and_then(|stem| stem.to_str());
    stem.unwrap_or_else(|| panic!("{} has no plain name", path.display()))
}

/// One `TEST` or `CELL_TEST`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    /// Its name.
    pub name: String,
    /// For a case that only runs in a cell, the options of that cell.
    pub cell_options: Option<Vec<String>>,
}

impl Case {
    fn parse(line: &str) -> Option<Case> {
        let (name, cell_options) = match line.strip_prefix("CELL_TEST(") {
            Some(rest) => {
                let options = rest.split('"').nth(1)?.split_whitespace();
                (
                    rest.split_once(',')?.0,
                    Some(options.map(String::from).collect()),
                )
            }
            None => (line.strip_prefix("TEST(")?.split_once(')')?.0, None),
        };
        Some(Case {
            name: name.into(),
            cell_options,
        })
    }
}

/// A C program.
#[derive(Clone, Debug)]
pub struct CFile {
    /// Its area and name, such as `mm/brk`.
    pub name: String,
    /// Its source.
    pub path: PathBuf,
    /// Both libraries, unless a `// libc:` line names one.
    pub libcs: Vec<Libc>,
    /// The flags on its `// cflags:` lines.
    pub flags: Vec<String>,
    /// Its cases. A program with a `main` of its own has none.
    pub cases: Vec<Case>,
}

impl CFile {
    /// Every C program.
    pub fn all() -> Vec<CFile> {
        let mut all = Vec::new();
        for area in entries(&root().join("c"))
            .iter()
            .filter(|path| path.is_dir())
        {
            for file in files(area, "c") {
                all.push(CFile::read(&format!("{}/{}", stem(area), stem(&file))));
            }
        }
        all
    }

    /// The program with this area and name.
    pub fn read(name: &str) -> CFile {
        let path = root().join(format!("c/{name}.c"));
        let text = fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        let words_after = |prefix| {
            let lines = text
                .lines()
                .filter_map(move |line| line.strip_prefix(prefix));
            lines.flat_map(str::split_whitespace)
        };
        let libcs = match words_after("// libc:").next() {
            None => Libc::ALL.into(),
            Some("glibc") => vec![Libc::Glibc],
            Some("musl") => vec![Libc::Musl],
            Some(other) => panic!("{}: no C library is called {other}", path.display()),
        };
        CFile {
            name: name.into(),
            path,
            libcs,
            flags: words_after("// cflags:").map(String::from).collect(),
            cases: text.lines().filter_map(Case::parse).collect(),
        }
    }
}
