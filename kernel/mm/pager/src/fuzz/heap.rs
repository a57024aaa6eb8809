//! A heap that checks its users. Each object has a header before it and a red zone after it. A freed
//! one is poisoned and waits in quarantine, where a write to it is noticed.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use platform::Lock;
use platform::fuzz::coverage::untraced;
use platform::fuzz::{Trace, cite};

use super::{POISON, is_all};
use crate::{Heap, heap};

const RED_ZONE: usize = 16;
/// Fills a red zone, and a new object.
const UNWRITTEN: u8 = 0xaa;
/// How many objects wait, and the largest that does.
const QUARANTINED: usize = 4096;
const LARGEST_QUARANTINED: usize = 8 << 10;

/// It lies just before its object.
#[repr(C)]
pub(super) struct Header {
    links: [Option<NonNull<Header>>; 2],
    pub layout: Layout,
    /// Where it was allocated, or else freed.
    pub site: Trace,
    state: u64,
}

const LIVE: u64 = u64::from_le_bytes(*b"live obj");
const NEWER: usize = 0;
const OLDER: usize = 1;

/// The objects that are in use.
pub(super) struct Objects {
    newest: Option<NonNull<Header>>,
    quarantine: [Option<NonNull<Header>>; QUARANTINED],
    turn: usize,
}

// SAFETY: the headers are touched only under the lock.
unsafe impl Send for Objects {}

pub(super) static OBJECTS: Lock<Objects> = Lock::new(Objects {
    newest: None,
    quarantine: [None; QUARANTINED],
    turn: 0,
});

impl Objects {
    pub fn iter(&self) -> impl Iterator<Item = NonNull<Header>> {
        // SAFETY: all that is on the list is live.
        core::iter::successors(self.newest, |it| unsafe { it.as_ref() }.links[OLDER])
    }

    /// # Safety
    /// Both are live.
    unsafe fn join(&mut self, newer: Option<NonNull<Header>>, older: Option<NonNull<Header>>) {
        // SAFETY: the caller's promise.
        unsafe {
            *newer.map_or(&mut self.newest, |mut it| &mut it.as_mut().links[OLDER]) = older;
            if let Some(mut older) = older {
                older.as_mut().links[NEWER] = newer;
            }
        }
    }
}

/// The layout of an object with its header and red zone, and where in that it starts.
fn padded(layout: Layout) -> Option<(Layout, usize)> {
    let align = layout.align().max(align_of::<Header>());
    let start = size_of::<Header>().next_multiple_of(align);
    let size = layout.size().checked_add(start + RED_ZONE)?;
    Some((Layout::from_size_align(size, align).ok()?, start))
}

/// Checks the poison of an object that has been freed, and frees it for good.
///
/// # Safety
/// Nothing refers to it.
unsafe fn release(header: NonNull<Header>) {
    // SAFETY: the caller's promise, and `padded` says what it was allocated as.
    unsafe {
        let (object, layout) = (header.add(1).cast::<u8>(), header.as_ref().layout);
        if !is_all(object.as_ptr(), layout.size(), POISON) {
            cite([header.as_ref().site]);
            panic!("a freed object was written");
        }
        let (whole, start) = padded(layout).expect("it was allocated");
        Heap.dealloc(object.sub(start).as_ptr(), whole);
    }
}

pub(super) fn empty_quarantine() {
    for index in 0..QUARANTINED {
        let waiting = OBJECTS.lock().quarantine[index].take();
        // SAFETY: it has been freed, and has left the quarantine.
        waiting.inspect(|&header| unsafe { release(header) });
    }
}

/// The global allocator of a fuzzing build.
pub struct CheckedHeap;

// SAFETY: each object lies within one of `Heap`'s, aligned, and apart from its header.
unsafe impl GlobalAlloc for CheckedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let site = Trace::here();
        let object = untraced(|| {
            let (whole, start) = padded(layout)?;
            let block = heap::allocate(whole, heap::charge_for(layout.size()))?;
            let mut objects = OBJECTS.lock();
            // SAFETY: the block is ours, and has room for all three parts.
            unsafe {
                let object = block.add(start);
                object.write_bytes(UNWRITTEN, layout.size() + RED_ZONE);
                let header = object.cast::<Header>().sub(1);
                header.write(Header {
                    links: [None; 2],
                    layout,
                    site,
                    state: LIVE,
                });
                let older = objects.newest;
                objects.join(Some(header), older);
                objects.join(None, Some(header));
                Some(object)
            }
        });
        object.map_or(null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, object: *mut u8, layout: Layout) {
        let site = Trace::here();
        // SAFETY: the object came from `alloc`, so it has its header and its red zone.
        untraced(|| unsafe {
            let mut header = NonNull::new_unchecked(object).cast::<Header>().sub(1);
            let mut objects = OBJECTS.lock();
            let own = header.as_mut();
            let is_intact = is_all(object.add(layout.size()), RED_ZONE, UNWRITTEN);
            if own.state != LIVE || own.layout != layout || !is_intact {
                cite([own.site]);
                panic!("an object was freed twice, or written beyond its ends");
            }
            (own.state, own.site) = (0, site);
            objects.join(own.links[NEWER], own.links[OLDER]);
            object.write_bytes(POISON, layout.size());
            let mut leaving = Some(header);
            if layout.size() <= LARGEST_QUARANTINED {
                let turn = (objects.turn + 1) % QUARANTINED;
                objects.turn = turn;
                core::mem::swap(&mut objects.quarantine[turn], &mut leaving);
            }
            drop(objects);
            leaving.inspect(|&header| release(header));
        });
    }
}
