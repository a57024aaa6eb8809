//! The vDSO: a shared library of one page, which tells the time without entering the kernel.
//!
//! `vdso.s` spells out the whole ELF file, so it needs no linker of its own. It finds the monitor's
//! [`Clock`] in the page before it, and does the same sum as [`Clock::read`].

use core::arch::global_asm;
use core::mem::offset_of;

use hypercall::shared::Clock;
use linux_abi::Syscall;
use linux_abi::general as raw;
use linux_abi::mm::PAGE_SIZE;

const REAL_CLOCKS: u32 = 1 << raw::CLOCK_REALTIME | 1 << raw::CLOCK_REALTIME_COARSE;
const MONOTONIC_CLOCKS: u32 = 1 << raw::CLOCK_MONOTONIC
    | 1 << raw::CLOCK_MONOTONIC_RAW
    | 1 << raw::CLOCK_MONOTONIC_COARSE
    | 1 << raw::CLOCK_BOOTTIME;

global_asm!(
    include_str!("vdso.s"),
    page = const PAGE_SIZE,
    sequence = const offset_of!(Clock, sequence),
    scale = const offset_of!(Clock, scale),
    base_tsc = const offset_of!(Clock, base_tsc),
    base_nanos = const offset_of!(Clock, base_nanos),
    realtime_offset = const offset_of!(Clock, realtime_offset),
    real_clocks = const REAL_CLOCKS,
    known_clocks = const REAL_CLOCKS | MONOTONIC_CLOCKS,
    clock_gettime = const Syscall::clock_gettime as u32,
    clock_getres = const Syscall::clock_getres as u32,
    gettimeofday = const Syscall::gettimeofday as u32,
    time = const Syscall::time as u32,
    getcpu = const Syscall::getcpu as u32,
    library_hash = const elf_hash(b"linux-vdso.so.1"),
    version_hash = const elf_hash(b"LINUX_2.6"),
    options(att_syntax),
);

// SAFETY: `vdso.s` defines this symbol as one page of constant bytes.
unsafe extern "C" {
    /// The ELF file.
    #[link_name = "paracell_vdso"]
    pub safe static IMAGE: [u8; PAGE_SIZE];
}

/// The System V ABI's hash of a name.
const fn elf_hash(mut name: &[u8]) -> u32 {
    let mut hash = 0_u32;
    while let [byte, rest @ ..] = name {
        hash = (hash << 4) + *byte as u32;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff;
        name = rest;
    }
    hash
}
