//! The table of blocks, and which of them are taken. A block that isn't taken is wholly unbound.

use hypercall::layout::{BLOCK_SIZE, BLOCK_TABLE, FRAME_SIZE, FRAMES};
use platform::{Lock, ReadGuard, RwLock, gauges, memory};

use crate::Mask;
use crate::block::Block;

const BLOCKS: usize = (FRAMES.end - FRAMES.start) / BLOCK_SIZE;
const WORDS: usize = BLOCKS / 64;
/// Single blocks are never the last of a word's 64. The gaps bound the host's search for a hole.
const SINGLES: u64 = u64::MAX >> 1;

const _: () = assert!(BLOCKS * size_of::<Block>() <= BLOCK_TABLE.end - BLOCK_TABLE.start);
const _: () = assert!((64 * size_of::<Block>()).is_multiple_of(FRAME_SIZE));

struct Taken {
    bits: [u64; WORDS],
    /// Those that have been given back since the last [`trim`], and may have been taken again.
    stale: [u64; WORDS],
    /// No word from this one on has any of those.
    stale_end: usize,
    /// No word before this one has a single block to give.
    first_free: usize,
    blocks: Blocks,
    /// The platform has made this many blocks usable, with their entries.
    reached: usize,
}

impl Taken {
    fn reach(&mut self, end: usize) -> Option<()> {
        if end > self.reached {
            let span = |start: usize, size: usize, end: usize| {
                start + self.reached * size..start + end * size
            };
            let entries = span(
                BLOCK_TABLE.start,
                size_of::<Block>(),
                end.next_multiple_of(64),
            );
            (memory::reach(entries) && memory::reach(span(FRAMES.start, BLOCK_SIZE, end)))
                .then_some(())?;
            self.reached = end;
        }
        Some(())
    }
}

/// How many blocks are taken.
#[derive(Clone, Copy)]
pub struct Blocks {
    /// Now.
    pub now: usize,
    /// At most, since the last [`trim`].
    pub peak: usize,
}

impl Blocks {
    /// The frames that their entries fill.
    pub(crate) fn frames(self) -> usize {
        self.now * size_of::<Block>() / FRAME_SIZE
    }

    fn add(&mut self, count: usize) {
        let before = self.frames();
        self.now += count;
        self.peak = self.peak.max(self.now);
        gauges().add_fixed(self.frames() - before);
    }

    fn remove_one(&mut self) {
        let before = self.frames();
        self.now -= 1;
        gauges().remove_fixed(before - self.frames());
    }

    /// Whether so many have been given back that what described them is worth giving back too.
    pub fn has_shrunk(self) -> bool {
        self.peak - self.now >= 16 + self.now / 8
    }
}

pub(crate) struct Entries;

static TAKEN: Lock<Taken> = Lock::new(Taken {
    bits: [0; WORDS],
    stale: [0; WORDS],
    stale_end: 0,
    first_free: 0,
    blocks: Blocks { now: 0, peak: 0 },
    reached: 0,
});
/// Taken for writing while entries are unbound.
static ENTRIES: RwLock<Entries> = RwLock::new(Entries);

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
    take_while_under(BLOCKS)
}

/// The same for what may be refused. Sparse blocks could leave none for the heap, which may not.
pub(crate) fn take_spare() -> Option<&'static Block> {
    (!platform::is_refused()).then_some(())?;
    take_while_under((memory::end() - FRAMES.start) / BLOCK_SIZE / 8 * 7)
}

fn take_while_under(most: usize) -> Option<&'static Block> {
    let mut taken = TAKEN.lock();
    if taken.blocks.now >= most {
        return None;
    }
    let word = (taken.first_free..WORDS).find(|&word| !taken.bits[word] & SINGLES != 0)?;
    let bit = taken.bits[word].trailing_ones() as usize;
    taken.reach(word * 64 + bit + 1)?;
    taken.bits[word] |= 1 << bit;
    taken.first_free = word;
    taken.blocks.add(1);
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
    taken.reach(last + 1)?;
    (last + 1 - count..=last).for_each(|number| taken.bits[number / 64] |= 1 << (number % 64));
    taken.blocks.add(count);
    Some(last + 1 - count)
}

/// Gives back a block that is wholly unbound.
pub(crate) fn give_back(block: &Block) {
    let (number, mut taken) = (block.number(), TAKEN.lock());
    taken.bits[number / 64] &= !(1 << (number % 64));
    taken.stale[number / 64] |= 1 << (number % 64);
    taken.stale_end = taken.stale_end.max(number / 64 + 1);
    taken.first_free = taken.first_free.min(number / 64);
    taken.blocks.remove_one();
    let has_shrunk = taken.blocks.has_shrunk();
    drop(taken);
    if has_shrunk {
        crate::want_housekeeping();
    }
}

/// How many blocks are taken.
pub fn blocks() -> Blocks {
    TAKEN.lock().blocks
}

/// The blocks that have ever been usable, and whether each is taken.
pub(crate) fn all() -> impl Iterator<Item = (usize, bool)> {
    let reached = TAKEN.lock().reached;
    (0..reached).map(|number| {
        (
            number,
            TAKEN.lock().bits[number / 64] >> (number % 64) & 1 != 0,
        )
    })
}

/// The frames that their entries are in.
pub(crate) fn entries() -> core::ops::Range<usize> {
    let len = TAKEN.lock().reached * size_of::<Block>();
    BLOCK_TABLE.start..BLOCK_TABLE.start + len.next_multiple_of(FRAME_SIZE)
}

/// Lets the caller lock a block that it doesn't hold.
pub(crate) fn keep_entries() -> ReadGuard<'static, Entries> {
    ENTRIES.read()
}

/// Unbinds the entries of the blocks that have been given back, as far as they fill frames.
pub fn trim() {
    let mut taken = TAKEN.lock();
    taken.blocks.peak = taken.blocks.now;
    let end = core::mem::take(&mut taken.stale_end);
    drop(taken);
    (0..end).for_each(trim_word);
}

fn trim_word(word: usize) {
    let _entries = ENTRIES.write();
    let mut taken = TAKEN.lock();
    let free = !taken.bits[word];
    let stale = core::mem::take(&mut taken.stale[word]) & free;
    if stale == 0 {
        return;
    }
    taken.bits[word] |= free;
    drop(taken);
    let numbers = |bits| {
        Mask::of_word(bits)
            .runs()
            .map(|run| word * 64 + run.start..word * 64 + run.end)
    };
    // A block is given back before it is unlocked.
    numbers(stale)
        .flatten()
        .for_each(|number| drop(Block::at(number).lock()));
    let entry = |number: usize| BLOCK_TABLE.start + number * size_of::<Block>();
    for run in numbers(free) {
        let frames =
            entry(run.start).next_multiple_of(FRAME_SIZE)..entry(run.end) / FRAME_SIZE * FRAME_SIZE;
        if !frames.is_empty() {
            // SAFETY: we have taken these blocks, nobody has one locked, and zeros suit them.
            unsafe { memory::unbind(frames) };
        }
    }
    let mut taken = TAKEN.lock();
    taken.bits[word] &= !free;
    taken.first_free = taken.first_free.min(word);
}
