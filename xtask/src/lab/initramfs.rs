//! Packs the lab's only file system: busybox, `paracell`, and the guest tests, ready built.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Args;
use super::linux::Linux;
use crate::shell;

/// Builds everything, and packs it with `job` as `/job.sh`.
pub fn build(
    folder: &Path,
    paracell: &Path,
    linux: &Linux,
    args: &Args,
    job: &str,
) -> Result<PathBuf> {
    let built = shell::output(shell::cargo().args(["run", shell::TESTS, "--bin=prebuild"]))?;
    let root = begin(folder, job)?;
    let tree = shell::workspace();

    // The cases about the copy-on-write layer expect a /usr like any host's.
    for name in ["cat", "env", "ls"] {
        copy(&root.join("bin/busybox"), &root.join("usr/bin").join(name))?;
    }
    fs::create_dir_all(root.join("usr/share/filler"))?;
    (0..4096).try_for_each(|name| fs::write(root.join(format!("usr/share/filler/{name}")), ""))?;
    copy_program(paracell, &root, "bin/paracell")?;
    let runtime = paracell.with_file_name("paracell-oci");
    if runtime.exists() {
        copy_program(&runtime, &root, "bin/paracell-oci")?;
    }
    for suite in ["guest", "kvm", "limits", "memory", "oci"] {
        copy_program(
            &shell::build_tests(suite)?,
            &root,
            format!("bin/{suite}-tests"),
        )?;
    }
    for (name, path) in built.lines().filter_map(|line| line.split_once(' ')) {
        symlink(
            Path::new("/tree").join(Path::new(path).strip_prefix(tree)?),
            root.join("bin").join(name),
        )?;
    }
    for (index, module) in linux.modules.iter().enumerate() {
        copy(module, &root.join(format!("modules/{index}.ko")))?;
    }
    for program in &linux.programs {
        let name = Path::new("bin").join(program.file_name().unwrap_or_default());
        copy_program(program, &root, name)?;
    }
    if let Some(config) = &linux.config {
        copy(config, &root.join("boot/config"))?;
    }
    if let Some(share) = &args.share {
        copy_folder(share, &root, "share")?;
    }
    for file in &args.add {
        let file = std::path::absolute(file)?;
        copy_program(&file, &root, file.strip_prefix("/")?)?;
    }
    if args.python {
        copy_program("/usr/bin/python3".as_ref(), &root, "usr/bin/python3")?;
        let ask = [
            "-c",
            "import os; print(os.path.dirname(os.__file__), end='')",
        ];
        let library = shell::output(Command::new("/usr/bin/python3").args(ask))?;
        let copy = root.join(library.trim_start_matches('/'));
        fs::create_dir_all(&copy)?;
        let parts = fs::read_dir(library)?
            .flatten()
            .filter(|it| it.file_name() != "test");
        shell::run(
            Command::new("cp")
                .arg("-a")
                .args(parts.map(|it| it.path()))
                .arg(copy),
        )?;
    }
    copy(
        &tree.join("tests/lab/run-tests.sh"),
        &root.join("bin/run-tests"),
    )?;

    let mut cp = Command::new("cp");
    cp.args([
        "-R",
        "--parents",
        "rootfs",
        "tests/engines",
        "tests/guest",
        "tests/lab",
        "target/guest",
    ]);
    shell::run(cp.arg(root.join("tree")).current_dir(tree))?;
    pack(folder, &root)
}

/// Packs only busybox and what `files` has.
pub fn build_bare(folder: &Path, files: &Path, job: &str) -> Result<PathBuf> {
    let root = begin(folder, job)?;
    copy_folder(files, &root, "")?;
    pack(folder, &root)
}

/// Makes a root that can boot and run `job`.
fn begin(folder: &Path, job: &str) -> Result<PathBuf> {
    let root = super::empty_folder(folder.join("root"))?;
    let busybox = shell::which("busybox").context("busybox is not on PATH")?;
    copy(&busybox, &root.join("bin/busybox"))?;
    let applets = shell::output(Command::new(&busybox).arg("--list"))?;
    for applet in applets.lines().filter(|&applet| applet != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    copy(
        &shell::workspace().join("tests/lab/init.sh"),
        &root.join("init"),
    )?;
    fs::write(root.join("job.sh"), job)?;
    fs::create_dir(root.join("tree"))?;
    Ok(root)
}

fn pack(folder: &Path, root: &Path) -> Result<PathBuf> {
    let pack = "find . | cpio --quiet --create --format=newc --owner=0:0 >../initramfs";
    shell::run(Command::new("sh").args(["-c", pack]).current_dir(root))?;
    fs::remove_dir_all(root)?;
    Ok(folder.join("initramfs"))
}

/// Copies a folder, and the libraries that its programs need.
fn copy_folder(from: &Path, root: &Path, name: &str) -> Result<()> {
    shell::run(Command::new("cp").arg("-aT").arg(from).arg(root.join(name)))?;
    let programs = ["-type", "f", "-executable", "-exec", "ldd", "{}", "+"];
    copy_libraries(Command::new("find").arg(from).args(programs), root)
}

/// Copies a program, and the libraries that it needs.
fn copy_program(program: &Path, root: &Path, name: impl AsRef<Path>) -> Result<()> {
    copy_libraries(Command::new("ldd").arg(program), root)?;
    copy(program, &root.join(name))
}

/// Copies what `ldd` lists. It fails for a static program, which needs nothing.
fn copy_libraries(ldd: &mut Command, root: &Path) -> Result<()> {
    let listing = String::from_utf8(ldd.output()?.stdout)?;
    let paths = listing
        .split_whitespace()
        .filter(|word| !word.ends_with(':'));
    for library in BTreeSet::from_iter(paths.filter_map(|word| word.strip_prefix('/'))) {
        copy(&Path::new("/").join(library), &root.join(library))?;
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
