//! Finds room for trampolines: the lowest position that suits, so that few pages are touched.

use alloc::vec::Vec;
use core::ops::Range;

use crate::PAGE;

/// The size of a file's trampoline area.
pub const AREA_LEN: usize = 64 << 10;

/// The area, and which parts of it are taken.
#[derive(Clone, Debug)]
pub struct Area {
    pub start: i64,
    /// In order.
    taken: Vec<Range<i64>>,
}

impl Area {
    pub const fn new(start: i64) -> Self {
        Self {
            start,
            taken: Vec::new(),
        }
    }

    /// The lowest free `len` bytes within one page at which `misfit` is zero. Elsewhere, that
    /// function says how many positions can be skipped.
    pub fn find(&self, len: i64, misfit: impl Fn(i64) -> i64) -> Option<i64> {
        let mut taken = self.taken.iter().peekable();
        let mut at = self.start;
        while at + len <= self.start + AREA_LEN as i64 {
            let page_left = PAGE - at.rem_euclid(PAGE);
            if let Some(obstacle) = taken.next_if(|range| range.start < at + len) {
                at = at.max(obstacle.end);
            } else if page_left < len {
                at += page_left;
            } else {
                match misfit(at) {
                    0 => return Some(at),
                    skip => at += skip,
                }
            }
        }
        None
    }

    pub fn take(&mut self, range: Range<i64>) {
        let index = self
            .taken
            .partition_point(|other| other.start < range.start);
        self.taken.insert(index, range);
    }
}
