//! The `kvm` platform's part of the contract: the state in which a vCPU starts, the hypercalls, and
//! how interrupts are raised.
//!
//! A vCPU starts in ring 3 of long mode, at [`ENTRY_OFFSET`] from the image's entry point, with its
//! number in rdi and rsp at the end of its [`cpu_area`]. Its registers for the descriptor tables and
//! for `syscall` point into the [`NUCLEUS`], which the kernel has yet to fill in and map. The tables
//! from [`ROOT`] map the [`FIRST_GRANULES`] in the direct map, with every right. Only vCPU 0 runs until
//! it has made the call [`Call::Start`].
//!
//! A hypercall is a store to the [`DOORBELL`], whose value is the [`Call`]. The rest is in the vCPU's
//! [`Mailbox`]. The result is a number, or an errno negated.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::TryFromBytes;

use crate::layout::{BLOCK_SIZE, DIRECT_MAP, FRAME_SIZE, FRAMES, GATE_AREAS, MACHINE, STACKS};

const GIB: usize = 1 << 30;

/// The most vCPUs.
pub const MAX_CPUS: usize = 64;
/// The offset of a vCPU's first instruction from the image's entry point.
pub const ENTRY_OFFSET: usize = 48;

/// The part of guest memory that a virtual machine can have.
pub const RAM: Range<usize> = 0..256 * GIB;
/// The DAX window. Each block of it is a *pane*, which can show a block of a host file.
pub const WINDOW: Range<usize> = RAM.end..RAM.end + 32768 * BLOCK_SIZE;
/// Where there is no memory. A store here is a hypercall.
pub const DOORBELL: usize = WINDOW.end;
/// A store here ends the cell, with the value as its status. It needs no mailbox.
pub const POWER_SWITCH: usize = DOORBELL + 8;
/// The width of a guest-physical address that all this takes.
pub const PHYSICAL_BITS: u32 = DOORBELL.ilog2() + 1;

/// KVM keeps accounts for all of a slot, so each part of this size gets one only when it is needed.
pub const GRANULE: usize = 64 << 20;
/// Where those start that have one from the outset.
pub const FIRST_GRANULES: [usize; 3] = [0, GATE_AREAS.start, STACKS.start];

/// The highest memory limit. The rest of [`RAM`] is room for sparse blocks.
pub const MAX_LIMIT: u64 = 192 << 30;

/// The parts of [`RAM`] and of the [`WINDOW`] that may have slots, under a memory limit. Where KVM
/// shadows page tables, a slot takes about 160 KiB.
pub fn reachable(limit: u64) -> [Range<usize>; 2] {
    let len = (128 + limit as usize / (640 << 10)) * GRANULE;
    [
        RAM.start..RAM.end.min(FRAMES.start + len),
        WINDOW.start..WINDOW.end.min(WINDOW.start + len / 2),
    ]
}

/// The top table of the kernel's own space.
pub const ROOT: usize = MACHINE.start;
/// The table below that which has the direct map.
pub const DIRECT_TABLE: usize = ROOT + FRAME_SIZE;
/// The tables below that: one for each GiB of [`RAM`].
pub const DIRECTORIES: Range<usize> =
    ROOT + 2 * FRAME_SIZE..ROOT + (2 + RAM.end / GIB) * FRAME_SIZE;
/// Frames that are the kernel's to use before it has a Pager.
pub const SCRATCH: Range<usize> = DIRECTORIES.end..DIRECTORIES.end + 32 * FRAME_SIZE;

/// A vCPU's own frames. The first starts with its [`Mailbox`], and the others are a stack.
pub const fn cpu_area(cpu: usize) -> Range<usize> {
    const SIZE: usize = 8 * FRAME_SIZE;
    SCRATCH.end + cpu * SIZE..SCRATCH.end + (cpu + 1) * SIZE
}

const _: () = assert!(cpu_area(MAX_CPUS - 1).end <= MACHINE.end);
const _: () = assert!(DIRECT_MAP >> 39 == (DIRECT_MAP + RAM.end) >> 39);

/// The addresses of the nucleus, which is all that runs in ring 0.
pub const NUCLEUS: usize = 253 << 39;
/// Where its table of interrupts is.
pub const IDT: usize = NUCLEUS;
/// Where its table of segments is.
pub const GDT: usize = NUCLEUS + FRAME_SIZE;
/// Where `syscall` leads. Nothing is mapped there, so it ends in a page fault in whichever ring it arrives.
pub const SYSCALL_ENTRY: usize = NUCLEUS + 2 * FRAME_SIZE;
/// The offset of the task-state segment in the first frame of a [`cpu_area`].
pub const TSS_OFFSET: usize = 2048;

/// Where the nucleus has the first frame of a [`cpu_area`].
pub const fn cpu_page(cpu: usize) -> usize {
    NUCLEUS + (8 + cpu) * FRAME_SIZE
}

/// Ring 0's code segment. The selectors are those of Linux.
pub const NUCLEUS_CODE: u16 = 0x10;
/// Ring 3's stack segment.
pub const USER_DATA: u16 = 0x2b;
/// Ring 3's code segment.
pub const USER_CODE: u16 = 0x33;

/// The vector of the interrupt that stands for [`Mailbox::pending`].
pub const KICK_VECTOR: u8 = 32;
/// The vector that says that an instruction touched memory for which the host has nothing.
pub const BUS_VECTOR: u8 = 33;

/// How many runs one hypercall can take.
pub const MAX_RUNS: usize = 96;

/// What one vCPU shares with the host thread that runs it.
#[repr(C)]
pub struct Mailbox {
    /// A hypercall's runs of guest-physical memory, each as a start and a length. They come first, to be
    /// aligned for the [`pager`].
    pub runs: [[AtomicU64; 2]; MAX_RUNS],
    /// Not 0 if the vCPU should look for work. Anyone may set it, and the vCPU clears it.
    pub pending: AtomicU32,
    /// Not 0 while no interrupt may be raised, as at the start. The vCPU looks at `pending` once it has
    /// cleared this.
    pub blocked: AtomicU32,
    /// A hypercall's arguments. Its result replaces the first.
    pub args: [AtomicU64; 4],
}

const _: () = assert!(size_of::<Mailbox>() <= TSS_OFFSET);

/// What all vCPUs share with the host. While one runs, the host looks here every [`TICK`], and raises
/// an interrupt if there is anything to do.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Board {
    /// The futex on which idle vCPUs sleep. Whoever has work for one adds to it, and wakes one.
    pub signal: AtomicU32,
    /// Its value when the kernel last looked at its bells.
    pub seen: AtomicU32,
    /// How many tasks wait for a vCPU.
    pub waiting: AtomicU32,
    /// The earliest monotonic time at which one must be woken.
    pub deadline: AtomicU64,
}

/// In nanoseconds.
pub const TICK: u64 = 2_000_000;

/// The hypercalls. Where one takes *runs*, its first argument says how many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u64)]
pub enum Call {
    /// Lets the other vCPUs run. The argument is what the kernel has found: some of the bits of [`found`].
    Start,
    /// Gives the [`GRANULE`] at this address a slot.
    Reach,
    /// Binds runs. If the second argument isn't 0, whole blocks are bound as huge pages.
    Bind,
    /// Unbinds runs.
    Unbind,
    /// Replaces one run with as many of its bound parts as fit, and returns how many those are.
    Survey,
    /// Sleeps while the [`Board`]'s signal has this value, until its deadline at most.
    Idle,
    /// Wakes one vCPU that is idle.
    Rouse,
    /// Interrupts the vCPU with this number, whose `pending` is set.
    Interrupt,
    /// Lets the host run something else.
    Yield,
    /// Wakes whoever sleeps on the doorbell with this index.
    Ring,
    /// Waits for the monitor's file server.
    AwaitFiles,
    /// Reads `CLOCK_MONOTONIC` or `CLOCK_REALTIME`.
    Clock,
    /// Takes the next attached file, and returns its handle.
    Receive,
    /// Lets go of a handle. The panes that show its file go on doing so.
    Close,
    /// Says whether a handle is readable.
    Poll,
    /// Finds an offset in a handle's file, from another and by `SEEK_END`, `SEEK_DATA` or `SEEK_HOLE`.
    Seek,
    /// Reads into runs, from a handle and an offset.
    Read,
    /// Writes from runs, likewise.
    Write,
    /// Makes the pane at an address show a handle's file from an offset, and returns the file's length.
    Show,
    /// Makes runs of panes show nothing.
    Hide,
}

/// What a kernel finds out about its virtual machine, and what it decides.
pub mod found {
    /// `wrpkru` can be executed.
    pub const KEY_REGISTER: u64 = 1;
    /// A key that is shut stops an access.
    pub const KEYS_ENFORCED: u64 = 2;
    /// Ring 3 can't read the pages of ring 0.
    pub const RINGS_ENFORCED: u64 = 4;
    /// The kernel is unmapped while an application runs.
    pub const ADDRESS_SPACE: u64 = 8;
    /// The host's kernel answers the [`pager`](super::pager)'s calls.
    pub const PAGER: u64 = 16;
}

/// The calls that a host with `host/patches/kvm` answers in its kernel. They are KVM's kind: made from
/// ring 0, with the address of the runs, their number, flags, and the address of the direct map.
pub mod pager {
    /// The leaf of CPUID that has KVM's features.
    pub const LEAF: u32 = 0x4000_0001;
    /// The bit of its eax.
    pub const FEATURE: u32 = 1 << 23;
    /// Binds runs.
    pub const BIND: usize = 100;
    /// Unbinds runs.
    pub const UNBIND: usize = 101;
    /// Shadows runs of the current space's addresses.
    pub const MAP: usize = 102;
    /// The flag with which [`BIND`] also shadows its runs in the direct map.
    pub const DIRECT: usize = 1;
    /// The most bytes in the runs of one call.
    pub const MAX_BYTES: usize = 32 << 20;
}
