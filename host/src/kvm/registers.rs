//! Makes the vCPUs, in the state that [`hypercall::kvm`] describes.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use hypercall::kvm::*;
use hypercall::layout::DIRECT_MAP;
use kvm_bindings::{
    CpuId, KVM_MAX_CPUID_ENTRIES, Msrs, kvm_cpuid_entry2, kvm_device_attr, kvm_dtable,
    kvm_msr_entry, kvm_regs, kvm_segment, kvm_xcrs,
};
use kvm_ioctls::{Kvm, VcpuFd};
use rustix::io::Errno;

use super::machine::Machine;
use super::runner::{Failure, Step};
use crate::error::checked;

const KVM_SET_DEVICE_ATTR: libc::Ioctl = 0x4018_aee1;
const KVM_GET_STATS_FD: libc::Ioctl = 0xaece;

/// PE, MP, ET, NE, WP, AM and PG.
const CR0: u64 = 0x8005_0033;
/// PAE, OSFXSR, OSXMMEXCPT, FSGSBASE and OSXSAVE; and PKE.
const CR4: u64 = 0x5_0620;
const CR4_KEYS: u64 = 1 << 22;
/// SCE, LME, LMA and NXE.
const EFER: u64 = 0xd01;
/// x87, SSE, AVX, AVX-512 and PKRU.
const XCR0: u32 = 0x2e7;
/// TF, IF, DF, NT and AC, which `syscall` clears.
const SYSCALL_MASK: u64 = 0x4_4700;

const MSR_TSC: u32 = 0x10;
const MSR_STAR: u32 = 0xc000_0081;
const MSR_LSTAR: u32 = 0xc000_0082;
const MSR_SYSCALL_MASK: u32 = 0xc000_0084;

fn leaf(cpuid: &CpuId, function: u32) -> kvm_cpuid_entry2 {
    let found = cpuid
        .as_slice()
        .iter()
        .find(|it| it.function == function && it.index == 0);
    found.copied().unwrap_or_default()
}

/// `entry` is the address of the image's entry point.
pub fn make_vcpus(kvm: &Kvm, machine: &Machine, entry: usize) -> Result<Vec<VcpuFd>, Failure> {
    let mut cpuid = kvm
        .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
        .step("ask KVM about the CPU")?;
    for entry in cpuid.as_mut_slice() {
        if entry.function == pager::LEAF && machine.has_pager {
            entry.eax |= pager::FEATURE;
        }
    }
    if leaf(&cpuid, 0x8000_0008).eax & 0xff < PHYSICAL_BITS {
        return Err((
            "give a virtual machine physical addresses of 39 bits",
            Errno::NOTSUP,
        ));
    }
    let make = |number| {
        let vcpu = machine.vm.create_vcpu(number as u64).step("make a vCPU")?;
        vcpu.set_cpuid2(&cpuid).step("describe the CPU to KVM")?;
        set_modes(&vcpu, &cpuid, number)?;
        let (rip, rsp) = (
            (entry + ENTRY_OFFSET) as u64,
            (DIRECT_MAP + cpu_area(number).end) as u64,
        );
        let regs = kvm_regs {
            rip,
            rsp,
            rdi: number as u64,
            rflags: 0x202,
            ..kvm_regs::default()
        };
        vcpu.set_regs(&regs).step("set a vCPU's registers")?;
        share_the_tsc(&vcpu).and(Ok(vcpu))
    };
    let vcpus: Vec<_> = (0..machine.threads.len())
        .map(make)
        .collect::<Result<_, _>>()?;
    // SAFETY: the request takes nothing, and the new descriptor is ours.
    let statistics = |vcpu: &VcpuFd| unsafe {
        checked(libc::ioctl(vcpu.as_raw_fd(), KVM_GET_STATS_FD, 0))
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
    };
    _ = machine
        .statistics
        .set(vcpus.iter().flat_map(statistics).collect());
    Ok(vcpus)
}

fn set_modes(vcpu: &VcpuFd, cpuid: &CpuId, number: usize) -> Result<(), Failure> {
    const ACTION: &str = "put a vCPU in long mode";
    const PKU: u32 = 1 << 3;
    let mut sregs = vcpu.get_sregs().step(ACTION)?;
    let flat = kvm_segment {
        limit: u32::MAX,
        present: 1,
        dpl: 3,
        s: 1,
        g: 1,
        ..kvm_segment::default()
    };
    let unused = kvm_segment {
        unusable: 1,
        ..kvm_segment::default()
    };
    sregs.cs = kvm_segment {
        selector: USER_CODE,
        type_: 0xb,
        l: 1,
        ..flat
    };
    sregs.ss = kvm_segment {
        selector: USER_DATA,
        type_: 3,
        db: 1,
        ..flat
    };
    [sregs.ds, sregs.es, sregs.fs, sregs.gs, sregs.ldt] = [unused; 5];
    // It has no map of ports, so ring 3 can use none.
    let base = (cpu_page(number) + TSS_OFFSET) as u64;
    sregs.tr = kvm_segment {
        base,
        limit: 103,
        selector: 0x40,
        type_: 0xb,
        present: 1,
        ..kvm_segment::default()
    };
    let table = |base: usize, limit| kvm_dtable {
        base: base as u64,
        limit,
        ..kvm_dtable::default()
    };
    (sregs.gdt, sregs.idt) = (table(GDT, 0x7f), table(IDT, 0xfff));
    let keys = if leaf(cpuid, 7).ecx & PKU != 0 {
        CR4_KEYS
    } else {
        0
    };
    (sregs.cr0, sregs.cr3, sregs.cr4, sregs.efer) = (CR0, ROOT as u64, CR4 | keys, EFER);
    vcpu.set_sregs(&sregs).step(ACTION)?;

    let mut xcrs = kvm_xcrs {
        nr_xcrs: 1,
        ..kvm_xcrs::default()
    };
    xcrs.xcrs[0].value = (leaf(cpuid, 0xd).eax & XCR0).into();
    vcpu.set_xcrs(&xcrs)
        .step("give a vCPU its vector registers")?;
    let star = u64::from(USER_CODE - 16) << 48 | u64::from(NUCLEUS_CODE) << 32;
    set_msrs(
        vcpu,
        &[
            (MSR_STAR, star),
            (MSR_LSTAR, SYSCALL_ENTRY as u64),
            (MSR_SYSCALL_MASK, SYSCALL_MASK),
        ],
    )
}

fn set_msrs(vcpu: &VcpuFd, values: &[(u32, u64)]) -> Result<(), Failure> {
    let entry = |&(index, data)| kvm_msr_entry {
        index,
        data,
        ..kvm_msr_entry::default()
    };
    let msrs = Msrs::from_entries(&values.iter().map(entry).collect::<Vec<_>>());
    match msrs.map(|msrs| vcpu.set_msrs(&msrs)) {
        Ok(Ok(count)) if count == values.len() => Ok(()),
        _ => Err(("set a vCPU's MSRs", Errno::INVAL)),
    }
}

/// The clock page is a function of the host's TSC, so the guest's must be the same.
fn share_the_tsc(vcpu: &VcpuFd) -> Result<(), Failure> {
    let offset = 0u64;
    let attribute = kvm_device_attr {
        addr: &raw const offset as u64,
        ..kvm_device_attr::default()
    };
    // SAFETY: group 0 and attribute 0 are the TSC's offset, which it reads. Every x86-64 CPU has `rdtsc`.
    unsafe {
        match libc::ioctl(vcpu.as_raw_fd(), KVM_SET_DEVICE_ATTR, &raw const attribute) {
            0 => Ok(()),
            // Before Linux 5.16 it can only be set, and is then behind by the time that takes.
            _ => set_msrs(vcpu, &[(MSR_TSC, std::arch::x86_64::_rdtsc())]),
        }
    }
}
