//! Resource limits. They are read without a lock, and written under the lock of the process's
//! timers, one of which enforces `RLIMIT_CPU`.

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_abi::task::{Resource, Rlimit};
use linux_abi::{Errno, Result};

use crate::Process;

/// Linux's `fs.nr_open`.
pub const MOST_OPEN_FILES: u64 = 1 << 20;

/// The soft and hard value of each limit.
pub(crate) struct Limits([[AtomicU64; 2]; Resource::ALL.len()]);

impl Limits {
    fn from_fn(limit: impl Fn(Resource) -> Rlimit) -> Self {
        Self(
            Resource::ALL
                .map(limit)
                .map(|limit| [limit.soft.into(), limit.hard.into()]),
        )
    }

    pub fn initial() -> Self {
        Self::from_fn(|resource| {
            let (soft, hard) = match resource {
                Resource::Stack => (8 << 20, Rlimit::INFINITY),
                Resource::Core => (0, Rlimit::INFINITY),
                Resource::OpenFiles => (MOST_OPEN_FILES, MOST_OPEN_FILES),
                Resource::LockedMemory => (8 << 20, 8 << 20),
                Resource::PendingSignals => (1 << 15, 1 << 15),
                Resource::MessageQueues => (819_200, 819_200),
                Resource::Nice | Resource::RtPriority => (0, 0),
                _ => (Rlimit::INFINITY, Rlimit::INFINITY),
            };
            Rlimit { soft, hard }
        })
    }

    pub fn duplicate(&self) -> Self {
        Self::from_fn(|resource| self.get(resource))
    }

    #[inline]
    pub fn soft(&self, resource: Resource) -> u64 {
        self.0[resource as usize][0].load(Relaxed)
    }

    pub fn get(&self, resource: Resource) -> Rlimit {
        Rlimit {
            soft: self.soft(resource),
            hard: self.0[resource as usize][1].load(Relaxed),
        }
    }

    pub fn set(&self, resource: Resource, limit: Rlimit) {
        self.0[resource as usize][0].store(limit.soft, Relaxed);
        self.0[resource as usize][1].store(limit.hard, Relaxed);
    }

    fn memory(&self) -> mm::Limits {
        mm::Limits {
            address_space: self.soft(Resource::AddressSpace),
            data: self.soft(Resource::Data),
            stack: self.soft(Resource::Stack),
        }
    }
}

/// The limits on the first process's address space.
pub fn default_memory_limits() -> mm::Limits {
    Limits::initial().memory()
}

impl Process {
    /// One of its limits.
    pub fn limit(&self, resource: Resource) -> Rlimit {
        self.limits.get(resource)
    }

    /// The limits on its address space.
    pub fn memory_limits(&self) -> mm::Limits {
        self.limits.memory()
    }

    /// Changes a limit, and gives its old value. Only the `privileged` may raise a hard limit.
    pub fn set_limit(
        self: &Arc<Self>,
        resource: Resource,
        new: Rlimit,
        privileged: bool,
    ) -> Result<Rlimit> {
        if new.soft > new.hard {
            return Err(Errno::EINVAL);
        }
        let mut timers = self.timers.lock();
        let old = self.limit(resource);
        let too_many = resource == Resource::OpenFiles && new.hard > MOST_OPEN_FILES;
        if too_many || new.hard > old.hard && !privileged {
            return Err(Errno::EPERM);
        }
        self.limits.set(resource, new);
        match resource {
            Resource::Cpu => timers.watch_cpu_limit(self),
            Resource::AddressSpace | Resource::Data | Resource::Stack => {
                if let Some(memory) = self.memory() {
                    memory.set_limits(self.memory_limits());
                }
            }
            _ => {}
        }
        Ok(old)
    }
}
