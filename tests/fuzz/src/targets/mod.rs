//! The list of targets.

mod archive;
mod bundle;
mod control;
mod dns;
mod elf;
mod files;
mod hypercalls;
mod packets;
mod rewriter;
mod virtqueue;

use crate::Target;

/// All of them. Each has a program in `fuzz_targets/` too.
pub static TARGETS: [Target; 10] = [
    archive::TARGET,
    bundle::TARGET,
    control::TARGET,
    dns::TARGET,
    elf::TARGET,
    files::TARGET,
    hypercalls::TARGET,
    packets::TARGET,
    rewriter::TARGET,
    virtqueue::TARGET,
];
