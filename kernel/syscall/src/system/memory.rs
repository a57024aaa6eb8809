//! The cell's memory, as programs are told of it.

/// Amounts, in bytes.
pub(crate) struct Memory {
    pub total: u64,
    pub used: u64,
    /// The part of `used` that is in files: tmpfs, the copy-on-write layer and shared memory.
    pub files: u64,
}

impl Memory {
    pub fn now() -> Self {
        let usage = pager::usage();
        let used = usage.used.min(usage.limit);
        Self {
            total: usage.limit,
            used,
            files: mm::file_bytes().min(used),
        }
    }

    pub fn free(&self) -> u64 {
        self.total - self.used
    }
}
