//! The lab without the tests, and with shadow paging, for a job that brings its own programs.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Machine, initramfs};
use crate::shell;

/// What the job writes to this serial port comes back from [`run`].
pub const RESULTS: &str = "/dev/ttyS2";

/// Boots the kernel that was built in `home`, with a copy of `files` at its root, and runs a script that must
/// succeed. The console goes to standard error.
pub fn run(home: &Path, files: &Path, job: &str, timeout: u32) -> Result<String> {
    let own = tempfile::TempDir::with_prefix_in("run-", shell::target_dir().join("lab"))?;
    let initramfs = initramfs::build_bare(own.path(), files, job)?;
    let machine = Machine {
        // With two, a Linux guest often ends up spinning with its interrupts off.
        cpus: 1,
        npt: 0,
        has_keys: true,
        timeout,
        console: io::stderr().into(),
    };
    let status = machine.boot(own.path(), &home.join("bzImage"), &initramfs)?;
    ensure!(status == 0, "the lab's job ended with status {status}");
    Ok(fs::read_to_string(own.path().join("results"))?)
}
