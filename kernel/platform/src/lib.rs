//! All that the guest kernel asks of its host: spaces, carriers, memory, clocks and ways to wait.
//!
//! Two back ends provide them, [`process`] and [`kvm`], behind the seam in [`backend`]. Nothing above
//! this crate knows which. Outside a cell, in the unit tests of higher layers, everything but [`Space`]
//! works too.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod backend;
mod bells;
mod biased;
mod boot;
mod carrier;
pub mod clock;
mod crew;
mod file;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod halt;
mod kvm;
mod lock;
mod lookout;
pub mod mailbox;
pub mod memory;
mod panic;
mod parker;
mod process;
pub mod random;
mod runtime;
#[cfg(not(feature = "fuzz"))]
mod sharded;
mod slots;
pub mod snapshot;
mod space;
mod spin;
mod tunable;
mod wait;

pub use bells::{raise_interrupt, ring_doorbell, wait_interrupt, yield_to_monitor};
pub use biased::Biased;
pub use boot::{boot_info, counters, cpus, die, gauges, status, take_config};
pub use carrier::{count_gated_syscall, shard, yield_now};
pub use file::HostFile;
#[cfg(feature = "fuzz")]
pub use fuzz::locks::{Lock, LockGuard, ReadGuard, RwLock, RwLock as ShardedLock, WriteGuard};
pub use gate::{Exit, FpuState, Registers, Trap, UserContext, lends_keys};
pub use lock::Once;
#[cfg(not(feature = "fuzz"))]
pub use lock::{Lock, LockGuard, ReadGuard, RwLock, WriteGuard};
pub use lookout::set_lookouts_task;
pub use memory::{direct, physical};
pub use parker::{
    Parker, WaitError, Wakeups, expect_frames, interrupted, park, park_uninterruptible,
};
#[cfg(not(feature = "fuzz"))]
pub use sharded::ShardedLock;
pub use slots::{carriers, has_leavers, publish_counters, sweep_carriers};
pub use space::{Extent, Job, Keepsake, Space, shed_tables};
pub use spin::{cpu_is_free, poll_briefly};
pub use tunable::Tunable;
pub use wait::{Listener, WaitQueue};

/// What [`entry!`] expands to needs these.
#[doc(hidden)]
pub mod image {
    pub use gate::copy_routine;
    pub use gate::interrupt::entry as interrupt;
    pub use hypercall::kvm::ENTRY_OFFSET;
    pub use hypercall::process::{HANDLER_OFFSET, RESTORER_OFFSET, RESUME_OFFSET};

    pub use crate::boot::{BOOT_STACK, start};
    pub use crate::kvm::enter as enter_kvm;
    pub use crate::panic::panic;
    pub use crate::process::{FIRST_CHECKPOINT, Process, resume};
}

/// Whether an allocation that may fail has been asked to. Only a fuzzing build can ask.
#[inline(always)]
pub fn is_refused() -> bool {
    cfg_select! {
        feature = "fuzz" => fuzz::faults::is_due(),
        _ => false,
    }
}

/// `AT_HWCAP2`: applications may use `rdfsbase` and `wrfsbase`.
pub const HWCAP2: u64 = 2;
