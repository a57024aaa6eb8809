//! ParaCell runs an untrusted Linux program in a *cell*, a sandbox with a guest kernel of its own.
//! This library is the host's side: the *monitor*, which boots that kernel, confines it, serves its
//! devices and enforces its limits.
//!
//! ```no_run
//! use std::io::{stderr, stdin, stdout};
//! use std::os::fd::AsFd;
//!
//! let mut config = paracell::Config::new("echo");
//! config.args = vec!["hello".into()];
//! config.memory = Some(64 << 20);
//! let stdio = paracell::Stdio {
//!     stdin: stdin().as_fd().try_clone_to_owned()?,
//!     stdout: stdout().as_fd().try_clone_to_owned()?,
//!     stderr: stderr().as_fd().try_clone_to_owned()?,
//! };
//! assert_eq!(paracell::Cell::new(config)?.run(stdio)?.end.status(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod boot;
mod cell;
mod clock;
#[doc(hidden)]
pub mod commands;
mod config;
mod confinement;
mod devices;
mod engine;
mod error;
mod event;
mod exec;
mod executable;
pub mod host;
mod image;
mod kvm;
mod limits;
mod memory;
mod monitor;
mod net;
mod notices;
#[doc(hidden)]
pub mod oci;
mod outcome;
mod panic;
mod process;
mod program;
pub mod registry;
mod root;
#[cfg(feature = "seams")]
#[doc(hidden)]
pub mod seams;
mod share;
mod signals;
mod usage;
mod warden;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cell::Cell;
pub use config::{Backing, Cgroup, Config, Gate, Isolation, Platform, Root, Terminal, Volume};
pub use devices::stdio::Stdio;
pub use error::{Error, describe, printable};
pub use exec::{Exec, Process};
pub use ipnet::IpNet;
pub use linux_abi::Capabilities;
pub use net::{Mode, Network, Publish, Rule};
pub use outcome::{End, Outcome, Stats};
pub use paracell_image::Pull;
pub use signals::{parse_signal, signal_name};
pub use usage::Usage;

/// Locks a mutex, even one whose holder has panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
