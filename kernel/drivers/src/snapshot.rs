//! The kernel's side of a [snapshot's](hypercall::snapshot) handshake.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use hypercall::layout::{FRAME_SIZE, MANIFEST};
use hypercall::snapshot::{Handshake, Kind, Piece};
use linux_abi::Errno;
use platform::halt::Halt;
use platform::{clock, memory};

use crate::transport::device;

/// Whether the monitor is waiting for one.
pub fn is_wanted() -> bool {
    device().snapshot.phase.load(Acquire) == Handshake::WANTED
}

/// The list of a snapshot's pieces. It takes nothing from the Pager, which it describes.
pub struct Manifest<'a> {
    count: usize,
    _halt: &'a Halt,
}

impl<'a> Manifest<'a> {
    const CAPACITY: usize = (MANIFEST.end - MANIFEST.start) / size_of::<Piece>();

    /// An empty one.
    pub fn new(_halt: &'a Halt) -> Self {
        Self { count: 0, _halt }
    }

    /// Adds whole frames.
    pub fn add(&mut self, kind: Kind, range: Range<usize>) {
        if self.count < Self::CAPACITY {
            let piece = Piece {
                start: range.start as u64,
                frames: (range.len() / FRAME_SIZE) as u32,
                kind: kind as u32,
            };
            // SAFETY: it is within the region, which holds nothing else, and no other carrier runs.
            unsafe {
                memory::direct(MANIFEST.start)
                    .cast::<Piece>()
                    .add(self.count)
                    .write(piece)
            };
        }
        self.count += 1;
    }

    /// Waits while the monitor saves them.
    pub fn offer(self) {
        device().snapshot.pieces.store(self.count as u64, Relaxed);
        answer((self.count > Self::CAPACITY).then_some(Errno::E2BIG));
        // SAFETY: as above.
        unsafe { memory::unbind(MANIFEST) };
    }
}

/// Tells the monitor why there is none.
pub fn refuse(errno: Errno) {
    answer(Some(errno));
}

fn answer(error: Option<Errno>) {
    let handshake = &device().snapshot;
    handshake
        .error
        .store(error.map_or(0, |it| it.number().into()), Relaxed);
    handshake.time.store(clock::monotonic(), Relaxed);
    let (wanted, offered) = (Handshake::WANTED, Handshake::OFFERED);
    if handshake
        .phase
        .compare_exchange(wanted, offered, SeqCst, SeqCst)
        .is_ok()
    {
        platform::halt::hand_over(&handshake.phase, offered);
    }
}
