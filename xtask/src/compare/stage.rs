//! Builds what goes into the lab, and measures the kernels' images.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

use super::plan::Guest;
use crate::shell;
use crate::test::install;

/// The parts of `tests/bench` that the guests' program has.
const SOURCES: [&str; 8] = [
    "command.c",
    "helpers.c",
    "memory.c",
    "processes.c",
    "syscalls.c",
    "compare/job.c",
    "compare/main.c",
    "compare/sqlite.c",
];
/// Where `host/build.rs` leaves the kernel of a release, beside that release's folder.
const CELL_KERNEL: &str = "../kernel/x86_64-unknown-linux-gnu/kernel/paracell-kernel";

/// A kernel's size in bytes.
#[derive(Serialize)]
pub struct Image {
    pub guest: Guest,
    /// Its code and data, without what starts as zeros.
    pub loaded: u64,
    /// That, after `gzip -9`.
    pub compressed: u64,
    /// The program that runs it. ParaCell's has the kernel inside.
    pub runner: u64,
}

/// A folder with the lab's `bin` and `share`.
pub struct Stage {
    pub root: TempDir,
    pub images: Vec<Image>,
}

impl Stage {
    pub fn new(guests: &[Guest], paracell: Option<&Path>) -> Result<Self> {
        install::for_lab()?;
        ensure!(
            Path::new("/usr/include/sqlite3.h").exists(),
            "SQLite's static library is missing: install libsqlite3-dev"
        );
        fs::create_dir_all(shell::target_dir())?;
        let root = TempDir::with_prefix_in("compare-", shell::target_dir())?;
        let [bin, share] = ["bin", "share"].map(|it| root.path().join(it));
        fs::create_dir(&bin).and(fs::create_dir(&share))?;
        fs::copy("/proc/self/exe", bin.join("xtask"))?;
        build_program(&share)?;

        let mut images = Vec::new();
        for &guest in guests {
            let (runner, kernel) = match guest.kernel() {
                Some(kernel) => {
                    let vmlinux = kernel.build()?.join("vmlinux");
                    fs::copy(&vmlinux, share.join(kernel.name()))?;
                    (place(&build_vmm()?, &bin.join("linux-vm"))?, vmlinux)
                }
                None => {
                    let built = || shell::build_paracell(true);
                    let paracell = paracell.map_or_else(built, |it| Ok(it.into()))?;
                    let kernel = paracell.with_file_name(CELL_KERNEL);
                    (place(&paracell, &bin.join("paracell"))?, kernel)
                }
            };
            let is_new = !matches!(guest, Guest::CellMpk | Guest::ReportingLinux);
            if is_new && kernel.exists() {
                let (loaded, compressed) = measure(&kernel)?;
                images.push(Image {
                    guest,
                    loaded,
                    compressed,
                    runner,
                });
            }
        }
        Ok(Self { root, images })
    }
}

fn place(from: &Path, to: &Path) -> Result<u64> {
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))
}

fn build_vmm() -> Result<PathBuf> {
    shell::run(shell::cargo().args(["build", "--quiet", "--release", "--package=linux-vm"]))?;
    Ok(shell::target_dir().join("release/linux-vm"))
}

/// The static program, and an initramfs with nothing else.
fn build_program(folder: &Path) -> Result<()> {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-Wall", "-Werror", "-static", "-pthread", "-s", "-o"]);
    cc.arg(folder.join("compare")).args(SOURCES);
    cc.args(["-Wl,--wrap=dlopen", "-lsqlite3", "-lm"]);
    shell::run(cc.current_dir(shell::workspace().join("tests/bench")))?;
    let mut cpio = Command::new("sh");
    cpio.args(["-c", "echo compare | cpio --quiet --create --format=newc"]);
    cpio.stdout(File::create(folder.join("initrd"))?);
    shell::run(cpio.current_dir(folder))
}

/// The bytes of an ELF file's code and data, and of the stripped file once it is compressed.
fn measure(kernel: &Path) -> Result<(u64, u64)> {
    let sizes = shell::output(Command::new("size").arg("--format=berkeley").arg(kernel))?;
    let numbers = sizes
        .split_whitespace()
        .filter_map(|it| it.parse::<u64>().ok());
    let stripped = tempfile::NamedTempFile::new()?;
    let mut strip = Command::new("strip");
    shell::run(strip.arg("-o").arg(stripped.path()).arg(kernel))?;
    let mut gzip = Command::new("gzip");
    let compressed = gzip.arg("-9c").arg(stripped.path()).output();
    let compressed = compressed.context("cannot start gzip")?.stdout.len();
    Ok((numbers.take(2).sum(), compressed as u64))
}
