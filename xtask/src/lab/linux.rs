//! Gets the lab's kernel, and its modules for KVM, out of a Debian package, without installing it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::build::{self, Kernel};
use crate::shell;

/// Where KVM's modules are in a package, in the order in which they are loaded. Not all have each.
const MODULES: [&str; 4] = [
    "virt/lib/irqbypass",
    "drivers/crypto/ccp/ccp",
    "arch/x86/kvm/kvm",
    "arch/x86/kvm/kvm-amd",
];

/// A kernel for the lab to boot.
pub struct Linux {
    pub image: PathBuf,
    pub modules: Vec<PathBuf>,
    pub config: Option<PathBuf>,
    /// Tests that come with it.
    pub programs: Vec<PathBuf>,
}

/// The kernel that is built from source, if that is the name of one.
pub fn built(name: &str) -> Option<Result<Linux>> {
    let home = Kernel::from_str(name, true).ok()?.build();
    Some(home.and_then(|home| {
        Ok(Linux {
            image: home.join("bzImage"),
            modules: Vec::new(),
            config: Some(home.join("config")),
            programs: build::files(&home.join("bin"))?,
        })
    }))
}

/// `choice` is the version of one of Debian's cloud kernels, which is downloaded into `folder` the
/// first time, or else the path of an image. Without it, 6.12 if apt has that, or the release's own.
pub fn find(folder: &Path, choice: Option<&str>) -> Result<Linux> {
    if let Some(path) = choice.filter(|it| it.parse::<f64>().is_err()) {
        let image = fs::canonicalize(path).with_context(|| format!("no kernel at {path}"))?;
        return Ok(Linux {
            image,
            modules: Vec::new(),
            config: None,
            programs: Vec::new(),
        });
    }
    let home = folder.join(format!("linux-{}", choice.unwrap_or("default")));
    if !home.exists() {
        let prefix = format!("linux-image-{}.", choice.unwrap_or_default());
        let metas = [
            &format!("linux-image-{}-cloud-amd64", choice.unwrap_or("6.12")),
            "linux-image-cloud-amd64",
        ];
        let mut packages = metas.into_iter().filter_map(current_kernel);
        let package = packages.find(|name| choice.is_none() || name.starts_with(&prefix)).context(
            "apt knows no such Debian cloud kernel: run `apt-get update`, or name an image with --kernel",
        )?;
        fs::rename(unpack(folder, &package)?, &home)?;
        fs::remove_dir_all(folder.join("download"))?;
    }
    let modules = (0..MODULES.len()).map(|index| home.join(format!("{index}.ko")));
    Ok(Linux {
        image: home.join("vmlinuz"),
        config: Some(home.join("config")).filter(|it| it.exists()),
        modules: modules.filter(|it| it.exists()).collect(),
        programs: Vec::new(),
    })
}

/// Returns a folder that has what the lab needs of a package.
fn unpack(folder: &Path, package: &str) -> Result<PathBuf> {
    let download = super::empty_folder(folder.join("download"))?;
    shell::run(
        Command::new("apt-get")
            .args(["download", package])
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
    let (kept, release) = (
        super::empty_folder(download.join("kept"))?,
        package.trim_start_matches("linux-image-"),
    );
    let image = download.join(format!("boot/vmlinuz-{release}"));
    fs::rename(image, kept.join("vmlinuz")).with_context(|| format!("{package} has no kernel"))?;
    fs::rename(
        download.join(format!("boot/config-{release}")),
        kept.join("config"),
    )?;
    for (index, name) in MODULES.into_iter().enumerate() {
        for top in ["lib", "usr/lib"] {
            let module = download.join(format!("{top}/modules/{release}/kernel/{name}.ko"));
            let packed = module.with_extension("ko.xz");
            if packed.exists() {
                shell::run(Command::new("xz").arg("--decompress").arg(packed))?;
            }
            if module.exists() {
                fs::rename(module, kept.join(format!("{index}.ko")))?;
            }
        }
    }
    Ok(kept)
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
