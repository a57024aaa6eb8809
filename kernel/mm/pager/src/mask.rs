//! Sets of offsets within a block.

use core::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, BitXor, Not, Range, Sub, SubAssign};

use crate::BLOCK_FRAMES;

const WORDS: usize = BLOCK_FRAMES / 64;

/// A set of the numbers below [`BLOCK_FRAMES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mask([u64; WORDS]);

impl Mask {
    /// None of them.
    pub const EMPTY: Self = Self([0; WORDS]);
    /// All of them.
    pub const FULL: Self = Self([u64::MAX; WORDS]);

    /// Those in `range`.
    #[inline]
    pub fn span(range: Range<usize>) -> Self {
        let below = |end: usize, word: usize| match end.saturating_sub(word * 64) {
            bits @ ..64 => (1 << bits) - 1,
            _ => u64::MAX,
        };
        Self(core::array::from_fn(|word| {
            below(range.end, word) & !below(range.start, word)
        }))
    }

    /// Just `index`.
    #[inline]
    pub fn one(index: usize) -> Self {
        let mut mask = Self::EMPTY;
        mask.0[index / 64] = 1 << (index % 64);
        mask
    }

    /// The numbers below 64 whose bits are set.
    pub(crate) fn of_word(bits: u64) -> Self {
        let mut mask = Self::EMPTY;
        mask.0[0] = bits;
        mask
    }

    pub(crate) fn of_words(words: [u64; WORDS]) -> Self {
        Self(words)
    }

    /// Whether it has `index`.
    #[inline]
    pub fn has(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 != 0
    }

    /// Whether it has none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    /// How many it has.
    #[inline]
    pub fn count(&self) -> usize {
        self.0
            .iter()
            .filter(|&&word| word != 0)
            .map(|word| word.count_ones() as usize)
            .sum()
    }

    #[inline]
    fn find(&self, from: usize, flip: u64) -> Option<usize> {
        let mut keep = u64::MAX << (from % 64);
        (from / 64..WORDS).find_map(|word| {
            let bits = (self.0[word] ^ flip) & core::mem::replace(&mut keep, u64::MAX);
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }

    /// Its lowest member from `from` on.
    #[inline]
    pub fn next(&self, from: usize) -> Option<usize> {
        self.find(from, 0)
    }

    /// The end of the run of members that starts at `from`.
    #[inline]
    pub fn run_end(&self, from: usize) -> usize {
        self.find(from, u64::MAX).unwrap_or(BLOCK_FRAMES)
    }

    /// The whole run of members that `index`, itself one, is in.
    pub fn run_around(&self, index: usize) -> Range<usize> {
        let gaps = Self::span(0..index) - *self;
        let last = gaps.0.iter().rposition(|&word| word != 0);
        last.map_or(0, |word| word * 64 + gaps.0[word].ilog2() as usize + 1)..self.run_end(index)
    }

    /// Its runs of members, in order.
    pub fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let mut at = 0;
        core::iter::from_fn(move || {
            let start = self.next(at)?;
            at = self.run_end(start);
            Some(start..at)
        })
    }

    /// The start of its first run of `2^order` members that is aligned to that length.
    pub(crate) fn aligned_run(&self, order: usize) -> Option<usize> {
        if let Some(words) = order.checked_sub(6).map(|order| 1 << order) {
            let is_full = |group: &[u64]| group.iter().all(|&word| word == u64::MAX);
            return self
                .0
                .chunks(words)
                .position(is_full)
                .map(|group| group << order);
        }
        let aligned = u64::MAX / (u64::MAX >> (64 - (1 << order)));
        self.0.iter().enumerate().find_map(|(index, &word)| {
            let starts = (0..order).fold(word, |bits, step| bits & bits >> (1 << step)) & aligned;
            (starts != 0).then(|| index * 64 + starts.trailing_zeros() as usize)
        })
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $($assign:ident $assign_method:ident)?: $word:expr;)*) => {$(
        impl $trait for Mask {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                Self(core::array::from_fn(|word| $word(self.0[word], other.0[word])))
            }
        }

        $(impl $assign for Mask {
            #[inline]
            fn $assign_method(&mut self, other: Self) {
                *self = self.$method(other);
            }
        })?
    )*};
}

operators! {
    BitAnd bitand BitAndAssign bitand_assign: u64::bitand;
    BitOr bitor BitOrAssign bitor_assign: u64::bitor;
    BitXor bitxor: u64::bitxor;
    Sub sub SubAssign sub_assign: |kept: u64, removed: u64| kept & !removed;
}

impl Not for Mask {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        Self(self.0.map(u64::not))
    }
}
