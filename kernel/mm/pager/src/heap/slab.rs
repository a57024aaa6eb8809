//! Slabs: frames cut into objects of one size, with a header at the end.

use core::ptr::NonNull;

use hypercall::layout::FRAME_SIZE;
use platform::Lock;

use super::list::{List, Node};
use crate::Charge;
use crate::frame::{self, SHARDS};

/// The sizes. From 64 on, each is a multiple of 32, and from 256 on of 64.
const SIZES: [usize; 16] = [
    16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 448, 576, 768, 960, 1344,
];
const LARGEST: usize = SIZES[SIZES.len() - 1];
const HEADER: usize = FRAME_SIZE - size_of::<Node<Slab>>();

struct Slab {
    /// The first free object. Each holds the address of the next.
    free: Option<NonNull<u8>>,
    used: u32,
    shard: u32,
}

#[repr(align(64))]
struct Shard([Lock<List<Slab>>; SIZES.len()]);

static SLABS: [Shard; SHARDS] =
    [const { Shard([const { Lock::new(List::new()) }; SIZES.len()]) }; SHARDS];

/// The smallest class whose objects are big enough and aligned.
#[inline]
pub fn class(size: usize, align: usize) -> Option<usize> {
    const BY_SIZE: [u8; LARGEST / 16 + 1] = {
        let (mut classes, mut index, mut class) = ([0; LARGEST / 16 + 1], 0, 0);
        while index < classes.len() {
            class += (SIZES[class] < index * 16) as usize;
            classes[index] = class as u8;
            index += 1;
        }
        classes
    };
    let first = usize::from(*BY_SIZE.get(size.div_ceil(16))?);
    if align <= 16 {
        Some(first)
    } else {
        (first..SIZES.len()).find(|&class| SIZES[class] & (align - 1) == 0)
    }
}

#[cold]
fn grow(class: usize, shard: usize) -> Option<NonNull<Node<Slab>>> {
    let frame = frame::allocate(Charge::Overdraw)?;
    // SAFETY: the frame is ours, and the objects and the header lie apart within it.
    unsafe {
        let objects = (0..HEADER / SIZES[class]).map(|index| frame.add(index * SIZES[class]));
        let free = objects.rfold(None, |next, object| {
            object.cast().write(next);
            Some(object)
        });
        let node = frame.add(HEADER).cast();
        node.write(Node::new(Slab {
            free,
            used: 0,
            shard: shard as u32,
        }));
        Some(node)
    }
}

pub fn allocate(class: usize) -> Option<NonNull<u8>> {
    let shard = frame::shard();
    let mut list = SLABS[shard].0[class].lock();
    let node = list.first().or_else(|| grow(class, shard))?;
    // SAFETY: we hold the slab's list, and a free object holds the address of the next.
    unsafe {
        list.insert(node);
        let slab = &mut (*node.as_ptr()).value;
        let object = slab.free?;
        slab.free = object.cast().read();
        slab.used += 1;
        if slab.free.is_none() {
            list.remove(node);
        }
        Some(object)
    }
}

/// # Safety
/// The object came from [`allocate`] with this class.
pub unsafe fn free(object: NonNull<u8>, class: usize) {
    // SAFETY: the object's slab stays valid while it has objects in use, its shard never changes,
    // and we hold its list for all else.
    unsafe {
        let frame = object.sub(object.addr().get() % FRAME_SIZE);
        let node = frame.add(HEADER).cast::<Node<Slab>>();
        let mut list = SLABS[(*node.as_ptr()).value.shard as usize].0[class].lock();
        list.insert(node);
        let slab = &mut (*node.as_ptr()).value;
        object.cast().write(slab.free.replace(object));
        slab.used -= 1;
        if slab.used == 0 && list.has_other_than(node) {
            list.remove(node);
            frame::free(frame);
        }
    }
}
