//! The host's page tables for the direct map.
//!
//! A space gets a table for each block that its carriers touch there, and unbinding the block leaves
//! that table behind. Only mapping the range afresh frees it on every host.

use hypercall::layout::{DIRECT_MAP, GATE_AREAS, MEMORY_SIZE, USER};
use hypercall::process::{HostCall, MEMORY_FD};
use linux_abi::general::{MADV_DONTDUMP, MAP_FIXED, MAP_SHARED};

use super::memory::{self, READ_WRITE};
use super::{call, space};
use crate::boot_info;

/// What lies below is small, and holds the image.
const START: usize = GATE_AREAS.start;

/// Frees the tables of the caller's space. What is in use is faulted back by the host alone.
pub fn shed_tables() {
    let flags = (MAP_SHARED | MAP_FIXED) as usize;
    let (start, len) = (DIRECT_MAP + START, MEMORY_SIZE - START);
    let args = [start, len, READ_WRITE, flags, MEMORY_FD as usize, START];
    // SAFETY: the new mapping shows the same bytes, and takes the old one's place in one step.
    if unsafe { call::host(HostCall::Mmap, args) }.is_ok() {
        protect();
    }
}

/// Gives the caller's direct map what a new mapping lacks. A new space needs this too, as it may
/// have been cloned from one that was between the two steps.
pub(super) fn protect() {
    let _ = memory::advise(DIRECT_MAP + START, MEMORY_SIZE - START, MADV_DONTDUMP);
    let key = boot_info().key as usize;
    let (start, len) = (DIRECT_MAP + GATE_AREAS.end, MEMORY_SIZE - GATE_AREAS.end);
    // SAFETY: only the key changes, to the one that the kernel runs with.
    let give_key = || unsafe { call::host(HostCall::PkeyMprotect, [start, len, READ_WRITE, key]) };
    if key != 0 && give_key().is_err() {
        // It takes one more mapping, and the space has had all that it may.
        space::unmap_here(USER);
        give_key().expect("the host refused to give the kernel its key");
    }
}
