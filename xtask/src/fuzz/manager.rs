//! Configures `syz-manager`, and runs it in namespaces that have no network but their own loopback.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::sources;

/// Its arguments are the work folder, the seconds and the manager. The cells' volumes are in a tmpfs
/// that they can't outgrow, and the addresses are those that lead back to them. An interrupt ends the cell too, and that waits for its audit.
const SCRIPT: &str = r#"
    set -e
    ip link set lo up
    ip address add 172.20.20.187 dev lo
    ip address add fc01:: dev lo
    mount -t tmpfs -o size=256m,nr_inodes=100k scratch "$1/scratch"
    timeout --foreground --signal INT --kill-after 120 "$2" "$3" -config "$1/manager.json"
"#;
/// The status of `timeout` when the time was up.
const LASTED: i32 = 124;

/// Runs it for so long, with its output in `manager.log`.
pub fn run(work: &Path, syzkaller: &Path, procs: u32, duration: Duration) -> Result<()> {
    configure(work, syzkaller, procs)?;
    let path = work.join("manager.log");
    let log = File::create(&path)?;
    println!("Fuzzing. {} shows how it goes.", path.display());
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "--mount",
        "--pid",
        "--mount-proc",
    ]);
    command
        .args(["--kill-child", "sh", "-c", SCRIPT, "sh"])
        .arg(work);
    command.arg(duration.as_secs().max(1).to_string());
    command.arg(syzkaller.join("bin/syz-manager"));
    let status = command.stdout(log.try_clone()?).stderr(log).status()?;
    let has_lasted = status.code() == Some(LASTED);
    ensure!(
        has_lasted,
        "syz-manager ended early ({status}): see its log"
    );
    Ok(())
}

fn configure(work: &Path, syzkaller: &Path, procs: u32) -> Result<()> {
    // The manager takes its seeds from syzkaller's tree, so it is shown one that has ours too.
    let (tree, seeds) = (work.join("syzkaller"), "sys/linux/test");
    fs::create_dir_all(tree.join(seeds))?;
    symlink(syzkaller.join("bin"), tree.join("bin"))?;
    for entry in fs::read_dir(syzkaller.join(seeds)).into_iter().flatten() {
        let entry = entry?;
        symlink(entry.path(), tree.join(seeds).join(entry.file_name()))?;
    }
    super::seeds::write(&tree.join(seeds))?;
    let disabled = fs::read_to_string(sources().join("disabled.txt"))?;
    let disabled = disabled.lines().filter(|line| !line.starts_with('#'));
    let config = json!({
        "name": "paracell",
        "target": "linux/amd64",
        "type": "gvisor",
        "http": "127.0.0.1:56741",
        "workdir": work,
        "syzkaller": tree,
        "image": sources().join("runsc.sh"),
        "vm": { "count": 1, "runsc_args": format!("-work={}", work.display()) },
        "procs": procs,
        "sandbox": "none",
        "cover": true,
        "reproduce": false,
        "disable_syscalls": Vec::from_iter(disabled.flat_map(str::split_whitespace)),
        "experimental": { "remote_cover": false, "descriptions_mode": "any" },
    });
    Ok(fs::write(work.join("manager.json"), format!("{config:#}"))?)
}
