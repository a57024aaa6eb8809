//! The lab: an emulated Linux host that has protection keys and KVM, whether or not this one does.
//!
//! QEMU boots Debian's cloud kernel with an initramfs that holds `paracell` and the guest tests.
//! It needs neither root nor KVM, and the machine has no disk and no network. Its timings mean
//! nothing.

pub mod bare;
pub mod build;
mod initramfs;
mod linux;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};

use crate::shell;
use crate::test::install;

const DEFAULT_JOB: &str = "sh tests/lab/quick.sh keys";
const TIMED_OUT: i32 = 124;

#[derive(clap::Args)]
pub struct Args {
    /// A program and its arguments, such as `paracell doctor` or `run-tests c/signal/` [default: a
    /// few tests of `kvm`, and those of the gate and the keys]
    #[arg(last = true)]
    command: Vec<String>,
    /// Whether its KVM has nested paging. Without it, page tables are shadowed, as under PVM
    #[arg(long, value_name = "0|1", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..2))]
    npt: u8,
    /// Give it a CPU without protection keys
    #[arg(long)]
    no_keys: bool,
    /// Its kernel: Debian's 6.1 or 6.12; stock, patched or debug, which are built from source; or an image,
    /// which must have KVM built in [default: 6.12]
    #[arg(long, value_name = "VERSION|NAME|BZIMAGE")]
    kernel: Option<String>,
    /// Put this machine's /usr/bin/python3 in it
    #[arg(long)]
    python: bool,
    /// Put a copy of this folder at /share in it, with the libraries that its programs need
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// Put this machine's FILE in it at the same path, with the libraries that it needs
    #[arg(long, value_name = "FILE")]
    add: Vec<PathBuf>,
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

/// Returns the command's status.
pub fn run(args: Args) -> Result<ExitCode> {
    install::for_lab()?;
    let folder = shell::target_dir().join("lab");
    fs::create_dir_all(&folder)?;
    let built = args.kernel.as_deref().and_then(linux::built).transpose()?;
    let lock = fs::File::create(folder.join("lock"))?;
    lock.lock()?;
    let linux = built.map_or_else(|| linux::find(&folder, args.kernel.as_deref()), Ok)?;
    let built = || shell::build_paracell(args.release);
    let paracell = args.paracell.clone().map_or_else(built, Ok)?;
    let own = tempfile::TempDir::with_prefix_in("run-", &folder)?;
    let initramfs = initramfs::build(own.path(), &paracell, &linux, &args, &job(&args.command))?;
    drop(lock);
    let machine = Machine {
        cpus: 2,
        npt: args.npt,
        has_keys: !args.no_keys,
        timeout: args.timeout,
        console: Stdio::inherit(),
    };
    Ok(machine.boot(own.path(), &linux.image, &initramfs)?.into())
}

#[derive(clap::Args)]
pub struct BuildArgs {
    #[arg(required = true, value_enum)]
    kernels: Vec<build::Kernel>,
}

/// `cargo xtask kernel`.
pub fn build_kernels(args: BuildArgs) -> Result<()> {
    for kernel in args.kernels {
        println!("{}", kernel.build()?.display());
    }
    Ok(())
}

/// The script that the machine runs.
fn job(command: &[String]) -> String {
    let quoted = command
        .iter()
        .map(|word| format!("'{}' ", word.replace('\'', r"'\''")));
    if command.is_empty() {
        DEFAULT_JOB.into()
    } else {
        quoted.collect()
    }
}

struct Machine {
    cpus: u8,
    npt: u8,
    has_keys: bool,
    timeout: u32,
    console: Stdio,
}

impl Machine {
    /// Returns the job's status.
    fn boot(self, folder: &Path, kernel: &Path, initramfs: &Path) -> Result<u8> {
        let (timeout, keys) = (self.timeout, if self.has_keys { "on" } else { "off" });
        let report = folder.join("status");
        fs::write(&report, "")?;
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", &timeout.to_string(), "qemu-system-x86_64"]);
        // With a thread for each CPU, QEMU 7.2 now and then crashes a Linux that runs KVM guests.
        // QEMU 7.2 reads the frame of an `iretq` in ring 3 as the supervisor, which SMAP forbids.
        qemu.args([
            "-accel",
            "tcg,thread=single",
            "-cpu",
            &format!("max,la57=off,smap=off,pku={keys}"),
        ]);
        qemu.args(["-smp", &self.cpus.to_string(), "-m", "4G"]);
        qemu.args(["-nodefaults", "-display", "none", "-no-reboot"]);
        qemu.args(["-serial", "stdio", "-serial", "file:status"]);
        qemu.args(["-serial", "file:results"]);
        qemu.args([
        "-append",
        &format!("console=ttyS0 quiet panic=-1 mitigations=off vsyscall=xonly tsc=reliable kvm_amd.npt={0} npt={0}", self.npt),
    ]);
        qemu.arg("-kernel")
            .arg(kernel)
            .arg("-initrd")
            .arg(initramfs);
        let end = qemu
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(self.console)
            .status()
            .context("cannot start QEMU")?;
        ensure!(
            end.code() != Some(TIMED_OUT),
            "the lab was still running after {timeout} s"
        );
        ensure!(end.success(), "QEMU failed: {end}");
        let status = fs::read_to_string(report)?.trim().parse::<u8>();
        status.context("the lab stopped before its job had ended")
    }
}

fn empty_folder(path: PathBuf) -> Result<PathBuf> {
    if path.exists() {
        fs::remove_dir_all(&path)?;
    }
    fs::create_dir(&path)?;
    Ok(path)
}
