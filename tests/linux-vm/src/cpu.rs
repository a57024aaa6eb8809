//! A vCPU: what it says of itself, and its loop.

use anyhow::{Result, bail};
use kvm_bindings::KVM_MAX_CPUID_ENTRIES;
use kvm_ioctls::{VcpuExit, VcpuFd};

use crate::bus::Bus;
use crate::machine::Machine;

/// In the lab, that timer fires late by about the host's uptime, so it isn't offered.
const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const KVM_CPUID_FEATURES: u32 = 0x4000_0001;
/// From `host/patches/kvm`.
const KVM_FEATURE_PAGER: u32 = 1 << 23;

/// The keyboard controller's port, and the command on which it resets the machine.
const KEYBOARD: u16 = 0x64;
const RESET: u8 = 0xfe;

/// It has nearly all that KVM supports, and is a package of its own.
pub fn create(machine: &Machine, index: u8, has_pager: bool) -> Result<VcpuFd> {
    let vcpu = machine.vm.create_vcpu(index.into())?;
    let mut cpuid = machine.kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
    for leaf in cpuid.as_mut_slice() {
        match leaf.function {
            1 => {
                leaf.ebx = u32::from(index) << 24 | 1 << 16 | leaf.ebx & 0xffff;
                leaf.ecx = leaf.ecx & !TSC_DEADLINE | HYPERVISOR;
            }
            0xb | 0x1f => leaf.edx = index.into(),
            KVM_CPUID_FEATURES if has_pager => leaf.eax |= KVM_FEATURE_PAGER,
            0x8000_0008 => leaf.ecx = 0,
            0x8000_001e => leaf.eax = index.into(),
            _ => {}
        }
    }
    vcpu.set_cpuid2(&cpuid)?;
    Ok(vcpu)
}

/// Returns when the guest resets the machine.
pub fn run(mut vcpu: VcpuFd, bus: &Bus) -> Result<()> {
    loop {
        match vcpu.run() {
            Ok(VcpuExit::Shutdown | VcpuExit::IoOut(KEYBOARD, [RESET])) => return Ok(()),
            // Linux waits for the controller to be ready.
            Ok(VcpuExit::IoIn(KEYBOARD, data)) => data.fill(0),
            Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
            Ok(VcpuExit::IoOut(port, data)) => bus.write_port(port, data)?,
            Ok(VcpuExit::MmioRead(address, data)) => bus.read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => bus.write(address, data)?,
            Ok(exit) => bail!("a vCPU stopped: {exit:?}"),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => bail!("cannot run a vCPU: {error}"),
        }
    }
}
