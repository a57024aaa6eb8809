//! Arenas for odd sizes. `linked_list_allocator` takes time in proportion to its free list, so each
//! arena is small, and one that has refused a request isn't asked again until it frees something.

use core::alloc::Layout;
use core::ptr::NonNull;

use hypercall::layout::FRAME_SIZE;
use linked_list_allocator::Heap as Arena;
use platform::Lock;

use super::list::{List, Node};
use crate::{Charge, buddy};

/// The largest object.
pub const LARGEST: usize = 8 << 10;
/// An arena's size and alignment. Its header comes first.
const SIZE: usize = 32 << 10;
const HEADER: usize = size_of::<Node<Arena>>();

static ARENAS: Lock<List<Arena>> = Lock::new(List::new());

#[cold]
fn grow() -> Option<NonNull<Node<Arena>>> {
    let (start, _) = buddy::allocate(SIZE / FRAME_SIZE, Charge::Overdraw)?;
    let start = NonNull::new(platform::direct(start))?;
    // SAFETY: the frames are ours, and the header lies before the arena's own memory.
    unsafe {
        start.cast().write(Node::new(Arena::new(
            start.add(HEADER).as_ptr(),
            SIZE - HEADER,
        )))
    };
    Some(start.cast())
}

pub fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    let mut list = ARENAS.lock();
    loop {
        let node = list.first().or_else(grow)?;
        // SAFETY: we hold the arena's list.
        unsafe {
            list.insert(node);
            match (*node.as_ptr()).value.allocate_first_fit(layout) {
                Ok(object) => return Some(object),
                Err(()) => list.remove(node),
            }
        }
    }
}

/// # Safety
/// The object came from [`allocate`] with this layout.
pub unsafe fn free(object: NonNull<u8>, layout: Layout) {
    let mut list = ARENAS.lock();
    // SAFETY: the object's arena is valid, and we hold its list.
    unsafe {
        let node = object.sub(object.addr().get() % SIZE).cast::<Node<Arena>>();
        list.insert(node);
        let arena = &mut (*node.as_ptr()).value;
        arena.deallocate(object, layout);
        if arena.used() == 0 && list.has_other_than(node) {
            list.remove(node);
            buddy::free(platform::physical(node.as_ptr().cast()), SIZE / FRAME_SIZE);
        }
    }
}
