//! The host's side of the `process` platform: starting a cell as confined host processes, and
//! keeping them within their limits.

pub mod backing;
pub mod calls;
pub mod carriers;
pub mod confine;
pub mod filter;
pub mod loader;
pub mod spawn;
pub mod watchdog;

/// Grows the caller's table of descriptors now, given any one of them. Once threads or carriers
/// share a table, the host takes milliseconds over each doubling.
pub fn reserve_descriptors(any: impl std::os::fd::AsFd) {
    _ = rustix::io::fcntl_dupfd_cloexec(any, 1000);
}
