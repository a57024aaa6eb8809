//! Builds what the library embeds: the guest kernel's image, and the files of `rootfs/`.
//!
//! The kernel needs a profile of its own (`panic = "abort"`) and none of the caller's flags, so a
//! nested cargo builds it, in a target directory whose lock the outer one doesn't hold.
//! `PARACELL_KERNEL_PROFILE=release` gives a debug build the kernel of a release.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let tree = package.parent().expect("the package is in a workspace");
    for input in [
        "kernel",
        "linux-abi",
        "rootfs/skeleton",
        "Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed={}", tree.join(input).display());
    }

    fs::copy(build_kernel(tree, &out), out.join("kernel")).expect("cargo built the image");

    let mut files = String::new();
    list_files(&tree.join("rootfs/skeleton"), "", &mut files);
    fs::write(out.join("skeleton.rs"), format!("&[{files}]")).expect("OUT_DIR is writable");
}

fn build_kernel(tree: &Path, out: &Path) -> PathBuf {
    println!("cargo::rerun-if-env-changed=PARACELL_KERNEL_PROFILE");
    let wanted = env::var("PARACELL_KERNEL_PROFILE").or_else(|_| env::var("PROFILE"));
    let profile = match wanted.as_deref() {
        Ok("release") => "kernel",
        _ => "kernel-dev",
    };
    // Beside `debug` and `release`, where `cargo build` and `cargo clippy` share it.
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let outer = build.and_then(|build| build.parent()?.parent());
    let target = outer.unwrap_or(out).join("kernel");

    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.current_dir(tree).arg("build");
    cargo.args(["--package=paracell-kernel", "--bin=paracell-kernel"]);
    cargo.args(["--features=image", "--profile", profile, "--target", TARGET]);
    cargo.arg("--target-dir").arg(&target);
    // Flags such as `target-cpu=native` would let the kernel use registers that the gate doesn't
    // save. Setting this one overrides every other source of them. Backtraces follow frame pointers.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Cforce-frame-pointers=yes");
    cargo.env("CARGO_BUILD_BUILD_DIR", &target);
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    let status = cargo.status().expect("cargo can be run");
    assert!(status.success(), "the guest kernel did not build");
    target.join(TARGET).join(profile).join("paracell-kernel")
}

/// Appends `("/path", include_bytes!(..)),` for each file beneath `folder`.
fn list_files(folder: &Path, prefix: &str, list: &mut String) {
    let entries = fs::read_dir(folder).expect("the skeleton can be listed");
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    for path in paths {
        let name = path.file_name().expect("an entry has a name").display();
        let name = format!("{prefix}/{name}");
        if path.is_dir() {
            list_files(&path, &name, list);
        } else {
            write!(list, "({name:?}, include_bytes!({path:?})),").expect("strings grow");
        }
    }
}
