//! Linux's 64-bit boot protocol: the first vCPU starts at the kernel's entry, with paging on.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kvm_bindings::{kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use linux_loader::loader::bootparam::{boot_e820_entry, boot_params};
use linux_loader::loader::{Elf, KernelLoader};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::machine::Machine;
use crate::mp_table;

/// Where things are put in the first MiB. The page tables are three pages, from the root down.
const PARAMETERS: u64 = 0x7000;
const TABLES: u64 = 0x9000;
const CMDLINE: u64 = 0x2_0000;
const HIGH_MEMORY: u64 = 1 << 20;

const PAGE: u64 = 4096;
const MAX_CMDLINE: usize = 2047;

/// Puts the kernel and what it reads in memory, and returns its entry.
pub fn load(machine: &Machine, kernel: &Path, initrd: &Path, cmdline: &str) -> Result<u64> {
    const E820_RAM: u32 = 1;
    const UNKNOWN_LOADER: u8 = 0xff;
    let memory = machine.memory;
    let open = |it: &Path| File::open(it).with_context(|| format!("cannot open {}", it.display()));
    let loaded = Elf::load(memory, None, &mut open(kernel)?, None)
        .with_context(|| format!("cannot load {} as an ELF kernel", kernel.display()))?;

    let mut initrd = open(initrd)?;
    let len = initrd.metadata()?.len();
    let start = machine.size.saturating_sub(len) / PAGE * PAGE;
    ensure!(start >= loaded.kernel_end, "the initramfs doesn't fit");
    memory.read_exact_volatile_from(GuestAddress(start), &mut initrd, len as usize)?;

    ensure!(cmdline.len() <= MAX_CMDLINE, "the command line is too long");
    memory.write_slice(cmdline.as_bytes(), GuestAddress(CMDLINE))?;

    let mut parameters = boot_params::default();
    parameters.hdr.boot_flag = 0xaa55;
    parameters.hdr.header = u32::from_le_bytes(*b"HdrS");
    parameters.hdr.type_of_loader = UNKNOWN_LOADER;
    parameters.hdr.cmd_line_ptr = CMDLINE as u32;
    parameters.hdr.ramdisk_image = start as u32;
    parameters.hdr.ramdisk_size = len as u32;
    for range in [0..mp_table::START, HIGH_MEMORY..machine.size] {
        parameters.e820_table[usize::from(parameters.e820_entries)] = boot_e820_entry {
            addr: range.start,
            size: range.end - range.start,
            r#type: E820_RAM,
        };
        parameters.e820_entries += 1;
    }
    memory.write_obj(parameters, GuestAddress(PARAMETERS))?;
    Ok(loaded.kernel_load.0)
}

/// Puts a vCPU in 64-bit mode, with the first GiB mapped to itself. The kernel loads its own GDT before
/// any segment, so there is none.
pub fn enter(memory: &GuestMemoryMmap, vcpu: &VcpuFd, entry: u64) -> Result<()> {
    const PRESENT_WRITABLE: u64 = 0x3;
    const HUGE: u64 = 0x80;
    const CR0_PE_PG: u64 = 1 | 1 << 31;
    const CR4_PAE: u64 = 1 << 5;
    const EFER_LME_LMA: u64 = 1 << 8 | 1 << 10;
    let links = [TABLES, TABLES + PAGE].map(|table| (table, table + PAGE));
    let blocks = (0..512).map(|index| (TABLES + 2 * PAGE + 8 * index, index << 21 | HUGE));
    for (address, target) in links.into_iter().chain(blocks) {
        memory.write_obj(target | PRESENT_WRITABLE, GuestAddress(address))?;
    }

    let flat = kvm_segment {
        limit: u32::MAX,
        present: 1,
        s: 1,
        g: 1,
        ..Default::default()
    };
    let mut state = vcpu.get_sregs()?;
    state.cs = kvm_segment {
        selector: 0x10,
        type_: 0xb,
        l: 1,
        ..flat
    };
    state.ds = kvm_segment {
        selector: 0x18,
        type_: 0x3,
        db: 1,
        ..flat
    };
    (state.es, state.ss) = (state.ds, state.ds);
    (state.cr0, state.cr3, state.cr4) = (CR0_PE_PG, TABLES, CR4_PAE);
    state.efer = EFER_LME_LMA;
    vcpu.set_sregs(&state)?;
    Ok(vcpu.set_regs(&kvm_regs {
        rip: entry,
        rsi: PARAMETERS,
        rflags: 2,
        ..Default::default()
    })?)
}
