//! `cargo xtask engines`: the scripts of `tests/engines`, each with runc and then with `paracell-oci`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::shell;
use crate::test::install;

#[derive(clap::Args)]
pub struct Args {
    /// What to run [default: all]
    #[arg(value_enum)]
    jobs: Vec<Job>,
    /// Leave out the runs with runc, which show that the expectations are right
    #[arg(long)]
    no_runc: bool,
    /// Test this binary's paracell-oci, which is beside it, instead of building one
    #[arg(long, value_name = "FILE")]
    paracell: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Job {
    /// The `oci` suite, with cgroups
    Direct,
    /// containerd, through ctr
    Containerd,
    /// A pod, through containerd's CRI
    Cri,
    /// podman as root
    Podman,
    /// podman as an ordinary user
    Rootless,
    /// Docker
    Docker,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "engines need root");
    install::for_engines()?;
    let paracell = (args.paracell).map_or_else(|| shell::build_paracell(false), Ok)?;
    let paracell = std::path::absolute(paracell)?;
    let ours = paracell.with_file_name("paracell-oci");
    let is_wanted = |job: &&Job| args.jobs.is_empty() || args.jobs.contains(job);

    let mut failed = Vec::new();
    for &job in Job::value_variants().iter().filter(is_wanted) {
        let value = job.to_possible_value().expect("no job is hidden");
        let name = value.get_name();
        let runc =
            Some(Path::new("/usr/sbin/runc")).filter(|_| !args.no_runc && job != Job::Direct);
        for runtime in runc.into_iter().chain([ours.as_path()]) {
            let title = format!("{name} with {}", runtime.display());
            println!("==== {title}");
            let mut command = Command::new("tests/engines/enclose.sh");
            command.current_dir(shell::workspace());
            match job {
                Job::Direct => command.arg(shell::build_tests("oci")?),
                _ => command.arg(format!("tests/engines/{name}.sh")).arg(runtime),
            };
            if shell::run(command.env("PARACELL", &paracell)).is_err() {
                failed.push(title);
            }
        }
    }
    ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
    Ok(())
}
