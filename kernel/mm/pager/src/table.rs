//! The table of blocks, and which of them are taken. A block that isn't taken is wholly unbound.

use hypercall::layout::{BLOCK_SIZE, BLOCK_TABLE, FRAMES};
use platform::Lock;

use crate::block::Block;

const BLOCKS: usize = (FRAMES.end - FRAMES.start) / BLOCK_SIZE;
const WORDS: usize = BLOCKS / 64;
/// Single blocks are never the last of a word's 64. The gaps bound the host's search for a hole.
const SINGLES: u64 = u64::MAX >> 1;

const _: () = assert!(BLOCKS * size_of::<Block>() <= BLOCK_TABLE.end - BLOCK_TABLE.start);

struct Taken {
    bits: [u64; WORDS],
    /// No word before this one has a single block to give.
    first_free: usize,
}

static TAKEN: Lock<Taken> = Lock::new(Taken {
    bits: [0; WORDS],
    first_free: 0,
});

impl Block {
    /// The entry for the block with this number.
    #[inline]
    pub(crate) fn at(number: usize) -> &'static Self {
        assert!(number < BLOCKS);
        // SAFETY: the entry is inside the table, and all zeros is a valid `Block`.
        unsafe {
            &*platform::direct(BLOCK_TABLE.start)
                .cast::<Self>()
                .add(number)
        }
    }

    /// The block that holds a guest-physical address.
    #[inline]
    pub(crate) fn containing(physical: usize) -> &'static Self {
        Self::at((physical - FRAMES.start) / BLOCK_SIZE)
    }

    #[inline]
    pub(crate) fn number(&self) -> usize {
        (platform::physical(core::ptr::from_ref(self).cast()) - BLOCK_TABLE.start)
            / size_of::<Self>()
    }

    /// The guest-physical address of its first frame.
    #[inline]
    pub(crate) fn start(&self) -> usize {
        FRAMES.start + self.number() * BLOCK_SIZE
    }
}

/// Takes the lowest free block, so that blocks taken in turn tend to be neighbours.
pub(crate) fn take() -> Option<&'static Block> {
    let mut taken = TAKEN.lock();
    let word = (taken.first_free..WORDS).find(|&word| !taken.bits[word] & SINGLES != 0)?;
    let bit = taken.bits[word].trailing_ones() as usize;
    taken.bits[word] |= 1 << bit;
    taken.first_free = word;
    Some(Block::at(word * 64 + bit))
}

/// Takes `count` neighbouring blocks, and returns the first one's number.
pub(crate) fn take_many(count: usize) -> Option<usize> {
    let mut taken = TAKEN.lock();
    let mut run = 0;
    let last = (taken.first_free * 64..WORDS * 64).find(|number| {
        run = if taken.bits[number / 64] >> (number % 64) & 1 == 0 {
            run + 1
        } else {
            0
        };
        run == count
    })?;
    (last + 1 - count..=last).for_each(|number| taken.bits[number / 64] |= 1 << (number % 64));
    Some(last + 1 - count)
}

/// Gives back a block that is wholly unbound.
pub(crate) fn give_back(block: &Block) {
    let (number, mut taken) = (block.number(), TAKEN.lock());
    taken.bits[number / 64] &= !(1 << (number % 64));
    taken.first_free = taken.first_free.min(number / 64);
}
