//! `cargo xtask engines`: the scripts of `tests/engines`, each with runc and then with `paracell-oci`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::test::install;
use crate::{choice, shell};

const RUNC: &str = "/usr/sbin/runc";

#[derive(clap::Args)]
pub struct Args {
    /// What to run [default: all]
    #[arg(value_enum)]
    jobs: Vec<Job>,
    /// Leave out the runs with runc, which show that the expectations are right
    #[arg(long)]
    no_runc: bool,
    /// Run them in the lab, which has cgroup v2. It has no bridges, so no CRI and no Docker
    #[arg(long)]
    lab: bool,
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

impl Job {
    /// What the lab must be given for it, if it can run there.
    fn files(self) -> Option<Vec<&'static str>> {
        let own = match self {
            Self::Direct => return Some(vec!["/usr/bin/strace"]),
            Self::Containerd => "/usr/bin/containerd /usr/bin/containerd-shim-runc-v2 /usr/bin/ctr",
            Self::Podman => {
                "/usr/bin/podman /usr/bin/conmon /usr/libexec/podman/catatonit \
                 /etc/containers/policy.json /usr/share/containers/seccomp.json"
            }
            Self::Cri | Self::Rootless | Self::Docker => return None,
        };
        let common = [RUNC, "/usr/bin/script", "/usr/bin/pgrep"];
        Some(own.split(' ').chain(common).collect())
    }
}

pub fn run(args: Args) -> Result<()> {
    let is_root = nix::unistd::geteuid().is_root();
    ensure!(is_root || args.lab, "engines need root, or --lab");
    install::for_engines()?;
    let paracell = (args.paracell).map_or_else(|| shell::build_paracell(false), Ok)?;
    let paracell = std::path::absolute(paracell)?;
    let ours = match args.lab {
        true => "/bin/paracell-oci".into(),
        false => paracell.with_file_name("paracell-oci"),
    };

    let mut failed = Vec::new();
    for job in choice::chosen(&args.jobs) {
        let name = choice::name(&job);
        if args.lab && job.files().is_none() {
            ensure!(args.jobs.is_empty(), "{name} can't run in the lab");
            continue;
        }
        let runc = Some(Path::new(RUNC)).filter(|_| !args.no_runc && job != Job::Direct);
        for runtime in runc.into_iter().chain([ours.as_path()]) {
            let title = format!("{name} with {}", runtime.display());
            println!("==== {title}");
            let mut command = Command::new("tests/engines/enclose.sh");
            if args.lab {
                command = Command::new(std::env::current_exe()?);
                command.args(["lab", "--paracell"]).arg(&paracell);
                let files = job.files().into_iter().flatten();
                command.args(files.map(|it| format!("--add={it}")));
                command.args(["--", "tests/lab/engine.sh"]);
            }
            command.current_dir(shell::workspace());
            match job {
                Job::Direct if args.lab => command.arg("oci-tests"),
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
