//! Where things are, in guest-physical memory and in every space.
//!
//! Guest-physical memory is large and sparse. Every space maps all of it at [`DIRECT_MAP`], above
//! the user range, and the kernel runs from its image in that map.

use core::ops::Range;

use crate::share::{BUFFERS, MAX_MESSAGE};

/// The size of a frame.
pub const FRAME_SIZE: usize = 4096;
/// The size of a block: the frames of one huge page.
pub const BLOCK_SIZE: usize = 2 * MIB;

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// The addresses that an application may map.
pub const USER: Range<usize> = 0x1_0000..0x7e00_0000_0000;
/// The address of guest-physical 0 in every space. It is so far above the user range that the
/// seccomp filter can tell the two apart by the upper halves of an address and a length.
pub const DIRECT_MAP: usize = USER.end + 8 * GIB;
/// The size of guest-physical memory.
pub const MEMORY_SIZE: usize = 1024 * GIB;

/// Where every space of a copy maps the shared frames of its [snapshot](crate::snapshot), read-only.
pub const SNAPSHOT_MAP: Range<usize> =
    DIRECT_MAP + MEMORY_SIZE..DIRECT_MAP + MEMORY_SIZE + 512 * GIB;
/// Where every space maps the [`Mailbox`](crate::call::Mailbox), if the cell has a caller.
pub const MAILBOX_MAP: Range<usize> = SNAPSHOT_MAP.end..SNAPSHOT_MAP.end + GIB;

/// The page of [`BootInfo`](crate::boot::BootInfo).
pub const BOOT_INFO: usize = 0;
/// The page of [`Clock`](crate::shared::Clock). Applications map it too, read-only.
pub const CLOCK: usize = FRAME_SIZE;
/// The page of [`Status`](crate::shared::Status).
pub const STATUS: usize = 2 * FRAME_SIZE;
/// The page of [`Bells`](crate::shared::Bells).
pub const BELLS: usize = 3 * FRAME_SIZE;
/// The page of the virtio devices' registers.
pub const DEVICES: usize = 4 * FRAME_SIZE;
/// The kernel's image, relocated to run at `DIRECT_MAP + IMAGE.start`.
pub const IMAGE: Range<usize> = 0x1_0000..8 * MIB;
/// The encoded [`BootConfig`](crate::boot::BootConfig), or for a copy its
/// [`Restoration`](crate::snapshot::Restoration). The kernel unbinds it once it is read.
pub const BOOT_CONFIG: Range<usize> = 8 * MIB..27 * MIB;
/// What only the [`kvm`](crate::kvm) platform has: the kernel's page tables, and each vCPU's pages.
pub const MACHINE: Range<usize> = 27 * MIB..31 * MIB;
/// The buffers of requests to the file server. The host binds each frame when it is first touched.
pub const SHARE_BUFFERS: Range<usize> = 31 * MIB..31 * MIB + BUFFERS * MAX_MESSAGE;
/// The buffers for frames from the network, which the host binds likewise.
pub const RECEIVE_BUFFERS: Range<usize> = 32 * MIB..36 * MIB;
/// Those of frames to the network.
pub const TRANSMIT_BUFFERS: Range<usize> = 36 * MIB..38 * MIB;
/// The Pager's table of blocks.
pub const BLOCK_TABLE: Range<usize> = 38 * MIB..960 * MIB;
/// The [`Piece`](crate::snapshot::Piece)s of a snapshot, while that is being taken.
pub const MANIFEST: Range<usize> = 960 * MIB..GIB;
/// The carriers' gate areas and signal stacks: the only part of the direct map with key 0.
pub const GATE_AREAS: Range<usize> = GIB..GIB + MAX_CARRIERS * GATE_AREA_SIZE;
/// The carriers' kernel stacks.
pub const STACKS: Range<usize> = 2 * GIB..2 * GIB + MAX_CARRIERS * STACK_SIZE;
/// The frames that the Pager hands out.
pub const FRAMES: Range<usize> = STACKS.end..MEMORY_SIZE;

/// The most carriers that a cell can have.
pub const MAX_CARRIERS: usize = 32768;
/// One carrier's part of [`GATE_AREAS`]. It must hold two of the host's signal frames.
pub const GATE_AREA_SIZE: usize = 32 << 10;
/// One carrier's part of [`STACKS`].
pub const STACK_SIZE: usize = 256 << 10;
/// What a carrier counts for against the limit: two frames of its gate area and four of its stack.
pub const CARRIER_BYTES: u64 = 24 << 10;

/// How far beyond its memory limit a well-behaved kernel may hold memory: its image, the frames
/// that are bound but free, and what its heap overdraws while the OOM killer works.
pub const fn memory_slack(limit: u64) -> u64 {
    64 * MIB as u64 + limit / 8
}
