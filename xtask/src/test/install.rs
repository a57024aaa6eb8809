//! Installs the tools that the tests need and the machine lacks, from apt and from rustup.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{self, which};

/// Programs, and their Debian and Ubuntu packages.
const TOOLS: [(&str, &str); 4] = [
    ("gcc", "build-essential"),
    ("musl-gcc", "musl-tools"),
    ("go", "golang-go"),
    ("shellcheck", "shellcheck"),
];
const LAB_TOOLS: [(&str, &str); 2] = [("qemu-system-x86_64", "qemu-system-x86"), ("cpio", "cpio")];

pub fn all(for_lab: bool) -> Result<()> {
    let tools = TOOLS.iter().chain(LAB_TOOLS.iter().filter(|_| for_lab));
    let missing = tools.filter(|(tool, _)| which(tool).is_none());
    let mut packages: Vec<_> = missing.map(|&(_, package)| package).collect();
    packages.extend((!has_static_busybox()).then_some("busybox-static"));

    // The lab's first run downloads a kernel, which takes a fresh list of packages.
    let lab_is_new = for_lab && !shell::target_dir().join("lab/vmlinuz").exists();
    if !packages.is_empty() || (lab_is_new && is_root()) {
        shell::run(apt_get(&packages)?.arg("update"))?;
    }
    if !packages.is_empty() {
        println!("==== installing {}", packages.join(" "));
        let install = ["install", "--yes", "--no-install-recommends"];
        shell::run(apt_get(&packages)?.args(install).args(&packages))?;
    }

    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        let version = shell::cargo().args([subcommand, "--version"]).output();
        if !version.is_ok_and(|output| output.status.success()) {
            shell::run(Command::new("rustup").args(["component", "add", component]))?;
        }
    }
    Ok(())
}

/// The `busybox` package has a program of the same name, which names a dynamic loader.
fn has_static_busybox() -> bool {
    let program = which("busybox").and_then(|path| fs::read(path).ok());
    program.is_some_and(|bytes| !bytes.windows(3).take(4096).any(|word| word == b"/ld"))
}

fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

fn apt_get(packages: &[&str]) -> Result<Command> {
    ensure!(
        which("apt-get").is_some() && (is_root() || which("sudo").is_some()),
        "installing takes apt-get, and root or sudo; the tests need these Debian packages: {}",
        packages.join(" ")
    );
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    Ok(command)
}
