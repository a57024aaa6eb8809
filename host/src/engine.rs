//! What runs the guest kernel: all that the monitor does differently on the two platforms.

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hypercall::kvm::found;
use hypercall::layout::{DIRECT_MAP, IMAGE};

use crate::config::{Isolation, Platform};
use crate::error::{Context, Result};
use crate::image::Image;
use crate::kvm::{self, Vm};
use crate::memory::Memory;
use crate::process::loader::{Extras, FAILED_STEP, Loader};
use crate::process::spawn::{Plan, Spawned, spawn};

pub enum Engine {
    Process { loader: Loader, keys: bool },
    Kvm(Vm),
}

impl Engine {
    /// Starts the cell's first process, which waits until guest memory is ready.
    pub fn start(
        platform: Platform,
        plan: &Plan,
        limit: u64,
        image: &mut Image,
        extras: Extras,
    ) -> Result<(Spawned, Self)> {
        if platform == Platform::Kvm {
            // A virtual machine has nothing but guest memory to run from.
            image.home = None;
            let (spawned, vm) = kvm::start(plan, limit, DIRECT_MAP + IMAGE.start + image.entry)?;
            return Ok((spawned, Self::Kvm(vm)));
        }
        let keys = crate::host::has_keys();
        let loader = Loader::new(image, extras, keys);
        let spawned = spawn(
            plan,
            &loader.elf(),
            image.home.as_ref().map(|home| home.file.as_fd()),
            extras,
        )?;
        Ok((spawned, Self::Process { loader, keys }))
    }

    pub fn platform(&self) -> Platform {
        match self {
            Self::Process { .. } => Platform::Process,
            Self::Kvm(_) => Platform::Kvm,
        }
    }

    /// What keeps applications from the kernel.
    pub fn isolation(&self) -> Isolation {
        match self {
            Self::Kvm(vm) if vm.has(found::ADDRESS_SPACE) => Isolation::AddressSpace,
            _ => Isolation::Mpk,
        }
    }

    /// Whether the kernel has a key, and that is enforced.
    pub fn has_keys(&self) -> bool {
        match self {
            Self::Process { keys, .. } => *keys,
            Self::Kvm(vm) => vm.has(found::KEYS_ENFORCED) && !vm.has(found::ADDRESS_SPACE),
        }
    }

    /// What to tell a user who asked for `wanted`.
    pub fn remark(&self, wanted: Isolation) -> Option<&'static str> {
        match self {
            Self::Process { keys: true, .. } => None,
            Self::Process { .. } => Some(
                "warning: no protection keys on this CPU, so the program can corrupt its own cell; the host is no less safe",
            ),
            Self::Kvm(vm) => vm.remark(wanted),
        }
    }

    /// Fails if it was the host's own side that ended the cell, with this status.
    pub fn check(&self, memory: &Memory, status: i32) -> Result<()> {
        match self {
            Self::Process { loader, .. } => {
                // SAFETY: it is an atomic.
                let step = unsafe { memory.shared::<AtomicU64>(FAILED_STEP) };
                let failure =
                    |purpose| Err(std::io::Error::from_raw_os_error(status)).context(purpose);
                loader.purpose(step.load(Relaxed)).map_or(Ok(()), failure)
            }
            Self::Kvm(vm) => vm.check(),
        }
    }

    pub fn vm(&self) -> Option<&crate::kvm::Vm> {
        match self {
            Self::Process { .. } => None,
            Self::Kvm(vm) => Some(vm),
        }
    }
}
