//! All that the guest kernel asks of its host: spaces, carriers, memory, clocks and ways to wait.
//!
//! The `process` back end does these with a few host calls. Nothing above this crate knows that.
//! Outside a cell, in the unit tests of higher layers, everything but [`Space`] works too.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

pub mod clock;
mod lock;
mod lookout;
mod parker;
mod process;
pub mod random;
mod runtime;
mod spin;
mod wait;

pub use gate::{Exit, FpuState, Registers, Trap, UserContext};
pub use lock::{Lock, LockGuard, Once, ReadGuard, RwLock, WriteGuard};
pub use lookout::set_lookouts_task;
pub use parker::{
    Parker, WaitError, Wakeups, expect_frames, interrupted, park, park_uninterruptible,
};
pub use process::bells::{raise_interrupt, ring_doorbell, wait_interrupt, yield_to_monitor};
pub use process::boot::{boot_info, counters, cpus, die, gauges, status, take_boot_config};
pub use process::call::yield_now;
pub use process::carrier::{count_gated_syscall, shard};
pub use process::file::HostFile;
pub use process::memory::{self, direct, physical};
pub use process::slots::{carriers, has_leavers, publish_counters, sweep_carriers};
pub use process::space::{Extent, Job, Keepsake, Space};
pub use process::tables::shed_tables;
pub use spin::poll_briefly;
pub use wait::{Listener, WaitQueue};

/// What [`entry!`] expands to needs these.
#[doc(hidden)]
pub mod image {
    pub use gate::copy_routine;
    pub use gate::interrupt::entry as interrupt;
    pub use hypercall::process::{HANDLER_OFFSET, RESTORER_OFFSET};

    pub use crate::process::boot::{BOOT_STACK, Process, panic, start};
}

/// `AT_HWCAP2`: applications may use `rdfsbase` and `wrfsbase`.
pub const HWCAP2: u64 = 2;
