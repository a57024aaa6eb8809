//! `paracell-oci`, driven as an engine drives it. It takes root.
//!
//! With `PARACELL_TEST_CGROUP`, each container has a cgroup beneath that path. `cargo xtask engines` sets it.

/// Ends a test that can't be run here.
macro_rules! needs {
    ($condition:expr, $what:literal) => {
        if !$condition {
            return paracell_tests::skipped(concat!("a test of paracell-oci needs ", $what));
        }
    };
}

mod bundles;
mod lifecycle;
mod limits;
mod network;
mod refusals;
mod state;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use paracell_tests::{Outcome, Run, eventually, guest, paracell_oci, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

const IDLE: &str = "while :; do sleep 1000; done";

/// Whether namespaces can be made here.
fn is_root() -> bool {
    let unshare = Run::native(guest::busybox()).args(["unshare", "-mn", "true"]);
    rustix::process::geteuid().is_root() && unshare.output().status == 0
}

fn cgroup_parent() -> Option<String> {
    std::env::var("PARACELL_TEST_CGROUP").ok()
}

/// A bundle of busybox, and the state of its one container, `c`.
struct Bundle {
    folder: TempDir,
    config: Value,
}

impl Bundle {
    fn new(script: &str) -> Self {
        let folder = scratch();
        let bin = folder.path().join("rootfs/bin");
        fs::create_dir_all(&bin).unwrap();
        fs::copy(guest::busybox(), bin.join("busybox")).unwrap();
        symlink("busybox", bin.join("sh")).unwrap();
        let rights = [
            "CAP_CHOWN",
            "CAP_DAC_OVERRIDE",
            "CAP_FOWNER",
            "CAP_KILL",
            "CAP_SETUID",
            "CAP_SETGID",
        ];
        let name = folder.path().file_name().unwrap().display();
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {
                "args": ["sh", "-c", script],
                "env": ["PATH=/bin"],
                "cwd": "/",
                "user": {"uid": 0, "gid": 0},
                "capabilities": {"bounding": rights, "permitted": rights, "effective": rights},
            },
            "mounts": [],
            "linux": {
                "namespaces": (["pid", "ipc", "uts", "mount", "network"].map(|it| json!({"type": it}))),
                "cgroupsPath": cgroup_parent().map(|it| format!("{it}/{name}")),
            },
        });
        Self { folder, config }
    }

    /// Sets the field at a path such as `linux/sysctl`.
    fn with(mut self, path: &str, value: Value) -> Self {
        let mut at = &mut self.config;
        for name in path.split('/') {
            at = match name.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[name],
            };
        }
        *at = value;
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn save(&self) -> &Self {
        fs::write(self.path("config.json"), self.config.to_string()).unwrap();
        self
    }

    /// The arguments of a command, in which `@` is the bundle's path.
    fn words(&self, line: &str) -> Vec<String> {
        let line =
            format!("--root @/state {line}").replace('@', &self.folder.path().to_string_lossy());
        line.split_whitespace().map(String::from).collect()
    }

    fn command(&self, line: &str) -> Run {
        Run::native(paracell_oci()).args(self.words(line))
    }

    /// The output of a command that succeeds.
    #[track_caller]
    fn ask(&self, line: &str) -> String {
        self.command(line).output().success().stdout
    }

    fn run(&self) -> Outcome {
        self.save().command("run --bundle @ c").output()
    }

    /// What it prints, if it succeeds with no warning.
    #[track_caller]
    fn prints(&self) -> String {
        let outcome = self.run().success();
        assert!(outcome.stderr.is_empty(), "{outcome}");
        outcome.stdout
    }

    #[track_caller]
    fn create(self) -> Self {
        self.save().ask("create --bundle @ --pid-file @/pid c");
        self
    }

    #[track_caller]
    fn start(self) -> Self {
        let this = self.create();
        this.ask("start c");
        this
    }

    fn exec(&self, script: &str) -> Outcome {
        self.command("exec c sh -c").args([script]).output()
    }

    fn state(&self) -> Value {
        serde_json::from_str(&self.ask("state c")).unwrap()
    }

    #[track_caller]
    fn await_status(&self, status: &str) {
        eventually(status, || self.state()["status"] == status);
    }

    /// Asserts that a command fails, with one line that has `cause` in it.
    #[track_caller]
    fn assert_fails(&self, line: &str, cause: &str) {
        let outcome = self.command(line).output();
        let said = outcome.stderr.strip_suffix('\n').unwrap_or_default();
        let is_plain = said.starts_with("paracell-oci: ") && !said.contains(char::is_control);
        assert!(
            outcome.status != 0 && is_plain && said.contains(cause),
            "no {cause:?}: {outcome}"
        );
    }

    /// The directories of its cgroup that exist.
    fn cgroups(&self) -> Vec<PathBuf> {
        let hierarchies = fs::read_dir("/sys/fs/cgroup")
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path());
        let path = self.config["linux"]["cgroupsPath"].as_str();
        let all = hierarchies
            .chain(["/sys/fs/cgroup".into()])
            .filter_map(|it| Some(it.join(&path?[1..])));
        all.filter(|it| it.is_dir()).collect()
    }

    /// Asserts that no state, process or cgroup of it is left.
    #[track_caller]
    fn assert_gone(&self) {
        let own = self.path("state").into_os_string().into_string().unwrap();
        let is_ours = |it: fs::DirEntry| {
            fs::read_to_string(it.path().join("cmdline")).is_ok_and(|it| it.contains(&own))
        };
        eventually("its processes end", || {
            !fs::read_dir("/proc").unwrap().flatten().any(is_ours)
        });
        assert_eq!(
            (self.path("state/c").exists(), self.cgroups()),
            (false, vec![])
        );
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        self.command("delete --force c").output();
    }
}
