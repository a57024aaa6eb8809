//! The kernel's heap. Small objects come from per-CPU slabs, odd middling sizes from arenas, and
//! the rest straight from the buddy allocator. All three give their frames back when they are empty.

mod arena;
mod list;
mod slab;

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, null_mut};

use hypercall::layout::FRAME_SIZE;

use crate::{Charge, buddy};

/// Allocations up to this size overdraw rather than fail, so the kernel needn't check them. It
/// covers a list with a word for each carrier.
const INFALLIBLE: usize = 256 << 10;

/// The global allocator.
pub struct Heap;

#[derive(PartialEq, Eq)]
enum Kind {
    Slab(usize),
    Arena,
    Frames(usize),
}

impl Kind {
    #[inline]
    fn of(layout: Layout) -> Self {
        let size = layout.pad_to_align().size();
        match slab::class(size, layout.align()) {
            Some(class) => Self::Slab(class),
            None if size <= arena::LARGEST && !size.is_multiple_of(FRAME_SIZE) => Self::Arena,
            None => Self::Frames(size.div_ceil(FRAME_SIZE)),
        }
    }
}

/// How an allocation of this size is charged, if it needs frames of its own.
#[inline]
pub(crate) fn charge_for(size: usize) -> Charge {
    match size <= INFALLIBLE {
        true => Charge::Overdraw,
        false => Charge::Within,
    }
}

#[inline]
pub(crate) fn allocate(layout: Layout, charge: Charge) -> Option<NonNull<u8>> {
    match Kind::of(layout) {
        Kind::Slab(class) => slab::allocate(class),
        Kind::Arena => arena::allocate(layout),
        Kind::Frames(count) => NonNull::new(platform::direct(buddy::allocate(count, charge)?.0)),
    }
}

// SAFETY: each source gives memory that is big enough and aligned, and that nothing else has. A
// layout always leads to the same source.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        allocate(layout, charge_for(layout.size())).map_or(null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, object: *mut u8, layout: Layout) {
        // SAFETY: the object came from `alloc` with this layout, so it isn't null.
        unsafe {
            match Kind::of(layout) {
                Kind::Slab(class) => slab::free(NonNull::new_unchecked(object), class),
                Kind::Arena => arena::free(NonNull::new_unchecked(object), layout),
                Kind::Frames(count) => buddy::free(platform::physical(object), count),
            }
        }
    }
}
