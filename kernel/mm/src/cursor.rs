//! Where the search for room goes on, so that it doesn't pass the same areas again and again.

use core::ops::Range;

use hypercall::layout::USER;

/// A search for room starts below `top`, and has passed no hole longer than `skipped`.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub top: usize,
    pub skipped: usize,
    /// The start and the end of a stretch further down that an earlier search has passed, and this one can leap.
    passed: (usize, usize),
}

impl Cursor {
    pub fn at(top: usize) -> Self {
        let (skipped, passed) = (0, (0, 0));
        Self {
            top,
            skipped,
            passed,
        }
    }

    /// Where to search, in turn.
    pub fn stretches(&self) -> [Range<usize>; 2] {
        match self.passed {
            (start, end) if start < end => [end..self.top, USER.start..start],
            _ => [USER.start..self.top, 0..0],
        }
    }

    /// Goes on below a mapping that has been placed at `start`.
    pub fn descend(&mut self, start: usize) {
        self.top = start;
        if start <= self.passed.1 {
            self.top = start.min(core::mem::take(&mut self.passed).0);
        }
    }

    /// Makes sure that the next search comes by a hole.
    pub fn note_hole(&mut self, hole: Range<usize>) {
        let len = |(start, end): (usize, usize)| end.saturating_sub(start);
        if hole.start < self.top && hole.end > self.passed.0 {
            self.passed.1 = self.passed.1.min(hole.start);
        } else if len((self.top, hole.start)) > len(self.passed) {
            self.passed = (self.top, hole.start);
        }
        if len(self.passed) == 0 {
            self.passed = (0, 0);
        }
        self.top = self.top.max(hole.end);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each step frees that place if it is taken, or else takes one.
        #[test]
        fn the_highest_vacancy_is_never_leapt(steps in proptest::collection::vec(0..64usize, 0..300)) {
            let mut taken = [false; 400];
            let mut cursor = Cursor::at(USER.start + taken.len());
            for place in steps.into_iter().map(|it| 399 - it) {
                if std::mem::take(&mut taken[place]) {
                    let start = taken[..place].iter().rposition(|&it| it).map_or(0, |it| it + 1);
                    let len = taken[start..].iter().take_while(|&&it| !it).count();
                    cursor.note_hole(USER.start + start..USER.start + start + len);
                    continue;
                }
                let all = cursor.stretches().into_iter().flat_map(Range::rev);
                let found = all.map(|it| it - USER.start).find(|&it| !taken[it]);
                prop_assert_eq!(found, taken.iter().rposition(|&it| !it));
                taken[found.unwrap()] = true;
                cursor.descend(USER.start + found.unwrap());
            }
        }
    }
}
