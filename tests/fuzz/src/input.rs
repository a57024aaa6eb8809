//! A fuzzer's bytes, read as choices. Once they run out every choice is the first, which is the sound one.

use arbitrary::{Arbitrary, Unstructured};

pub struct Input<'a>(Unstructured<'a>);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.choose_index(limit).unwrap_or(0)
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == chances - 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One of some words, which spaces separate.
    pub fn word<'w>(&mut self, words: &'w str) -> &'w str {
        self.pick(&Vec::from_iter(words.split(' ')))
    }

    /// The sound value, or once in so many chances any other.
    pub fn mostly<T: Arbitrary<'a> + Default>(&mut self, sound: T, chances: usize) -> T {
        if self.one_in(chances) {
            self.any()
        } else {
            sound
        }
    }

    /// One of some edges, or a few bytes or pages from one, or now and then any number.
    pub fn near(&mut self, edges: &[usize]) -> u64 {
        let edge = self.pick(edges) as u64;
        let unit = match self.below(16) {
            0..=10 => return edge,
            11 | 12 => 4096,
            13 | 14 => 1,
            _ => return self.any(),
        };
        edge.wrapping_add_signed(i64::from(self.any::<i8>() >> 4) * unit)
    }

    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        let len = self.below(most + 1).min(self.0.len());
        self.0.bytes(len).unwrap_or_default().into()
    }

    /// Up to `most` things.
    pub fn list<T>(&mut self, most: usize, mut one: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| one(self)).collect()
    }

    /// Once in so many chances, overwrites, cuts or lengthens some bytes. Returns whether it has.
    pub fn damage(&mut self, bytes: &mut Vec<u8>, chances: usize) -> bool {
        let is_due = self.one_in(chances);
        for _ in 0..if is_due { 1 + self.below(4) } else { 0 } {
            let reach = self.pick(&[64, usize::MAX]).min(bytes.len());
            let (at, new) = (self.below(reach + 1), self.bytes(8));
            match self.below(8) {
                0..=5 => (bytes[at..].iter_mut().zip(new)).for_each(|(old, new)| *old = new),
                6 => drop(bytes.splice(at..at, new)),
                _ => bytes.truncate(at),
            }
        }
        is_due
    }
}
