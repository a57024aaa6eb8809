//! `/proc`. It shows what the kernel measures: other lines are left out, and other columns are 0.

mod descriptors;
mod machine;
mod maps;
mod memory;
mod mounts;
mod namespaces;
mod network;
mod process;
mod settings;
mod status;

use alloc::sync::Arc;

use fs::Inode;
use linux_abi::general::PROC_SUPER_MAGIC;

/// The root of a new procfs.
pub(crate) fn root(pids: &fs::Pids) -> Arc<Inode> {
    crate::synthetic::root("proc", PROC_SUPER_MAGIC, &machine::ROOT, pids)
}
