//! `/proc`. It shows what the kernel measures: other lines are left out, and other columns are 0.

mod descriptors;
mod machine;
mod maps;
mod mounts;
mod process;
mod settings;
mod status;

use alloc::sync::Arc;

use fs::{Inode, Location};
use linux_abi::Result;
use linux_abi::fs::MountFlags;
use linux_abi::general::PROC_SUPER_MAGIC;

/// The root of a new procfs.
pub(crate) fn root() -> Arc<Inode> {
    crate::synthetic::root("proc", PROC_SUPER_MAGIC, &machine::ROOT)
}

/// Mounts `/proc`, `/sys` and `/sys/fs/cgroup`.
pub fn mount_proc(at: &Location) -> Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    fs::mount(at, root(), flags)?;
    let top = &fs::mounts()[0];
    let flags = flags | MountFlags::RDONLY;
    fs::mount(
        &fs::make_directories(top, b"/sys")?,
        crate::sysfs::root(),
        flags,
    )?;
    let groups = fs::make_directories(top, b"/sys/fs/cgroup")?;
    fs::mount(&groups, crate::sysfs::cgroup(), flags)
}
