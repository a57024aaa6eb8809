//! Flags of the memory calls.

use bitflags::bitflags;
use linux_raw_sys::general as raw;

/// The size of a page.
pub const PAGE_SIZE: usize = 4096;

bitflags! {
    /// `PROT_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Prot: u32 {
        /// May be read.
        const READ = raw::PROT_READ;
        /// May be written.
        const WRITE = raw::PROT_WRITE;
        /// May be executed.
        const EXEC = raw::PROT_EXEC;
        /// Accepted, and means nothing on x86.
        const SEM = raw::PROT_SEM;
        /// For `mprotect`: reach down to the start of a growing stack.
        const GROWSDOWN = raw::PROT_GROWSDOWN;
        /// For `mprotect`: reach up to the end of a stack that grows up.
        const GROWSUP = raw::PROT_GROWSUP;
    }

    /// `MAP_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MapFlags: u32 {
        /// Writes are shared. With `PRIVATE` too, this is `MAP_SHARED_VALIDATE`.
        const SHARED = raw::MAP_SHARED;
        /// Writes are private.
        const PRIVATE = raw::MAP_PRIVATE;
        /// Exactly here, replacing what was there.
        const FIXED = raw::MAP_FIXED;
        /// Zeroed memory, with no file.
        const ANONYMOUS = raw::MAP_ANONYMOUS;
        /// In the first 2 GiB.
        const LOW_32BIT = raw::MAP_32BIT;
        /// Grows down, as a stack does.
        const GROWSDOWN = raw::MAP_GROWSDOWN;
        /// Ignored by Linux.
        const DENYWRITE = raw::MAP_DENYWRITE;
        /// Ignored by Linux.
        const EXECUTABLE = raw::MAP_EXECUTABLE;
        /// Locked in memory.
        const LOCKED = raw::MAP_LOCKED;
        /// Not counted against the commit limit.
        const NORESERVE = raw::MAP_NORESERVE;
        /// Faulted in at once.
        const POPULATE = raw::MAP_POPULATE;
        /// Cancels `POPULATE`.
        const NONBLOCK = raw::MAP_NONBLOCK;
        /// A thread's stack.
        const STACK = raw::MAP_STACK;
        /// From hugetlbfs.
        const HUGETLB = raw::MAP_HUGETLB;
        /// Exactly here, or fail.
        const FIXED_NOREPLACE = raw::MAP_FIXED_NOREPLACE;
    }

    /// `MREMAP_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RemapFlags: u32 {
        /// The mapping may move.
        const MAYMOVE = raw::MREMAP_MAYMOVE;
        /// It moves to the given address.
        const FIXED = raw::MREMAP_FIXED;
        /// The old range stays mapped, and empty.
        const DONTUNMAP = raw::MREMAP_DONTUNMAP;
    }
}
