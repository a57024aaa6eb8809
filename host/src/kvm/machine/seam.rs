//! A runner's machine and its first vCPU, unconfined, in the calling process.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use hypercall::kvm::{FIRST_GRANULES, Mailbox};
use hypercall::shared::Bells;
use kvm_ioctls::Kvm;

use super::{Failure, Machine, Reports, Step, lock};
use crate::kvm::vcpu::{self, Vcpu};

/// It must last as long as its thread, and takes a runner's descriptors to be in their places.
pub struct Runner(Vcpu<'static>);

impl Runner {
    /// `device` answers KVM's requests. The machine has a second vCPU, which has no thread.
    pub fn new(device: OwnedFd, reports: Reports, limit: u64) -> Result<Self, Failure> {
        // SAFETY: it is ours.
        let kvm = unsafe { Kvm::from_raw_fd(device.into_raw_fd()) };
        let machine = Machine::new(&kvm, Box::leak(reports.into()), 2, limit)?;
        let file = machine.vm.create_vcpu(0).step("make a vCPU")?;
        vcpu::take_kicks()?;
        Vcpu::new(Box::leak(machine.into()), 0, file).map(Self)
    }

    /// Runs the vCPU until that fails, and says what it couldn't do.
    pub fn run(&mut self) -> &'static str {
        let (action, _) = self.0.run().expect_err("it returns only if it fails");
        self.0.set_ticking(false);
        action
    }

    /// The vCPU's mailbox, and the cell's bells.
    pub fn pages(&self) -> (&'static Mailbox, &'static Bells) {
        (self.0.machine.mailbox(0), self.0.machine.bells())
    }

    /// The address of guest-physical 0.
    pub fn base(&self) -> usize {
        self.0.machine.base
    }

    /// Takes back what no hypercall can: the start, and the later slots.
    pub fn rewind(&self) {
        lock(&self.0.machine.granules).truncate(FIRST_GRANULES.len());
        self.0.machine.has_started.store(0, SeqCst);
    }
}
