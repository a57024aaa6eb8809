//! The host's side of the `process` platform: starting a cell as confined host processes, and
//! keeping them within their limits.

pub mod accounts;
pub mod backing;
pub mod bpf;
pub mod calls;
pub mod carriers;
pub mod census;
pub mod cgroup;
pub mod confine;
pub mod filter;
pub mod janitor;
pub mod landlock;
pub mod loader;
pub mod page_cache;
pub mod reports;
pub mod spawn;
pub mod throttle;
pub mod watchdog;

/// The flags of a child that has the monitor's memory and descriptors, while the monitor waits.
const BORROWING: libc::c_int = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;

/// Grows the caller's table of descriptors now, given any one of them. Once threads or carriers
/// share a table, the host takes milliseconds over each doubling.
pub fn reserve_descriptors(any: impl std::os::fd::AsFd) {
    _ = rustix::io::fcntl_dupfd_cloexec(any, 1000);
}

/// Closes every other descriptor. It is safe between `fork` and `execve`.
///
/// # Safety
/// Nothing that owns one of them runs in this process again.
pub unsafe fn close_all_but<const N: usize>(mut kept: [std::os::fd::RawFd; N]) {
    kept.sort_unstable();
    let mut from = 0;
    for end in kept.into_iter().chain([i32::MAX]) {
        if from < end {
            // SAFETY: the caller's promise.
            unsafe { libc::syscall(libc::SYS_close_range, from, end - 1, 0) };
        }
        from = end.saturating_add(1);
    }
}
