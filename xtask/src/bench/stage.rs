//! Everything that the runners need, in a temporary directory: the benchmark program in a root of
//! its own, an OCI bundle around that, and an initramfs. Also the command line of each runner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, umount2};
use nix::unistd::{getegid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::runner::Runner;
use crate::shell;

/// The memory of a cell or of User-Mode Linux. The largest row needs a little over 2 GiB.
const MEMORY: &str = "3G";

/// The benchmark program, and the runners that have been made ready for it.
pub struct Stage {
    directory: TempDir,
    programs: BTreeMap<Runner, PathBuf>,
}

impl Stage {
    /// Builds the benchmark program.
    pub fn new() -> Result<Stage> {
        let directory =
            TempDir::with_prefix("paracell-bench-").context("cannot make a temporary directory")?;
        let stage = Stage {
            directory,
            programs: BTreeMap::new(),
        };
        for mount_point in ["root/dev", "root/proc"] {
            fs::create_dir_all(stage.path(mount_point))?;
        }
        compile("tests/bench", &stage.path("root/bench"))?;
        Ok(stage)
    }

    /// Makes a runner ready, and returns its version. `program` overrides the search of `PATH`.
    pub fn add(&mut self, runner: Runner, program: Option<&Path>) -> Result<Option<String>> {
        let (name, remedy) = match runner {
            Runner::Native => return Ok(None),
            Runner::Cell | Runner::Memfd | Runner::Trap => ("paracell", "build it"),
            Runner::Bwrap => ("bwrap", "install bubblewrap"),
            Runner::Runc => ("runc", "install it"),
            Runner::Gvisor => ("runsc", "set RUNSC to its path"),
            Runner::Uml => ("linux.uml", "install user-mode-linux"),
        };
        // Debian keeps runc off an ordinary user's `PATH`.
        let in_sbin = || Some(Path::new("/usr/sbin").join(name)).filter(|path| path.is_file());
        let program = program
            .map(Path::to_owned)
            .or_else(|| shell::which(name))
            .or_else(in_sbin);
        let program = program.with_context(|| format!("{name} is not on PATH; {remedy}"))?;
        let version = shell::output(Command::new(&program).arg("--version").process_group(0))?;
        if runner == Runner::Uml {
            self.pack_initramfs()?;
        }
        self.programs.insert(runner, program);
        Ok(version.lines().next().map(str::to_owned))
    }

    /// The command that runs the benchmark program with these arguments.
    pub fn command(&self, runner: Runner, arguments: &[&str]) -> Result<Command> {
        let bench = self.path("root/bench");
        let mut command = Command::new(self.programs.get(&runner).unwrap_or(&bench));
        match runner {
            Runner::Native => command.env_clear(),
            Runner::Cell | Runner::Memfd | Runner::Trap => {
                command
                    .env_remove("PARACELL_BACKING")
                    .args(["run", "--memory", MEMORY]);
                match runner {
                    Runner::Memfd => command.args(["--backing", "memfd"]),
                    Runner::Trap => command.args(["--gate", "trap"]),
                    _ => &mut command,
                };
                command.arg(bench)
            }
            Runner::Bwrap => {
                command.args([
                    "--unshare-all",
                    "--die-with-parent",
                    "--clearenv",
                    "--ro-bind",
                ]);
                command.arg(self.path("root")).arg("/");
                command.args(["--proc", "/proc", "--dev", "/dev", "/bench"])
            }
            Runner::Runc | Runner::Gvisor => {
                fs::write(
                    self.path("config.json"),
                    oci_config(runner, arguments).to_string(),
                )?;
                let mut command = self.oci_runtime(runner);
                command
                    .args(["run", "--bundle"])
                    .arg(self.directory.path())
                    .arg(container_name());
                return Ok(command);
            }
            Runner::Uml => {
                // Its memory is a file in TMPDIR, which has to be a tmpfs to be fast.
                command
                    .env("TMPDIR", "/dev/shm")
                    .current_dir(self.directory.path());
                command.arg(format!("mem={MEMORY}"));
                command.args([
                    "initrd=initramfs",
                    "uml_dir=uml",
                    "con=null",
                    "con0=fd:0,fd:1",
                    "ssl=null",
                ]);
                // Without `root` and `console`, it appends its defaults to the program's arguments.
                command.args([
                    "root=/dev/ram0",
                    "console=tty0",
                    "loglevel=4",
                    "--",
                    "/bench",
                ])
            }
        };
        command.args(arguments);
        Ok(command)
    }

    /// Removes what a runner leaves behind when it is killed.
    pub fn clean_up_after(&self, runner: Runner) {
        if matches!(runner, Runner::Runc | Runner::Gvisor) {
            let mut command = self.oci_runtime(runner);
            command.args(["delete", "--force", &container_name()]);
            // This fails if the container was never made.
            let _ = command.stderr(Stdio::null()).status();
        }
    }

    fn oci_runtime(&self, runner: Runner) -> Command {
        let mut command = Command::new(&self.programs[&runner]);
        command.arg("--root").arg(self.path(runner.title()));
        if runner == Runner::Gvisor {
            command.args(["--platform=systrap", "--network=none"]);
            command.args((!geteuid().is_root()).then_some("--rootless"));
        }
        command
    }

    fn pack_initramfs(&self) -> Result<()> {
        compile("tests/bench/uml", &self.path("root/init"))?;
        fs::write(self.path("members"), "bench\ninit\n")?;
        let mut cpio = Command::new("cpio");
        cpio.args(["--create", "--format=newc", "--quiet"])
            .current_dir(self.path("root"));
        cpio.stdin(File::open(self.path("members"))?);
        shell::run(cpio.stdout(File::create(self.path("initramfs"))?))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        // gVisor keeps a namespace mounted there between runs, if it ran at all.
        let namespace = self.path(Runner::Gvisor.title()).join("null-netns");
        let _ = umount2(&namespace, MntFlags::MNT_DETACH);
    }
}

/// Builds a static program from the C files in a directory of the workspace.
fn compile(directory: &str, program: &Path) -> Result<()> {
    let entries = fs::read_dir(shell::workspace().join(directory))?.flatten();
    let mut sources: Vec<_> = entries.map(|entry| entry.path()).collect();
    sources.retain(|path| path.extension() == Some("c".as_ref()));
    sources.sort();
    let flags = ["-O2", "-Wall", "-Werror", "-static", "-pthread", "-o"];
    shell::run(Command::new("cc").args(flags).arg(program).args(sources))
}

fn container_name() -> String {
    format!("paracell-bench-{}", process::id())
}

/// A container with the usual namespaces, and with no seccomp profile or limits to slow it.
fn oci_config(runner: Runner, arguments: &[&str]) -> Value {
    let mount =
        |kind, destination| json!({"type": kind, "source": kind, "destination": destination});
    let mut namespaces = vec!["pid", "network", "ipc", "uts", "mount"];
    let mut linux = json!({});
    if runner == Runner::Runc && !geteuid().is_root() {
        let as_root = |id: u32| json!([{"containerID": 0, "hostID": id, "size": 1}]);
        linux["uidMappings"] = as_root(geteuid().as_raw());
        linux["gidMappings"] = as_root(getegid().as_raw());
        namespaces.push("user");
    }
    linux["namespaces"] = namespaces
        .iter()
        .map(|kind| json!({"type": kind}))
        .collect();
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": true},
        "process": {
            "args": ([&["/bench"], arguments].concat()),
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": true,
        },
        "mounts": [mount("proc", "/proc"), mount("tmpfs", "/dev"), mount("tmpfs", "/dev/shm")],
        "linux": linux,
    })
}
