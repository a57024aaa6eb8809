//! The virtual machine and its memory, which is one range from address 0.

use anyhow::{Context, Result};
use kvm_bindings::{
    KVM_PIT_SPEAKER_DUMMY, kvm_enable_cap, kvm_pit_config, kvm_userspace_memory_region,
};
use kvm_ioctls::{Kvm, VmFd};
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap};

/// From `host/patches/kvm`.
const KVM_CAP_X86_PAGER: u32 = 1000;
/// Three pages that Intel's KVM wants, where there is no memory.
const TASK_STATE: usize = 0xfffb_d000;

pub struct Machine {
    pub kvm: Kvm,
    pub vm: VmFd,
    pub memory: &'static GuestMemoryMmap,
    pub size: u64,
}

impl Machine {
    pub fn new(size: u64) -> Result<Self> {
        let kvm = Kvm::new().context("cannot open /dev/kvm")?;
        let vm = kvm.create_vm().context("cannot make a virtual machine")?;
        vm.set_tss_address(TASK_STATE)?;
        vm.create_irq_chip()?;
        vm.create_pit2(kvm_pit_config {
            flags: KVM_PIT_SPEAKER_DUMMY,
            ..Default::default()
        })?;
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), size as usize)])?;
        let memory = &*Box::leak(Box::new(memory));
        let region = kvm_userspace_memory_region {
            memory_size: size,
            userspace_addr: memory.get_host_address(GuestAddress(0))? as u64,
            ..Default::default()
        };
        // SAFETY: the mapping is never unmapped, and this is its only slot.
        unsafe { vm.set_user_memory_region(region) }?;
        Ok(Self {
            kvm,
            vm,
            memory,
            size,
        })
    }

    /// Returns whether the host has the capability. It must come before any vCPU.
    pub fn enable_pager(&self) -> Result<bool> {
        if self.vm.check_extension_raw(KVM_CAP_X86_PAGER.into()) <= 0 {
            return Ok(false);
        }
        let request = kvm_enable_cap {
            cap: KVM_CAP_X86_PAGER,
            args: [0, self.size, 0, 0],
            ..Default::default()
        };
        (self.vm.enable_cap(&request)).context("cannot enable the Pager hypercalls")?;
        Ok(true)
    }

    /// Raises an edge on an interrupt line.
    pub fn interrupt(&self, line: u32) -> Result<(), kvm_ioctls::Error> {
        self.vm.set_irq_line(line, true)?;
        self.vm.set_irq_line(line, false)
    }

    /// Gives a range of guest memory back to the host. It then reads as zeros.
    pub fn discard(&self, start: GuestAddress, len: usize) -> Result<()> {
        let slice = self.memory.get_slice(start, len)?;
        let start = slice.ptr_guard_mut();
        // SAFETY: the range is within guest memory, to which there are no references.
        match unsafe { libc::madvise(start.as_ptr().cast(), len, libc::MADV_DONTNEED) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()).context("cannot discard guest memory"),
        }
    }
}
