//! The lab: an emulated machine that has protection keys, whether or not this one does.
//!
//! QEMU boots Debian's cloud kernel with an initramfs that holds `paracell` and the guest tests.
//! It needs neither root nor KVM, and the machine has no disk and no network. Its timings mean
//! nothing.

mod initramfs;
mod linux;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::shell;

/// The cases that take another path when there are keys.
const KEY_TESTS: [&str; 2] = ["c/mm/kernel_memory", "c/gate/"];
/// The programs that the lab needs, and their Debian packages.
const TOOLS: [(&str, &str); 3] = [
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("cpio", "cpio"),
    ("busybox", "busybox-static"),
];
const TIMED_OUT: i32 = 124;

#[derive(clap::Args)]
pub struct Args {
    /// Run the guest tests whose names contain one of these [default: the gate's and the keys']
    filters: Vec<String>,
    /// Run this shell command instead; `paracell` is on its PATH, and programs in target/guest/
    #[arg(long, short, conflicts_with = "filters")]
    command: Option<String>,
    /// Run the tests of limits instead, on cgroup v2
    #[arg(long, conflicts_with_all = ["filters", "command"])]
    limits: bool,
    /// Boot this kernel image instead of downloading Debian's
    #[arg(long, value_name = "BZIMAGE")]
    kernel: Option<PathBuf>,
    /// Test a release build
    #[arg(long)]
    release: bool,
    /// Test this binary, instead of building one
    #[arg(long, value_name = "FILE", conflicts_with = "release")]
    paracell: Option<PathBuf>,
    /// Stop the machine after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    timeout: u32,
}

pub fn run(args: Args) -> Result<()> {
    for (tool, package) in TOOLS {
        ensure!(
            shell::which(tool).is_some(),
            "the lab needs {tool}: install {package}"
        );
    }
    let folder = shell::target_dir().join("lab");
    fs::create_dir_all(&folder)?;
    let lock = fs::File::create(folder.join("lock"))?;
    lock.lock()?;

    let kernel = match &args.kernel {
        Some(path) => path
            .canonicalize()
            .with_context(|| format!("no kernel at {}", path.display()))?,
        None => linux::fetch(&folder)?,
    };
    let built = || shell::build_paracell(args.release);
    let paracell = args.paracell.clone().map_or_else(built, Ok)?;
    let initramfs = initramfs::build(&folder, &paracell, &job(&args))?;
    boot(&folder, &kernel, &initramfs, args.timeout)
}

/// The script that the machine runs.
fn job(args: &Args) -> String {
    let tests = |filters: Vec<&str>| {
        let quoted: Vec<_> = filters
            .iter()
            .map(|filter| format!("'{}'", filter.replace('\'', r"'\''")))
            .collect();
        format!("run-tests {}", quoted.join(" "))
    };
    match &args.command {
        Some(command) => command.clone(),
        None if args.limits => "PARACELL_TEST_NO_SKIP=1 limits-tests --color never".into(),
        None if args.filters.is_empty() => {
            // Keys are the same to both C libraries, and a cell is slow to start here.
            let settings = "PARACELL_TEST_NO_SKIP=1 PARACELL_TEST_ON=glibc";
            format!("{settings} {}", tests(KEY_TESTS.into()))
        }
        None => tests(args.filters.iter().map(String::as_str).collect()),
    }
}

fn boot(folder: &Path, kernel: &Path, initramfs: &Path, timeout: u32) -> Result<()> {
    let report = folder.join("status");
    fs::write(&report, "")?;
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", &timeout.to_string(), "qemu-system-x86_64"]);
    // QEMU 7.2 reads the frame of an `iretq` in ring 3 as the supervisor, which SMAP forbids.
    qemu.args([
        "-accel",
        "tcg",
        "-cpu",
        "max,la57=off,smap=off",
        "-smp",
        "2",
        "-m",
        "3G",
    ]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot"]);
    qemu.args(["-serial", "stdio", "-serial", "file:status"]);
    qemu.args([
        "-append",
        "console=ttyS0 quiet panic=-1 mitigations=off vsyscall=xonly",
    ]);
    qemu.arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs);
    let end = qemu
        .current_dir(folder)
        .stdin(Stdio::null())
        .status()
        .context("cannot start QEMU")?;
    ensure!(
        end.code() != Some(TIMED_OUT),
        "the lab was still running after {timeout} s"
    );
    ensure!(end.success(), "QEMU failed: {end}");
    match fs::read_to_string(report)?.trim() {
        "0" => Ok(()),
        "" => bail!("the lab stopped before its job had ended"),
        status => bail!("the lab's job failed with status {}", status.escape_debug()),
    }
}

fn empty_folder(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        fs::remove_dir_all(&path)?;
    }
    fs::create_dir(&path)?;
    Ok(path)
}
