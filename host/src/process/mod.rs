//! The host's side of the `process` platform: starting a cell as confined host processes, and
//! keeping them within their limits.

pub mod backing;
pub mod carriers;
pub mod confine;
pub mod filter;
pub mod loader;
pub mod spawn;
pub mod watchdog;
