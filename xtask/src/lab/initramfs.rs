//! Packs the lab's only file system: busybox, `paracell`, and the guest tests, ready built.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

const PACKAGE: &str = "--package=paracell-tests";

/// Builds everything, and packs it with `job` as `/job.sh`.
pub fn build(folder: &Path, paracell: &Path, job: &str) -> Result<PathBuf> {
    shell::run(shell::cargo().args(["run", PACKAGE, "--bin=prebuild"]))?;
    let (guest, limits) = (build_tests("guest")?, build_tests("limits")?);
    let root = super::empty_folder(folder.join("root"))?;
    let tree = shell::workspace();

    let busybox = shell::which("busybox").context("busybox is not on PATH")?;
    copy(&busybox, &root.join("bin/busybox"))?;
    let applets = shell::output(Command::new(&busybox).arg("--list"))?;
    for applet in applets.lines().filter(|&applet| applet != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    for (program, name) in [
        (paracell, "bin/paracell"),
        (&guest, "bin/guest-tests"),
        (&limits, "bin/limits-tests"),
    ] {
        copy(program, &root.join(name))?;
        // It fails for a static program, which needs nothing.
        let libraries = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
        for library in libraries
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('/'))
        {
            copy(&Path::new("/").join(library), &root.join(library))?;
        }
    }
    copy(&tree.join("tests/lab/init.sh"), &root.join("init"))?;
    copy(
        &tree.join("tests/lab/run-tests.sh"),
        &root.join("bin/run-tests"),
    )?;
    fs::write(root.join("job.sh"), job)?;

    fs::create_dir(root.join("tree"))?;
    let mut cp = Command::new("cp");
    cp.args(["-R", "--parents", "tests/guest", "target/guest"]);
    shell::run(cp.arg(root.join("tree")).current_dir(tree))?;

    let pack = "find . | cpio --quiet --create --format=newc --owner=0:0 >../initramfs";
    shell::run(Command::new("sh").args(["-c", pack]).current_dir(&root))?;
    fs::remove_dir_all(root)?;
    Ok(folder.join("initramfs"))
}

/// Builds the executable of a suite.
fn build_tests(name: &str) -> Result<PathBuf> {
    let json = "--message-format=json-render-diagnostics";
    let messages =
        shell::output(shell::cargo().args(["test", PACKAGE, "--test", name, "--no-run", json]))?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo didn't name the tests' executable")
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.with_file_name(""))?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
