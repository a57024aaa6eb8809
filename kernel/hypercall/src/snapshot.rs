//! Snapshots: how a kernel offers its memory to the monitor, and what it is told when it finds itself
//! in a *copy*.
//!
//! The kernel halts its carriers, and lists the memory in use as [`Piece`]s. In a copy, the monitor
//! puts back those that are [`Kind::Copied`], and writes the fixed pages afresh, but for the status
//! page. The others stay in the file, one after another in the order of the list, where every copy can
//! map them.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::boot::{Allowance, Console};
use crate::net::Network;

/// The registers by which a snapshot is taken.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Handshake {
    /// One of the constants of this type. Whoever changes it wakes its futex.
    pub phase: AtomicU32,
    /// Once it is offered: 0, or the errno for why there is nothing to save.
    pub error: AtomicU32,
    /// How many pieces are at [`MANIFEST`](crate::layout::MANIFEST).
    pub pieces: AtomicU64,
    /// The cell's monotonic time.
    pub time: AtomicU64,
}

impl Handshake {
    /// The monitor sets this when it has finished, or has given up.
    pub const IDLE: u32 = 0;
    /// It sets this, and interrupts.
    pub const WANTED: u32 = 1;
    /// The kernel exchanges that for this, and changes none of the pieces until it is idle again.
    pub const OFFERED: u32 = 2;
}

/// A run of frames that belongs in a snapshot.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Piece {
    /// Where its bytes are.
    pub start: u64,
    /// How many frames it has.
    pub frames: u32,
    /// A [`Kind`].
    pub kind: u32,
}

/// Where a [`Piece`] is, and what becomes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum Kind {
    /// At a guest-physical address, where each copy gets it too.
    Copied,
    /// At a guest-physical address, and shared by the copies.
    Shared,
    /// At an offset among the shared frames of the cell's own snapshot, and shared again.
    Inherited,
}

/// What is new in a copy's world.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restoration {
    /// What its programs may use.
    pub allowance: Allowance,
    /// [Say](crate::errand::News::Started) when they go on.
    pub is_announced: bool,
    /// As [`BootConfig::merge_output`](crate::boot::BootConfig::merge_output).
    pub merge_output: bool,
    /// What is behind its console now, if it has one.
    pub console: Option<Console>,
    /// Its relayed link. If it had one, only the host's services can differ.
    pub network: Option<Network>,
    /// The paths and texts of the files that go with a link, if that is new.
    pub files: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Restoration {
    /// The bytes that the monitor puts at [`BOOT_CONFIG`](crate::layout::BOOT_CONFIG).
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("encoding into a vector cannot fail")
    }

    /// Reverses [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
