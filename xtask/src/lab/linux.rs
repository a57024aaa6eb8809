//! Gets the lab's kernel out of a Debian package, without installing it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// Packages that depend on a current cloud kernel, best first.
const META_PACKAGES: [&str; 2] = ["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"];

/// The kernel image in `folder`, which is downloaded the first time.
pub fn fetch(folder: &Path) -> Result<PathBuf> {
    let image = folder.join("vmlinuz");
    if !image.exists() {
        let package = META_PACKAGES.into_iter().find_map(current_kernel).context(
            "apt knows no Debian cloud kernel: run `apt-get update`, or name an image with --kernel",
        )?;
        let download = super::empty_folder(folder.join("download"))?;
        shell::run(
            Command::new("apt-get")
                .args(["download", &package])
                .current_dir(&download),
        )?;
        let archive = fs::read_dir(&download)?
            .next()
            .context("apt-get downloaded nothing")??;
        shell::run(
            Command::new("dpkg-deb")
                .arg("--extract")
                .args([&archive.path(), &download]),
        )?;
        let name = package.replacen("linux-image", "boot/vmlinuz", 1);
        fs::rename(download.join(&name), &image)
            .with_context(|| format!("{package} has no {name}"))?;
        fs::remove_dir_all(download)?;
    }
    Ok(image)
}

fn current_kernel(meta_package: &str) -> Option<String> {
    let output = Command::new("apt-cache")
        .args(["depends", meta_package])
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut names = text
        .split_whitespace()
        .filter(|word| word.starts_with("linux-image-"));
    names.find(|&name| name != meta_package).map(String::from)
}
