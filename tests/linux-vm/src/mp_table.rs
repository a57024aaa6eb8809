//! The table of Intel's MultiProcessor Specification 1.4, from which a Linux without ACPI learns of its
//! CPUs and its I/O APIC.

use anyhow::Result;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

/// The last KiB of base memory, which is one of the places that are searched.
pub const START: u64 = 639 << 10;

const LOCAL_APIC: u32 = 0xfee0_0000;
const IO_APIC: u32 = 0xfec0_0000;
const REVISION: u8 = 4;
const POINTER_SIZE: u32 = 16;
const HEADER_SIZE: usize = 44;

pub fn write(memory: &GuestMemoryMmap, cpus: u8) -> Result<()> {
    let entries = entries(cpus);
    let body = entries.concat();
    let table = [
        &b"PCMP"[..],
        &((HEADER_SIZE + body.len()) as u16).to_le_bytes(),
        &[REVISION, 0],
        b"PARACELL",
        b"LINUX-VM    ",
        &[0; 6],
        &(entries.len() as u16).to_le_bytes(),
        &LOCAL_APIC.to_le_bytes(),
        &[0; 4],
        &body,
    ];
    let pointer = [
        &b"_MP_"[..],
        &(START as u32 + POINTER_SIZE).to_le_bytes(),
        &[1, REVISION],
        &[0; 6],
    ];
    let both = [summed(pointer.concat(), 10), summed(table.concat(), 7)];
    Ok(memory.write_slice(&both.concat(), GuestAddress(START))?)
}

/// Each starts with its kind. The CPUs have the first APIC ids, and each ISA line has the pin of its number.
fn entries(cpus: u8) -> Vec<Vec<u8>> {
    const ENABLED: u8 = 1;
    const BOOTS: u8 = 2;
    const APIC_VERSION: u8 = 0x14;
    let io_apic = cpus;
    let processor = |id| {
        let flags = if id == 0 { ENABLED | BOOTS } else { ENABLED };
        [&[0, id, APIC_VERSION, flags][..], &[0; 16]].concat()
    };
    let mut entries = Vec::from_iter((0..cpus).map(processor));
    entries.push([&[1, 0][..], b"ISA   "].concat());
    entries.push([[2, io_apic, APIC_VERSION, ENABLED], IO_APIC.to_le_bytes()].concat());
    entries.extend((0..16).map(|line| vec![3, 0, 0, 0, 0, line, io_apic, line]));
    entries
}

/// Sets one byte so that all add up to 0.
fn summed(mut bytes: Vec<u8>, checksum: usize) -> Vec<u8> {
    bytes[checksum] = bytes.iter().fold(0, |sum: u8, &it| sum.wrapping_sub(it));
    bytes
}
