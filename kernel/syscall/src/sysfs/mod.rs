//! `/sys`: the cell's CPUs, its one memory node, its huge pages, and its interfaces.

mod cgroup;
pub(crate) mod cpus;
mod network;

use alloc::sync::Arc;

use fs::Inode;
use hypercall::boot::BootInfo;
use hypercall::layout::BLOCK_SIZE;
use linux_abi::general::SYSFS_MAGIC;

pub use self::cgroup::CPU_QUOTA;
pub(crate) use self::cgroup::cgroup;
use crate::synthetic::{Entry, value};

static ROOT: Entry = Entry::directory(
    "",
    &[
        Entry::directory("class", &[network::CLASS]),
        Entry::directory("devices", &[Entry::directory("system", cpus::SYSTEM)]),
        Entry::directory("fs", &[Entry::directory("cgroup", &[])]),
        Entry::directory(
            "kernel",
            &[
                #[cfg(feature = "fuzz")]
                crate::fuzz::DEBUG,
                Entry::directory("mm", &[HUGE_PAGES]),
            ],
        ),
    ],
);

const HUGE_PAGES: Entry = Entry::directory(
    "transparent_hugepage",
    &[
        value!("enabled", huge_page_policy()),
        value!("hpage_pmd_size", BLOCK_SIZE),
    ],
);

/// The root of a new sysfs.
pub(crate) fn root(pids: &fs::Pids) -> Arc<Inode> {
    crate::synthetic::root("sysfs", SYSFS_MAGIC, &ROOT, pids)
}

fn huge_page_policy() -> &'static str {
    match platform::boot_info().flags & BootInfo::HUGE_FLAG {
        0 => "always madvise [never]",
        _ => "[always] madvise never",
    }
}
