//! Single frames that hold a small file's bytes. Unlike the kernel's own, they can be frozen.
//!
//! Each is marked in its block and counted among the cell's files. All CPUs write to both, so each CPU keeps
//! a few of those that it has freed as they are.

use core::mem::ManuallyDrop;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hypercall::layout::{BLOCK_SIZE, FRAME_SIZE};
use platform::{Lock, gauges};

use crate::block::Block;
use crate::frame::{SHARDS, shard};
use crate::{BLOCK_FRAMES, Frame, Mask, Place, buddy};

/// A [`Mask`] that changes without its block's lock.
#[repr(transparent)]
pub(crate) struct Marks([AtomicU64; BLOCK_FRAMES / 64]);

impl Marks {
    pub fn get(&self) -> Mask {
        Mask::of_words(self.0.each_ref().map(|word| word.load(Relaxed)))
    }

    fn flip(&self, index: usize) {
        self.0[index / 64].fetch_xor(1 << (index % 64), Relaxed);
    }
}

#[repr(align(64))]
struct Kept([Option<Page>; 2]);

static KEPT: [Lock<Kept>; SHARDS] = [const { Lock::new(Kept([None, None])) }; SHARDS];

/// How many pages count among the cell's files, though none has them.
pub fn kept_pages() -> usize {
    let count = |kept: &Lock<Kept>| kept.lock().0.iter().flatten().count();
    KEPT.iter().map(count).sum()
}

pub(crate) fn drain_kept() {
    for kept in &KEPT {
        let pages = core::mem::take(&mut kept.lock().0);
        pages.into_iter().flatten().for_each(Page::free);
    }
}

/// One page of a file.
pub struct Page(ManuallyDrop<Frame>);

impl Page {
    /// A page of zeros, or `None` if memory is short.
    pub fn zeroed() -> Option<Self> {
        let kept = KEPT[shard()].lock().0.iter_mut().find_map(Option::take);
        if let Some(mut page) = kept {
            page.bytes_mut().fill(0);
            return Some(page);
        }
        let page = Self(ManuallyDrop::new(Frame::zeroed()?));
        page.block().pages.flip(page.index());
        gauges().files.fetch_add(1, Relaxed);
        Some(page)
    }

    fn free(self) {
        let mut this = ManuallyDrop::new(self);
        this.block().pages.flip(this.index());
        gauges().files.fetch_sub(1, Relaxed);
        match this.place() {
            // The per-CPU lists take only bound frames.
            Place::Snapshot(_) => buddy::free(this.0.physical(), 1),
            // SAFETY: it isn't used again.
            Place::Frames(_) => unsafe { ManuallyDrop::drop(&mut this.0) },
        }
    }

    fn block(&self) -> &'static Block {
        Block::containing(self.0.physical())
    }

    fn index(&self) -> usize {
        self.0.physical() % BLOCK_SIZE / FRAME_SIZE
    }

    /// Where its bytes are.
    #[inline]
    pub fn place(&self) -> Place {
        let frozen = (platform::snapshot::era() != 0).then(|| *self.block().lock().frozen());
        match frozen.filter(|it| it.frames.has(self.index())) {
            Some(frozen) => Place::Snapshot(frozen.offset(self.index())),
            None => Place::Frames(self.0.physical()),
        }
    }

    /// Makes an ordinary frame of it, if it is frozen.
    #[inline]
    pub fn thaw(&self) {
        if platform::snapshot::era() != 0 {
            self.block().lock().thaw(Mask::one(self.index()));
        }
    }

    /// Its bytes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the frame is ours for as long as the borrow lasts, and a snapshot never changes.
        unsafe { core::slice::from_raw_parts(self.place().pointer(), FRAME_SIZE) }
    }

    /// The same, to change. It thaws them.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.thaw();
        &mut self.0[..]
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: it isn't used again.
        let page = Self(ManuallyDrop::new(unsafe {
            ManuallyDrop::take(&mut self.0)
        }));
        let mut kept = KEPT[shard()].lock();
        match kept.0.iter_mut().find(|it| it.is_none()) {
            Some(room) if crate::batches() => *room = Some(page),
            _ => {
                drop(kept);
                page.free();
            }
        }
    }
}
